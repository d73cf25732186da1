"""Model-based offline policy optimization (Yu et al., 2020, arXiv:2005.13239).

MBPO, with the reward of each imagined transition lowered to r - lambda u(s, a). Logged transitions
keep their own. The guarantee needs u to bound the model's error and lambda to be very large;
neither holds here, so this is a heuristic.

Departures from the paper: u is measured in standard deviations of the logged (s' - s, r), and
lambda relative to the rewards, so that neither depends on the log's units. And by default u is the
members' disagreement. The paper's choice, `max_std`, is trained to predict noise, and need not grow
away from the data (chapter 7). The actor has a weak cloning term.
"""

import math
from dataclasses import dataclass

from torch import Tensor

from orlbook._utils.errors import check_within
from orlbook.dynamics.ensemble import Ensemble, Measure, Prediction
from orlbook.learners.algorithms.mbpo import MBPO, MBPOSettings
from orlbook.learners.learner import Workshop
from orlbook.learners.settings import changed


@dataclass(frozen=True, kw_only=True)
class MOPOSettings(MBPOSettings):
    """
    Attributes:
        penalty: lambda, in the critic's units. By default one spread of the reward, which is 1 if
            nothing terminates. Endings make the critic's unit far larger, and a penalty that size
            makes it pay to end the episode.
        uncertainty: Which measure is u. `Prediction.uncertainty` defines them.
    """

    penalty: float | None = changed(None, formerly=1.0)
    uncertainty: Measure = "disagreement"
    cloning_weight: float = changed(1.0, formerly=0.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_within(0, math.inf, penalty=self.penalty or 0)


class MOPO(MBPO):
    settings_type = MOPOSettings
    _nearer = "raise penalty"

    def __init__(self, settings: MOPOSettings, workshop: Workshop, model: Ensemble) -> None:
        super().__init__(settings, workshop, model)
        reward, scale = self.replay.log.reward.double(), self.replay.scale
        # A reward that never varies, such as a cost for each step, is measured by its size.
        spread = max(float(reward.std(correction=0)), 0.1 * float(reward.abs().mean())) or scale
        self.weight = min(spread, scale) if settings.penalty is None else settings.penalty * scale

    def judge(
        self, prediction: Prediction, reward: Tensor, terminated: Tensor
    ) -> tuple[Tensor, Tensor]:
        return reward - self.weight * prediction.uncertainty(self.settings.uncertainty), terminated
