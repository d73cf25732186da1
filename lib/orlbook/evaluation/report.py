"""The result of an evaluation, and its plain forms: a dictionary, a table and text."""

import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from orlbook._utils.advice import for_the_shell
from orlbook._utils.files import write_text
from orlbook.evaluation import figures, html
from orlbook.evaluation.reasons import Reason
from orlbook.evaluation.sensitivity_result import Sensitivity
from orlbook.evaluation.text import Value, bullet, columns, number, plain, records, span, table_rows
from orlbook.ope import Estimate

FORMAT_VERSION = 1

_SHOWN_DIAGNOSTICS = {
    "ess": "effective sample size",
    "mean_weight": "mean weight (should be 1)",
    "max_weight": "largest weight",
    "tail_index": "tail index (heavy above 0.5)",
    "variance_count": "units behind the variance",
    "understatement": "expected spread, over that drawn",
    "reward_tail": "reward tail (heavy above 0.6)",
    "unsupported_mass": "share without support",
    "unfamiliar_mass": "share with weak support",
    "unknown_mass": "share unknown to the ensemble",
    "calibration_error": "calibration error",
    "disagreement": "disagreement (std. errors)",
    "imbalance": "largest imbalance after weighting",
    "fqe_converged": "FQE converged",
}
_TRUST = {
    "reliable": "The estimate passed every check. That speaks for it, and not for the policy.",
    "caution": "There is an estimate, and a reason why it may be off by more than its interval.",
    "unsupported": "Any number would mislead, so none is given.",
}
_OFFER = (
    "To see how strong a hidden cause would have to be to change the answer, pass sensitivity=True."
)
_TABLES = ("subgroups", "overlap", "balance")


@dataclass(frozen=True, kw_only=True, repr=False)
class Report:
    """What `evaluate` returns. Print it, show it in Jupyter, or call `to_dict` or `save_html`.

    Attributes:
        verdict: `reliable`, `caution` or `unsupported`. The last has no headline value.
        estimator: The one behind `value` and `interval`.
        estimates: Every estimator's `value`, `interval` and `std_error`. The verdict speaks only
            for the headline.
        behavior: The logged policy's own value.
        baseline: That of the baseline, if one was given.
        difference: The headline minus `baseline`, or else `behavior`, paired episode by episode.
        subgroups: With `by`, a row for each subgroup: its verdict, value and difference.
        overlap: If probabilities were estimated, their range for each action.
        balance: If they were estimated, each column's imbalance before and after weighting.
        sensitivity: If it was asked for, the bounds under hidden confounding.
        policy: What was judged, in words.
        compared_with: What `difference` is from, in words.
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
        diverged: The policy bears the mark of a run whose critic diverged. The verdict is about the
            estimate, and does not depend on that.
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
    diverged: bool = False
    baseline: Value | None = None
    policy: str = "the policy"
    compared_with: str = "the logged policy"
    subgroups: pd.DataFrame | None = field(default=None, compare=False)
    overlap: pd.DataFrame | None = field(default=None, compare=False)
    balance: pd.DataFrame | None = field(default=None, compare=False)
    sensitivity: Sensitivity | None = field(default=None, compare=False)
    _open_to_sensitivity: bool = False
    _words: Callable[[str], str] = field(default=str, compare=False)
    _ess_by_step: Sequence[float]
    _descriptions: Mapping[str, str] = field(default_factory=dict)

    @property
    def value(self) -> float | None:
        return self.estimates[self.estimator].value if self.estimator else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.estimates[self.estimator].interval if self.estimator else None

    @property
    def finding(self) -> str:
        """Whether the policy is better, in one sentence. `verdict` says whether to believe it."""
        gap, other = self.difference, self.compared_with
        if self.estimator is None:
            asked = f"how {self.policy} compares with {other}"
            asked = asked if self.baseline else f"what {self.policy} is worth"
            return f"This log cannot tell {asked}."
        subject = re.sub("^the ", "The ", self.policy)
        if gap.value is None:
            return f"{subject} is worth about {self._described(self.estimates[self.estimator])}."
        if not gap.sign:
            return (
                f"{subject} was not shown to differ from {other}: the difference per episode is "
                f"{self._described(gap)}."
            )
        low, high = sorted(map(abs, gap.interval or ()))
        return (
            f"{subject} {'is' if self.verdict == 'reliable' else 'appears'} "
            f"{'better' if gap.sign > 0 else 'worse'} than {other}, by "
            f"{self._described(Value(abs(gap.value), (low, high)))} per episode."
        )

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
            *("finding", "policy", "compared_with", "baseline"),
            *("source", "gamma", "horizon", "confidence", "deployment", "diverged"),
        )
        shown = {name: plain(getattr(self, name)) for name in names}
        for name in _TABLES:
            table = getattr(self, name)
            shown[name] = None if table is None else records(table.reset_index(names="name"))
        shown["findings"] = [plain(vars(reason)) for reason in self.findings]
        shown["sensitivity"] = self.sensitivity and self.sensitivity.to_dict()
        next_step = " ".join([*(step for _, step in self.reasons[:1]), *self._offer()]) or None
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
        title, parts = f"Evaluation of {self.policy}", self._shown() | self._pictured()
        write_text(Path(path), html.render("page.html", title=title, body="report.html", **parts))

    def _repr_html_(self) -> str:
        return html.render("report.html", **self._shown())

    def _shown(self) -> dict[str, Any]:
        parts = {
            "summary": self._summary(plainly=True),
            "estimand": self._estimand(),
            "rows": self._rows(),
        }
        tones = {1: "better", -1: "worse"} if self.verdict == "reliable" else {}
        words = {
            "finding": self.finding,
            "trust": _TRUST[self.verdict],
            "next_step": self._advice(),
        }
        looks = {"level": self._level, "tone": tones.get(self.difference.sign, "")}
        tables: dict[str, Any] = {name: self._table(name) for name in _TABLES}
        tables["bounds"] = self.sensitivity and self.sensitivity._shown()
        return {"report": self, "checks": self._checks(), **parts, **words, **looks, **tables}

    def _pictured(self) -> dict[str, Any]:
        """The parts of a page that take time."""
        bounds = self.sensitivity
        return {
            "figures": self._figures(),
            "bounds": bounds and bounds._shown() | bounds._pictured(),
        }

    def _figures(self) -> dict[str, tuple[str, str]]:
        """An unsupported policy gets no picture of its estimates."""
        drawn = {}
        if len(self._ess_by_step) > 1:
            drawn["sizes"] = figures.effective_sizes(self._ess_by_step)
        if self.estimator:
            drawn["estimates"] = figures.estimates(
                {**self.estimates, "behavior": self.behavior}, self._level
            )
        if self.estimator and self.difference.interval:
            gaps = {"all episodes": self.difference}
            if self.subgroups is not None:
                gaps |= figures.differences_in(self.subgroups, f"{self.subgroups.index.name}: ")
            drawn["comparison"] = figures.differences(gaps, self.compared_with, self._level)
        return drawn

    def _offer(self) -> list[str]:
        """Estimated probabilities rest on the state's being complete, whatever the verdict."""
        if self.sensitivity or not (self._open_to_sensitivity and self.estimator):
            return []
        return [self._words(_OFFER)]

    def _advice(self) -> str:
        return " ".join([self._remedy(), *self._offer()])

    def _remedy(self) -> str:
        if self.reasons:
            return " ".join(dict.fromkeys(step for _, step in self.reasons))
        if self.difference.sign < 0:
            return f"Keep {self.compared_with}."
        if self.difference.sign > 0:
            return (
                "If the policy was chosen without looking at this log, try it live, and keep "
                "logging. If it was the best of several, confirm it on other episodes first."
            )
        return "If a difference within this interval would matter, log more episodes."

    def _table(self, name: str) -> list[list[str]]:
        if (table := getattr(self, name)) is None:
            return []
        if name == "balance":
            table = table.iloc[(-table.before.abs()).to_numpy().argsort(kind="stable")[:20]]
        rows = table_rows(table.drop(columns="reason", errors="ignore"), self._level)
        return [
            [str(x), *row] for x, row in zip([table.index.name, *table.index], rows, strict=True)
        ]

    @property
    def _is_the_baseline(self) -> bool:
        return self.difference.value == self.difference.std_error == 0

    def _row(self) -> dict[str, Any]:
        """This report as one row of a table."""
        ends = (*(self.interval or (None, None)), *(self.difference.interval or (None, None)))
        own = dict(zip(("value", "low", "high"), (self.value, *ends[:2]), strict=True))
        gap = {
            "difference": self.difference.value,
            "difference_low": ends[2],
            "difference_high": ends[3],
        }
        return {"verdict": self.verdict, **own, **gap}

    def _for_the_shell(self) -> "Report":
        """With the command's flags in its advice, in place of Python's keywords."""
        reasons = [(problem, for_the_shell(step)) for problem, step in self.reasons]
        notes, bounds = list(map(for_the_shell, self.notes)), self.sensitivity
        bounds = bounds and replace(bounds, warnings=list(map(for_the_shell, bounds.warnings)))
        return replace(self, reasons=reasons, notes=notes, sensitivity=bounds, _words=for_the_shell)

    def _about(self, policy: str) -> "Report":
        """With another name for the policy."""
        bounds = self.sensitivity and replace(self.sensitivity, policy=policy)
        return replace(self, policy=policy, sensitivity=bounds)

    def _about_hidden_causes(self) -> list[str]:
        """Lines of text."""
        body = repr(self.sensitivity) if self.sensitivity else "".join(map(bullet, self._offer()))
        title = "Hidden confounding" if self.sensitivity else "Next step"
        return [title, textwrap.indent(body, "  " * bool(self.sensitivity)), ""] if body else []

    def _number(self, value: float) -> str:
        return number(value, self.interval)

    def _described(self, row: Value) -> str:
        return f"{number(row.value, row.interval)} ({self._level} interval {span(row.interval)})"

    def __repr__(self) -> str:
        lines = [f"Verdict: {self.verdict.upper()}", *columns(self._summary(), ""), ""]
        lines += [*textwrap.wrap(self.finding, 88), "", *textwrap.wrap(self._estimand(), 88), ""]
        lines += [*columns(rows, ""), ""] if (rows := self._table("subgroups")) else []
        for title, sentences in ("Why", map(" ".join, self.reasons)), ("Notes", self.notes):
            if wrapped := [bullet(sentence) for sentence in sentences]:
                lines += [title, *wrapped, ""]
        lines += self._about_hidden_causes()
        header = ("", "", "value", f"{self._level} interval")
        if not self.estimator:
            lines.append("None of these values can be trusted, however narrow its interval.")
        marked = [(f"{'*' if n == self.estimator else ' '} {n}", *row) for n, *row in self._rows()]
        lines += [*columns([header, *marked], ""), "", *columns(self._checks(), "  ")]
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

    def _summary(self, *, plainly: bool = False) -> list[tuple[str, str]]:
        def described(row: Value) -> str:
            return self._described(row).replace(" (", "  (")

        lines = [("Policy", "no value: the log cannot support one")]
        if self.estimator:
            method = "" if plainly else f", by {self.estimator}"
            lines = [("Policy", described(self.estimates[self.estimator]) + method)]
        rows = {"Baseline": self.baseline, "Logged policy": self.behavior}
        rows["Policy - baseline" if self.baseline else "Difference"] = self.difference
        for title, row in rows.items():
            if row and row.value is not None:
                lines.append((title, described(row)))
        if self.lower_bound is not None:
            lines.append(("Lower bound", f"{number(self.lower_bound)}  ({self._level}, one-sided)"))
        if self.diverged:
            lines.append(("Training", "diverged: see the notes"))
        return lines

    def _rows(self) -> list[tuple[str, str, str, str]]:
        return [
            (
                name,
                self._descriptions.get(name, ""),
                number(row.value, row.interval),
                span(row.interval),
            )
            for name, row in self.estimates.items()
        ]

    def _checks(self) -> list[tuple[str, str]]:
        shown = (
            (title, plain(self.diagnostics.get(name))) for name, title in _SHOWN_DIAGNOSTICS.items()
        )
        return [(title, number(value)) for title, value in shown if value is not None]
