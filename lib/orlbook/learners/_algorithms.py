"""The learners by name."""

from orlbook._errors import InputError, suggest
from orlbook.learners._abm import ABM
from orlbook.learners._awac import AWAC
from orlbook.learners._bc import BC
from orlbook.learners._bear import BEAR
from orlbook.learners._cql import CQL, DiscreteCQL
from orlbook.learners._iql import IQL
from orlbook.learners._learner import Learner
from orlbook.learners._sac import SAC
from orlbook.learners._td3bc import TD3BC
from orlbook.logs import Log

CONTINUOUS: dict[str, type[Learner]] = {
    "bc": BC,
    "sac": SAC,
    "bear": BEAR,
    "abm": ABM,
    "awac": AWAC,
    "td3bc": TD3BC,
    "iql": IQL,
    "cql": CQL,
}
DISCRETE: dict[str, type[Learner]] = {"bc": BC, "awac": AWAC, "iql": IQL, "cql": DiscreteCQL}


def learner_for(algorithm: str, log: Log) -> type[Learner]:
    if algorithm in ("mbpo", "mopo", "morel"):
        raise InputError(f"{algorithm} needs a model: use orlbook.model_based.ModelRun.")
    if not isinstance(algorithm, str) or algorithm not in CONTINUOUS:
        hint = suggest(str(algorithm).lower(), CONTINUOUS)
        raise InputError(f"there is no algorithm {algorithm!r}. {hint}")
    if log.discrete_actions and algorithm not in DISCRETE:
        raise InputError(
            f"{algorithm} needs continuous actions, but those of {log.source} are discrete. Choose "
            f"from: {', '.join(DISCRETE)}. If they are amounts, name the column action_0."
        )
    return (DISCRETE if log.discrete_actions else CONTINUOUS)[algorithm]
