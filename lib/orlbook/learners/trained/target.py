"""Any form of policy, a saved one included, as the target of an evaluation."""

from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from orlbook.learners.divergence import Divergence
from orlbook.learners.trained.loading import load_policy
from orlbook.learners.trained.policy import TrainedPolicy
from orlbook.logs.log import Log
from orlbook.policies.alignment import align, policy_from
from orlbook.policies.interface import Policy
from orlbook.policies.models import is_classifier, is_model


@dataclass(frozen=True, eq=False, kw_only=True)
class Target:
    """A user's policy on one log.

    Attributes:
        log: As `align` returns it.
        policy: Likewise.
        given: The policy before alignment. It holds the answers of a user's function or model.
        given_log: The log before alignment.
        name: For reports.
        deployment: `deterministic` or `stochastic` if it could be run either way, else `as given`.
        is_fitted_model: Whether it is a user's model, of which nothing tells what rows it saw.
    """

    log: Log
    policy: Policy
    given: Policy
    given_log: Log
    name: str
    deployment: str
    is_fitted_model: bool

    @property
    def diverged(self) -> Divergence | None:
        return self.given.diverged if isinstance(self.given, TrainedPolicy) else None

    @cached_property
    def share_seen(self) -> float:
        """Of the log's episodes, by a trained policy."""
        trained = self.given if isinstance(self.given, TrainedPolicy) else None
        return trained.share_seen(self.given_log) if trained else 0.0

    def on(self, log: Log) -> "Target":
        """On some episodes of `given_log`, without calling the user's code again."""
        aligned, policy = align(log, self.given)
        return replace(self, log=aligned, policy=policy, given_log=log)


def target_for(log: Log, policy: Any, *, stochastic: bool = False) -> Target:
    """A trained policy or a classifier is valued as it acts, unless it is to be `stochastic`."""
    if isinstance(policy, Target):
        return policy.on(log)
    written = isinstance(policy, str | PathLike)
    if written and (Path(policy).is_dir() or Path(policy).suffix == ".npz"):
        policy, written = load_policy(policy), False
    given, deployment = policy_from(policy, log, stochastic=stochastic), "as given"
    if given.deploys_mode or (is_model(policy) and is_classifier(policy, log)):
        deployment = "stochastic" if stochastic else "deterministic"
    if given.deploys_mode and not stochastic:
        given = given.deterministic()
    aligned, target = align(log, given)
    return Target(
        log=aligned,
        policy=target,
        given=given,
        given_log=log,
        name=str(policy) if written else given.source,
        deployment=deployment,
        is_fitted_model=is_model(policy),
    )
