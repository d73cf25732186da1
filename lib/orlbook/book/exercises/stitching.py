"""Chapter 13."""

from torch import Tensor

from orlbook.book.exercises.exercise import Exercise, Function, normal


def _euler(velocity: Function, z: Tensor, steps: int, first: int = 0, size: float = 0) -> Tensor:
    for step in range(first, first + steps):
        z = z + velocity(z, step / steps) * (size or 1 / steps)
    return z


EXERCISES = {
    "returns_to_go": Exercise(
        trial=lambda f, rng: f(normal(rng, 6)),
        right=lambda rewards: rewards.flip(0).cumsum(0).flip(0),
        mistakes={
            "Those are the rewards so far. We want those still to come.": lambda r: r.cumsum(0),
            "A step's own reward is still to come when it chooses.": (
                lambda r: r.sum() - r.cumsum(0)
            ),
        },
        hint="The first is the episode's return, and the last is its last reward.",
    ),
    "follow_flow": Exercise(
        trial=lambda f, rng: f(lambda x, t: (x + t).sin(), normal(rng, 5), 4),
        right=_euler,
        mistakes={
            "The first step is taken at t = 0, and none at t = 1.": (
                lambda v, z, steps: _euler(v, z, steps, first=1)
            ),
            "Each step lasts 1 / steps.": lambda v, z, steps: _euler(v, z, steps, size=1),
        },
        hint="Ask for the velocity at the point that you have reached, and not at z.",
    ),
}
