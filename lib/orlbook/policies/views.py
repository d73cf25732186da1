"""A policy as one log sees it: in that log's columns and actions, and within its masks."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.segments import compact
from orlbook.logs import Column, Log, Space
from orlbook.logs.endings import next_masks
from orlbook.logs.masks import governed, permitted
from orlbook.policies.policy import ContinuousPolicy, DiscretePolicy, Policy, TabularPolicy


def states_for(policy: Policy, space: Space, x: Tensor, *, discrete: bool = False) -> Tensor:
    """A log's states, held as the policy holds them. `discrete`: they were, before the masks."""
    if not policy._reads_states:
        return x
    if policy.state_space is not None:
        return policy.state_space.from_space(space, x, reader=policy.source)
    looks_up = policy.state_labels is not None or isinstance(policy, TabularPolicy)
    coded = space.labels is not None or (discrete and not space.discrete)
    if not (looks_up or coded):
        return x
    values = space.to_frame(x)
    return policy._encode(values.iloc[:, 0].to_numpy() if values.shape[1] == 1 else values).to(
        x.device
    )


def with_masks_in_states(log: Log) -> Log:
    """What may be done is part of the situation: the masks become the last columns of the state."""
    if log.allowed is None:
        return log
    sides, space = list(log.states()), log.state_space
    assert space is not None
    if space.discrete:
        points, sides = compact(*sides)
        values = space.to_frame(points)
        labels = (np.asarray(values.iloc[:, i].dropna().unique()) for i in range(values.shape[1]))
        pairs = zip(space.names, labels, strict=True)
        space = Space(tuple(Column(name, kind="label", labels=own) for name, own in pairs))
        sides = [space.from_frame(values).to(log.device)[x] for x in sides]
    flags = [Column(f"{mask.name} (mask)", labels=np.array([False, True])) for mask in log.masks]
    if space.columns[-len(flags) :] == tuple(flags):
        return log
    following, known = next_masks(log)
    return replace(
        log,
        state=torch.column_stack([sides[0], log.allowed]),
        next_state=torch.column_stack([sides[1], following]),
        next_known=log.has_next.index_put((log.last,), log.has_next[log.last] & known),
        next_allowed=following,
        state_labels=None,
        state_columns=(*space.columns, *flags),
    )


class DiscreteView(DiscretePolicy):
    """Takes the states of `log`, whose last columns are its masks, and gives all its actions."""

    state_space: Space
    _obeys_masks = True

    def __init__(
        self, policy: DiscretePolicy, log: Log, n_known: int, width: int, *, discrete: bool
    ) -> None:
        assert log.state_space is not None
        self.policy, self.source = policy, policy.source
        self.state_space, self.action_labels = log.state_space, log.action_labels
        self._n_known, self._width, self._n_masks = n_known, width, len(log.masks)
        columns, self._discrete = log.state_space.columns, discrete
        self.own_space = replace(log.state_space, columns=columns[: len(columns) - len(log.masks)])
        actions = np.arange(width) if log.action_labels is None else log.action_labels
        self._governs = governed(log.masks, actions)

    def probs(self, state: Tensor) -> Tensor:
        probs = self.wishes(state)
        if not self._n_masks:
            return probs
        choices = self.choices(state)
        return torch.where(probs.any(-1, keepdim=True), probs, choices / choices.sum(-1, True))

    def wishes(self, state: Tensor) -> Tensor:
        """As `probs`, but zero in a row where the policy wants nothing that is allowed."""
        own = self.own_states(state)
        if self._n_masks:
            probs = self.policy._probs_among(own, self.choices(state)[:, : self._n_known])
        else:
            probs = self.policy.probs(own)
        return torch.nn.functional.pad(probs.double(), (0, self._width - self._n_known))

    def choices(self, state: Tensor) -> Tensor:
        """[n, A], the allowed actions. A final state may allow none, and then has them all."""
        choices = permitted(state[:, -self._n_masks :], self._governs)
        return choices | ~choices.any(-1, keepdim=True)

    def own_states(self, state: Tensor) -> Tensor:
        own = state[:, : -self._n_masks] if self._n_masks else state
        return states_for(self.policy, self.own_space, own, discrete=self._discrete)


class ContinuousView(ContinuousPolicy):
    """Takes the states of `log`, and gives actions in the order of its columns."""

    state_space: Space

    def __init__(self, policy: ContinuousPolicy, log: Log) -> None:
        assert log.state_space is not None
        self.policy, self.source, self.has_density = policy, policy.source, policy.has_density
        self.state_space, self.state_labels = log.state_space, log.state_labels
        self._order = list(range(log.action.shape[1]))
        if policy.action_space is not None and len(self._order) > 1:
            self._order = policy.action_space.find(log.action_space.names, reader=policy.source)
        self._back = np.argsort(self._order).tolist()

    def mode(self, state: Tensor) -> Tensor:
        return self.policy.mode(self.own_states(state))[:, self._back]

    def sample(self, state: Tensor, rng: np.random.Generator) -> Tensor:
        return self.policy.sample(self.own_states(state), rng)[:, self._back]

    def log_prob(self, state: Tensor, action: Tensor) -> Tensor:
        return self.policy.log_prob(self.own_states(state), action[:, self._order])

    def own_states(self, state: Tensor) -> Tensor:
        return states_for(self.policy, self.state_space, state)
