"""Going on with a run while its policies collect data of their own."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError, whole_number
from orlbook._utils.progress import stage
from orlbook.learners.base import Learner
from orlbook.learners.run import Callback, Run, Score, as_callbacks
from orlbook.tasks.control.rollouts import Simulator, Stream


def fine_tune(
    run: Run,
    simulator: Simulator,
    steps: int,
    rng: np.random.Generator,
    *,
    round_length: int = 200,
    report_every: int = 1000,
    score: Score | None = None,
    callback: Callback | Sequence[Callback] = (),
    progress: bool = True,
) -> pd.DataFrame:
    """Take `steps` steps in the simulator with each seed, and one update for each.

    The losses stay as they are. In each round every seed samples its policy for `round_length`
    steps, adds them to its own copy of the log, and takes as many updates. To learn online from
    scratch, start the run on a short log of random actions, which also fixes the scaling.

    Args:
        run: It goes on from where it is. A trained policy will not do, since it holds neither the
            critic nor the log.
        simulator: A Gymnasium id, or a function that makes an environment.
        steps: For each seed.
        rng: For the simulator, and for the sampled actions.
        round_length: Steps between two additions to the log.
        report_every: As in `Run.train`, but counted from the start of fine-tuning.
        score: As in `Run.train`.
        callback: Likewise.
        progress: Show a bar.

    Returns:
        The run's curves, those of its offline training included.

    Raises:
        InputError: If `report_every` is no multiple of `round_length`, the run takes no steps
            or has masks, or the simulator does not suit it.
    """
    if not isinstance(run, Run):
        raise InputError(
            f"fine_tune takes a learners.Run, and was given {run!r:.60}. A trained policy holds "
            "neither the critic nor the log. Make run = learners.Run(algorithm, log, **settings), "
            "and call run.train(steps), or run.restore(out + '/checkpoint.npz') if you gave "
            "orlbook.train a folder as out."
        )
    if not isinstance(learner := run.learner, Learner):
        raise InputError(f"{learner.name} takes no steps, so it cannot be fine-tuned")
    if learner.needs_history:
        raise InputError(f"{learner.name} needs whole episodes, so it cannot be fine-tuned")
    start, end = run.step, run.step + whole_number("steps", steps)
    length = whole_number("round_length", round_length)
    if whole_number("report_every", report_every) % length:
        raise InputError(f"report_every must be a multiple of round_length, {length}")
    streams = [Stream(simulator, rng) for _ in run.policies()]
    callbacks = as_callbacks(callback, score)
    run.training.prepare(progress=progress)
    learner.replay.reserve(steps)
    with stage(learner.name, end, start=start, show=progress) as reached:
        while size := min(length, end - run.step):
            pairs = zip(streams, run.policies(), strict=True)
            logs = [stream.take(policy, size) for stream, policy in pairs]
            learner.replay.extend(logs, learner.extra_fields)
            run.training.take(size, reached)
            if (run.step - start) % report_every == 0 or run.step == end:
                run.report(callbacks)
    return run.curves
