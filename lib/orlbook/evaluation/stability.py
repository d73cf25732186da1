"""Whether linear evaluation would amplify its errors on a log, and why."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from orlbook._utils.errors import whole_number
from orlbook._utils.progress import stage
from orlbook.evaluation.candidates import read_candidate
from orlbook.fitting.devices import resolve_device
from orlbook.linear import from_log
from orlbook.linear.stability import Growth, error_growth
from orlbook.logs import read_log, transitions
from orlbook.logs.io.read import LogLike
from orlbook.reporting.text import bullet, columns, number, percent, plain

# Noise that grows tenfold takes a hundred times the data to make up for.
MAX_AMPLIFICATION = 10.0
_FEW_ROWS_PER_FEATURE = 4
_ROWS_SHOWN = 5


@dataclass(frozen=True, kw_only=True, repr=False)
class Stability:
    """What `check_stability` returns. Print it, or call `to_dict`. An undefined number is None.

    Attributes:
        verdict: `diverges`, `uncovered` (the policy needs directions that the log lacks),
            `amplifies` (over tenfold, before it settles) or `stable`.
        spectral_radius: Of gamma L. The iteration converges if it is below 1.
        amplification: The most that any number of rounds multiplies an error in Q by, as a root
            mean square over the logged rows. None if there is no limit.
        shift: C, the largest ratio of the next features' second moment to the logged features',
            over all directions. One round multiplies an error by at most gamma sqrt(C).
        coverage: The least eigenvalue of Lambda, in the features' own units.
        rank: How many of the `n_features` directions the log spans.
        n_features: d.
        n_rows: The usable rows of the log.
        worst_rows: Positions in the log, from 0, of the rows whose successors stray furthest.
        reasons: Plain sentences: what was found, why, and what to do about it.
    """

    verdict: str
    spectral_radius: float | None
    amplification: float | None
    shift: float | None
    coverage: float
    rank: int
    n_features: int
    n_rows: int
    worst_rows: Sequence[int]
    reasons: Sequence[str]

    def to_dict(self) -> dict[str, Any]:
        """The result as plain data.

        Returns:
            Each attribute by name, ready for JSON.
        """
        return {name: plain(value) for name, value in vars(self).items()}

    def __repr__(self) -> str:
        peak = "unbounded" if self.verdict == "diverges" else number(self.amplification)
        rows = [
            ("spectral radius (diverges from 1)", number(self.spectral_radius)),
            ("largest amplification", peak),
            ("shift coefficient", number(self.shift)),
            ("directions spanned", f"{self.rank} of {self.n_features}, by {self.n_rows:,} rows"),
        ]
        lines = [f"Verdict: {self.verdict.upper()}", *columns(rows, "  "), ""]
        return "\n".join([*lines, *map(bullet, self.reasons)])


@stage("check_stability")
def check_stability(
    log: LogLike,
    policy: Any,
    features: Any,
    *,
    gamma: float,
    ridge: float = 0.0,
    stochastic: bool = False,
    seed: int = 0,
    device: str | torch.device = "cpu",
) -> Stability:
    """Say whether linear fitted Q evaluation of `policy` would amplify its errors on this log.

    The rewards play no part. `stable` does not mean accurate: no log can show that the features
    are able to represent the policy's Q.

    Args:
        log: A `Log`, or anything that `read_log` reads under the usual column names.
        policy: As for `evaluate`. It must also cover the next states of rows that do not terminate.
        features: An [S, A, d] array, indexed by the log's own whole numbers; or a function from
            NumPy batches of states and of actions, as the log has them, to [n, d] features.
        gamma: The discount.
        ridge: What the regressions will add to the mean of phi phi^T.
        stochastic: Check a trained policy's sampled actions, rather than those of `act`.
        seed: For the actions of a random policy, if they are continuous.
        device: `cpu`, `cuda` or `auto`.

    Returns:
        The verdict, the numbers behind it, and what to do.

    Raises:
        InputError: If the log, the policy and the features do not fit each other.

    Example:
        >>> import numpy as np
        >>> import orlbook
        >>> from orlbook import tasks
        >>> task = tasks.graph(3)
        >>> log = task.collect(200, np.random.default_rng(0))
        >>> one_hot = np.eye(task.target.numel()).reshape(*task.target.shape, -1)
        >>> orlbook.check_stability(log, task.target, one_hot, gamma=0.9).verdict
        'stable'
    """
    log = read_log(log).to(resolve_device(device))
    policy = read_candidate(log, policy, stochastic=stochastic).given
    rng = np.random.default_rng(whole_number("seed", seed, least=0))
    sample, starts = from_log(log, policy, features, rng)
    growth, (n, d) = error_growth(sample, starts, gamma=gamma, ridge=ridge), sample.features.shape
    verdict, worst = _verdict(growth), []
    if verdict != "stable":
        # Rounding lets rows that are alike tie, so that the earliest are named on any processor.
        strain = growth.uncovered[:n].float()
        if verdict != "uncovered" and growth.strain is not None:
            strain = (growth.strain / growth.strain.max()).round(decimals=6)
        order = strain.argsort(descending=True, stable=True)[:_ROWS_SHOWN]
        rows = transitions(log, "stationary").usable.nonzero()[:, 0]
        worst = rows[order[strain[order] > 0]].tolist()
    return Stability(
        verdict=verdict,
        spectral_radius=plain(growth.radius),
        amplification=plain(growth.peak),
        shift=plain(growth.shift),
        coverage=growth.coverage,
        rank=growth.rank,
        n_features=d,
        n_rows=n,
        worst_rows=worst,
        reasons=[*_about_growth(growth, n, d, worst, verdict), *_about_span(growth, n, d, ridge)],
    )


def _verdict(growth: Growth) -> str:
    if math.isinf(growth.peak):
        return "diverges"
    if growth.uncovered.any():
        return "uncovered"
    return "amplifies" if growth.peak > MAX_AMPLIFICATION else "stable"


def _about_growth(growth: Growth, n: int, d: int, worst: list[int], verdict: str) -> Iterator[str]:
    if verdict == "uncovered":
        return
    if verdict == "stable":
        yield (
            f"No error grows more than {growth.peak:.3g}-fold, and all fade in the end. That does "
            "not show that the features can represent the policy's Q."
        )
        return
    if verdict == "diverges":
        yield f"The iteration diverges: each round multiplies some error by {growth.radius:.4g}."
    else:
        yield f"The iteration settles, but on the way an error can grow {growth.peak:.3g}-fold."
    if growth.shift < 1 + 1e-6:
        yield "There is no shift, but nothing discounts or ends the return either. Lower gamma."
        return
    yield (
        f"The cause is shift: in one direction the features that the policy meets next have "
        f"{growth.shift:.3g} times the second moment of the logged ones, so the regression "
        f"extrapolates. That is worst after the rows {worst}. Log the policy's own actions in the "
        "states that follow them, or raise `ridge` and accept a bias."
    )
    if n < _FEW_ROWS_PER_FEATURE * d:
        yield (
            f"With only {n:,} rows for {d:,} features, chance alone can cause such a shift. Log "
            "more rows, or use fewer features."
        )


def _about_span(growth: Growth, n: int, d: int, ridge: float) -> Iterator[str]:
    span = f"The logged features span {growth.rank} of {d} directions"
    if growth.uncovered.any():
        after, starts = (float(x.float().mean()) for x in growth.uncovered.tensor_split([n]))
        effect = "the ridge alone decides" if ridge else "no regression can determine"
        yield (
            f"{span}. The policy needs the others after {percent(after)} of the rows and at "
            f"{percent(starts)} of the starts, and {effect} its values there. Log the policy's "
            "own actions in those states, or use coarser features."
        )
    elif growth.rank < d and not ridge:
        yield (
            f"{span}. The policy does not use the others, and this check leaves them out; to run "
            "the regression, drop the redundant features or give a small `ridge`."
        )
