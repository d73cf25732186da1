"""A maze whose log holds only short trips, so that the way through must be put together."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import InputError, check_positive
from orlbook.logs import Log
from orlbook.mdp import MDP
from orlbook.policies import Policy
from orlbook.tasks.build import MOVES, build_mdp
from orlbook.tasks.collecting import episodes_log

_LAYOUT = """
...#.....
.#.#.###.
.#...#...
.###.#.##
...#.#...
##.#...#.
...#.#.#.
"""
_LONGEST_TRIP, _LONGEST_WALK = 6, 40


@dataclass(frozen=True, eq=False)
class Maze:
    """What `maze` returns. Actions are up, right, down and left; a move into a wall stays put.

    Attributes:
        mdp: Entering the goal pays 1 and ends the episode. Nothing else pays.
        cells: [S, 2], the row and the column of each state.
        moves: [S, 4], where each action leads.
        distances: [S, S], the fewest steps from one state to another.
        start: The state in which the task begins.
        goal: The state in which it ends.
    """

    mdp: MDP
    cells: Tensor
    moves: Tensor
    distances: Tensor
    start: int
    goal: int

    def trips(self, n_episodes: int, rng: np.random.Generator) -> Log:
        """Errands: each goes by a shortest way from a random cell to another within six steps.

        Args:
            n_episodes: How many.
            rng: The source of every random draw.

        Returns:
            Their log, without the destinations. A trip that ends short of the goal is truncated.

        Raises:
            InputError: If `n_episodes` is not positive.
        """
        check_positive(n_episodes=n_episodes)
        near = (self.distances > 0) & (self.distances <= _LONGEST_TRIP)
        pairs, episodes = (near & ~self.mdp.terminal[:, None]).nonzero(), []
        for state, end in pairs[rng.integers(len(pairs), size=n_episodes)].tolist():
            steps = []
            while state not in (end, self.goal):
                action = int(self.distances[self.moves[state], end].argmin())
                steps.append((state, action))
                state = int(self.moves[state, action])
            episodes.append(steps)
        return self._log(episodes)

    def walk(self, policy: Policy, starts: Any) -> Log:
        """Run a policy, with no sampling, for at most 40 steps.

        Args:
            policy: Any over the states and the four actions, one with a memory included.
            starts: The first state of each episode.

        Returns:
            The episodes, in the order of `starts`.

        Raises:
            InputError: If a start is the goal or is no state, or the policy does not fit.
        """
        state = torch.as_tensor(starts).cpu().reshape(-1)
        cells = {*range(len(self.cells))} - {self.goal}
        if not len(state) or state.is_floating_point() or not {*state.tolist()} <= cells:
            raise InputError(f"starts must be states of the maze other than its goal, {self.goal}")
        live, episode = torch.arange(len(state)), policy.start_episode()
        episodes: list[list[tuple[int, int]]] = [[] for _ in state]
        for _ in range(_LONGEST_WALK):
            action = torch.as_tensor(episode.act(state.numpy()))
            for i, s, a in torch.stack([live, state, action], 1).tolist():
                episodes[i].append((s, a))
            done = (state := self.moves[state, action]) == self.goal
            episode.observe(done.numpy(), done=done.numpy())
            if not len(live := live[~done]):
                break
            state = state[~done]
        return self._log(episodes)

    def _log(self, episodes: list[list[tuple[int, int]]]) -> Log:
        state, action = torch.tensor([step for steps in episodes for step in steps]).T.contiguous()
        lengths, next_state = torch.tensor(list(map(len, episodes))), self.moves[state, action]
        arrived = next_state == self.goal
        return episodes_log(lengths, (state, action, arrived.double(), next_state), arrived)


def maze(*, goal: tuple[int, int] = (6, 8)) -> Maze:
    """Seven rows by nine columns, with a loop and dead ends. It starts at the top left.

    Args:
        goal: Its row and column. The default is 16 steps from the start.

    Returns:
        The maze, on the CPU.

    Raises:
        InputError: If the goal is the start, or is not an open cell.
    """
    cells = [
        (row, column)
        for row, line in enumerate(_LAYOUT.split())
        for column, mark in enumerate(line)
        if mark != "#"
    ]
    number = {cell: i for i, cell in enumerate(cells)}
    if not (end := number.get((goal[0], goal[1]))):
        raise InputError(f"goal must be an open cell other than the start, got {goal}")
    moves = torch.tensor(
        [[number.get((y + dy, x + dx), i) for dy, dx in MOVES] for (y, x), i in number.items()]
    )
    distances = torch.full((len(cells), len(cells)), len(cells)).fill_diagonal_(0)
    for _ in cells:
        distances = distances.minimum(distances[moves].amin(1) + 1)
    outcomes = (
        (state, action, to, 1.0, float(to == end))
        for state, row in enumerate(moves.tolist())
        for action, to in enumerate(row)
    )
    mdp = build_mdp(outcomes, terminal=[end])
    return Maze(mdp, torch.tensor(cells), moves, distances, 0, end)
