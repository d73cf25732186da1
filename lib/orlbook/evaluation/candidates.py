"""The policy to be valued, aligned with a log; or the log's own `target_prob` in its place."""

from dataclasses import dataclass
from typing import Any

from orlbook._utils.advice import option
from orlbook._utils.errors import InputError
from orlbook.evaluation.options import Options
from orlbook.learners.trained.target import Target, target_for
from orlbook.logs import Log, transitions
from orlbook.policies import ContinuousPolicy, Policy


@dataclass(frozen=True, eq=False)
class Candidate:
    """The defaults are those of `target_prob`. `Target` describes the other fields.

    Attributes:
        goes_beyond: The value includes steps that the log does not.
        given: What to pass as the policy on a part of the log.
    """

    log: Log
    goes_beyond: bool
    name: str
    given: Target | None = None
    target: Policy | None = None
    deployment: str = "as given"
    diverged: object = None
    trained_on: float = 0.0
    is_model: bool = False

    @property
    def is_point_mass(self) -> bool:
        return isinstance(self.target, ContinuousPolicy) and not self.target.has_density


def align_candidate(log: Log, policy: Any, options: Options, name: str | None = None) -> Candidate:
    infinite = options.horizon == "infinite"
    if policy is None:
        if log.target_prob is None or log.behavior_prob is None or options.q is not None:
            raise InputError(
                f"{log.source}: give a policy with {option('policy')}. Without one, the log needs "
                "the columns 'target_prob' and 'behavior_prob', and q cannot be used."
            )
        name = name or "the policy of the column 'target_prob'"
        return Candidate(log, infinite and is_cut(log), name)
    given = target_for(log, policy, stochastic=options.stochastic)
    return Candidate(
        given.log,
        goes_beyond=infinite and is_cut(given.log),
        name=name or given.name,
        given=given,
        target=given.policy,
        deployment=given.deployment,
        diverged=given.diverged,
        trained_on=given.share_seen,
        is_model=given.is_fitted_model,
    )


def is_cut(log: Log) -> bool:
    """Whether some episode stops short of its end, so that the two horizons differ."""
    return not transitions(log, "infinite", gamma=0).stops[log.last].all()
