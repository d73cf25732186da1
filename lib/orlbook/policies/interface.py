"""What every policy can do. Tensor methods take numbered states; `act` takes a table's values."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.errors import InputError
from orlbook._utils.sampling import choose
from orlbook._utils.segments import ratio
from orlbook.logs.masks import Mask
from orlbook.logs.space import Space
from orlbook.policies.episode import Episode
from orlbook.policies.masking import permitted_actions
from orlbook.policies.observations import Observations, as_batch, encode, encode_unnamed
from orlbook.policies.onnx.export import write_onnx


class Policy(ABC):
    """A rule for choosing actions. States are [n] integers or [n, d] floats.

    Attributes:
        state_labels: What each state number stands for, if states are labels.
        action_labels: Likewise for actions.
        state_space: The columns that it reads, if it knows them. They are then matched by name.
        columns_used: For each column of its training states, whether it is in `state_space`.
        action_space: The columns of its actions, if it knows them.
        masks: Those of the log that it was trained on. `act` must be given each.
        deploys_mode: True if the policy is meant to be run without sampling, as trained ones are.
            `evaluate` then values `deterministic()` unless asked for the stochastic policy.
        needs_history: True if it chooses from an episode's past. It then acts only through
            `start_episode`, and can be neither evaluated on a log nor exported.
        takes_missing: Whether a number in a state may be missing.
        source: Where the policy came from, for messages.
    """

    state_labels: np.ndarray | None = None
    action_labels: np.ndarray | None = None
    state_space: Space | None = None
    columns_used: Sequence[bool] | None = None
    action_space: Space | None = None
    masks: Sequence[Mask] = ()
    deploys_mode: bool = False
    needs_history: bool = False
    takes_missing: bool = True
    source: str = "the policy"

    @property
    def reads_states(self) -> bool:
        """False for a policy that does the same in every state."""
        return self.columns_used is None or any(self.columns_used)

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

        Text is read as the log's was: `10%`, its decimal mark and its marks of a missing value. A
        trained policy warns of labels that it never saw, and of missing values where it saw none.

        Args:
            observations: A pandas, polars or Arrow table, whose columns are matched by name, the
                masks included, and whose others are ignored; or an array, with every column of
                training in its order. A single state needs no batch axis: a dict, a row, a label,
                a vector or an image.
            sample: Draw each action. By default the policy is deterministic.
            seed: For `sample`.
            allowed: Masks apart from the states: for an action, one flag or one for each state. A
                Series is matched with a DataFrame's rows by index. If the table has that mask
                too, both bind.

        Returns:
            An array of the log's own labels or amounts: [n], or [n, k] for an action of k columns.
            A single state gets a single action.

        Raises:
            InputError: If a column or a mask is missing, a column holds the wrong kind of value, a
                table has no row for a state, or no action is allowed.
        """
        batch, single = as_batch(observations, self.state_space, self.columns_used)
        state = self.encode(batch)
        if novelties := self.novelties(state):
            warnings.warn(" ".join(novelties), stacklevel=2)
        with torch.no_grad():
            rng = np.random.default_rng(seed) if sample else None
            codes = self._choose(state, batch, allowed, rng).cpu().numpy()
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

        It has an input of shape [n] for each column and each mask that the policy reads, under its
        own name, and the output `action`. Numbers are doubles, with NaN for a missing value; text
        is strings, with "" for one; masks are booleans. The metadata `inputs` describes each.

        Args:
            path: The file, such as `policy.onnx`. Its folder is made if need be.

        Raises:
            InputError: If the ONNX packages are missing, the policy is Python code that cannot be
                traced, or the file cannot be written.
        """
        check_memoryless(self, "be exported", "Act through policy.start_episode(), in Python.")
        if self.reads_states and self.state_space is None:
            raise InputError(
                f"{self.source} cannot be exported, since it does not know which columns it reads. "
                "Tables, trained policies and always() do."
            )
        write_onnx(self, Path(path))

    def encode(self, batch: Observations) -> Tensor:
        """From a table's own values to what the tensor methods take.

        Args:
            batch: A pandas DataFrame, or an array with a row for each state.

        Returns:
            n states.

        Raises:
            InputError: If they do not suit the policy.
        """
        if not self.reads_states:
            return torch.zeros(len(batch), dtype=torch.long)
        if self.state_space is None:
            return encode_unnamed(batch, self.state_labels, self.source)
        state = encode(batch, self.state_space, self.columns_used, self.source)
        if not self.takes_missing and state.isnan().any():
            raise InputError(f"{self.source} was given a state that is not finite")
        return state

    def novelties(self, state: Tensor) -> list[str]:
        """What the policy was never shown.

        Args:
            state: n states.

        Returns:
            A sentence for each column that holds something new.
        """
        return []

    def _choose(
        self, state: Tensor, batch: Observations, allowed: Any, rng: np.random.Generator | None
    ) -> Tensor:
        if allowed:
            raise InputError(f"allowed is for discrete actions, and {self.source} has continuous")
        actions = self.mode(state) if rng is None else self.sample(state, rng)
        if actions.isnan().any():
            raise InputError(f"{self.source} gives NaN. Does a state hold text or a missing value?")
        return actions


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
        return Greedy(self)

    def probs_among(self, state: Tensor, permitted: Tensor) -> Tensor:
        """What the policy wants, of what it may do.

        Args:
            state: n states.
            permitted: [n, A] flags.

        Returns:
            [n, A] probabilities. A row is zero if the policy wants none of its permitted actions.
        """
        probs = self.probs(state) * permitted
        return ratio(probs, probs.sum(-1, keepdim=True))

    def _choose(
        self, state: Tensor, batch: Observations, allowed: Any, rng: np.random.Generator | None
    ) -> Tensor:
        def actions() -> np.ndarray:
            labels = self.action_labels
            return np.arange(self.probs(state[:1]).shape[1]) if labels is None else labels

        permitted = permitted_actions(batch, allowed, self.masks, actions, self.source)
        if permitted is None:
            return super()._choose(state, batch, None, rng)
        probs = or_uniform(self.probs_among(state, permitted), permitted)
        return probs.argmax(-1) if rng is None else choose(probs, rng)


class Derived(DiscretePolicy):
    """Made from another `policy`, which it leaves to act and to be exported, within `masks`."""

    policy: DiscretePolicy

    def act(self, observations: Any, **options: Any) -> Any:
        return with_masks(self.policy, self.masks).act(observations, **options)

    def export(self, path: str | PathLike[str]) -> None:
        with_masks(self.policy, self.masks).export(path)


class Greedy(Derived):
    """Takes the likeliest action that is allowed."""

    def __init__(self, policy: DiscretePolicy) -> None:
        self.policy = policy
        describe_as(self, policy)

    def probs(self, state: Tensor) -> Tensor:
        return most_likely(self.policy.probs(state))

    def probs_among(self, state: Tensor, permitted: Tensor) -> Tensor:
        return most_likely(self.policy.probs_among(state, permitted))

    def encode(self, batch: Observations) -> Tensor:
        return self.policy.encode(batch)

    def act(self, observations: Any, **options: Any) -> Any:
        return super().act(observations, **options | {"sample": False})


def or_uniform(probs: Tensor, permitted: Tensor) -> Tensor:
    """In a row of zeros, each permitted action becomes equally likely."""
    return torch.where(probs.any(-1, True), probs, permitted / permitted.sum(-1, True))


def most_likely(probs: Tensor) -> Tensor:
    """All of each row's mass on its largest entry. A row of zeros stays so."""
    peak, best = probs.amax(-1, keepdim=True), probs.argmax(-1, keepdim=True)
    return torch.zeros_like(probs).scatter(-1, best, (peak > 0).to(probs))


def with_masks(policy: DiscretePolicy, masks: Sequence[Mask]) -> DiscretePolicy:
    twin = copy(policy)
    twin.masks = masks
    return twin


def describe_as(child: Policy, parent: Policy) -> None:
    """Give one policy the states, the actions, the masks and the name of another."""
    states = "state_labels", "state_space", "columns_used"
    for name in *states, "action_labels", "action_space", "masks", "source":
        setattr(child, name, getattr(parent, name))


def check_memoryless(policy: Policy, task: str, advice: str) -> None:
    if policy.needs_history:
        raise InputError(
            f"{policy.source} chooses from an episode's past and the return asked of it, so it "
            f"cannot {task}. {advice}"
        )
