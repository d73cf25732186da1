"""The result of a sensitivity analysis, and its plain forms."""

import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from orlbook._utils.errors import InputError
from orlbook._utils.files import write_text
from orlbook.evaluation import figures, html
from orlbook.evaluation.text import bullet, columns, plain, records, span

FORMAT_VERSION = 1
# Each costs one more fit of the logger.
_MOST_CALIBRATED, _MOST_SHOWN = 30, 8


@dataclass(frozen=True, kw_only=True, repr=False)
class Sensitivity:
    """What `sensitivity` returns. Print it, show it in Jupyter, or call `to_frame`.

    Attributes:
        breakdown: The least odds at which a gain is no longer shown: there the lower confidence
            limit of the difference reaches zero. It is 1 if no gain is shown to begin with,
            infinite if 1,000 would not do, and NaN if the verdict is `unsupported`.
        breakdown_estimate: The same for the lower bound itself, with no allowance for noise.
        verdict: That of the doubly robust estimate, apart from confounding. If it is
            `unsupported`, every number is NaN.
        warnings: The reasons for the verdict, and what was assumed.
        persistent: Whether the hidden cause may last through an episode.
        policy: What was judged, in words.
        compared_with: What the difference is from, in words.
        confidence: Each limit is one end of a two-sided interval at this level.
    """

    breakdown: float
    breakdown_estimate: float
    verdict: str
    warnings: Sequence[str]
    persistent: bool
    policy: str
    compared_with: str
    confidence: float
    _table: pd.DataFrame = field(compare=False)
    _calibrate: Callable[[Any], pd.DataFrame] = field(compare=False)
    _n_columns: int
    _one_step: bool

    @property
    def finding(self) -> str:
        """How strong a hidden cause would have to be to erase the gain, in one sentence."""
        gain = f"of {self.policy} over {self.compared_with}"
        cause = "hidden cause" if self._one_step or self.persistent else "passing hidden cause"
        moves = "the logger's odds of an action" + ("" if self._one_step else ", at each step,")
        if self.verdict == "unsupported":
            return f"This log cannot bound the gain {gain}, even with no hidden cause."
        if self.breakdown == 1:
            return f"No gain {gain} is shown, even with no hidden cause."
        if math.isinf(self.breakdown):
            return (
                f"No {cause} that moves {moves} up to 1,000-fold could erase the gain {gain}, "
                "unless there are outcomes that the log does not show."
            )
        digits = max(1, 1 - math.floor(math.log10(self.breakdown - 1)))
        factor = math.floor(self.breakdown * 10**digits) / 10**digits
        return (
            f"To erase the gain {gain}, a {cause} would have to move {moves} by a factor of "
            f"{factor:.{digits}f} or more."
        )

    def to_frame(self) -> pd.DataFrame:
        """The bounds as a table. They do not close in as the log grows; the limits approach them.

        Returns:
            A row for each of the `odds`. The value lies between `lower` and `upper`, whose
            confidence limits are `lower_limit` and `upper_limit`. The same four names, after
            `difference_`, are about the gain over the baseline, or else the logged policy.
        """
        return self._table.copy()

    def calibrate(
        self, hidden: Sequence[str | Sequence[str]] | Mapping[str, Sequence[str]] | None = None
    ) -> pd.DataFrame:
        """The odds that observed columns would have had, if they had been hidden.

        This is a yardstick for `breakdown`. No log can tell the odds of a cause that it lacks.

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
        return self._each_column.copy() if hidden is None else self._calibrate(hidden)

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
            "bounds": records(self._table),
        }

    def save_html(self, path: str | PathLike[str]) -> None:
        """Write one self-contained page, with a plot and the observed columns' odds.

        Args:
            path: The file. Its folder is made if need be.
        """
        title, shown = f"Hidden confounding: {self.policy}", self._shown() | self._pictured()
        page = html.render("page.html", title=title, body="sensitivity.html", bounds=shown)
        write_text(Path(path), page)

    def _repr_html_(self) -> str:
        return html.render("sensitivity.html", bounds=self._shown())

    def __repr__(self) -> str:
        lines = [*textwrap.wrap(self.finding, 88), ""]
        lines += [*columns(rows, ""), ""] if (rows := self._rows()) else []
        return "\n".join(
            [*lines, f"Verdict on these bounds: {self.verdict}", *map(bullet, self.warnings)]
        )

    @cached_property
    def _each_column(self) -> pd.DataFrame:
        return self._calibrate(None)

    def _shown(self) -> dict[str, Any]:
        return {"result": self, "rows": self._rows()}

    def _pictured(self) -> dict[str, Any]:
        """The parts of a page that take time."""
        if self.verdict == "unsupported":
            return {}
        parts: dict[str, Any] = {}
        parts["figure"] = figures.bounds(
            self._table, self.breakdown, self.compared_with, self._level
        )
        try:
            table = self._each_column[:_MOST_SHOWN] if self._n_columns <= _MOST_CALIBRATED else None
        except InputError:
            return parts
        if table is not None:
            rows = ([str(name), *(f"{x:.2f}" for x in row)] for name, row in table.iterrows())
            parts["yardstick"] = [["column", "typical row", "1 row in 20", "largest"], *rows]
        return parts

    @property
    def _level(self) -> str:
        return f"{100 * self.confidence:g}%"

    def _rows(self) -> list[list[str]]:
        if self.verdict == "unsupported":
            return []
        rows = [["odds", "value", f"{self._level} limits", "difference", f"{self._level} limits"]]
        for _, row in self._table.iterrows():
            spans = (
                span((row[f"{stem}lower{end}"], row[f"{stem}upper{end}"]))
                for stem in ("", "difference_")
                for end in ("", "_limit")
            )
            rows.append([f"{row.odds:g}", *spans])
        return rows
