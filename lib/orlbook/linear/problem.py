"""An evaluation problem with linear features, whose answer is known, and how well they suit it."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import InputError, check_gamma, check_positive
from orlbook.fitting import least_squares
from orlbook.linear.sample import Sample
from orlbook.mdp import MDP, expected_return, q_values
from orlbook.mdp.mdp import on_device


@dataclass(frozen=True, eq=False)
class Problem:
    """A tabular MDP seen through features, and a distribution from which pairs are drawn.

    The data are single transitions, not episodes: no policy need be able to produce them.

    Attributes:
        mdp: The true process, which a linear method sees only through samples.
        features: [S, A, d], phi(s, a).
        target: [S, A], the policy to be valued.
        data: [S, A], weights in proportion to which each level's pairs are drawn.
        gamma: The discount, in [0, 1]. It must be 1 if there are levels.
        level: [S], each state's step, from 0, when every step has its own states, its own sample
            and its own theta. None makes all states one level.

    Raises:
        InputError: A shape does not match the MDP, `target` is not probabilities, `gamma` is
            outside [0, 1] or is not 1 with `level`, or `data` has a negative weight or gives none
            to some level.
    """

    mdp: MDP
    features: Tensor
    target: Tensor
    data: Tensor
    _: KW_ONLY
    gamma: float = 1.0
    level: Tensor | None = None

    def __post_init__(self) -> None:
        check_gamma(self.gamma)
        self.mdp.check_policy(self.target)
        pairs = list(self.target.shape)
        if list(self.features.shape[:-1]) != pairs:
            raise InputError(f"features must be {pairs} by d, got {list(self.features.shape)}")
        if self.level is not None and (self.level.shape != (pairs[0],) or self.gamma != 1):
            raise InputError("level needs one entry for each state, and gamma = 1")
        if list(self.data.shape) != pairs or not (self.data >= 0).all():
            raise InputError(f"data must be {pairs} weights, none negative")
        if not all(self.data[states].any() for states in self.states_by_level):
            raise InputError("data must give weight to some pair of every level")

    @cached_property
    def states_by_level(self) -> list[Tensor]:
        """The numbers of each level's states, terminal ones left out."""
        (live,) = (~self.mdp.terminal).nonzero(as_tuple=True)
        if self.level is None:
            return [live]
        return [live[self.level[live] == h] for h in range(int(self.level[live].max()) + 1)]

    @cached_property
    def state_features(self) -> Tensor:
        """[S, d], the mean features of the target's actions; zero in terminal states."""
        mean = torch.einsum("sa,sad->sd", self.target, self.features)
        return mean.masked_fill(self.mdp.terminal[:, None], 0)

    @property
    def start_features(self) -> Tensor:
        """[d]. Its product with theta, or with the first level's, estimates the value."""
        return self.mdp.start @ self.state_features

    def value(self) -> Tensor:
        """The target's exact expected return, which an estimator should recover.

        Returns:
            A scalar, from the MDP's start distribution and under the problem's `gamma`.

        Raises:
            InputError: `gamma` is 1, and from some state the target never terminates.
        """
        return expected_return(self.mdp, self.target, gamma=self.gamma)

    def population(self) -> list[Sample]:
        """For each level, every possible transition with its probability: unlimited data.

        Returns:
            One sample for each level, with no leading axes and no reward noise. Its `counts` are
            probabilities that sum to 1.
        """
        return [level.population for level in self._levels]

    def sample(
        self, n: int, rng: np.random.Generator, *, n_repeats: int = 1, balanced: bool = False
    ) -> list[Sample]:
        """For each level, `n_repeats` samples of n draws. The cost does not depend on n.

        Args:
            n: The number of transitions drawn for each level, in each repetition.
            rng: The source of every random draw.
            n_repeats: The number of independent repetitions.
            balanced: Give every pair exactly its share of the n draws, which must be whole.

        Returns:
            One sample for each level. Its rows are those of `population`, with `counts` that sum to
            n and [n_repeats, rows] rewards. With reward noise, a row's reward is the mean of its
            draws.

        Raises:
            InputError: `n` or `n_repeats` is not positive, or `balanced` is set and some pair's
                share of n is not whole.
        """
        check_positive(n=n, n_repeats=n_repeats)
        noise = self.mdp.reward_noise
        return [level.draw(n, rng, n_repeats, balanced, noise) for level in self._levels]

    def to(self, device: torch.device | str) -> "Problem":
        """The same problem on another device.

        Args:
            device: Where the tensors go, such as `cpu` or `cuda:0`.

        Returns:
            A new problem. It shares any tensor that is already there.
        """
        return on_device(self, device)

    @cached_property
    def _levels(self) -> list["_Level"]:
        return [_Level(self, states) for states in self.states_by_level]


class _Level:
    """The transitions that one level's data can hold, grouped by pair."""

    def __init__(self, problem: Problem, states: Tensor) -> None:
        mdp, data = problem.mdp, problem.data[states]
        joint = data[..., None] / data.sum() * mdp.transitions[states]
        place, action, after = joint.nonzero(as_tuple=True)
        state, probs = states[place], joint[place, action, after]
        self.population = Sample(
            problem.features[state, action],
            mdp.rewards[(state, action, after)[: mdp.rewards.ndim]],
            problem.state_features[after],
            counts=probs,
        )
        self._probs = probs.double().cpu().numpy()
        pair = (state * mdp.n_actions + action).cpu().numpy()
        self._by_pair = np.split(self._probs, np.flatnonzero(np.diff(pair)) + 1)

    def draw(
        self, n: int, rng: np.random.Generator, n_repeats: int, balanced: bool, noise: float
    ) -> Sample:
        groups = self._by_pair if balanced else [self._probs]
        sizes = n * np.array([probs.sum() for probs in groups]) / self._probs.sum()
        if not np.allclose(sizes, sizes.round(), rtol=1e-12, atol=1e-6):
            raise InputError(f"a balanced sample of n = {n} would split a draw between two pairs")
        # Where nothing is left to chance one row of counts, and one regression, serves all.
        n_rows = n_repeats if len(groups) < len(self._probs) else 1
        parts = zip(sizes.round().astype(int), groups, strict=True)
        frozen = np.random.RandomState(rng.bit_generator)  # whose streams NumPy never changes
        counts = np.hstack([frozen.multinomial(size, p / p.sum(), n_rows) for size, p in parts])
        rewards = self.population.rewards.expand(n_repeats, -1)
        if noise:
            means = rng.normal(0, noise / np.sqrt(counts.clip(min=1)), rewards.shape)
            rewards = rewards + torch.as_tensor(means).to(rewards)
        return replace(self.population, rewards=rewards, counts=torch.as_tensor(counts).to(rewards))


def realizability_error(problem: Problem) -> Tensor:
    """The root mean square by which the best linear fit misses the target's Q, at the worst level.

    It is zero exactly when Q = phi^T theta for some theta. It looks at every pair, logged or not,
    so no log can check it.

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
    is zero exactly when the backup of every linear function is linear: policy completeness. No
    log can check this either.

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
