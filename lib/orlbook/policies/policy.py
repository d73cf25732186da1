"""Policies. Tensor methods work on numbered states and actions; `act` speaks the log's labels."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook._utils.sampling import check_distributions, choose, normal
from orlbook._utils.segments import ratio
from orlbook.logs import Log, Mask, Space
from orlbook.logs.labels import plain, positions
from orlbook.logs.masks import governed, permitted
from orlbook.logs.space import discrete_space, find_header
from orlbook.policies.episode import Episode
from orlbook.policies.observations import Observations, as_batch, encode, permitted_actions
from orlbook.policies.onnx.blueprint import Blueprint
from orlbook.policies.onnx.export import write_onnx


class Policy(ABC):
    """A rule for choosing actions. States are [n] integers or [n, d] floats.

    Attributes:
        state_labels: What each state number stands for, if states are labels.
        action_labels: Likewise for actions.
        state_space: The columns that it reads, if it knows them. They are then matched by name.
        action_space: The columns of its actions, if it knows them.
        masks: Those of the log that it was trained on.
        deploys_mode: True if the policy is meant to be run without sampling, as trained ones are.
            `evaluate` then values `deterministic()` unless asked for the stochastic policy.
        needs_history: True if it chooses from an episode's past. It then acts only through
            `start_episode`, and can be neither evaluated on a log nor exported.
        source: Where the policy came from, for messages.
    """

    state_labels: np.ndarray | None = None
    action_labels: np.ndarray | None = None
    state_space: Space | None = None
    action_space: Space | None = None
    masks: Sequence[Mask] = ()
    deploys_mode: bool = False
    needs_history: bool = False
    source: str = "the policy"
    _reads_states: bool = True
    _obeys_masks: bool = False

    @abstractmethod
    def log_prob(self, state: Tensor, action: Tensor) -> Tensor:
        """How likely the policy is to take given actions.

        Args:
            state: n states.
            action: One action for each.

        Returns:
            [n] log-probabilities, or log-densities.
        """

    @abstractmethod
    def sample(self, state: Tensor, rng: np.random.Generator) -> Tensor:
        """Draw from the policy.

        Args:
            state: n states.
            rng: The source of randomness.

        Returns:
            One action for each state.
        """

    @abstractmethod
    def mode(self, state: Tensor) -> Tensor:
        """What the policy does when nothing is sampled.

        Args:
            state: n states.

        Returns:
            One action for each.
        """

    @abstractmethod
    def deterministic(self) -> "Policy":
        """Leave out the sampling.

        Returns:
            The policy that always takes `mode`.
        """

    def act(
        self,
        observations: Any,
        *,
        sample: bool = False,
        seed: int | np.random.Generator | None = None,
        allowed: Mapping[Any, Any] | None = None,
    ) -> Any:
        """Choose actions for states in a table's own values.

        A trained policy warns of labels that it never saw, and of gaps where its log had none.

        Args:
            observations: A DataFrame, whose columns are matched by name, the masks included, and
                whose others are ignored; or an array, with columns in the order of training.
                A single state needs no batch axis: a dict, a row, a label or a vector.
            sample: Draw each action. By default the policy is deterministic.
            seed: For `sample`.
            allowed: Masks apart from the states: for an action, one flag or one for each state.

        Returns:
            An array of the log's own labels or amounts: [n], or [n, k] for an action of k columns.
            A single state gets a single action.

        Raises:
            InputError: If a column is missing or holds the wrong kind of value, a table has no
                row for a state, or no action is allowed.
        """
        batch, single = as_batch(observations, self.state_space)
        state = self._encode(batch)
        if novelties := self._novelties(state):
            warnings.warn(" ".join(novelties), stacklevel=2)
        with torch.no_grad():
            policy = self._within(state, batch, allowed)
            rng = np.random.default_rng(seed) if sample else None
            codes = (policy.mode(state) if rng is None else policy.sample(state, rng)).cpu().numpy()
        actions = codes if self.action_labels is None else self.action_labels[codes]
        return actions[0] if single else actions

    def start_episode(self, *, target_return: Any = None) -> Episode:
        """Begin to act through an episode, or several side by side. Any policy can.

        Args:
            target_return: For `dt`, the sum of rewards to aim for, or one for each episode. By
                default the best in its log.

        Returns:
            An object whose `act` chooses each action, and whose `observe` is told its reward.

        Raises:
            InputError: If a return is asked of a policy that takes none, or is not finite.
        """
        if target_return is not None:
            raise InputError(f"{self.source} does not aim for a return, so it takes no target")
        return Episode(self.act)

    def export(self, path: str | PathLike[str]) -> None:
        """Write one ONNX file that does what `act` does without sampling.

        It has an input of shape [n] for each column that the policy reads, under that column's
        name, and the output `action`. Labels are strings, with "" for a gap; numbers are doubles,
        with NaN for a gap; masks are booleans. The metadata `inputs` describes each.

        Args:
            path: The file, such as `policy.onnx`. Its folder is made if need be.

        Raises:
            InputError: If the extra `orlbook[onnx]` is missing, the policy is Python code that
                cannot be traced, or the file cannot be written.
        """
        write_onnx(self._blueprint(), Path(path))

    def _blueprint(self) -> Blueprint:
        if self._reads_states and self.state_space is None:
            raise InputError(
                f"{self.source} cannot be exported, since it does not know which columns it reads. "
                "Tables, trained policies and always() do."
            )
        return self._blueprint_over(self.state_space if self._reads_states else None, self.masks)

    def _blueprint_over(self, space: Space | None, masks: Sequence[Mask]) -> Blueprint:
        return Blueprint(
            source=self.source,
            space=space,
            masks=masks,
            decide=self._decider(masks),
            action_labels=self.action_labels,
            action_names=self.action_space.names if self.action_space else None,
        )

    def _decider(self, masks: Sequence[Mask]) -> Callable[..., Tensor]:
        return self.mode

    def _for(self, log: Log) -> "Policy":
        """The policy that this one is on `log`."""
        return self

    def share_seen(self, log: Log) -> float:
        """Whether a value on this log would be flattered by training.

        Args:
            log: The log to evaluate on.

        Returns:
            The share of its episodes that the policy was trained on, as far as it knows.
        """
        return 0.0

    def _novelties(self, state: Tensor) -> list[str]:
        """Sentences on what these states hold that the policy was never shown."""
        return []

    def _within(
        self, state: Tensor, batch: Observations, allowed: Mapping[Any, Any] | None
    ) -> "Policy":
        """The policy for just these states, under their masks."""
        if allowed:
            raise InputError(f"allowed is for discrete actions, and {self.source} has continuous")
        return self

    def _encode(self, observations: Observations) -> Tensor:
        if self.state_space is not None:
            return encode(observations, self.state_space, self.source)
        if isinstance(observations, pd.DataFrame):
            observations = self._values_in(observations)
        if self.state_labels is None:
            if observations.dtype.kind not in "biuf":
                raise InputError(
                    f"{self.source} takes numbers, but the states are text labels. "
                    "Give a table with the columns state, action and prob, or a function."
                )
            return torch.tensor(observations)
        if observations.shape[1:] != self.state_labels.shape[1:]:
            raise InputError(
                f"{self.source} takes one label a state, got {list(observations.shape)}"
            )
        codes = positions(observations, self.state_labels)
        if (codes < 0).any():
            missing = observations[codes < 0].tolist()
            raise InputError(
                f"{self.source}, column 'state': there is no row for the state "
                f"{missing[0]!r}. States missing in all: {len({*map(str, missing)}):,}."
            )
        return torch.as_tensor(codes)

    def _values_in(self, frame: pd.DataFrame) -> np.ndarray:
        """For a policy that knows no columns: all but the masks or, for a table, its `state`."""
        frame = frame.loc[:, [not plain(header).startswith("allowed") for header in frame.columns]]
        if self.state_labels is None and not isinstance(self, TabularPolicy):
            numeric = all(map(pd.api.types.is_numeric_dtype, frame.dtypes))
            values = frame.to_numpy()
            unplain = numeric and values.dtype == object
            return frame.to_numpy(float, na_value=np.nan) if unplain else values
        place = 0 if frame.shape[1] == 1 else find_header("state", list(frame), self.source)
        if place is None:
            raise InputError(
                f"{self.source} needs the column 'state', and was given {list(frame)}."
            )
        return frame.iloc[:, place].astype(object).infer_objects().to_numpy()


class DiscretePolicy(Policy):
    """A policy over numbered actions. Subclasses give `probs`.

    Where a mask forbids some actions, the others keep their proportions.
    """

    @abstractmethod
    def probs(self, state: Tensor) -> Tensor:
        """The policy itself.

        Args:
            state: n states.

        Returns:
            [n, A] probabilities.
        """

    def log_prob(self, state: Tensor, action: Tensor) -> Tensor:
        return self.probs(state).gather(-1, action[..., None])[..., 0].log()

    def sample(self, state: Tensor, rng: np.random.Generator) -> Tensor:
        return choose(self.probs(state), rng)

    def mode(self, state: Tensor) -> Tensor:
        return self.probs(state).argmax(-1)

    def deterministic(self) -> "DiscretePolicy":
        return _Greedy(self)

    def _probs_among(self, state: Tensor, permitted: Tensor) -> Tensor:
        """`probs` over the [n, A] permitted actions. A row is zero if it wants none of them."""
        probs = self.probs(state) * permitted
        return ratio(probs, probs.sum(-1, keepdim=True))

    def _within(
        self, state: Tensor, batch: Observations, allowed: Mapping[Any, Any] | None
    ) -> Policy:
        if not (allowed or self.masks or isinstance(batch, pd.DataFrame)) or not len(state):
            return self
        actions = self.action_labels
        actions = np.arange(self.probs(state[:1]).shape[1]) if actions is None else actions
        permitted = permitted_actions(batch, allowed, self.masks, actions, self.source)
        return self if permitted is None else _Fixed(self._confined(state, permitted))

    def _confined(self, state: Tensor, permitted: Tensor) -> Tensor:
        """As `_probs_among`, but even among the permitted actions where it wants none of them."""
        probs = self._probs_among(state, permitted)
        return torch.where(probs.any(-1, True), probs, permitted / permitted.sum(-1, True))

    def _decider(self, masks: Sequence[Mask]) -> Callable[..., Tensor]:
        if not masks:
            return self.mode
        assert self.action_labels is not None
        governs = governed(masks, self.action_labels)
        return lambda state, flags: self._confined(state, permitted(flags, governs)).argmax(-1)


class ContinuousPolicy(Policy):
    """A policy over [n, d] actions.

    Attributes:
        has_density: False for a deterministic policy, which importance sampling cannot value.
    """

    has_density: bool = True

    def deterministic(self) -> "ContinuousPolicy":
        return _inherit(GaussianPolicy(self.mode, 0.0), self)


class TabularPolicy(DiscretePolicy):
    """A table of probabilities.

    Args:
        table: [S, A], with rows that sum to 1.
        state_labels: [S], what the rows stand for. By default, their numbers.
        action_labels: [A], likewise for the columns.

    Raises:
        InputError: If the table has another shape, or a row is not a distribution.
    """

    def __init__(
        self,
        table: Tensor | np.ndarray,
        *,
        state_labels: np.ndarray | None = None,
        action_labels: np.ndarray | None = None,
    ) -> None:
        self.table = table if isinstance(table, Tensor) else torch.tensor(table).double()
        self.state_labels, self.action_labels = state_labels, action_labels
        if self.table.ndim != 2:
            raise InputError(f"a policy's table must be [S, A], got {list(self.table.shape)}")
        check_distributions("policy", self.table)

    def probs(self, state: Tensor) -> Tensor:
        return self.table.to(state.device)[state]

    def log_prob(self, state: Tensor, action: Tensor) -> Tensor:
        return self.table.to(state.device).log()[state, action]

    def _encode(self, observations: Observations) -> Tensor:
        codes = super()._encode(observations).double()
        if (outside := ~((codes >= 0) & (codes < len(self.table))) | (codes.frac() != 0)).any():
            raise InputError(
                f"{self.source} has {len(self.table)} rows, so it lacks the state "
                f"{float(codes[outside][0]):.15g}."
            )
        return codes.long()

    def _blueprint(self) -> Blueprint:
        labels = np.arange(len(self.table)) if self.state_labels is None else self.state_labels
        names = ["state"] if labels.ndim == 1 else [f"state_{i}" for i in range(labels.shape[1])]
        space = discrete_space(names, labels) if self._reads_states else None
        return replace(self._blueprint_over(space, self.masks), is_table=self._reads_states)


class GaussianPolicy(ContinuousPolicy):
    """Independent normal actions around `mean(state)`. With `std` zero it is deterministic.

    Args:
        mean: Maps a tensor of states to [n, d] actions.
        std: A number, or one per dimension.
    """

    def __init__(self, mean: Callable[[Tensor], Tensor], std: float | Tensor) -> None:
        self._mean, self._std = mean, torch.as_tensor(std, dtype=torch.float64)
        self.has_density = bool((self._std > 0).all())

    def mode(self, state: Tensor) -> Tensor:
        return self._mean(state).reshape(len(state), -1)

    def sample(self, state: Tensor, rng: np.random.Generator) -> Tensor:
        mean = self.mode(state)
        return mean + self._std.to(mean) * normal(rng, mean)

    def log_prob(self, state: Tensor, action: Tensor) -> Tensor:
        """The normal density of given actions.

        Args:
            state: n states.
            action: [n, d].

        Returns:
            [n] log-densities.

        Raises:
            InputError: If `std` is zero.
        """
        if not self.has_density:
            raise InputError("a deterministic policy over continuous actions has no density")
        return gaussian_log_density(action, self.mode(state), self._std.to(action).log())


def gaussian_log_density(x: Tensor, mean: Tensor, log_std: Tensor) -> Tensor:
    """The log-density of independent normals, summed over the last axis."""
    z = (x - mean) * (-log_std).exp()
    return (-0.5 * z.square() - log_std - 0.5 * math.log(2 * math.pi)).sum(-1)


class _Greedy(DiscretePolicy):
    def __init__(self, policy: DiscretePolicy) -> None:
        self._policy = policy
        _inherit(self, policy)

    def probs(self, state: Tensor) -> Tensor:
        return most_likely(self._policy.probs(state))

    def _probs_among(self, state: Tensor, permitted: Tensor) -> Tensor:
        return most_likely(self._policy._probs_among(state, permitted))

    def _encode(self, observations: Observations) -> Tensor:
        return self._policy._encode(observations)

    def _for(self, log: Log) -> Policy:
        return self._policy._for(log).deterministic()

    def _blueprint(self) -> Blueprint:
        return self._policy._blueprint()


class _Fixed(DiscretePolicy):
    """The probabilities of one batch."""

    def __init__(self, probs: Tensor) -> None:
        self._probs = probs

    def probs(self, state: Tensor) -> Tensor:
        return self._probs


def most_likely(probs: Tensor) -> Tensor:
    """All of each row's mass on its largest entry. A row of zeros stays so."""
    peak, best = probs.amax(-1, keepdim=True), probs.argmax(-1, keepdim=True)
    return torch.zeros_like(probs).scatter(-1, best, (peak > 0).to(probs))


def _inherit(child: Any, parent: Policy) -> Any:
    for name in _INHERITED:
        setattr(child, name, getattr(parent, name))
    return child


_INHERITED = (
    *("state_labels", "action_labels", "state_space", "action_space", "masks", "source"),
    *("_reads_states", "_obeys_masks"),
)


def as_policy(target: Policy | Tensor, log: Log) -> Policy:
    """An estimator's target. One that only `align` could fit to the log is refused."""
    policy = target if isinstance(target, Policy) else TabularPolicy(target)
    ours, theirs = policy.state_space, log.state_space
    known = ours and theirs and ours.is_named and theirs.is_named and not ours.discrete
    if (known and ours != theirs) or (log.masks and not policy._obeys_masks):
        raise InputError(
            f"{log.source} has masks, or other columns than {policy.source}. "
            "`log, policy = policies.align(log, policy)` fits one to the other."
        )
    return policy
