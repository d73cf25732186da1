"""Model-based offline policy optimization (Yu et al., 2020, arXiv:2005.13239).

MBPO, with the reward of each imagined transition lowered to r - lambda u(s, a). Logged transitions
keep their own. The guarantee needs u to bound the model's error and lambda to be very large;
neither holds here, so this is a heuristic.

Departures from the paper: u is measured in standard deviations of the logged (s' - s, r), and
lambda in those of the reward, so that neither depends on the log's units. And by default u is the
members' disagreement. The paper's choice, `max_std`, is trained to predict noise, and need not grow
away from the data (chapter 7).
"""

import math
from dataclasses import dataclass

from torch import Tensor

from orlbook.learners import check_within
from orlbook.model_based._ensemble import Measure, Prediction
from orlbook.model_based._mbpo import MBPO, MBPOSettings


@dataclass(frozen=True, kw_only=True)
class MOPOSettings(MBPOSettings):
    """
    Attributes:
        penalty: lambda.
        uncertainty: Which measure is u. `Prediction.uncertainty` defines them.
    """

    penalty: float = 1.0
    uncertainty: Measure = "disagreement"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_within(0, math.inf, penalty=self.penalty)


class MOPO(MBPO):
    settings_type = MOPOSettings

    def judge(
        self, prediction: Prediction, reward: Tensor, terminated: Tensor
    ) -> tuple[Tensor, Tensor]:
        weight = self.settings.penalty * self.replay.scale
        return reward - weight * prediction.uncertainty(self.settings.uncertainty), terminated
