"""A probabilistic ensemble of dynamics models (Chua et al., 2018, arXiv:1805.12114)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import silu, softplus

from orlbook._utils.advice import option
from orlbook._utils.errors import InputError, suggest
from orlbook.fitting.networks import MLP, Scaler, in_chunks, one_hot
from orlbook.fitting.noise import Noise
from orlbook.logs import Log, transitions

Measure = Literal["max_std", "disagreement", "total_std"]
TerminationRule = Callable[[Tensor, Tensor, Tensor], Any]
MEASURES: tuple[Measure, ...] = get_args(Measure)

LOG_STD_RANGE = (-6.0, 1.0)
# In standard deviations. A rollout that has left the data then drifts, but never overflows.
_FARTHEST_INPUT = 100.0


@dataclass(frozen=True, eq=False)
class Prediction:
    """What each of K members expects of (s' - s, r), in standard deviations of the logged values.

    Attributes:
        mean: [K, n, d + 1].
        log_std: [K, n, d + 1].
        end_logit: [K, n], the log-odds that the episode terminates.
    """

    mean: Tensor
    log_std: Tensor
    end_logit: Tensor

    def uncertainty(self, measure: Measure) -> Tensor:
        """A stand-in for the model's error. None of them bounds it.

        max_std:      max_i |sigma_i|, as in MOPO.
        disagreement: max_{i,j} |mu_i - mu_j|, as in MOReL.
        total_std:    sqrt(mean_i |sigma_i|^2 + mean_i |mu_i - mean mu|^2), that of the mixture.

        Args:
            measure: One of those three.

        Returns:
            [n] values, in the units of a prediction.

        Raises:
            InputError: If it is another.
        """
        variance = (2 * self.log_std).exp().sum(-1)
        match measure:
            case "max_std":
                return variance.amax(0).sqrt()
            case "disagreement":
                return (self.mean[:, None] - self.mean).square().sum(-1).amax((0, 1)).sqrt()
            case "total_std":
                between = (self.mean - self.mean.mean(0)).square().sum(-1)
                return (variance + between).mean(0).sqrt()
        raise InputError(f"there is no measure {measure!r}. {suggest(str(measure), MEASURES)}")

    def of(self, member: Tensor) -> "Prediction":
        """Row i as predicted by `member[i]`. The leading axis is gone."""
        chosen = member, torch.arange(len(member), device=member.device)
        return Prediction(self.mean[chosen], self.log_std[chosen], self.end_logit[chosen])


class SmoothMLP(MLP):
    """SiLU layers, of which the first starts four times as wide as usual.

    Networks that start nearly linear fill a gap in the data in the same way, and so agree where
    they know nothing. These start as different curved functions, and stay apart off the data.
    """

    def __init__(self, sizes: Sequence[int], rng: np.random.Generator, *, members: int) -> None:
        super().__init__(sizes, rng, members=members)
        for first in self.weights[0], self.biases[0]:
            first.detach().mul_(4)

    def forward(self, x: Tensor) -> Tensor:
        x = x.expand(self.members, -1, -1)
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = torch.baddbmm(bias, silu(x) if layer else x, weight)
        return x


class Ensemble(nn.Module):
    """Networks that each map (s, a) to a diagonal normal over (s' - s, r), and a chance of ending.

    `fit_ensemble` makes one. It takes and returns tensors in the log's own units.

    Args:
        log: It gives the columns and the scaling. Nothing is trained yet.
        rng: For the first weights.
        n_members: K.
        hidden_sizes: The widths of the hidden layers.
        terminates: A rule for endings, as in `fit_ensemble`.

    Attributes:
        spaces: The columns of the states and of the actions that it was fitted on.
        held_out_loss: [K], each member's negative log-likelihood per row of episodes that it was
            not trained on.
        steps: The gradient steps taken before training stopped.
    """

    varies: Tensor
    held_out_loss: Tensor
    steps: Tensor

    def __init__(
        self,
        log: Log,
        rng: np.random.Generator,
        *,
        n_members: int,
        hidden_sizes: Sequence[int],
        terminates: TerminationRule | None = None,
    ) -> None:
        super().__init__()
        check_vectors(log)
        if terminates is not None and not callable(terminates):
            raise InputError("terminates must be a function of (state, action, next_state)")
        (state, next_state), found = log.states(), transitions(log, "stationary")
        assert log.state_space is not None
        self.spaces, usable, ends = (log.state_space, log.action_space), found.usable, found.stops
        self.terminates = terminates
        self.learns_endings = terminates is None and bool(ends[usable].any())
        moved = self.moved(log)
        change = (next_state - state)[moved] if moved.any() else torch.zeros_like(state)
        parts = change.double(), log.reward[usable, None].double()
        centers, scales = zip(*((x.center, x.scale) for x in map(Scaler.fit, parts)), strict=True)
        self.states, self.actions = Scaler.fit(state), Scaler.fit(log.action)
        self.targets = Scaler(torch.cat(centers), torch.cat(scales))
        sizes = (self.states.size + self.actions.size, *hidden_sizes, 2 * self.targets.size + 1)
        self.net = SmoothMLP(sizes, rng, members=n_members).to(log.device)
        self.register_buffer("varies", torch.cat([x.amax(0) > x.amin(0) for x in parts]))
        self.register_buffer("held_out_loss", state.new_full((n_members,), torch.inf).float())
        self.register_buffer("steps", torch.tensor(0, device=log.device))

    @property
    def n_members(self) -> int:
        return self.net.members

    def forward(self, state: Tensor, action: Tensor) -> Prediction:
        """Predict.

        Args:
            state: [n, d] states that the members share, or [K, n, d] of their own.
            action: One for each.

        Returns:
            What each member expects.
        """
        return self.from_inputs(self.inputs(state, action))

    def uncertainty(self, state: Tensor, action: Tensor, *, measure: Measure) -> Tensor:
        """How unsure the members are.

        Args:
            state: [n, d].
            action: One for each.
            measure: As in `Prediction.uncertainty`.

        Returns:
            [n] values.
        """
        rows = torch.arange(len(state), device=state.device)
        return in_chunks(lambda part: self(state[part], action[part]).uncertainty(measure), rows)

    def step(
        self, state: Tensor, action: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Simulate one step, with a random member for each row.

        Args:
            state: [n, d].
            action: One for each.
            rng: The source of randomness.

        Returns:
            [n] rewards, [n, d] next states and [n] terminations.
        """
        noise = Noise(rng, state.device)
        prediction = self(state, action).of(noise.integers(self.n_members, len(state)))
        return self.draw(prediction, state, action, noise)

    def draw(
        self, prediction: Prediction, state: Tensor, action: Tensor, noise: Noise
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Rewards, next states and terminations, sampled from a prediction for these pairs."""
        mean = prediction.mean
        drawn = torch.addcmul(mean, prediction.log_std.exp(), noise.normal(*mean.shape))
        reward, next_state = self.decode(drawn, state)
        if self.terminates is not None:
            return reward, next_state, self._by_rule(state, action, next_state)
        chance = prediction.end_logit.sigmoid() * self.learns_endings
        return reward, next_state, noise.uniform(*chance.shape) < 2 * chance - 1

    def inputs(self, state: Tensor, action: Tensor) -> Tensor:
        """Both, standardized and side by side. A discrete action that the log lacks is zeros."""
        expected = self.states.size, self.actions.size
        if not action.is_floating_point():
            action = one_hot(action, expected[1])
        if (state.shape[-1], action.shape[-1]) != expected or state.shape[:-1] != action.shape[:-1]:
            raise InputError(
                f"the model takes states [n, {expected[0]}] and actions [n, {expected[1]}], got "
                f"{list(state.shape)} and {list(action.shape)}"
            )
        scaled = torch.cat([self.states(state.double()), self.actions(action)], -1)
        return scaled.clamp(-_FARTHEST_INPUT, _FARTHEST_INPUT)

    def from_inputs(self, inputs: Tensor) -> Prediction:
        mean, raw, end_logit = self.net(inputs).split([self.targets.size] * 2 + [1], -1)
        low, high = LOG_STD_RANGE
        # Soft limits, through which a gradient always passes.
        log_std = low + softplus(high - softplus(high - raw) - low)
        return Prediction(mean * self.varies, log_std.where(self.varies, low), end_logit[..., 0])

    def encode(self, state: Tensor, reward: Tensor, next_state: Tensor) -> Tensor:
        """[..., d + 1], what happened in the units of a prediction: (s' - s, r), standardized."""
        return self.targets(torch.cat([(next_state - state).double(), reward[..., None]], -1))

    def decode(self, outcome: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The reward and the next state. What never varied in the log does not vary here."""
        raw = self.targets.center + self.targets.scale * self.varies * outcome
        return raw[..., -1], state + raw[..., :-1]

    def moved(self, log: Log) -> Tensor:
        """[R] flags for the rows whose next state is to be predicted.

        After a termination it may hold anything, so it is used only if a rule must judge it.
        """
        stops = transitions(log, "stationary").stops
        return log.has_next & (~stops | (self.terminates is not None))

    def check_columns(self, log: Log) -> None:
        """A learner's log must have the model's columns, in the same order."""
        check_vectors(log)
        for ours, theirs in zip(self.spaces, (log.state_space, log.action_space), strict=True):
            found = ours.find(theirs.names, reader="the model") if theirs else []
            if theirs and found != list(range(len(theirs.columns))):
                raise InputError(
                    f"the model was fitted on the columns {ours.names}, and {log.source} has "
                    f"{theirs.names}. Read it with the same ones, in that order."
                )

    def _by_rule(self, state: Tensor, action: Tensor, next_state: Tensor) -> Tensor:
        assert self.terminates is not None
        shape = state.shape[:-1]
        rows = [x.flatten(0, len(shape) - 1) for x in (state, action, next_state)]
        ends = torch.as_tensor(self.terminates(*rows), device=state.device)
        if ends.dtype != torch.bool or ends.shape != (shape.numel(),):
            raise InputError(
                f"terminates must return one boolean for each of the {shape.numel()} rows, got "
                f"{list(ends.shape)} of {ends.dtype}"
            )
        return ends.view(shape)


def check_vectors(log: Log) -> None:
    state, space = log.states()[0], log.state_space
    if space is None or space.discrete or space.is_mixed:
        raise InputError(
            f"a dynamics ensemble needs states that are vectors, but those of {log.source} are "
            "numbered or labeled. If they are amounts, read them with "
            f"{option('kinds', {'NAME': 'number'})}."
        )
    if log.masks or state.isnan().any() or log.states()[1].isnan().any():
        raise InputError(
            f"a dynamics ensemble cannot predict the missing values or the masks of {log.source}"
        )
