"""A user's policy, in any of its forms, aligned with a log."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from orlbook._utils.advice import option
from orlbook._utils.errors import InputError
from orlbook.evaluation.options import Options
from orlbook.learners import TrainedPolicy
from orlbook.learners.trained.loading import load_policy
from orlbook.logs import Log, transitions
from orlbook.policies import ContinuousPolicy, Policy, align
from orlbook.policies.models import from_model, is_model


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidate:
    """A policy to be valued.

    Attributes:
        log: Numbered like `target`.
        target: None if only the log's `target_prob` is known.
        name: In words.
        deployment: As in `Report`.
        diverged: What went wrong in its training, if anything did.
        trained_on: The share of the episodes that it is known to have been trained on.
        is_model: It is a user's fitted model, which keeps no record of its training rows.
        goes_beyond: The value includes steps that the log does not.
    """

    log: Log
    target: Policy | None
    name: str
    deployment: str
    diverged: object
    trained_on: float
    is_model: bool
    goes_beyond: bool

    @property
    def is_point_mass(self) -> bool:
        return isinstance(self.target, ContinuousPolicy) and not self.target.has_density


def align_candidate(log: Log, policy: Any, options: Options, name: str | None = None) -> Candidate:
    if policy is None and (
        log.target_prob is None or log.behavior_prob is None or options.q is not None
    ):
        raise InputError(
            f"{log.source}: give a policy with {option('policy')}. Without one, the log needs the "
            "columns 'target_prob' and 'behavior_prob', and q cannot be used."
        )
    if isinstance(policy, str | PathLike) and _is_saved_policy(Path(policy)):
        policy = load_policy(policy)
    if foreign := is_model(policy):
        policy = from_model(policy, log)
    name, deployment = name or _name_of(policy), "as given"
    diverged = policy.diverged if isinstance(policy, TrainedPolicy) else None
    if isinstance(policy, Policy) and policy.deploys_mode:
        deployment = "stochastic" if options.stochastic else "deterministic"
        policy = policy if options.stochastic else policy.deterministic()
    aligned, target = (log, None) if policy is None else align(log, policy)
    return Candidate(
        log=aligned,
        target=target,
        name=name,
        deployment=deployment,
        diverged=diverged,
        trained_on=policy.share_seen(log) if isinstance(policy, Policy) else 0.0,
        is_model=foreign,
        goes_beyond=options.horizon == "infinite" and is_cut(aligned),
    )


def is_cut(log: Log) -> bool:
    """Whether some episode stops short of its end, so that the two horizons differ."""
    return not transitions(log, "infinite", gamma=0).stops[log.last].all()


def _name_of(policy: Any) -> str:
    if policy is None:
        return "the policy of the column 'target_prob'"
    if isinstance(policy, Policy | str | PathLike):
        return policy.source if isinstance(policy, Policy) else str(policy)
    name = getattr(policy, "__name__", "<lambda>")
    return "the policy" if name == "<lambda>" else f"the policy {name}"


def _is_saved_policy(path: Path) -> bool:
    return path.is_dir() or path.suffix == ".npz"
