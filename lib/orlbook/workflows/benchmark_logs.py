"""The logs of a benchmark: the eight of our own, or a user's files, each with its simulator."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor

from orlbook._utils.advice import option
from orlbook._utils.errors import InputError
from orlbook.logs import Log, read_log
from orlbook.logs.io.minari import metadata_in
from orlbook.logs.io.read import LogLike
from orlbook.tasks.control import dataset
from orlbook.tasks.control.rollouts import Simulator, make

# D4RL's returns for a random policy and for an expert, which its scores put at 0 and 100.
REFERENCES = {
    "HalfCheetah": (-280.178953, 12135.0),
    "Hopper": (-20.272305, 3234.3),
    "Walker2d": (1.629008, 4592.3),
}
OWN_LOGS = [
    f"{task}-v5/{kind}" for task in REFERENCES for kind in ("sac-medium", "sac-medium-replay")
] + ["HalfCheetah-v5/random", "Hopper-v5/random"]


@dataclass(frozen=True, eq=False)
class Problem:
    """A log, where its policies are run, and the returns that score 0 and 100, if any are known."""

    name: str
    source: LogLike
    simulator: Simulator
    reference: Sequence[float] | None

    @property
    def is_ours(self) -> bool:
        return _own(self.source) is not None

    @property
    def simulator_name(self) -> str:
        by_id = isinstance(self.simulator, str | Recorded)
        return str(self.simulator) if by_id else getattr(self.simulator, "__name__", "a function")

    def log(self) -> Log:
        return dataset(*own) if (own := _own(self.source)) else read_log(self.source)

    def scores(self, row: Mapping[str, Any]) -> dict[str, float]:
        low, high = self.reference or (float("nan"),) * 2
        return {
            f"{x}score": 100 * (row[f"{x}return"] - low) / (high - low) for x in ("", "logged_")
        }


@dataclass(frozen=True)
class Recorded:
    """The simulator of a Minari data set, with its own arguments, time limit and wrappers.

    Classes come from Gymnasium's registry: code that a data file names is never imported.
    """

    id: str
    options: Mapping[str, Any]
    wrappers: Sequence[tuple[str, Mapping[str, Any]]]

    def __call__(self) -> Any:
        import gymnasium

        env = make(self.id, **self.options)
        for name, arguments in self.wrappers:
            if not isinstance(wrapper := getattr(gymnasium.wrappers, name, None), type):
                advice = "Give orlbook.benchmark a function that makes it, as simulator=."
                raise InputError(f"{self.id} was logged in the wrapper {name}. {advice}")
            env = wrapper(env, **arguments)
        return env

    def __str__(self) -> str:
        details = {**self.options, **dict(self.wrappers)}
        return f"{self.id} {json.dumps(details, sort_keys=True)}" if details else self.id


def checksum_of(log: Log, *, whole: bool = False) -> str:
    """Of its episodes, states, actions and rewards, or of all its arrays."""
    names = [x.name for x in fields(log)] if whole else ["offsets", "state", "action", "reward"]
    parts = (getattr(log, name) for name in names)
    arrays = (x.cpu().numpy().tobytes() for x in parts if isinstance(x, Tensor))
    return hashlib.sha256(b"".join(arrays)).hexdigest()[:12]


def problems(
    logs: Any, simulator: Simulator | None, reference: Sequence[float] | None
) -> list[Problem]:
    if reference is not None and not (len(reference) == 2 and reference[0] < reference[1]):
        raise InputError(f"the reference is a low return and then a higher one, got {reference}")
    if not isinstance(logs, Mapping):
        given = (logs or OWN_LOGS) if isinstance(logs, list | tuple) else [logs]
        logs = {str(x) if _is_path(x) else f"log {i + 1}": x for i, x in enumerate(given)}
    found = []
    for name, source in logs.items():
        chosen, ends = _declared(source, simulator) if _is_path(source) else (simulator, None)
        if chosen is None:
            advice = f"Give {option('simulator', 'ID')}."
            raise InputError(f"nothing says which simulator {name} is from. {advice}")
        ends = reference or ends or REFERENCES.get(str(chosen).rpartition("-")[0])
        found.append(Problem(str(name), source, chosen, ends))
    return found


def _is_path(source: Any) -> bool:
    return isinstance(source, str | PathLike)


def _own(source: Any) -> tuple[str, str] | None:
    found = isinstance(source, str) and re.fullmatch(r"(\w+-v\d+)/([\w-]+)", source)
    return (found[1], found[2]) if found and not Path(source).exists() else None


def _declared(name: Any, given: Simulator | None) -> tuple[Simulator | None, Any]:
    """A Minari data set describes its simulator, and may have references of its own."""
    if own := _own(name):
        return given or own[0], None
    if not (path := Path(name)).exists():
        raise InputError(f"{name} does not exist. Our own logs are named like {OWN_LOGS[0]}.")
    about = metadata_in(path / "data") or metadata_in(path if path.is_dir() else path.parent)
    try:
        spec = about.get("eval_env_spec") or about.get("env_spec")
        simulator = _recorded(json.loads(spec), given) if spec else given or _guessed(name)
        ends = [
            float(about[x]) for x in ("ref_min_score", "ref_max_score") if about.get(x) is not None
        ]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(f"the metadata of {name} are damaged: {error}") from error
    return simulator, ends if len(ends) == 2 else None


def _recorded(spec: Mapping[str, Any], given: Simulator | None) -> Simulator:
    """A given `module:Id` only says where the data set's own simulator is registered."""
    import gymnasium

    name = spec["id"].rpartition(":")[2]
    if given is not None and not str(given).endswith(f":{name}"):
        return given
    known = gymnasium.registry.get(name)
    usual = known.kwargs | {"max_episode_steps": known.max_episode_steps} if known else {}
    options = dict(spec.get("kwargs") or {}, render_mode=None)
    options["max_episode_steps"] = spec.get("max_episode_steps")
    changed = {key: x for key, x in options.items() if x != usual.get(key)}
    wrappers = [(x["name"], x["kwargs"] or {}) for x in spec.get("additional_wrappers") or ()]
    return Recorded(str(given or name), changed, wrappers)


def _guessed(name: str) -> str | None:
    """D4RL's files are named for their task. Of Gymnasium's versions, 4 has D4RL's bodies."""
    stem = Path(name).name.lower()
    return next((f"{task}-v4" for task in REFERENCES if stem.startswith(task.lower())), None)
