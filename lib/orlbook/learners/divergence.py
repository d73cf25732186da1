"""Noticing a critic whose values no policy could earn."""

from typing import NamedTuple

# With no discount only an episode's length bounds its value. A policy may outlast the log's.
_OUTLASTS = 10


class DivergenceWarning(RuntimeWarning):
    """A critic's values have left the range that the log's rewards allow. Training goes on."""


class Divergence(NamedTuple):
    """When a critic first left its range, in the log's units.

    Attributes:
        step: The check at which it was outside.
        value: Its mean over logged states then.
        low: The least value that the logged rewards could add up to.
        high: The greatest.
    """

    step: int
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return (
            f"at step {self.step:,} its critic's mean value was {self.value:.3g}, and the log's "
            f"rewards allow only {self.low:.3g} to {self.high:.3g}"
        )


def value_range(
    going_on: tuple[float, ...], last: tuple[float, ...], *, gamma: float, longest: int
) -> tuple[float, float]:
    """The least and the greatest Q, from the extreme rewards of steps that go on and that end.

    No value exceeds both the best last reward and the best other one repeated for ever.
    """
    horizon = 1 / (1 - gamma) if gamma < 1 else _OUTLASTS * longest
    extremes = [*last, *(horizon * reward for reward in going_on)]
    if gamma == 1:  # here repeating a reward does not wear down what follows it
        extremes += [horizon * reward + end for reward in going_on for end in last]
    return min(extremes), max(extremes)
