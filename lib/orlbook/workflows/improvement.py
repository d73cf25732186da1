"""The result of a search for a better policy."""

import textwrap
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from orlbook._utils.errors import InputError
from orlbook._utils.files import write_text
from orlbook.evaluation import html
from orlbook.evaluation.report import Report
from orlbook.evaluation.text import bullet, columns, number, records, table_rows
from orlbook.learners import TrainedPolicy

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True, repr=False)
class Improvement:
    """What `improve` returns. Print it, show it in Jupyter, or call `to_dict` or `save_html`.

    Attributes:
        policy: The candidate if it was shown to be better, and otherwise None.
        candidate: The policy that was tested, whatever the outcome.
        name: Which of the candidates that is.
        report: Its one test, on the held-out episodes.
        n_episodes_needed: If the test was open, about how large a log would show a gain of
            `assumed_gain` four times in five. Otherwise None.
        assumed_gain: The estimated gain, or one standard error if that is more.
    """

    policy: TrainedPolicy | None
    candidate: TrainedPolicy
    name: str
    report: Report
    n_episodes_needed: int | None
    assumed_gain: float | None
    _n_episodes: int
    _table: pd.DataFrame = field(compare=False)

    @property
    def finding(self) -> str:
        """The outcome in a sentence or two."""
        return f"{'A' if self.policy else 'No'} gain was shown. {self.report.finding}"

    @property
    def next_step(self) -> str:
        """What to do now."""
        report, steps = self.report, []
        if self.policy:
            deploy = "Deploy the policy, and keep logging its actions with their probabilities."
            return " ".join([deploy, *report._offer()])
        if report.verdict != "reliable":
            steps.append(f"Only a reliable estimate counts as shown. {report.reasons[0][1]}")
        if self.n_episodes_needed:
            steps.append(
                f"About {self.n_episodes_needed:,} episodes, against {self._n_episodes:,} now, "
                f"would show a gain of {number(float(f'{self.assumed_gain:.2g}'))} four times in "
                "five."
            )
        elif report.difference.sign < 0:
            steps.append(f"More data would not favor this candidate: keep {report.compared_with}.")
        elif report._is_the_baseline:
            steps.append(f"The best candidate acts just as {report.compared_with} does: keep that.")
        return " ".join(steps + (report._offer() if report.difference.sign > 0 else []))

    def to_frame(self) -> pd.DataFrame:
        """How each candidate did.

        Returns:
            A row for each at the `stage` of `selection`, on part of the training half, and one for
            the `test`. Only the last is evidence: the choice flatters the best of the others.
        """
        return self._table.copy()

    def to_dict(self) -> dict[str, Any]:
        """The result as plain data.

        Returns:
            What `orlbook improve --json` prints.
        """
        names = ("name", "finding", "next_step", "n_episodes_needed", "assumed_gain")
        return {
            "format_version": FORMAT_VERSION,
            "improved": self.policy is not None,
            **{name: getattr(self, name) for name in names},
            "rules": self._rules(),
            "candidates": records(self._table),
            "report": self.report.to_dict(),
        }

    def save_html(self, path: str | PathLike[str]) -> None:
        """Write one self-contained page, with plots.

        Args:
            path: The file. Its folder is made if need be.
        """
        title = f"Search for a better policy: {self.report.source}"
        parts = self._shown() | self.report._pictured()
        write_text(Path(path), html.render("page.html", title=title, body="report.html", **parts))

    def _repr_html_(self) -> str:
        return html.render("report.html", **self._shown())

    def _shown(self) -> dict[str, Any]:
        shown = self.report._shown() | {"finding": self.finding, "next_step": self.next_step}
        return shown | {
            "rules": self._rules(),
            "search": self._search(),
            "candidates": self._rows(),
        }

    def _search(self) -> str:
        tested = self.report.diagnostics["n_episodes"]
        return (
            f"The candidate was chosen and trained on {self._n_episodes - tested:,} episodes, and "
            f"then tested once on the other {tested:,}."
        )

    def _rows(self) -> list[list[str]]:
        return table_rows(self._table.drop(columns="chosen"), self.report._level)

    def _rules(self) -> str | None:
        try:
            return str(self.candidate.rules())
        except InputError:
            return None

    def __repr__(self) -> str:
        report, lines = self.report, [*textwrap.wrap(self.finding, 88), ""]
        if rules := self._rules():
            title = "Policy" if self.policy else "The candidate, which was not shown to be better"
            lines += [title, textwrap.indent(rules.rstrip(), "  "), ""]
        lines += [
            *textwrap.wrap(f"Verdict on the test: {report.verdict}. {self._search()}", 88),
            "",
        ]
        why = [problem for problem, _ in report.reasons]
        for title, sentences in (
            ("Why", why),
            ("Next step", [self.next_step]),
            ("Notes", report.notes),
        ):
            lines += [title, *map(bullet, sentences), ""] if any(sentences) else []
        lines += report._about_hidden_causes() if report.sensitivity else []
        return "\n".join([*lines, *columns(self._rows(), "")])
