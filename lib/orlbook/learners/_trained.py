"""Trained networks behind the one policy interface, in the log's own units."""

from collections.abc import Mapping
from copy import copy, deepcopy
from os import PathLike
from pathlib import Path
from typing import Any, Self, get_args

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.special import ndtr, ndtri

from orlbook import _archive
from orlbook._errors import InputError
from orlbook._sampling import normal, uniform
from orlbook.fitting import MLP
from orlbook.learners._actors import Actor, Family
from orlbook.learners._best_draw import BestDraw
from orlbook.learners._distributions import Gaussian, SquashedGaussian
from orlbook.learners._units import Units
from orlbook.logs import positions
from orlbook.policies import ContinuousPolicy, DiscretePolicy, Policy

POLICY_FILE = "policy.npz"


class TrainedPolicy(Policy):
    """What training returns. It takes only actions that the log held, or that lie in their range.

    In a numbered or labeled state that its log lacked, it acts on what all states have in common.

    Attributes:
        info: How it was trained: the algorithm, its settings, the seed and the number of steps.
        curves: The losses and values recorded along the way, as `Run.curves` describes.
    """

    deploys_mode = True

    def __init__(
        self,
        actor: Actor,
        chooser: BestDraw | None,
        units: Units,
        info: Mapping[str, Any],
        curves: pd.DataFrame,
    ) -> None:
        self._chooser = chooser
        self._actor, self._units, self._greedy = actor, units, actor.family == "point"
        self.info, self.curves = dict(info), curves
        self.state_labels, self.action_labels = units.state_labels, units.action_labels
        self.has_density = not self._greedy
        self.source = f"the trained {info['algorithm']} policy"

    def __repr__(self) -> str:
        return f"<{self.info['algorithm']} policy after {self.info['steps']:,} steps>"

    def deterministic(self) -> Self:
        twin = copy(self)
        twin._greedy, twin.has_density = True, False
        return twin

    def save(self, directory: str | PathLike[str]) -> None:
        """Write `policy.npz` into `directory`, for `orlbook.load_policy`."""
        curves = {str(name): column.to_numpy() for name, column in self.curves.items()}
        actor: dict[str, Any] = self._actor.state_dict()
        chooser, units = self._chooser.state_dict() if self._chooser else {}, self._units.arrays()
        arrays = _archive.nest(actor=actor, chooser=chooser, units=units, curves=curves)
        header = {"family": self._actor.family, "greedy": self._greedy, "info": self.info}
        _archive.write(Path(directory) / POLICY_FILE, "policy", header, arrays)

    def _encode(self, observations: np.ndarray) -> Tensor:
        if observations.ndim == 0:
            raise InputError("act takes a batch of states: for one, pass [state]")
        if self._units.known_states is None and self._units.state_center is None:
            return torch.zeros(len(observations))
        if self.state_labels is not None:
            self._check_states(torch.zeros(observations.shape))
            return torch.as_tensor(positions(observations, self.state_labels))
        state = super()._encode(np.ascontiguousarray(observations))
        if not state.isfinite().all():
            raise InputError(f"{self.source} was given a state that is not finite")
        return state

    def _check_states(self, state: Tensor) -> Tensor:
        size = self._units.n_inputs
        if self._units.state_center is not None:
            state = state[:, None] if state.ndim == 1 and size == 1 else state
            if state.shape[1:] != (size,):
                raise InputError(
                    f"{self.source} takes a batch of states, [n, {size}], got {list(state.shape)}"
                )
        elif self._units.known_states is not None and (
            state.ndim != 1 or (state.is_floating_point() and state.frac().any())
        ):
            raise InputError(f"{self.source} takes a batch of whole numbers or labels, [n]")
        return state

    def _inputs(self, state: Tensor) -> Tensor:
        """The networks follow the states to their device."""
        if self._actor.net.biases[0].device != state.device:
            self._actor = deepcopy(self._actor).to(state.device)
            self._chooser = self._chooser and deepcopy(self._chooser).to(state.device)
            self._units = self._units.to(state.device)
        return self._units.inputs(self._units.pack_states(self._check_states(state)))

    def _distribution(self, state: Tensor) -> Any:
        """With a leading axis of length one."""
        inputs = self._inputs(state)  # first, since it may replace the actor
        return self._actor(inputs)


class _TrainedDiscrete(TrainedPolicy, DiscretePolicy):
    def probs(self, state: Tensor) -> Tensor:
        logits = self._distribution(state).logits[0].double()
        if self._greedy:
            return torch.zeros_like(logits).scatter(-1, logits.argmax(-1, keepdim=True), 1.0)
        return logits.softmax(-1)


class _TrainedContinuous(TrainedPolicy, ContinuousPolicy):
    """A Gaussian actor is restricted to the range of actions, and its density renormalized."""

    def mode(self, state: Tensor) -> Tensor:
        inputs = self._inputs(state)[None]
        policy = self._actor(inputs)
        scaled = self._chooser(inputs, policy) if self._chooser else policy.mode
        return self._units.unscale_actions(scaled[0])

    def sample(self, state: Tensor, rng: np.random.Generator) -> Tensor:
        if self._greedy:
            return self.mode(state)
        mean, log_std = self._moments(state)
        if self._actor.family == "squashed":
            return self._units.unscale_actions((mean + log_std.exp() * normal(rng, mean)).tanh())
        below, inside = _mass_in_range(mean, log_std)
        z = ndtri(below + inside * uniform(rng, mean))
        return self._units.unscale_actions(mean + log_std.exp() * z)

    def log_prob(self, state: Tensor, action: Tensor) -> Tensor:
        if self._greedy:
            raise InputError("a deterministic policy over continuous actions has no density")
        mean, log_std = self._moments(state)
        scaled = self._units.scale_actions(action)
        if self._actor.family == "squashed":
            inside = (scaled.abs() < 1).all(-1)
            log_prob = SquashedGaussian(mean, log_std).log_prob_before_tanh(scaled.atanh())
        else:
            inside = (scaled.abs() <= 1 + 1e-9).all(-1)
            log_mass = _mass_in_range(mean, log_std)[1].log().sum(-1)
            log_prob = Gaussian(mean, log_std).log_prob(scaled) - log_mass
        return torch.where(inside, log_prob - self._units.half_range.log().sum(), -torch.inf)

    def _moments(self, state: Tensor) -> tuple[Tensor, Tensor]:
        policy = self._distribution(state)
        mean = policy.mean if self._actor.family == "squashed" else policy.mode
        return mean[0].double(), policy.log_std[0].double()


def _mass_in_range(mean: Tensor, log_std: Tensor) -> tuple[Tensor, Tensor]:
    """The normal probability below -1, and between -1 and 1."""
    below, above = (ndtr((bound - mean) / log_std.exp()) for bound in (-1, 1))
    return below, above - below


def assemble(
    weights: Mapping[str, Tensor],
    choosing: Mapping[str, Tensor],
    family: Family,
    units: Units,
    info: Mapping[str, Any],
    curves: pd.DataFrame,
) -> TrainedPolicy:
    """A policy from the weights of one seed's actor, and those of its chooser if it has one."""
    widths = [weights[f"net.biases.{i}"].shape[-1] for i in range(len(weights) // 2 - 1)]
    n_outputs = units.n_actions * (2 if family == "squashed" else 1)
    actor = Actor(MLP([units.n_inputs, *widths, n_outputs], np.random.default_rng(0)), family)
    actor.requires_grad_(False).load_state_dict(weights)
    kind = _TrainedDiscrete if family == "categorical" else _TrainedContinuous
    chooser = BestDraw.from_weights(choosing, units.n_inputs, units.n_actions) if choosing else None
    return kind(actor, chooser, units.to(torch.device("cpu")), info, curves)


def load(path: Path) -> TrainedPolicy:
    file = path / POLICY_FILE if path.is_dir() else path
    with _archive.reading(file, "policy") as (header, arrays):
        weights, choosing = (
            {name: torch.tensor(x) for name, x in _archive.section(arrays, part).items()}
            for part in ("actor", "chooser")
        )
        if header["family"] not in get_args(Family) or not all(
            x.isfinite().all() for x in (weights | choosing).values()
        ):
            raise ValueError("unknown family, or weights that are not finite")
        units = Units.from_arrays(_archive.section(arrays, "units"))
        curves = pd.DataFrame(_archive.section(arrays, "curves"))
        policy = assemble(weights, choosing, header["family"], units, header["info"], curves)
        policy.source = f"the policy in {path}"
        return policy.deterministic() if header["greedy"] else policy
