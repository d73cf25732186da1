"""Tabular Markov decision processes: exact solvers, occupancies and temporal-difference control.

Policies here are plain `[S, A]` tensors of probabilities.
"""

from orlbook.mdp.mdp import MDP
from orlbook.mdp.occupancies import occupancy, state_marginals, stationary_distribution, visits
from orlbook.mdp.solvers import (
    backup,
    backward_induction,
    expected_return,
    greedy,
    policy_iteration,
    q_values,
    state_values,
    value_iteration,
)
from orlbook.mdp.td import offline_q_learning, q_learning, sarsa

__all__ = [
    "MDP",
    "backup",
    "backward_induction",
    "expected_return",
    "greedy",
    "occupancy",
    "offline_q_learning",
    "policy_iteration",
    "q_learning",
    "q_values",
    "sarsa",
    "state_marginals",
    "state_values",
    "stationary_distribution",
    "value_iteration",
    "visits",
]
