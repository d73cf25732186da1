"""How far features are from what the theory asks of them.

Both measures look at every pair, logged or not, so they need the MDP: no log can check them.
"""

import torch
from torch import Tensor

from orlbook.fitting import least_squares
from orlbook.linear.problem import Problem
from orlbook.mdp import q_values


def realizability_error(problem: Problem) -> Tensor:
    """The root mean square by which the best linear fit misses the target's Q, at the worst level.

    It is zero exactly when Q = phi^T theta for some theta.

    Args:
        problem: The MDP, features, target and discount. Its `data` are ignored: the fit weighs
            every pair of a level equally.

    Returns:
        A scalar, in the units of the rewards.

    Raises:
        InputError: The features of some level do not span all d directions or are not finite, or
            gamma is 1 and from some state the target never terminates.
    """
    q = q_values(problem.mdp, problem.target, gamma=problem.gamma)
    return _distance_from_span(problem, q[..., None])


def completeness_error(problem: Problem) -> Tensor:
    """The root mean square by which the best linear fit misses a backup, at the worst level.

    The backup is c r + gamma P^pi phi^T theta, at the worst (c, theta) of length 1. The error
    is zero exactly when the backup of every linear function is linear: policy completeness.

    Args:
        problem: The MDP, features, target and discount. Its `data` are ignored: the fit weighs
            every pair of a level equally.

    Returns:
        A scalar. It depends on the scale of both the rewards and the features.

    Raises:
        InputError: The features of some level do not span all d directions, or are not finite.
    """
    ahead = problem.gamma * problem.mdp.transitions @ problem.state_features
    return _distance_from_span(problem, torch.cat([problem.mdp.mean_rewards[..., None], ahead], -1))


def _distance_from_span(problem: Problem, columns: Tensor) -> Tensor:
    distances = []
    for states in problem.states_by_level:
        x, y = problem.features[states].flatten(0, 1), columns[states].flatten(0, 1)
        residuals = y - x @ least_squares(x, y)
        distances.append(torch.linalg.matrix_norm(residuals, 2) / len(x) ** 0.5)
    return torch.stack(distances).max()
