"""What `train` can measure, and record, while a run goes on.

Each measure is tried on the untrained policy, so that a mistake shows before the first step.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from orlbook._utils.errors import InputError
from orlbook._utils.folders import make_writable
from orlbook.evaluation.evaluate import Evaluator
from orlbook.learners import TrainedPolicy
from orlbook.learners.run import Callback
from orlbook.logs import Log
from orlbook.policies import align
from orlbook.tasks.control import rollout
from orlbook.tasks.control.rollouts import Simulator

N_EPISODES = 10


def in_simulator(simulator: Simulator, untrained: TrainedPolicy) -> Callback:
    """Every report meets the same starts, so that the curve moves only with the policy."""
    rollout(simulator, untrained, 1, np.random.default_rng(0), max_steps=1)

    def measure(policy: TrainedPolicy) -> Mapping[str, float]:
        returns = rollout(simulator, policy, N_EPISODES, np.random.default_rng(0)).returns()
        return {"return": float(returns.mean())}

    return measure


def on_held_out(log: Log, untrained: TrainedPolicy, *, device: Any) -> Callback:
    """The audit, and the nuisance models that depend on the log alone, are made once."""
    evaluator = Evaluator(log, gamma=untrained.info["gamma"], device=device)
    align(log, untrained)

    def measure(policy: TrainedPolicy) -> Mapping[str, float]:
        report = evaluator.report(policy)
        numbers = report.value, *(report.interval or (None, None)), report.verdict == "reliable"
        named = zip(("value", "low", "high", "reliable"), numbers, strict=True)
        return {f"held_out_{name}": np.nan if x is None else x for name, x in named}

    return measure


@contextmanager
def to_tensorboard(folder: Path, *, after: int) -> Iterator[Callback]:
    """What an interrupted run wrote `after` its checkpoint's step is hidden, and written anew."""
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise InputError(
            "curves for TensorBoard need its package: pip install tensorboard"
        ) from error
    make_writable(folder)
    writers: dict[Path, SummaryWriter] = {}

    def write(policy: TrainedPolicy) -> None:
        info, row = policy.info, policy.curves.iloc[-1]
        own = folder / f"member_{info['member']}" if info["n_seeds"] > 1 else folder
        if own not in writers:
            writers[own] = SummaryWriter(own, purge_step=after + 1)
        for name, value in row.drop(["step", "member"]).dropna().items():
            writers[own].add_scalar(name, value, info["steps"])
        writers[own].flush()

    try:
        yield write
    finally:
        for writer in writers.values():
            writer.close()
