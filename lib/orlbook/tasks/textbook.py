"""Examples from Sutton and Barto (2018). On grids the actions are up, right, down and left."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import product

import torch

from orlbook.mdp import MDP
from orlbook.tasks.build import Outcome, build_mdp, coin_policy, step_on_grid
from orlbook.tasks.collecting import Task

_CARDS = {card: (4 if card == 10 else 1) / 13 for card in range(1, 11)}
_Hand = tuple[int, bool]  # the total, and whether an ace counts as 11 in it


def jump_grid() -> MDP:
    """The 5 x 5 gridworld of example 3.5, with a uniform start.

    Any action at cell (0, 1) pays 10 and jumps to (4, 1); any at (0, 3) pays 5 and jumps to
    (2, 3). Walking into the edge costs 1.

    Returns:
        An MDP with 25 states, numbered by rows from the top left. None is terminal, so a value
        needs a horizon or a gamma below 1; the example uses 0.9.
    """
    jumps = {1: (21, 10.0), 3: (13, 5.0)}

    def outcome(cell: int, action: int) -> Outcome:
        after = step_on_grid(cell, action, (5, 5))
        after, reward = jumps.get(cell, (after, -1.0 if after == cell else 0.0))
        return cell, action, after, 1.0, reward

    return build_mdp((outcome(*pair) for pair in product(range(25), range(4))), start=range(25))


def cliff_walking() -> MDP:
    """The 4 x 12 grid of example 6.6. A step costs 1; the cliff costs 100 and restarts the walk.

    Returns:
        An MDP with 48 states, numbered by rows from the top left. It starts in 36 and ends in 47,
        and the cliff lies between them.
    """
    start, goal = 36, 47

    def outcome(cell: int, action: int) -> Outcome:
        after = step_on_grid(cell, action, (4, 12))
        fell = start < after < goal
        return cell, action, start if fell else after, 1.0, -100.0 if fell else -1.0

    outcomes = (outcome(*pair) for pair in product(range(48), range(4)))
    return build_mdp(outcomes, start=[start], terminal=[goal])


def blackjack() -> Task:
    """Example 5.4: a soft 13 against a dealer's 2, from an infinite deck.

    Action 0 stands and action 1 draws. The target stands only on 20 or 21, and the behavior policy
    tosses a coin. The last three states are a loss, a draw and a win.

    Returns:
        An undiscounted task with no horizon and 23 states. State 2 (total - 12) is a hard total
        from 12 to 21, and the next is the soft one. A win pays 1, and a loss -1.
    """
    hands = list(product(range(12, 22), (False, True)))
    draw = len(hands) + 1

    def outcomes() -> Iterator[Outcome]:
        for state, hand in enumerate(hands):
            for total, prob in _dealer((2, False)).items():
                result = 1 if total > 21 or total < hand[0] else -(total > hand[0])
                yield state, 0, draw + result, prob, result
            for card, prob in _CARDS.items():
                after = _add(hand, card)
                bust = after[0] > 21
                yield state, 1, draw - 1 if bust else hands.index(after), prob, -bust

    mdp = build_mdp(outcomes(), start=[hands.index((13, True))], terminal=range(draw - 1, draw + 2))
    stands = torch.tensor([total >= 20 for total, _ in hands] + [True] * 3)
    return Task(mdp, mdp.uniform_policy(), torch.stack([stands, ~stands], 1).double())


def _add(hand: _Hand, card: int) -> _Hand:
    hard, has_ace = hand[0] - 10 * hand[1] + card, hand[1] or card == 1
    return (hard + 10, True) if has_ace and hard <= 11 else (hard, False)


@cache
def _dealer(hand: _Hand) -> dict[int, float]:
    """The distribution of the dealer's last total. The dealer stands on every 17."""
    if hand[0] >= 17:
        return {hand[0]: 1.0}
    totals: dict[int, float] = defaultdict(float)
    for card, prob in _CARDS.items():
        for total, chance in _dealer(_add(hand, card)).items():
            totals[total] += prob * chance
    return totals


def infinite_variance() -> Task:
    """Example 5.5, in which ordinary importance sampling has infinite variance.

    Action 0 loops back with probability 0.9 and otherwise ends with reward 1; action 1 ends with
    nothing. The target always takes action 0 and is worth 1. The behavior policy tosses a coin.

    Returns:
        An undiscounted task with no horizon and two states, of which the second is terminal.
    """
    mdp = build_mdp([(0, 0, 0, 0.9, 0.0), (0, 0, 1, 0.1, 1.0), (0, 1, 1, 1.0, 0.0)], terminal=[1])
    return Task(mdp, coin_policy(0.5, 2), coin_policy(1.0, 2))
