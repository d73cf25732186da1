"""Chapter 9."""

import numpy as np
from torch import Tensor

from orlbook.book.exercises.exercise import Exercise, normal


def _operator(phi: Tensor, phi_bar: Tensor) -> np.ndarray:
    return (phi.pinverse() @ phi_bar).numpy()


def _fixed_point(phi: Tensor, rewards: Tensor, phi_bar: Tensor, gamma: float) -> Tensor:
    return (phi.pinverse() @ (phi - gamma * phi_bar)).inverse() @ phi.pinverse() @ rewards


EXERCISES = {
    "iteration_radius": Exercise(
        trial=lambda f, rng: f(*normal(rng, 2, 8, 4), 0.8),
        right=lambda phi, bar, gamma: gamma * max(abs(np.linalg.eigvals(_operator(phi, bar)))),
        mistakes={
            "That is the norm, which can exceed 1 while the powers still die out.": (
                lambda phi, bar, gamma: gamma * np.linalg.norm(_operator(phi, bar), 2)
            ),
            "Eigenvalues can be negative or complex. Take their modulus.": (
                lambda phi, bar, gamma: gamma * max(np.linalg.eigvals(_operator(phi, bar)).real)
            ),
        },
        hint="L is the least-squares map from the features to the next features.",
    ),
    "lstd": Exercise(
        trial=lambda f, rng: f(normal(rng, 9, 3), normal(rng, 9), normal(rng, 9, 3), 0.8),
        right=_fixed_point,
        mistakes={
            "That minimizes the squared Bellman residual, which is another method.": (
                lambda phi, rewards, bar, gamma: (phi - gamma * bar).pinverse() @ rewards
            ),
            "That is only the first round.": lambda phi, r, bar, gamma: phi.pinverse() @ r,
        },
        hint="Put the same theta on both sides of the iteration, and solve for it.",
    ),
}
