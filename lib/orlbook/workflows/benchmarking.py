"""Training every learner on every log, and running the last policy in a simulator.

Each finished run is a row of `results.csv`, which is all that a later command needs to go on.
"""

import hashlib
import json
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from orlbook._utils.errors import InputError, whole_number
from orlbook._utils.files import inert, write_text
from orlbook._utils.folders import holding
from orlbook.learners import DirectLearner, DivergenceWarning, Learner
from orlbook.learners.algorithms.table import LEARNERS, learner_for
from orlbook.learners.settings import describe_settings, parse_settings
from orlbook.learners.trained.folder import CHECKPOINT_FILE
from orlbook.logs import Log
from orlbook.model_based.run import MODEL_SETTINGS, ModelRun
from orlbook.tasks.control import rollout
from orlbook.workflows.benchmark_logs import Problem, checksum_of
from orlbook.workflows.training import train

FORMAT_VERSION = 1
RESULTS_FILE = "results.csv"
_KEY = ["log", "algorithm", "seed", "simulator", "steps", "episodes", "data", "settings"]


@dataclass(frozen=True)
class Benchmark:
    """`settings` go to each learner that has them."""

    out: Path
    steps: int
    episodes: int
    settings: Mapping[str, Any]
    device: str
    compile: bool

    def run(
        self,
        problems: Sequence[Problem],
        algorithms: Sequence[str] | None,
        seeds: Sequence[int],
        *,
        jobs: int,
    ) -> pd.DataFrame:
        """The rows that were asked for, of which only the missing ones are trained."""
        for name, count in {"steps": self.steps, "episodes": self.episodes, "jobs": jobs}.items():
            whole_number(name, count)
        seeds = [whole_number("each seed", seed, least=0) for seed in dict.fromkeys(seeds)]
        learners = {problem: self._learners(problem, algorithms) for problem in problems}
        wanted = [
            (problem, kind, seed)
            for seed in seeds
            for problem in problems
            for kind in learners[problem]
        ]
        with holding(self.out, ".benchmark.lock"):
            done, groups = self._rows(), dict[Any, list[type[Learner]]]()
            for problem, kind, seed in wanted:
                if self._key(problem, kind, seed) not in done:
                    groups.setdefault((problem, seed, kind.needs_model or kind), []).append(kind)
            left = sum(map(len, groups.values()))
            print(f"{len(wanted)} runs, {len(wanted) - left} already done", file=sys.stderr)
            _in_workers(self._run_group, [(*x[:2], kinds) for x, kinds in groups.items()], jobs)
            rows = self._rows()
        found = ((rows[self._key(*x)], x[0]) for x in wanted)
        return pd.DataFrame(row | problem.scores(row) for row, problem in found)

    def _learners(self, problem: Problem, names: Sequence[str] | None) -> list[type[Learner]]:
        """Whatever can be found wrong is found before the first run."""
        log = problem.log()
        if names is None:
            actions = "discrete" if log.discrete_actions else "continuous"
            suited = (x for x in LEARNERS if actions in x.actions)
            names = [x.name for x in suited if not issubclass(x, DirectLearner)]
        kinds = [learner_for(name, log) for name in dict.fromkeys(names)]
        for name in self.settings.keys() - {x for kind in kinds for x in self._own(kind)}:
            raise InputError(f"none of these learners has a setting {name!r}")
        for kind in kinds:
            self._key(problem, kind, 0)
        trial = train("bc", log, steps=1, hidden_sizes=(1,), progress=False)
        try:
            rollout(problem.simulator, trial, 1, np.random.default_rng(0), max_steps=1)
        except InputError as error:
            raise InputError(
                f"{problem.name} does not suit {problem.simulator}: {error}"
            ) from error
        return kinds

    def _own(self, kind: type[Learner]) -> dict[str, Any]:
        known = kind.settings_type.__dataclass_fields__
        return {name: x for name, x in self.settings.items() if name in known}

    def _key(self, problem: Problem, kind: type[Learner], seed: int) -> tuple[Any, ...]:
        """It holds the defaults too, so a row does not outlive a change in one."""
        settings = describe_settings(parse_settings(kind.settings_type, kind.name, self._own(kind)))
        how = problem.simulator, self.steps, self.episodes, problem.data
        described = json.dumps(settings, sort_keys=True, separators=(",", ":"))
        return inert(problem.name), kind.name, seed, *how, described

    def _rows(self) -> dict[tuple[Any, ...], dict[Any, Any]]:
        if not (path := self.out / RESULTS_FILE).exists():
            return {}
        rows = read_results(path).to_dict("records")
        return {tuple(row[name] for name in _KEY): row for row in rows}

    def _run_group(self, problem: Problem, seed: int, kinds: Sequence[type[Learner]]) -> None:
        """The model-based learners would each fit the same ensemble for a seed, so it is shared."""
        log, model, fitting = problem.log(), None, 0.0
        how: dict[str, Any] = {"seed": seed, "device": self.device, "compile": self.compile}
        for kind in kinds:
            settings, key = self._own(kind), self._key(problem, kind, seed)
            if kind.needs_model:
                if model is None:
                    fitting = -time.process_time()
                    model = ModelRun(kind.name, log, **how, **settings).model
                    fitting += time.process_time()
                settings = {k: x for k, x in settings.items() if k not in MODEL_SETTINGS}
                settings["model"] = model
            row = dict(zip(_KEY, key, strict=True))
            row |= self._measured(problem, log, kind, key, how | settings)
            row["cpu_seconds"] = round(row["cpu_seconds"] + fitting, 1)
            self._add(row)

    def _measured(
        self, problem: Problem, log: Log, kind: type[Learner], key: Any, options: dict[str, Any]
    ) -> dict[str, Any]:
        checksum = checksum_of(log)
        label = hashlib.sha256(repr((key, checksum)).encode()).hexdigest()[:10]
        folder = self.out / "runs" / f"{kind.name}-{label}"
        began, value, q, status = time.process_time(), np.nan, np.nan, "failed"
        options |= {
            "steps": self.steps,
            "report_every": max(self.steps // 10, 1),
            "progress": False,
        }
        try:
            with warnings.catch_warnings(action="ignore", category=DivergenceWarning):
                resume = (folder / CHECKPOINT_FILE).exists()
                policy = train(kind.name, log, out=folder, resume=resume, **options)
        except FloatingPointError:
            policy = None
        seconds = time.process_time() - began
        if policy is not None:
            episodes = rollout(problem.simulator, policy, self.episodes, np.random.default_rng(0))
            value, q = float(episodes.returns().mean()), policy.curves.iloc[-1].get("q_policy", q)
            status = "diverged" if policy.diverged else "ok"
        logged = float(log.returns().mean())
        numbers = {"return": value, "logged_return": logged}
        numbers |= problem.scores(numbers) | {"q": q}
        about = {"cpu_seconds": seconds, "rows_sha256": checksum, "folder": folder.name}
        return {"status": status} | {k: round(x, 2) for k, x in numbers.items()} | about

    def _add(self, row: dict[str, Any]) -> None:
        with holding(self.out, ".results.lock", quiet=True):
            table = pd.DataFrame([*self._rows().values(), row | {"format_version": FORMAT_VERSION}])
            table = table[[*table.columns.drop("settings"), "settings"]]
            table = table.sort_values(_KEY[:3], kind="stable")
            write_text(self.out / RESULTS_FILE, table.to_csv(index=False, lineterminator="\n"))
        outcome = "failed" if row["status"] == "failed" else f"{row['return']:,.0f}"
        note = ", diverged" if row["status"] == "diverged" else ""
        run = f"{row['algorithm']} on {row['log']}, seed {row['seed']}"
        print(f"{run}: {outcome}{note}", file=sys.stderr, flush=True)


def read_results(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_csv(
            path, dtype={"log": str, "data": str}, keep_default_na=False, na_values=[""]
        )
        newest = table[[*_KEY, "status", "format_version"]].format_version.max()
    except (ValueError, KeyError) as error:
        raise InputError(
            f"{path} holds no results of a benchmark. Choose another folder."
        ) from error
    if newest > FORMAT_VERSION:
        raise InputError(
            f"{path} was written by a later orlbook. Upgrade, or choose another folder."
        )
    return table


def _in_workers(work: Any, tasks: Sequence[tuple[Any, ...]], jobs: int) -> None:
    """Each on one thread, in processes that end with this one."""
    if jobs == 1:
        for task in tasks:
            work(*task)
        return
    from concurrent.futures import as_completed

    from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

    from orlbook._utils.processes import become_worker

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        pool = ProcessPoolExecutor(
            jobs, initializer=become_worker, initargs=(os.getpid(), scratch), env=threads
        )
        try:
            for future in as_completed([pool.submit(work, *task) for task in tasks]):
                future.result()
        except BrokenProcessPool as error:
            raise OSError("a worker died, perhaps for want of memory. Try fewer --jobs.") from error
        finally:
            pool.shutdown(kill_workers=True)
