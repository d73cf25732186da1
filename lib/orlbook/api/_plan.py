"""How many episodes a wanted precision takes, judged from a pilot log."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from scipy import special

from orlbook._errors import InputError, check_positive
from orlbook.api._evaluate import evaluate
from orlbook.api._report import Report, _bullet, number
from orlbook.logs import read_log
from orlbook.logs._read import LogLike

# The standard deviation of log(width^2) between two bootstraps of one large log.
_RESAMPLING_NOISE = 0.06


@dataclass(frozen=True, kw_only=True, repr=False)
class Plan:
    """What `plan_episodes` returns.

    Attributes:
        n_episodes: The size of a new log, written by the pilot's policy. Never below the pilot's.
        n_without_margin: The size at which the width would be met if the pilot were typical.
        pilot: The pilot's own report. Its `estimator` is the one that the plan is for.
        warnings: Reasons to doubt the plan.
    """

    n_episodes: int
    n_without_margin: int
    width: float
    assurance: float
    pilot: Report = field(compare=False)
    warnings: Sequence[str]

    def __repr__(self) -> str:
        lines = [
            f"Log {self.n_episodes:,} episodes, for a {self.pilot._level} interval by "
            f"{self.pilot.estimator} no wider than {number(self.width)}.",
            f"That aims to succeed {self.assurance:.0%} of the time; with no margin it would be "
            f"{self.n_without_margin:,}.",
        ]
        return "\n".join([*lines, *map(_bullet, self.warnings)])


def plan_episodes(
    pilot: LogLike,
    policy: Any = None,
    *,
    gamma: float,
    width: float,
    assurance: float = 0.95,
    **options: Any,
) -> Plan:
    """How many episodes `evaluate` needs for an interval of the given `width`, end to end.

    Widths shrink like 1 / sqrt(n), so a pilot of n_0 episodes with the width w_0 suggests
    n_0 (w_0 / width)^2. But the pilot's variance and the new log's are both estimates. With the
    kurtosis k of the episodes' terms, the logarithm of their ratio has about the variance
    (k - 1) (1 / n_0 + 1 / n), and n is raised to the `assurance` quantile of that.

    A pilot cannot show an outcome too rare to be in it, and then the plan is too small.

    Args:
        assurance: The chance aimed at, that the new log's interval is narrow enough.
        options: Those of `evaluate`, such as `confidence` and `estimators`. Use the same later.
    """
    check_positive(width=width)
    if not 0.5 <= assurance < 1:
        raise InputError(f"assurance must be at least 0.5 and below 1, got {assurance}")
    report = evaluate(read_log(pilot), policy, gamma=gamma, **options)
    if report.interval is None:
        raise InputError(f"the pilot gives no interval to plan from. {' '.join(report.reasons[0])}")
    found, pilot_width = report.diagnostics, report.interval[1] - report.interval[0]
    if not found["returns_vary"] and not pilot_width > 1e-9 * abs(report.interval[0]):
        raise InputError("the pilot shows no variation to plan from. Log a larger one.")

    n_pilot = found["n_episodes"]
    plain = n_pilot * (pilot_width / width) ** 2
    # The count is the number of independent units over the kurtosis of their terms.
    noise = max(1 / found["variance_count"] - 1 / (found["n_groups"] or n_pilot), 0)
    spread = math.sqrt(noise * (1 + n_pilot / max(plain, n_pilot)) + _RESAMPLING_NOISE**2)
    n = math.ceil(plain * math.exp(special.ndtri(assurance) * spread))
    warnings = [" ".join(reason) for reason in report.reasons]
    if n <= n_pilot:
        warnings.append("The pilot is already large enough, and no smaller log is planned.")
    return Plan(
        n_episodes=max(n, n_pilot),
        n_without_margin=math.ceil(plain),
        width=width,
        assurance=assurance,
        pilot=report,
        warnings=warnings,
    )
