"""A weak pull of the actor towards the logged actions, which is no part of the papers' losses.

A critic is least accurate in rare states, such as an episode's first. There its slope can be large
and wrong, and an actor that follows it leaves the log's actions where a mistake costs the most. A
penalty or a constraint on the average over states does not notice. This term grows with the square
of the distance, in every state alike.
"""

import math
from dataclasses import dataclass

from torch import Tensor

from orlbook.learners._settings import Settings, changed, check_within

# A deterministic logger could otherwise be cloned so well that the pull had no limit.
_LEAST_ERROR = 1e-4


@dataclass(frozen=True, kw_only=True)
class AnchoredSettings(Settings):
    """
    Attributes:
        cloning_weight: The weight of `cloning_loss` in the actor's loss. The paper has 0.
    """

    cloning_weight: float = changed(1.0, formerly=0.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_within(0, math.inf, cloning_weight=self.cloning_weight)


def cloning_loss(chosen: Tensor, logged: Tensor) -> Tensor:
    """[M], d/2 log mean (chosen - logged)^2, for [M, B, d] actions.

    This is the negative log-likelihood of a normal about `chosen`, at the one spread that fits
    best. So it pulls hard on a narrow log, and weakly on a broad one.
    """
    error = (chosen - logged).square().mean((-2, -1))
    return logged.shape[-1] / 2 * (error + _LEAST_ERROR).log()
