"""Between a log's own units and the ones that networks work in."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orlbook._errors import InputError
from orlbook._limits import check_table
from orlbook.fitting import Scaler
from orlbook.logs import Log


@dataclass(frozen=True, eq=False, kw_only=True)
class Units:
    """How one log's states and actions are put to a network.

    Vector states are standardized. Numbered states become one-hot over those in which a decision
    was logged, and any other becomes all zeros. A log without states has one constant input.
    Discrete actions are numbered among those logged; continuous ones are mapped onto [-1, 1].
    """

    state_center: Tensor | None = None
    state_scale: Tensor | None = None
    known_states: Tensor | None = None
    state_labels: np.ndarray | None = None
    action_low: Tensor | None = None
    action_high: Tensor | None = None
    action_labels: np.ndarray | None = None

    @classmethod
    def fit(cls, log: Log, action_bounds: Any = None) -> "Units":
        return cls(**_fit_states(log), **_fit_actions(log, action_bounds))

    @property
    def n_inputs(self) -> int:
        table = self.state_center if self.known_states is None else self.known_states
        return 1 if table is None else len(table)

    @property
    def n_actions(self) -> int:
        """The number of discrete actions, or the length of a continuous one."""
        return len(self.bounds[0] if self.action_labels is None else self.action_labels)

    @property
    def bounds(self) -> tuple[Tensor, Tensor]:
        assert self.action_low is not None and self.action_high is not None
        return self.action_low, self.action_high

    @property
    def half_range(self) -> Tensor:
        """[d]. An action that never varied gets 1, so that it scales to 0."""
        low, high = self.bounds
        return torch.where(high > low, (high - low) / 2, 1)

    def pack_states(self, state: Tensor) -> Tensor:
        """The form kept in memory: [n, d] standardized floats, or [n] positions, -1 if unknown."""
        if self.known_states is not None:
            state = state.long().contiguous()
            place = torch.searchsorted(self.known_states, state).clamp(max=self.n_inputs - 1)
            return torch.where(self.known_states[place] == state, place, -1)
        if self.state_center is None or self.state_scale is None:
            return torch.ones(len(state), 1, device=state.device)
        return ((state - self.state_center) / self.state_scale).float()

    def inputs(self, packed: Tensor) -> Tensor:
        """[..., n_inputs] network inputs from packed states."""
        if packed.is_floating_point():
            return packed
        place = packed[..., None]
        zeros = torch.zeros(*packed.shape, self.n_inputs, device=packed.device)
        return zeros.scatter_(-1, place.clamp(min=0), (place >= 0).float())

    def scale_actions(self, action: Tensor) -> Tensor:
        low, high = self.bounds
        return (action - (low + high) / 2) / self.half_range

    def unscale_actions(self, scaled: Tensor) -> Tensor:
        low, high = self.bounds
        return ((low + high) / 2 + scaled * self.half_range).clamp(low, high)

    def to(self, device: torch.device) -> "Units":
        moved: dict[str, Any] = {
            name: x.to(device) for name, x in vars(self).items() if isinstance(x, Tensor)
        }
        return replace(self, **moved)

    def arrays(self) -> dict[str, Tensor | np.ndarray]:
        return {name: x for name, x in vars(self).items() if x is not None}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Units":
        present = (field.name for field in fields(cls) if field.name in arrays)
        values: dict[str, Any] = {
            name: arrays[name] if name.endswith("labels") else torch.tensor(arrays[name])
            for name in present
        }
        return cls(**values)


def _fit_states(log: Log) -> dict[str, Any]:
    if log.state is None:
        return {}
    if log.discrete_states:
        known = log.state.unique().long()
        check_table(f"A network over the {len(known):,} states of {log.source}", len(known) * 4096)
        return {"known_states": known, "state_labels": log.state_labels}
    scaler = Scaler.fit(log.state)
    return {"state_center": scaler.center, "state_scale": scaler.scale}


def _fit_actions(log: Log, bounds: Any) -> dict[str, Any]:
    if log.discrete_actions:
        if bounds is not None:
            raise InputError(f"action_bounds is for continuous actions; {log.source} has discrete")
        codes = log.action.unique().cpu().numpy()
        check_table(f"A network over the {len(codes):,} actions of {log.source}", len(codes) * 4096)
        return {"action_labels": codes if log.action_labels is None else log.action_labels[codes]}
    least, most = log.action.amin(0).double(), log.action.amax(0).double()
    if bounds is None:
        return {"action_low": least, "action_high": most}
    try:
        low, high = (torch.as_tensor(x).to(least).expand_as(least).clone() for x in bounds)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"action_bounds must be (low, high), each a number or {len(least)} of them"
        ) from error
    slack = 1e-6 * (high - low)
    if not (slack.isfinite() & (low - slack <= least) & (most <= high + slack)).all():
        raise InputError(
            f"action_bounds must be finite and hold the actions of {log.source}, which run from "
            f"{least.tolist()} to {most.tolist()}"
        )
    return {"action_low": low, "action_high": high}
