"""The result of an evaluation, and its plain forms: a dictionary, a table and text."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from orlbook._files import write_text
from orlbook.api import _html
from orlbook.api._reasons import Reason
from orlbook.api._text import Value, bullet, columns, number, plain, span
from orlbook.ope import Estimate

FORMAT_VERSION = 1

_SHOWN_DIAGNOSTICS = {
    "ess": "effective sample size",
    "mean_weight": "mean weight (should be 1)",
    "max_weight": "largest weight",
    "tail_index": "tail index (heavy above 0.5)",
    "variance_count": "units behind the variance",
    "unsupported_mass": "share without support",
    "unfamiliar_mass": "share with weak support",
    "unknown_mass": "share unknown to the ensemble",
    "calibration_error": "calibration error",
    "disagreement": "disagreement (std. errors)",
    "fqe_converged": "FQE converged",
}


@dataclass(frozen=True, kw_only=True, repr=False)
class Report:
    """What `evaluate` returns. Print it, show it in Jupyter, or call `to_dict` or `save_html`.

    Attributes:
        verdict: `reliable`, `caution` or `unsupported`. The last has no headline value.
        estimator: The one behind `value` and `interval`.
        estimates: Every estimator's `value`, `interval` and `std_error`. The verdict speaks only
            for the headline.
        behavior: The logged policy's own value.
        difference: The headline minus `behavior`, paired episode by episode.
        lower_bound: Given a reward range, a bound that holds with probability `confidence`.
        diagnostics: The measurements behind the verdict, by name.
        findings: Each problem behind the verdict, the gravest first, as a code with numbers.
        reasons: The same in words: the problem, and what to do about it.
        notes: Anything else that a reader should know.
        source: Where the log came from.
        gamma: The discount.
        horizon: `episode` or `infinite`.
        confidence: Of the intervals.
        deployment: `as given` or, for a trained policy, `deterministic` or `stochastic`.
    """

    verdict: str
    estimator: str | None
    estimates: Mapping[str, Value]
    behavior: Value
    difference: Value
    lower_bound: float | None
    diagnostics: Mapping[str, Any]
    reasons: Sequence[tuple[str, str]]
    notes: Sequence[str]
    source: str
    gamma: float
    horizon: str
    confidence: float
    deployment: str
    _headline: Estimate | None = field(compare=False)
    findings: Sequence[Reason] = ()
    _ess_by_step: Sequence[float]
    _descriptions: Mapping[str, str] = field(default_factory=dict)

    @property
    def value(self) -> float | None:
        return self.estimates[self.estimator].value if self.estimator else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.estimates[self.estimator].interval if self.estimator else None

    @property
    def warnings(self) -> list[str]:
        """The reasons and the notes, as sentences."""
        return [*(" ".join(reason) for reason in self.reasons), *self.notes]

    def to_dict(self) -> dict[str, Any]:
        """The report as plain data.

        Returns:
            What `--json` prints. An undefined number is None.
        """
        names = (
            *("verdict", "estimator", "value", "interval", "estimates", "behavior", "difference"),
            *("lower_bound", "diagnostics", "warnings"),
            *("source", "gamma", "horizon", "confidence", "deployment"),
        )
        shown = {name: plain(getattr(self, name)) for name in names}
        next_step = self.reasons[0][1] if self.reasons else None
        return {"format_version": FORMAT_VERSION, **shown, "next_step": next_step}

    def to_frame(self) -> pd.DataFrame:
        """The estimates as a table.

        Returns:
            One row per estimator: `value`, `low`, `high` and `std_error`.
        """
        rows = {
            name: (row.value, *(row.interval or (None, None)), row.std_error)
            for name, row in self.estimates.items()
        }
        headers = ["value", "low", "high", "std_error"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=headers).astype(float)

    def save_html(self, path: str | PathLike[str]) -> None:
        """Write one self-contained page, with plots.

        Args:
            path: The file. Its folder is made if need be.
        """
        rows = {**self.estimates, "behavior": self.behavior}
        figures = _html.figures(rows, self._ess_by_step, level=self._level)
        write_text(Path(path), _html.render("page.html", **self._shown(), figures=figures))

    def _repr_html_(self) -> str:
        return _html.render("report.html", **self._shown())

    def _shown(self) -> dict[str, Any]:
        parts = {"summary": self._summary(), "estimand": self._estimand(), "rows": self._rows()}
        return {"report": self, **parts, "checks": self._checks(), "level": self._level}

    def __repr__(self) -> str:
        lines = [f"Verdict: {self.verdict.upper()}", *columns(self._summary(), ""), ""]
        lines += [*textwrap.wrap(self._estimand(), 88), ""]
        for title, sentences in ("Why", map(" ".join, self.reasons)), ("Notes", self.notes):
            if wrapped := [bullet(sentence) for sentence in sentences]:
                lines += [title, *wrapped, ""]
        header = ("", "", "value", f"{self._level} interval")
        rows = [(f"{'*' if n == self.estimator else ' '} {n}", *row) for n, *row in self._rows()]
        lines += [*columns([header, *rows], ""), "", *columns(self._checks(), "  ")]
        return "\n".join(lines)

    @property
    def _level(self) -> str:
        return f"{100 * self.confidence:g}%"

    def _estimand(self) -> str:
        reach = (
            "of an episode as logged" if self.horizon == "episode" else "over an infinite horizon"
        )
        policy = {
            "deterministic": " acting deterministically",
            "stochastic": " sampling its actions",
        }
        d = self.diagnostics
        groups = f", in {d['n_groups']:,} groups" if d["n_groups"] else ""
        return (
            f"Expected return {reach}, at gamma {self.gamma:g}, for the policy"
            f"{policy.get(self.deployment, '')}. From {d['n_episodes']:,} episodes "
            f"({d['n_steps']:,} steps{groups}) of {self.source}."
        )

    def _summary(self) -> list[tuple[str, str]]:
        def described(row: Value) -> str:
            return f"{number(row.value)}  ({self._level} interval {span(row.interval)})"

        lines = [("Policy", "no value: the log cannot support one")]
        if self.estimator:
            lines = [
                ("Policy", f"{described(self.estimates[self.estimator])}, by {self.estimator}")
            ]
        for title, row in ("Logged policy", self.behavior), ("Difference", self.difference):
            if row.value is not None:
                lines.append((title, described(row)))
        if self.lower_bound is not None:
            lines.append(("Lower bound", f"{number(self.lower_bound)}  ({self._level}, one-sided)"))
        return lines

    def _rows(self) -> list[tuple[str, str, str, str]]:
        return [
            (name, self._descriptions.get(name, ""), number(row.value), span(row.interval))
            for name, row in self.estimates.items()
        ]

    def _checks(self) -> list[tuple[str, str]]:
        shown = (
            (title, plain(self.diagnostics[name])) for name, title in _SHOWN_DIAGNOSTICS.items()
        )
        return [(title, number(value)) for title, value in shown if value is not None]
