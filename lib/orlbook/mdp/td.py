"""SARSA and Q-learning (Sutton and Barto, 2018, chapter 6), with all runs in one tensor."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import InputError, check_gamma, check_positive
from orlbook._utils.sampling import choose
from orlbook.logs import Log
from orlbook.mdp.mdp import MDP
from orlbook.mdp.solvers import epsilon_greedy


@dataclass(frozen=True, eq=False)
class TDResult:
    """Independent runs of a learner.

    Attributes:
        q: [runs, S, A], each run's table after its last episode.
        returns: [runs, episodes], the undiscounted reward earned while learning.
    """

    q: Tensor
    returns: Tensor


def sarsa(
    mdp: MDP,
    rng: np.random.Generator,
    *,
    gamma: float,
    n_episodes: int,
    n_runs: int = 1,
    step_size: float = 0.5,
    epsilon: float = 0.1,
    max_steps: int = 1000,
) -> TDResult:
    """On-policy control: move Q(s, a) towards r + gamma Q(s', a'), with a' the action taken next.

    With a fixed `epsilon` it learns the value of an epsilon-greedy policy, not Q*. An episode is
    cut after `max_steps`; that is a truncation, so its last update still bootstraps.

    Args:
        mdp: The process to learn in, by sampling its steps.
        rng: The source of every random draw.
        gamma: The discount, in [0, 1].
        n_episodes: The number of episodes in each run.
        n_runs: The number of independent learners. Each starts from a table of zeros.
        step_size: The share, in (0, 1], of each temporal-difference error that is added to Q.
        epsilon: The probability, in [0, 1], of a uniformly random action. It does not decay.
        max_steps: The most steps in an episode.

    Returns:
        Each run's last table, and the undiscounted return of each of its episodes.

    Raises:
        InputError: `gamma` is outside [0, 1], or `n_episodes`, `n_runs` or `max_steps` is not
            positive.
    """
    return _control(mdp, rng, gamma, n_episodes, n_runs, step_size, epsilon, max_steps, True)


def q_learning(
    mdp: MDP,
    rng: np.random.Generator,
    *,
    gamma: float,
    n_episodes: int,
    n_runs: int = 1,
    step_size: float = 0.5,
    epsilon: float = 0.1,
    max_steps: int = 1000,
) -> TDResult:
    """Off-policy control: move Q(s, a) towards r + gamma max_a' Q(s', a'). See `sarsa`.

    Args:
        mdp: The process to learn in, by sampling its steps.
        rng: The source of every random draw.
        gamma: The discount, in [0, 1].
        n_episodes: The number of episodes in each run.
        n_runs: The number of independent learners. Each starts from a table of zeros.
        step_size: The share, in (0, 1], of each temporal-difference error that is added to Q.
        epsilon: The probability, in [0, 1], of a uniformly random action. It does not decay.
        max_steps: The most steps in an episode.

    Returns:
        Each run's last table, and the undiscounted return of each of its episodes. The returns are
        those of the exploring policy, not of the greedy one that the table values.

    Raises:
        InputError: `gamma` is outside [0, 1], or `n_episodes`, `n_runs` or `max_steps` is not
            positive.
    """
    return _control(mdp, rng, gamma, n_episodes, n_runs, step_size, epsilon, max_steps, False)


def _control(
    mdp: MDP,
    rng: np.random.Generator,
    gamma: float,
    n_episodes: int,
    n_runs: int,
    step_size: float,
    epsilon: float,
    max_steps: int,
    on_policy: bool,
) -> TDResult:
    check_gamma(gamma)
    check_positive(n_episodes=n_episodes, n_runs=n_runs, max_steps=max_steps)
    q = mdp.start.new_zeros(n_runs, mdp.n_states, mdp.n_actions)
    returns = mdp.start.new_zeros(n_runs, n_episodes)

    def act(run: Tensor, state: Tensor) -> Tensor:
        return choose(epsilon_greedy(q[run, state], epsilon), rng)

    # Runs do not wait for each other: one that ends an episode starts its next at once.
    run = torch.arange(n_runs, device=q.device)
    episode, t = torch.zeros_like(run), torch.zeros_like(run)
    state = mdp.reset(n_runs, rng)
    action = act(run, state)
    while len(run):
        reward, next_state = mdp.step(state, action, rng)
        if on_policy:
            next_action = act(run, next_state)
            ahead = q[run, next_state, next_action]
        else:
            ahead = q[run, next_state].amax(-1)
        # Nothing updates a terminal state, so `ahead` is zero there.
        q[run, state, action] += step_size * (reward + gamma * ahead - q[run, state, action])
        returns[run, episode] += reward
        state, action, t = next_state, next_action if on_policy else act(run, next_state), t + 1
        if (ended := mdp.terminal[state] | (t == max_steps)).any():
            state[ended] = mdp.reset(int(ended.sum()), rng)
            action[ended] = act(run[ended], state[ended])
            episode, t = episode + ended, t * ~ended
            going = episode < n_episodes
            run, state, action, episode, t = (x[going] for x in (run, state, action, episode, t))
    return TDResult(q, returns)


def offline_q_learning(
    log: Log,
    rng: np.random.Generator,
    *,
    n_states: int,
    n_actions: int,
    gamma: float,
    n_updates: int,
    n_runs: int = 1,
    step_size: float = 0.5,
) -> Tensor:
    """The Q-learning update on rows drawn from a frozen log.

    Tables start at zero, and a pair that the log lacks stays there.

    Args:
        log: Episodes with discrete states and actions. A row is drawn only if it terminates or
            shows its next state.
        rng: The source of every random draw.
        n_states: S, which must exceed every state number in the log.
        n_actions: A, which must exceed every action number in the log.
        gamma: The discount, in [0, 1].
        n_updates: The number of rows that each run draws, uniformly and with replacement.
        n_runs: The number of independent learners.
        step_size: The share, in (0, 1], of each temporal-difference error that is added to Q.

    Returns:
        [runs, S, A], each run's table after its last update.

    Raises:
        InputError: `gamma` is outside [0, 1], or the log's states or actions are not discrete.
        IndexError: A drawn row has a state or an action beyond `n_states` or `n_actions`.
    """
    check_gamma(gamma)
    if not log.is_tabular:
        raise InputError("log must have discrete states and actions")
    states, next_states = log.states()
    usable = (log.has_next | log.terminated).nonzero()[:, 0]
    q = log.reward.new_zeros(n_runs, n_states, n_actions)
    run = torch.arange(n_runs, device=log.device)
    draws = torch.as_tensor(rng.integers(len(usable), size=(n_updates, n_runs)), device=log.device)
    for row in usable[draws]:
        pair = run, states[row], log.action[row]
        ahead = q[run, next_states[row]].amax(-1) * ~log.terminated[row]
        q[pair] += step_size * (log.reward[row] + gamma * ahead - q[pair])
    return q
