"""The real data that ship with the package. `data/README.md` has their credits and licenses."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from orlbook._errors import InputError, suggest
from orlbook.logs import Log, read_log
from orlbook.mdp import MDP
from orlbook.policies import read_policy

_DEATH, _SURVIVAL = 713, 714


def data_folder() -> Path:
    """Where the bundled files are."""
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
    """Load ICU-Sepsis; its transitions take 103 MB."""
    with np.load(data_folder() / "icu_sepsis.npz") as file:
        data = {name: torch.as_tensor(file[name], device=device) for name in file}
    transitions = data["distinct_rows"][data["row_of_pair"].long()]
    states = torch.arange(len(transitions), device=device)
    rewards = (states == _SURVIVAL).double().expand_as(transitions)
    mdp = MDP(transitions, rewards, data["start"], states >= _DEATH)
    clinicians = data["clinicians"].masked_fill(mdp.terminal[:, None], 1 / mdp.n_actions)
    return Sepsis(mdp, clinicians, data["admissible"], data["features"], data["sofa"])


def open_bandit(logger: str) -> Log:
    """10,000 real recommendations from the Open Bandit Dataset (Saito et al., 2020).

    `logger` is the policy that made them: `random`, or `bts` for Bernoulli Thompson sampling. Each
    row is an episode: the state is the position on the page (1 to 3), the action one of 80 items,
    and the reward a click.
    """
    _check_name(logger)
    columns = {
        "state": "position",
        "action": "item_id",
        "reward": "click",
        "behavior_prob": "propensity_score",
    }
    return read_log(data_folder() / f"open_bandit_{logger}.csv.gz", columns=columns)


def open_bandit_policy(name: str) -> Tensor:
    """[4, 80], the policy `random`, or `bts` under its prior. Row 0 is no position, and uniform."""
    _check_name(name)
    table = torch.full((4, 80), 1 / 80, dtype=torch.float64)
    if name == "bts":
        table[1:] = read_policy(data_folder() / "open_bandit_bts_policy.csv").table
    return table


def _check_name(name: str) -> None:
    if name not in ("random", "bts"):
        raise InputError(f"Open Bandit has no policy {name!r}. {suggest(name, ('random', 'bts'))}")
