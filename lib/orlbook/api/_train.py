"""From a log to a trained policy, and from a saved policy back."""

import sys
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from orlbook import trees  # noqa: F401 (it enters its learner and its head in their tables)
from orlbook._errors import InputError
from orlbook._files import write_text
from orlbook.learners import (
    DirectLearner,
    Head,
    Learner,
    Run,
    TrainedPolicy,
    learners_called,
    load,
    whole_number,
)
from orlbook.logs import LogLike, read_log
from orlbook.model_based import ModelRun

CHECKPOINT_FILE = "checkpoint.npz"
CURVES_FILE = "curves.csv"


def train(
    algorithm: str | type[Learner],
    log: LogLike,
    *,
    steps: int = 20_000,
    seed: int = 0,
    device: str | torch.device = "cpu",
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    progress: bool = True,
    **settings: Any,
) -> TrainedPolicy:
    """Learn a policy from a log alone. States, actions and rewards are scaled for you.

    Args:
        algorithm: `bc`, `awac`, `iql` or `cql`; for discrete actions also `tree`; for continuous
            ones `sac`, `bear`, `abm` and `td3bc`, and, if states are vectors, the model-based
            `mbpo`, `mopo` and `morel`. Or your own subclass of `learners.Learner`.
        log: Anything that `read_log` reads.
        steps: The number of updates, those of a resumed run included. `tree` takes none.
        seed: For the first weights and the batches, or a tree's folds.
        device: `cpu`, `cuda` or `auto`.
        out: A folder for a checkpoint as training goes, and for the policy and its curves at the
            end. One that already holds a checkpoint needs `resume`.
        resume: Go on from the checkpoint in `out`, if there is one, to the very policy that an
            unbroken run would give.
        progress: Show a bar, and what was assumed about the ends of episodes.
        settings: Such as `hidden_sizes`, `batch_size`, `learning_rate`, `gamma`, `action_bounds`,
            and those of the algorithm. `tree` has only those of `trees.TreeSettings`.

    Returns:
        The policy after the last step. Its `curves` hold the losses and values along the way.

    Raises:
        InputError: If the algorithm does not suit the log, a setting is unknown or out of range,
            or `out` holds another run.
        FloatingPointError: If a loss stops being finite.
    """
    learner = learners_called(algorithm)[0]
    steps = whole_number("steps", steps, least=0 if issubclass(learner, DirectLearner) else 1)
    if "n_seeds" in settings:
        raise InputError(
            "train returns one policy. For several seeds use orlbook.learners.Run, or "
            "orlbook.model_based.ModelRun."
        )
    if resume and out is None:
        raise InputError("resume needs `out`, the folder of the run to go on with")
    kind: Any = ModelRun if learner._needs_model else Run
    run: Run = kind(algorithm, read_log(log), seed=seed, device=device, **settings)
    for note in run.notes if progress else ():
        print(f"Note: {note}", file=sys.stderr)
    checkpoint = None if out is None else _prepare(run, Path(out), steps, resume=resume)
    run.train(steps - run.step, checkpoint=checkpoint, progress=progress)
    (policy,) = run.policies()
    if out is not None:
        write_text(Path(out) / CURVES_FILE, policy.curves.to_csv(index=False, lineterminator="\n"))
        policy.save(out)
    return policy


def load_policy(path: str | PathLike[str], *, heads: Sequence[type[Head]] = ()) -> TrainedPolicy:
    """Open a saved policy. No code is loaded from the file.

    Args:
        path: The folder that `policy.save` or `orlbook train` wrote, or its `policy.npz`.
        heads: The classes of any heads of your own that it is made of.

    Returns:
        The policy, with its columns, its `info` and its `curves`.

    Raises:
        InputError: If the file is missing or damaged, or has a head of an unknown kind.
    """
    return load(Path(path), heads)


def _prepare(run: Run, folder: Path, steps: int, *, resume: bool) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"the folder {folder} cannot be made: {error.strerror}") from error
    checkpoint = folder / CHECKPOINT_FILE
    if checkpoint.exists():
        if not resume:
            raise InputError(
                f"{folder} already holds a run. Go on with it (--resume, or resume=True), or "
                "choose another folder."
            )
        run.restore(checkpoint)
        if run.step > steps:
            raise InputError(f"the run in {folder} has taken {run.step:,} steps, past {steps:,}.")
    return checkpoint
