"""From the points of a `Space` to a network's inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.limits import MAX_NETWORK_LABELS, check_table
from orlbook.fitting.networks import Scaler, one_hot
from orlbook.logs import Log, Space
from orlbook.logs.labels import plain

_GAP = -2


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoder:
    """Standardizes numbers, and turns labels into one-hot vectors. `Encoder.fit` makes one.

    A gap in a number becomes its column's mean, beside an input that marks the gap. A gap in a
    label is a label of its own. A label that was never seen becomes all zeros.

    Attributes:
        space: The columns that it takes.
        numbers: [p], the positions of the number columns, in the order of their inputs.
        center: [p], their means.
        scale: [p], their standard deviations.
        gappy: Which of `numbers` had gaps.
        levels: For the position of each label column, its codes in the order of their inputs.
    """

    space: Space
    numbers: Tensor
    center: Tensor
    scale: Tensor
    gappy: Tensor
    levels: Mapping[int, Tensor]

    @classmethod
    def fit(cls, space: Space, x: Tensor, *, canonical: bool = True) -> "Encoder":
        """An encoder for points like `x`.

        Args:
            space: What they are.
            x: [n] integers or [n, d] floats.
            canonical: Order named columns by name, and labels by first appearance, so that a fit
                depends neither on the order of columns nor on the spelling of labels.

        Returns:
            An encoder on the device of `x`.

        Raises:
            InputError: If there are too many labels for a network to take.
        """
        order, x = list(range(1 if space.discrete else len(space.columns))), _columns(x)
        if canonical and space.is_named:
            order.sort(key=lambda i: plain(space.names[i]))
        coded = [i for i in order if space.columns[i].kind == "label"]
        levels = {i: distinct(_codes(x[:, i]), by_appearance=canonical) for i in coded}
        for i, codes in levels.items():
            check_table(
                f"A network over the {len(codes):,} labels of {space.names[i]!r}",
                len(codes) * 4096,
                advice="Leave the column out if it is an id, or read it with kinds= as a number.",
            )
        numbers = [i for i in order if i not in levels]
        values = x if numbers == list(range(x.shape[1])) else x[:, numbers]
        center, scale = _moments(values)
        return cls(
            space=space,
            numbers=torch.tensor(numbers, dtype=torch.long, device=x.device),
            center=center,
            scale=scale,
            gappy=values.isnan().any(0).nonzero()[:, 0],
            levels=levels,
        )

    @property
    def size(self) -> int:
        """The number of inputs."""
        return len(self.numbers) + len(self.gappy) + sum(map(len, self.levels.values()))

    def __call__(self, x: Tensor) -> Tensor:
        """[..., size] float32 inputs."""
        return self.expand(self.pack(x))

    def pack(self, x: Tensor) -> Tensor:
        """The half of the work that can be done once for a whole log.

        Args:
            x: [...] integers or [..., d] floats.

        Returns:
            Inputs in which each label is still one number, its place or -1, so that they are small.
        """
        if self.space.discrete:
            return _places(x.long(), self.levels[0])
        scaled = (x.index_select(-1, self.numbers) - self.center).div_(self.scale).float()
        gaps = scaled.isnan()
        scaled.masked_fill_(gaps, 0)
        if not (self.levels or len(self.gappy)):
            return scaled
        places = (_places(_codes(x[..., i]), codes)[..., None] for i, codes in self.levels.items())
        return torch.cat([scaled, gaps[..., self.gappy], *places], -1)

    def expand(self, packed: Tensor) -> Tensor:
        """The other half, for one batch.

        Args:
            packed: From `pack`.

        Returns:
            [..., size] float32 inputs.
        """
        if self.space.discrete:
            return one_hot(packed, self.size)
        if not self.levels:
            return packed
        numbers, places = packed.tensor_split([packed.shape[-1] - len(self.levels)], -1)
        pairs = zip(places.long().unbind(-1), self.levels.values(), strict=True)
        return torch.cat([numbers, *(one_hot(place, len(codes)) for place, codes in pairs)], -1)

    def unfamiliar(self, x: Tensor) -> dict[str, int]:
        """What the fit never met.

        Args:
            x: [n] integers or [n, d] floats.

        Returns:
            For each column that has any, the number of rows with a new label, or with a gap
            where there were none.
        """
        x, own = _columns(x), self.to(x.device)
        counts = {i: _places(_codes(x[:, i]), codes) < 0 for i, codes in own.levels.items()}
        whole = set(own.numbers.tolist()) - set(own.numbers[own.gappy].tolist())
        counts |= {i: x[:, i].isnan() for i in sorted(whole)}
        return {self.space.names[i]: int(rows.sum()) for i, rows in counts.items() if rows.any()}

    def to(self, device: torch.device) -> "Encoder":
        """A copy on another device.

        Args:
            device: Where the points will be.

        Returns:
            The copy.
        """
        moved: dict[str, Any] = {name: getattr(self, name).to(device) for name in _TENSORS}
        return replace(self, **moved, levels={i: x.to(device) for i, x in self.levels.items()})


_TENSORS = ("numbers", "center", "scale", "gappy")


def state_encoder(log: Log) -> Encoder:
    """For an estimator's fit. Bare state numbers each get an input, whether logged or not."""
    (state, next_state), space = log.states(), log.state_space
    assert space is not None
    if space.discrete and _is_bare(space):
        low, high = torch.cat([state, next_state]).aminmax()
        if low >= 0 and high < MAX_NETWORK_LABELS:
            state = torch.arange(int(high) + 1, device=log.device)
    return Encoder.fit(space, state)


def action_places(log: Log, n_actions: int) -> Tensor:
    """[A], a numbering by first appearance, which no spelling changes. Bare numbers keep theirs."""
    everything = torch.arange(n_actions, device=log.device)
    if _is_bare(log.action_space):
        return everything
    return distinct(torch.cat([log.action, everything]), by_appearance=True).argsort()


def _is_bare(space: Space) -> bool:
    return not space.is_named and (space.labels is None or space.labels.dtype.kind in "iu")


def encoder_arrays(encoder: Encoder) -> dict[str, Tensor]:
    levels = {f"levels_{i}": codes for i, codes in encoder.levels.items()}
    return {name: getattr(encoder, name) for name in _TENSORS} | levels


def encoder_from(space: Space, arrays: Mapping[str, np.ndarray]) -> Encoder:
    """The inverse of `encoder_arrays`. The label columns keep the order of their arrays."""
    tensors: dict[str, Any] = {name: torch.tensor(arrays[name]) for name in _TENSORS}
    levels = {
        int(name.removeprefix("levels_")): torch.tensor(x)
        for name, x in arrays.items()
        if name.startswith("levels_")
    }
    return Encoder(space=space, levels=levels, **tensors)


def distinct(codes: Tensor, *, by_appearance: bool) -> Tensor:
    """The different integers among [n] codes: sorted, or in the order in which they first occur."""
    if not by_appearance:
        return codes.unique()
    values, index = codes.unique(return_inverse=True)
    rows = torch.arange(len(codes), device=codes.device)
    first = torch.zeros_like(values).scatter_reduce_(0, index, rows, "amin", include_self=False)
    return values[first.argsort()]


def _columns(x: Tensor) -> Tensor:
    return x[:, None] if x.ndim == 1 else x


def _codes(column: Tensor) -> Tensor:
    return column.nan_to_num(_GAP).long() if column.is_floating_point() else column.long()


def _places(codes: Tensor, known: Tensor) -> Tensor:
    if torch.compiler.is_exporting():  # ONNX has no binary search
        found, place = (codes[..., None] == known).float().max(-1)
        return torch.where(found > 0, place, -1)
    ordered, origin = known.sort()
    place = torch.searchsorted(ordered, codes.contiguous()).clamp_(max=len(known) - 1)
    return torch.where(ordered[place] == codes, origin[place], -1)


def _moments(x: Tensor) -> tuple[Tensor, Tensor]:
    if not x.shape[1]:
        return x.new_zeros(0).double(), x.new_ones(0).double()
    if not x.isnan().any():
        whole = Scaler.fit(x)
        return whole.center, whole.scale
    known = (column[~column.isnan(), None] for column in x.T)
    fits = [Scaler.fit(column if len(column) else x.new_zeros(1, 1)) for column in known]
    return torch.cat([fit.center for fit in fits]), torch.cat([fit.scale for fit in fits])
