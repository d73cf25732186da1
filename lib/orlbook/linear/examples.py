"""Random problems in which Q is exactly linear."""

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import check_gamma, check_positive
from orlbook.linear.problem import Problem
from orlbook.linear.sample import Sample
from orlbook.mdp import MDP


def linear_mdp(
    n_states: int, n_actions: int, d: int, rng: np.random.Generator, *, gamma: float
) -> Problem:
    """Transitions and rewards that are linear in the features, so completeness holds.

    A pair's features are the weights with which it mixes d prototypes, each with its own reward in
    [0, 1] and its own distribution of next states. The target is random and the data uniform.

    Args:
        n_states: S. No state is terminal.
        n_actions: A, the number of actions in every state.
        d: The number of features. A regression with no ridge needs it to be at most S A.
        rng: The source of every random draw.
        gamma: The discount. No episode ends, so the problem has a value only if it is below 1.

    Returns:
        A problem with one level, whose [S, A, d] features are non-negative and sum to 1 at each
        pair.

    Raises:
        InputError: `n_states`, `n_actions` or `d` is not positive, or `gamma` is outside [0, 1].
    """
    check_positive(n_states=n_states, n_actions=n_actions, d=d)

    def dirichlet(size: int, *shape: int) -> Tensor:
        return torch.as_tensor(rng.dirichlet(np.full(size, 0.3), shape))

    features = dirichlet(d, n_states, n_actions)
    moves, rewards = features @ dirichlet(n_states, d), features @ torch.as_tensor(rng.random(d))
    mdp = MDP(moves, rewards, dirichlet(n_states), torch.zeros(n_states, dtype=torch.bool))
    target = dirichlet(n_actions, n_states)
    return Problem(mdp, features, target, torch.ones_like(target), gamma=gamma)


def gaussian_sample(
    n: int,
    d: int,
    rng: np.random.Generator,
    *,
    gamma: float,
    n_repeats: int = 1,
    device: torch.device | str = "cpu",
) -> tuple[Sample, Tensor]:
    """The simulation of Wang, Wu, Salakhutdinov and Kakade (2021).

    Features, next features and theta* are independent standard normals, and
    r = (phi - gamma phi-bar)^T theta*. There is no noise, and with unlimited data L would be zero.

    Args:
        n: The number of transitions in each repetition.
        d: The number of features.
        rng: The source of every random draw.
        gamma: The discount, in [0, 1].
        n_repeats: The number of independent repetitions, each with its own theta*.
        device: Where the tensors go, such as `cpu` or `cuda:0`.

    Returns:
        A sample with [n_repeats, n, d] features, and the [n_repeats, d] true weights theta*.

    Raises:
        InputError: `n`, `d` or `n_repeats` is not positive, or `gamma` is outside [0, 1].
    """
    check_gamma(gamma)
    check_positive(n=n, d=d, n_repeats=n_repeats)
    features, ahead = torch.as_tensor(rng.standard_normal((2, n_repeats, n, d)), device=device)
    theta = torch.as_tensor(rng.standard_normal((n_repeats, d)), device=device)
    rewards = torch.einsum("rnd,rd->rn", features - gamma * ahead, theta)
    return Sample(features, rewards, ahead), theta
