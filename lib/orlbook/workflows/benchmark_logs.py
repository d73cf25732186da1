"""The logs of a benchmark: the six of our own, or a user's files, each with its simulator."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from orlbook._utils.errors import InputError
from orlbook.logs import Log, read_log
from orlbook.logs.io.minari import metadata_in
from orlbook.tasks.control import dataset

# D4RL's returns for a random policy and for an expert, which its scores put at 0 and 100.
REFERENCES = {
    "HalfCheetah": (-280.178953, 12135.0),
    "Hopper": (-20.272305, 3234.3),
    "Walker2d": (1.629008, 4592.3),
}
OWN_LOGS = [
    f"{task}-v5/{kind}" for task in REFERENCES for kind in ("sac-medium", "sac-medium-replay")
]


@dataclass(frozen=True)
class Problem:
    """A log, where its policies are run, and the returns that score 0 and 100, if any are known."""

    name: str
    simulator: str
    reference: tuple[float, float] | None

    def log(self) -> Log:
        own = _own(self.name)
        return dataset(*own) if own else read_log(self.name)

    @cached_property
    def data(self) -> str:
        """What tells this log from another of its name. Ours differ by the processor's rounding."""
        return "bundled" if _own(self.name) else checksum_of(self.log())

    def scores(self, row: Mapping[str, Any]) -> dict[str, float]:
        low, high = self.reference or (float("nan"),) * 2
        return {
            f"{x}score": 100 * (row[f"{x}return"] - low) / (high - low) for x in ("", "logged_")
        }


def checksum_of(log: Log) -> str:
    columns = (x for x in (log.offsets, log.state, log.action, log.reward) if x is not None)
    return hashlib.sha256(b"".join(x.cpu().numpy().tobytes() for x in columns)).hexdigest()[:12]


def problems(
    names: Sequence[str], *, simulator: str | None, reference: Sequence[float] | None
) -> list[Problem]:
    if reference is not None and not reference[0] < reference[1]:
        raise InputError(f"--reference takes a low return and then a higher one, got {reference}")
    found = []
    for name in dict.fromkeys(names or OWN_LOGS):
        stated, ends = _declared(name)
        if (chosen := simulator or stated or _guessed(name)) is None:
            raise InputError(f"nothing says which simulator {name} is from. Give --simulator ID.")
        ends = reference or ends or REFERENCES.get(chosen.rpartition("-")[0])
        found.append(Problem(name, chosen, (ends[0], ends[1]) if ends else None))
    return found


def _own(name: str) -> tuple[str, str] | None:
    found = re.fullmatch(r"(\w+-v\d+)/([\w-]+)", name)
    return (found[1], found[2]) if found and not Path(name).exists() else None


def _declared(name: str) -> tuple[str | None, Sequence[float] | None]:
    """A Minari data set names its simulator, and may have references of its own."""
    if own := _own(name):
        return own[0], None
    if not (path := Path(name)).exists():
        raise InputError(f"{name} does not exist. Our own logs are named like {OWN_LOGS[0]}.")
    about = metadata_in(path / "data") or metadata_in(path if path.is_dir() else path.parent)
    try:
        spec = about.get("eval_env_spec") or about.get("env_spec")
        simulator = json.loads(spec)["id"] if spec else None
        ends = [
            float(about[x]) for x in ("ref_min_score", "ref_max_score") if about.get(x) is not None
        ]
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"the metadata of {name} are damaged: {error}") from error
    return simulator, ends if len(ends) == 2 else None


def _guessed(name: str) -> str | None:
    """D4RL's files are named for their task. Of Gymnasium's versions, 4 has D4RL's bodies."""
    stem = Path(name).name.lower()
    return next((f"{task}-v4" for task in REFERENCES if stem.startswith(task.lower())), None)
