"""Whole episodes inside an ensemble. Each member keeps to its own, so that they can be compared."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import check_gamma, whole_number
from orlbook.dynamics.ensemble import Ensemble
from orlbook.fitting.noise import Noise
from orlbook.logs import Log
from orlbook.logs.conform import actions_in
from orlbook.policies import Policy

_COLUMNS = ("state", "action", "reward", "next_state", "terminated")


def imagine(
    model: Ensemble,
    policy: Policy,
    starts: Tensor,
    rng: np.random.Generator,
    *,
    horizon: int,
    sample: bool = False,
) -> Log:
    """The log that the model says `policy` would write.

    Episode k n + i is member k's from start i. It is truncated after `horizon` steps.

    Args:
        model: An ensemble of K members, such as from `fit_ensemble`.
        policy: Chooses the actions, which reach the model unclipped.
        starts: [n, d] first states, in the log's own units and on the model's device.
        rng: The source of every random draw.
        horizon: The most steps in an episode. The model can end one sooner.
        sample: Draw actions from the policy. By default it takes its mode, as `act` does.

    Returns:
        A log of K n episodes, with no `behavior_prob`. Rewards and next states are drawn from the
        members' normals, whatever `sample` is.

    Raises:
        InputError: `horizon` is not a whole number, 1 or more; the states or actions are not of the
            model's sizes; or its `terminates` rule does not return one boolean for each row.
    """
    steps = zip(*_steps(model, policy, starts, rng, horizon, sample), strict=True)
    live, *values = (torch.stack(column, 2).flatten(0, 1) for column in steps)
    columns = {name: x[live] for name, x in zip(_COLUMNS, values, strict=True)}
    offsets = torch.nn.functional.pad(live.sum(1).cumsum(0), (1, 0))
    last = torch.zeros_like(columns["terminated"]).index_fill_(0, offsets[1:] - 1, True)
    columns["truncated"] = last & ~columns["terminated"]
    return Log(offsets=offsets, source="the imagined log", **columns)  # type: ignore[arg-type]


def model_returns(
    model: Ensemble,
    policy: Policy,
    starts: Tensor,
    rng: np.random.Generator,
    *,
    gamma: float,
    horizon: int,
    sample: bool = False,
) -> Tensor:
    """The discounted returns of the episodes of `imagine`, which are not kept.

    Args:
        model: An ensemble of K members, such as from `fit_ensemble`.
        policy: Chooses the actions, which reach the model unclipped.
        starts: [n, d] first states, in the log's own units and on the model's device.
        rng: The source of every random draw.
        gamma: The discount, in [0, 1].
        horizon: The most steps in an episode. No value is added for what would follow.
        sample: Draw actions from the policy. By default it takes its mode, as `act` does.

    Returns:
        [K, n] in float64, the return of one episode of each member from each start.

    Raises:
        InputError: `gamma` is outside [0, 1]; `horizon` is not a whole number, 1 or more; the
            states or actions are not of the model's sizes; or its `terminates` rule does not return
            one boolean for each row.
    """
    check_gamma(gamma)
    total = starts.new_zeros(model.n_members, len(starts), dtype=torch.float64)
    for t, (live, _, _, reward, _, _) in enumerate(
        _steps(model, policy, starts, rng, horizon, sample)
    ):
        total += gamma**t * reward * live
    return total


@torch.no_grad()
def _steps(
    model: Ensemble,
    policy: Policy,
    starts: Tensor,
    rng: np.random.Generator,
    horizon: int,
    sample: bool,
) -> Iterator[tuple[Tensor, ...]]:
    """At each step, whether each of [K, n] episodes still runs, and then its `_COLUMNS`."""
    noise, state = Noise(rng, starts.device), starts.double().expand(model.n_members, -1, -1)
    live = torch.ones_like(state[..., 0], dtype=torch.bool)
    for _ in range(whole_number("horizon", horizon)):
        rows = state.flatten(0, 1)
        if policy.state_space is not None:
            rows = policy.state_space.from_space(model.spaces[0], rows, reader=policy.source)
        action = policy.sample(rows, rng) if sample else policy.mode(rows)
        if policy.action_space is not None:
            action = actions_in(model.spaces[1], policy.action_space, action, reader="the model")
        action = action.unflatten(0, live.shape)
        reward, next_state, ends = model.draw(model(state, action), state, action, noise)
        yield live, state, action, reward, next_state, ends
        live = live & ~ends
        state = torch.where(live[..., None], next_state, state)
        if not live.any():
            return
