"""From a log to a policy that is shown to be better, or to the finding that none was."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError
from orlbook._utils.progress import stage
from orlbook.evaluation.evaluate import Evaluator
from orlbook.evaluation.options import Options, refuse_options
from orlbook.evaluation.report import ROW, Report, offer, report_parts, row_of, sensitivity_section
from orlbook.fitting.folds import deal
from orlbook.learners import Learner, TrainedPolicy
from orlbook.learners.algorithms.table import learner_for
from orlbook.learners.networks.lookup import is_countable
from orlbook.logs import Log, read_log
from orlbook.logs.io.read import LogLike
from orlbook.reporting.pages import Page
from orlbook.reporting.text import columns, labelled_rows, number, records, section
from orlbook.workflows.training import train

FORMAT_VERSION = 1
_LEAST_UNITS, _POWER = 12, 0.8
_NETWORK = {"hidden_sizes": (64, 64)}
_Recipe = tuple[Any, dict[str, Any]]


@dataclass(frozen=True, kw_only=True, repr=False)
class Improvement(Page):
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
            deploy = "Deploy the policy, and keep logging its actions with their propensities."
            return " ".join([deploy, *offer(report)])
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
        elif _is_the_baseline(report):
            steps.append(f"The best candidate acts just as {report.compared_with} does: keep that.")
        return " ".join(steps + (offer(report) if report.difference.sign > 0 else []))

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

    def _parts(self, *, figures_too: bool) -> dict[str, Any]:
        return report_parts(self.report, figures_too=figures_too) | {
            "title": f"Search for a better policy: {self.report.source}",
            "finding": self.finding,
            "next_step": self.next_step,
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
        table = self._table.drop(columns="chosen").set_index("candidate")
        return labelled_rows(table, self.report.confidence)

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
        lines += textwrap.wrap(f"Verdict on the test: {report.verdict}. {self._search()}", 88)
        lines += ["", *section("Why", (reason.problem for reason in report.findings))]
        lines += [*section("Next step", [self.next_step]), *section("Notes", report.notes)]
        return "\n".join([*lines, *sensitivity_section(report), *columns(self._rows())])


def improve(
    log: LogLike,
    *,
    candidates: Sequence[str | type[Learner]] | Mapping[Any, Mapping[str, Any]] | None = None,
    steps: int = 3000,
    progress: bool | None = None,
    **options: Any,
) -> Improvement:
    """Look for a better policy, and test it once on episodes that played no part in the search.

    Half of the episodes, or of the groups, are set aside. On the other half each candidate is
    trained on two thirds and scored on the rest, and the winner is trained again on all of it. It
    is returned only if its gain on the held-out half is `reliable`, and its interval is above zero.
    Running this again with other seeds or candidates until it succeeds voids that test.

    Args:
        log: A `Log`, or anything that `read_log` reads under the usual column names.
        candidates: Learners as `train` takes them, simplest first, and `constant` for the best
            single action; or a mapping from those to their settings. By default `constant`, `tree`
            and `cql`, with `spibb` for numbered or labelled states and `iql` for episodes; for
            continuous actions, `iql` and `td3bc`.
        steps: Updates for each candidate that is a network.
        progress: Show a bar, and what training assumed about the ends of episodes. By default the
            bar alone appears, after two seconds.
        options: Of those of `evaluate`: `gamma`, `baseline` (the policy to beat), `unconfounded`,
            `markov`, `out_of_sample`, `sensitivity` (which decides nothing), `persistent`,
            `confidence`, `behavior_model`, `value_model`, `seed` and `device`. Where there is no
            gain, a policy is returned about (1 - confidence) / 2 of the time.

    Returns:
        The policy or None, the held-out report, how each candidate did, and about how much data
        would settle the matter.

    Raises:
        InputError: If the log has under twelve episodes or groups, or a candidate does not suit it.
        FloatingPointError: If every candidate's training fails.

    Example:
        >>> import numpy as np
        >>> import orlbook
        >>> from orlbook import tasks
        >>> log = tasks.graph(3, behavior=0.5, slip=0.1).collect(1500, np.random.default_rng(0))
        >>> orlbook.improve(log, gamma=0.9, candidates=["constant"]).finding
        'A gain was shown. The candidate constant is better than the logged policy, by ...'
    """
    unused = "by", "estimators", "q", "horizon", "stochastic", "reward_range", "clip"
    refuse_options("improve", options, *unused)
    with stage("improve", show=progress):
        return _search(read_log(log), candidates, steps, options, notes=bool(progress))


def _search(
    log: Log, candidates: Any, steps: int, options: Mapping[str, Any], *, notes: bool
) -> Improvement:
    whole = Evaluator(log, **options)
    recipes, seed = _recipes(candidates, log, whole.options), whole.options.seed
    pile, count = deal(log, _LEAST_UNITS, np.random.default_rng([seed, 1]))
    if count < _LEAST_UNITS:
        raise InputError(
            f"{log.source} has {count} {'episodes' if log.group is None else 'groups'}, and a "
            f"search with a test of its own needs at least {_LEAST_UNITS}."
        )

    def trained(name: str, part: Log) -> TrainedPolicy:
        algorithm, settings = recipes[name]
        usual: dict[str, Any] = {"steps": steps, "seed": seed, "progress": notes}
        usual["device"] = whole.options.device
        return train(algorithm, part, **usual | settings)

    trials: dict[str, Report | FloatingPointError] = {}
    if len(recipes) > 1:
        fitting = log.select(pile < 4)
        trial = whole.on((pile >= 4) & (pile < 6), sensitivity=False, persistent=False)
        for name in recipes:
            try:
                trials[name] = trial.report(trained(name, fitting))
            except FloatingPointError as error:
                trials[name] = error
    name = _winner(trials) if trials else next(iter(recipes))
    candidate = trained(name, log.select(pile < 6))
    report = whole.on(pile >= 6).report(candidate, f"the candidate {name}")
    shown = report.verdict == "reliable" and report.difference.sign > 0
    needed, gain = (None, None) if shown else _episodes_needed(report, log.n_episodes)
    return Improvement(
        policy=candidate if shown else None,
        candidate=candidate,
        name=name,
        report=report,
        n_episodes_needed=needed,
        assumed_gain=gain,
        _n_episodes=log.n_episodes,
        _table=_table(trials, name, report),
    )


def _usual_candidates(log: Log) -> list[str]:
    if not log.discrete_actions:
        return ["iql", "td3bc"]
    if log.state is None:
        return ["constant"]
    spibb, iql = ["spibb"] if is_countable(log) else [], ["iql"] if log.max_length > 1 else []
    return ["constant", "tree", *spibb, "cql", *iql]


def _recipes(candidates: Any, log: Log, options: Options) -> dict[str, _Recipe]:
    models = {"behavior_model": options.behavior_model, "value_model": options.value_model}
    if candidates is None:
        candidates = _usual_candidates(log)
    if isinstance(candidates, str | type):
        candidates = [candidates]
    wanted = candidates if isinstance(candidates, Mapping) else {x: {} for x in candidates}
    recipes = {}
    for algorithm, own in wanted.items():
        if not isinstance(own, Mapping):
            raise InputError(f"candidates maps {algorithm!r} to {own!r}, and not to its settings")
        constant = algorithm == "constant"
        kind = learner_for("tree" if constant else algorithm, log)
        if kind.needs_history:
            raise InputError(
                f"{kind.name} chooses from an episode's past, so a log cannot test it. Leave it "
                "out of the candidates."
            )
        usual: dict[str, Any] = {"gamma": 0.0 if log.max_length == 1 else options.discount}
        if "hidden_sizes" in (known := kind.settings_type.__dataclass_fields__):
            usual = {"gamma": min(usual["gamma"], 0.99), **_NETWORK}
        usual |= {name: x for name, x in models.items() if name in known and x is not None}
        settings = usual | ({"depth": 0} if constant else {}) | dict(own)
        recipes["constant" if constant else kind.name] = "tree" if constant else algorithm, settings
    if not recipes:
        raise InputError("candidates must name at least one learner")
    return recipes


def _winner(trials: Mapping[str, Report | FloatingPointError]) -> str:
    """The first that is within a standard error of the one likeliest to pass the test."""
    reports = {name: x for name, x in trials.items() if isinstance(x, Report)}
    if not reports:
        raise FloatingPointError(
            f"every candidate failed. The first: {next(iter(trials.values()))}"
        )
    # A candidate that is the baseline has no loss to fear, and no gain to show.
    reports = {name: x for name, x in reports.items() if not _is_the_baseline(x)} or reports
    valued = {
        name: x for name, x in reports.items() if x.headline and x.difference.std_error is not None
    }
    if not valued:
        return next(iter(reports))

    def promise(name: str) -> float:
        """The low end to expect on the held-out half, which is three times as large."""
        gap = valued[name].difference
        return (gap.value or 0) - 1.96 * (gap.std_error or 0) / math.sqrt(3)

    best = max(valued, key=promise)
    leader = valued[best].headline
    for name, report in valued.items():
        assert leader and report.headline
        if promise(best) - promise(name) <= float((leader - report.headline).std_error):
            return name
    return best


def _episodes_needed(report: Report, n_episodes: int) -> tuple[int | None, float | None]:
    """For a gain as estimated, but no less than one standard error."""
    gap = report.difference
    if gap.value is None or not gap.std_error or gap.sign:
        return None, None
    gain = max(gap.value, gap.std_error)
    z = NormalDist().inv_cdf((1 + report.confidence) / 2) + NormalDist().inv_cdf(_POWER)
    return int(float(f"{n_episodes * (z * gap.std_error / gain) ** 2:.2g}")), gain


def _is_the_baseline(report: Report) -> bool:
    return report.difference.value == report.difference.std_error == 0


def _table(trials: Mapping[str, Any], winner: str, report: Report) -> pd.DataFrame:
    rows = [
        {"candidate": name, "stage": "selection"}
        | (row_of(x) if isinstance(x, Report) else {"verdict": "failed"})
        for name, x in trials.items()
    ]
    table = pd.DataFrame([*rows, {"candidate": winner, "stage": "test"} | row_of(report)])
    table["chosen"] = table.candidate == winner
    return table[["candidate", "stage", "chosen", *ROW]].astype(ROW)
