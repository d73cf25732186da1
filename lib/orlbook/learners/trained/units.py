"""Between a log's own units and the ones that networks work in."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orlbook._utils import archive
from orlbook._utils.errors import InputError
from orlbook._utils.limits import check_actions
from orlbook.fitting.encoder import (
    Encoder,
    distinct,
    encoder_arrays,
    encoder_from,
    holds_ids,
)
from orlbook.logs.log import Log
from orlbook.logs.masks import Mask, governed
from orlbook.logs.space import Column, Space, columns_from_json, columns_to_json, discrete_space


@dataclass(frozen=True, eq=False, kw_only=True)
class Units:
    """How one log's states and actions are put to a network.

    A log without states has one constant input. With masks, the last inputs say which actions are
    allowed. Discrete actions are numbered among those logged; continuous ones map onto [-1, 1].

    Attributes:
        governs: [m, A], the actions that each mask can forbid.
        columns_used: For each column of the log's state, whether the encoder's space has it.
    """

    encoder: Encoder | None
    actions: Space
    action_low: Tensor | None = None
    action_high: Tensor | None = None
    masks: tuple[Mask, ...] = ()
    governs: Tensor | None = None
    columns_used: tuple[bool, ...] = ()

    @classmethod
    def fit(
        cls,
        log: Log,
        action_bounds: Any = None,
        *,
        canonical: bool | None = None,
        screen: bool = True,
    ) -> "Units":
        """The options are `Encoder.fit`'s.

        By default, inputs and actions that need no coding keep the log's order, so that a loss can
        index them.
        """
        state, space = log.state, log.state_space
        if canonical is None:
            gaps = state is not None and bool(state.isnan().any())
            several = log.discrete_actions and len(log.action_space.columns) > 1
            canonical = bool(log.masks or gaps or several or (space and space.is_mixed))
        encoder, width = None, len(space.columns if space else ())
        ids = _ids(log, space) if space and screen else []
        if state is not None and space and len(ids) < width:
            encoder = Encoder.fit(space, state, canonical=canonical, screen=screen, without=ids)
        units = cls(encoder=encoder, actions=log.action_space, columns_used=(True,) * width)
        if not log.discrete_actions:
            low, high = _bounds(log, action_bounds)
            return replace(units, action_low=low, action_high=high)
        if action_bounds is not None:
            raise InputError(f"action_bounds is for continuous actions; {log.source} has discrete")
        codes = distinct(log.action, by_appearance=canonical).cpu().numpy()
        check_actions(log.source, n_actions=len(codes), n_rows=log.n_steps, by_network=True)
        labels = codes if log.action_labels is None else log.action_labels[codes]
        return units.choosing(log.action_space.names, labels, tuple(log.masks))

    def choosing(self, names: list[str], labels: np.ndarray, masks: tuple[Mask, ...]) -> "Units":
        """The same states, with these discrete actions."""
        actions, governs = discrete_space(names, labels), governed(masks, labels) if masks else None
        return replace(self, actions=actions, masks=masks, governs=governs)

    @cached_property
    def narrowed(self) -> "Units":
        """For a policy, which keeps no column and no label of the log that it does not read."""
        if (encoder := self.encoder) is None:
            return replace(self, columns_used=(False,) * len(self.columns_used))
        read = {*encoder.numbers.tolist(), *encoder.levels}
        used = tuple(encoder.space.discrete or i in read for i in range(len(self.columns_used)))
        return replace(self, encoder=encoder.narrowed(), columns_used=used)

    @property
    def n_inputs(self) -> int:
        return (self.encoder.size if self.encoder else 1) + bool(self.masks) * self.n_actions

    @property
    def n_actions(self) -> int:
        """The number of discrete actions, or the length of a continuous one."""
        return len(self.actions.columns if self.actions.labels is None else self.actions.labels)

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
        """The form kept in memory."""
        if self.encoder is None:
            return torch.ones(len(state), 1, device=state.device)
        return self.encoder.pack(state)

    def inputs(self, packed: Tensor, permitted: Tensor | None = None) -> Tensor:
        """[..., n_inputs] network inputs, from packed states and their [..., A] allowed actions."""
        inputs = self.encoder.expand(packed) if self.encoder else packed
        if self.governs is None:
            return inputs
        if permitted is None:
            return torch.nn.functional.pad(inputs, (0, self.n_actions), value=1)
        # A final state may allow nothing, and an action without a mask was always allowed.
        shown = permitted | ~permitted.any(-1, keepdim=True) | ~self.governs.any(0)
        return torch.cat([inputs, shown], -1)

    def scale_actions(self, action: Tensor) -> Tensor:
        low, high = self.bounds
        return (action - (low + high) / 2) / self.half_range

    def unscale_actions(self, scaled: Tensor) -> Tensor:
        low, high = self.bounds
        return ((low + high) / 2 + scaled * self.half_range).clamp(low, high)

    def to(self, device: torch.device) -> "Units":
        moved: dict[str, Any] = {
            name: x.to(device) for name, x in vars(self).items() if isinstance(x, Tensor | Encoder)
        }
        return replace(self, **moved)

    def saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """A header and arrays, for `restore`."""
        space = self.encoder.space if self.encoder else None
        header = {"states": _described(space), "actions": _described(self.actions)}
        arrays = {
            "state_labels": space and space.labels,
            "action_labels": self.actions.labels,
            "action_low": self.action_low,
            "action_high": self.action_high,
            **archive.nest(encoder=encoder_arrays(self.encoder) if self.encoder else {}),
        }
        present = {name: x for name, x in arrays.items() if x is not None}
        masks = [asdict(mask) for mask in self.masks]
        return header | {"masks": masks, "columns_used": self.columns_used}, present

    @classmethod
    def restore(cls, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Units":
        encoder, states, actions = None, header["states"], header["actions"]
        if states is not None:
            space = _space(states, arrays.get("state_labels"))
            encoder = encoder_from(space, archive.section(arrays, "encoder"))
        used = tuple(header["columns_used"])
        units = cls(encoder=encoder, actions=Space(()), columns_used=used)
        if "names" in actions:
            masks = tuple(Mask(**mask) for mask in header["masks"])
            return units.choosing(actions["names"], arrays["action_labels"], masks)
        low, high = (torch.tensor(arrays[name]) for name in ("action_low", "action_high"))
        return replace(units, actions=_space(actions, None), action_low=low, action_high=high)


def _ids(log: Log, space: Space) -> list[int]:
    """The columns with a label for nearly each row, or each episode. State numbers are none."""
    if space.labels is not None and (space.labels.ndim > 1 or space.labels.dtype.kind in "iuf"):
        return []

    def is_one(column: Column, codes: Tensor) -> bool:
        first = codes[log.first]
        lasts = (first[log.episode] == codes).logical_or_(codes.isnan()).all()
        return holds_ids(column, first if lasts else codes)

    x = log.states()[0].reshape(log.n_steps, -1)
    return [i for i, c in enumerate(space.columns) if c.kind == "label" and is_one(c, x[:, i])]


def _described(space: Space | None) -> dict[str, Any] | None:
    if space is None:
        return None
    if space.discrete:
        unlabeled = [replace(column, labels=None) for column in space.columns]
        return {"names": space.names, "columns": columns_to_json(unlabeled)}
    return {"columns": columns_to_json(space.columns)}


def _space(described: Mapping[str, Any], labels: np.ndarray | None) -> Space:
    if "names" in described:
        columns = columns_from_json(described.get("columns"))
        return discrete_space(columns or described["names"], labels)
    return Space(columns_from_json(described["columns"]) or ())


def _bounds(log: Log, bounds: Any) -> tuple[Tensor, Tensor]:
    least, most = log.action.amin(0).double(), log.action.amax(0).double()
    if (bounds := log.action_bounds if bounds is None else bounds) is None:
        return least, most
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
    return low, high
