"""The result of a sensitivity analysis, and its plain forms."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from orlbook._utils.errors import InputError
from orlbook.confounding.benchmarking import calibrate
from orlbook.fitting.user_models import Classifier
from orlbook.logs import Log
from orlbook.reporting import figures
from orlbook.reporting.pages import Page
from orlbook.reporting.text import bullet, columns, level, outcome_of, plain, records, span

FORMAT_VERSION = 1
# Each costs one more fit of the behavior policy.
_MOST_CALIBRATED, _MOST_SHOWN = 30, 8


@dataclass(frozen=True, kw_only=True, repr=False)
class Sensitivity(Page):
    """What `sensitivity` returns. Print it, show it in Jupyter, or call `to_frame`.

    Attributes:
        breakdown: The least odds ratio at which a gain is no longer shown: there the lower
            confidence limit of the difference reaches zero. It is 1 if no gain is shown to begin
            with, infinite if 1,000 would not do, and NaN if the verdict is `unsupported`.
        breakdown_estimate: The same for the lower bound itself, with no allowance for noise.
        verdict: That of the doubly robust estimate, apart from confounding. If it is
            `unsupported`, every number is NaN.
        warnings: The reasons for the verdict, and what was assumed.
        persistent: Whether the confounder may last through an episode.
        policy: What was judged, in words.
        compared_with: What the difference is from, in words.
        confidence: Each limit is one end of a two-sided interval at this level.
        table: What `to_frame` copies.
        log: The log, for `calibrate`.
        behavior_model: The user's classifier, if there was one, likewise.
    """

    breakdown: float
    breakdown_estimate: float
    verdict: str
    warnings: Sequence[str]
    persistent: bool
    policy: str
    compared_with: str
    confidence: float
    table: pd.DataFrame = field(compare=False)
    log: Log = field(compare=False)
    behavior_model: Classifier | None = field(compare=False)

    @property
    def finding(self) -> str:
        """How strong a confounder would have to be to erase the gain, in one sentence."""
        gain = f"of {self.policy} over {self.compared_with}"
        one_step = self.log.max_length == 1
        cause = f"unobserved{'' if one_step or self.persistent else ', memoryless'} confounder"
        moves = "the odds of an action" + ("" if one_step else ", at each step,")
        if self.verdict == "unsupported":
            return f"This log cannot bound the gain {gain}, even with no confounding."
        if self.breakdown == 1:
            return f"No gain {gain} is shown, even with no confounding."
        if math.isinf(self.breakdown):
            return (
                f"No {cause} that moves {moves} up to 1,000-fold could erase the gain {gain}, "
                "unless there are outcomes that the log does not show."
            )
        digits = max(1, 1 - math.floor(math.log10(self.breakdown - 1)))
        factor = math.floor(self.breakdown * 10**digits) / 10**digits
        return (
            f"To erase the gain {gain}, an {cause} would have to move {moves} by a factor of "
            f"{factor:.{digits}f} or more."
        )

    def to_frame(self) -> pd.DataFrame:
        """The bounds as a table. They do not close in as the log grows; the limits approach them.

        Returns:
            A row for each of the `odds`. The value lies between `lower` and `upper`, whose
            confidence limits are `lower_limit` and `upper_limit`. The same four names, after
            `difference_`, are about the gain over the baseline, or else the logged policy.
        """
        return self.table.copy()

    def calibrate(
        self, hidden: Sequence[str | Sequence[str]] | Mapping[str, Sequence[str]] | None = None
    ) -> pd.DataFrame:
        """The odds ratios that observed columns would have had, if they had been unobserved.

        This covariate benchmarking puts `breakdown` in scale. No log can tell the odds ratio of a
        confounder that it lacks.

        Args:
            hidden: Columns of the state, each by itself; a list among them is hidden together, as
                correlated columns should be. A mapping names such lists. By default every column.

        Returns:
            A row for each, the strongest first. It has the `median`, the `95%` point and the
            `largest`, over up to 50,000 rows, of the factor between the logged action's odds with
            and without it. The odds of the bounds limit the largest, which noise inflates most.

        Raises:
            InputError: If the state has no such column, or the log has one action.
        """
        if hidden is None:
            return self._each_column.copy()
        return calibrate(self.log, hidden, self.behavior_model)

    def to_dict(self) -> dict[str, Any]:
        """The result as plain data.

        Returns:
            What `--json` prints under `sensitivity`. An undefined number is None, and so is an
            infinite breakdown, for which `never_breaks` is true.
        """
        names = ("finding", "verdict", "breakdown", "breakdown_estimate", "persistent", "warnings")
        return {
            "format_version": FORMAT_VERSION,
            **{name: plain(getattr(self, name)) for name in (*names, "confidence")},
            "never_breaks": math.isinf(self.breakdown),
            "bounds": records(self.table),
        }

    def _parts(self, *, figures_too: bool) -> dict[str, Any]:
        return {
            "title": f"Sensitivity to confounding: {self.policy}",
            "template": "sensitivity.html",
            "outcome": outcome_of(self.log),
            "bounds": bounds_parts(self, figures_too=figures_too),
        }

    def __repr__(self) -> str:
        lines = [*textwrap.wrap(self.finding, 88), ""]
        lines += [*columns(rows), ""] if (rows := self._rows()) else []
        return "\n".join(
            [*lines, f"Verdict on these bounds: {self.verdict}", *map(bullet, self.warnings)]
        )

    @cached_property
    def _each_column(self) -> pd.DataFrame:
        return calibrate(self.log, None, self.behavior_model)

    def _rows(self) -> list[list[str]]:
        if self.verdict == "unsupported":
            return []
        limits = f"{level(self.confidence)} limits"
        rows = [["odds", "value", limits, "difference", limits]]
        for _, row in self.table.iterrows():
            spans = (
                span((row[f"{stem}lower{end}"], row[f"{stem}upper{end}"]))
                for stem in ("", "difference_")
                for end in ("", "_limit")
            )
            rows.append([f"{row.odds:g}", *spans])
        return rows


def bounds_parts(result: Sensitivity, *, figures_too: bool = False) -> dict[str, Any]:
    """What the templates show. The figure and the benchmarks take time."""
    parts: dict[str, Any] = {"result": result, "rows": result._rows()}
    if not figures_too or result.verdict == "unsupported":
        return parts
    other, space = result.compared_with, result.log.state_space
    parts["figure"] = figures.bounds(result.table, result.breakdown, other, result.confidence)
    if space and len(space.columns) <= _MOST_CALIBRATED:
        with suppress(InputError):  # a log of one action has no odds
            table = result.calibrate()[:_MOST_SHOWN]
            rows = ([str(name), *(f"{x:.2f}" for x in row)] for name, row in table.iterrows())
            parts["benchmarks"] = [["column", "typical row", "1 row in 20", "largest"], *rows]
    return parts
