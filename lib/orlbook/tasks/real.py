"""The real data that ship with the package. `data/README.md` has their credits and licenses."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import InputError, suggest
from orlbook.logs import Log, read_log
from orlbook.mdp import MDP
from orlbook.policies import read_policy

_DEATH, _SURVIVAL = 713, 714
_NHEFS_STATE = "sex race age education smokeintensity smokeyrs exercise active wt71"
_NHEFS_CATEGORIES = ("sex", "race", "education", "exercise", "active")


def data_folder() -> Path:
    """Where the bundled files are.

    Returns:
        A folder inside the package, whose `README.md` describes them.
    """
    return Path(__file__).parent / "data"


@dataclass(frozen=True, eq=False)
class Sepsis:
    """ICU-Sepsis (Choudhary, Gupta and Thomas, 2024), an MDP estimated from intensive-care records.

    It is a benchmark, not clinical evidence: episodes drawn from it are simulated.

    Attributes:
        mdp: 713 patient states, then death, survival and an unused absorbing state, all terminal.
            An action is one of 5 x 5 doses of fluids and vasopressors. Survival pays 1.
        clinicians: [S, A], the doctors' estimated policy; uniform in the terminal states.
        admissible: [S, A], the pairs seen often enough to estimate. Every other action was given
            the mean transition of its state's admissible ones, so it is never disastrous.
        features: [S, 47], the center of each state's cluster of measurements.
        sofa: [S], each state's mean organ-failure score; higher is sicker.
    """

    mdp: MDP
    clinicians: Tensor
    admissible: Tensor
    features: Tensor
    sofa: Tensor


def icu_sepsis(*, device: torch.device | str = "cpu") -> Sepsis:
    """Load ICU-Sepsis; its transitions take 103 MB.

    Args:
        device: Where to put the tensors.

    Returns:
        The MDP, with the clinicians' policy and what is known of each state.
    """
    with np.load(data_folder() / "icu_sepsis.npz") as file:
        data = {name: torch.as_tensor(file[name], device=device) for name in file}
    transitions = data["distinct_rows"][data["row_of_pair"].long()]
    states = torch.arange(len(transitions), device=device)
    rewards = (states == _SURVIVAL).double().expand_as(transitions)
    mdp = MDP(transitions, rewards, data["start"], states >= _DEATH)
    clinicians = data["clinicians"].masked_fill(mdp.terminal[:, None], 1 / mdp.n_actions)
    return Sepsis(mdp, clinicians, data["admissible"], data["features"], data["sofa"])


def open_bandit(name: str) -> Log:
    """10,000 real recommendations from the Open Bandit Dataset (Saito et al., 2020).

    Args:
        name: The policy that made them: `random`, or `bts` for Bernoulli Thompson sampling.

    Returns:
        A log in which each row is an episode: the state is the position on the page (1 to 3), the
        action one of 80 items, and the reward a click.

    Raises:
        InputError: If there is no such policy.
    """
    _check_name(name)
    columns = {
        "state": "position",
        "action": "item_id",
        "reward": "click",
        "behavior_prob": "propensity_score",
    }
    return read_log(data_folder() / f"open_bandit_{name}.csv.gz", columns=columns)


def open_bandit_policy(name: str) -> Tensor:
    """One of the Open Bandit Dataset's two policies.

    Args:
        name: `random`, or `bts` for Bernoulli Thompson sampling under its prior.

    Returns:
        [4, 80], each item's probability at each position. Row 0 is no position, and uniform.

    Raises:
        InputError: If there is no such policy.
    """
    _check_name(name)
    table = torch.full((4, 80), 1 / 80, dtype=torch.float64)
    if name == "bts":
        table[1:] = read_policy(data_folder() / "open_bandit_bts_policy.csv").table
    return table


def nhefs() -> Log:
    """Smokers who did or did not quit, from the NHANES I Epidemiologic Follow-up Study.

    The extract is Hernán and Robins's. Nobody was randomized and no propensity is logged, so an
    estimate assumes that the state holds whatever bears on both quitting and weight. The table,
    with a few more columns, is `data_folder() / "nhefs.csv"`.

    Returns:
        One step for each of the 1,566 people, of 1,629, whose outcome is known. The state is `sex`,
        `race`, `age`, `education`, `smokeintensity`, `smokeyrs`, `exercise`, `active` and `wt71` in
        1971; the action `qsmk` is 1 for quitting by 1982; the reward `wt82_71` is the kg gained.
    """
    return read_log(
        data_folder() / "nhefs.csv",
        columns={"state": _NHEFS_STATE.split(), "action": "qsmk", "reward": "wt82_71"},
        kinds=dict.fromkeys(_NHEFS_CATEGORIES, "label"),
        drop_missing=True,
    )


def _check_name(name: str) -> None:
    if name not in ("random", "bts"):
        raise InputError(f"Open Bandit has no policy {name!r}. {suggest(name, ('random', 'bts'))}")
