"""From the points of a `Space` to a network's inputs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from orlbook._utils.advice import option
from orlbook._utils.limits import MAX_NETWORK_LABELS, check_table
from orlbook.fitting.networks import Scaler, one_hot
from orlbook.fitting.wild_cells import tame_range
from orlbook.logs.labels import plain
from orlbook.logs.log import Log
from orlbook.logs.space import Column, Space, discrete_space, is_id

_GAP = -2


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoder:
    """Standardizes numbers, and turns labels into one-hot vectors. `Encoder.fit` makes one.

    A missing number becomes its column's mean, beside an input that marks it. A missing label is a
    label of its own. A label that was never seen becomes all zeros. Wild cells, such as a code for
    "no data", are clipped so that they do not set the scale. An id gets no inputs.

    Attributes:
        space: The columns that it takes.
        numbers: [p], the positions of the number columns, in the order of their inputs.
        center: [p], their means.
        scale: [p], their standard deviations.
        gappy: Which of `numbers` had missing values.
        levels: For the position of each label column, its codes in the order of their inputs.
        limits: [2, p], to which the numbers are clipped. None if no cell was wild.
    """

    space: Space
    numbers: Tensor
    center: Tensor
    scale: Tensor
    gappy: Tensor
    levels: Mapping[int, Tensor]
    limits: Tensor | None = None

    @classmethod
    def fit(
        cls,
        space: Space,
        x: Tensor,
        *,
        canonical: bool = True,
        screen: bool = True,
        without: Collection[int] = (),
    ) -> "Encoder":
        """An encoder for points like `x`.

        Args:
            space: What they are.
            x: [n] integers or [n, d] floats.
            canonical: Order named columns by name, and labels by first appearance, so that a fit
                depends neither on the order of columns nor on the spelling of labels.
            screen: Clip wild cells, and leave out ids unless there is nothing else.
            without: The positions of other columns to leave out.

        Returns:
            An encoder on the device of `x`.

        Raises:
            InputError: If there are too many labels for a network to take.
        """
        order, x = list(range(1 if space.discrete else len(space.columns))), _columns(x)
        if canonical and space.is_named:
            order.sort(key=lambda i: plain(space.names[i]))
        order = [i for i in order if i not in without]
        if screen:
            order = [i for i in order if not holds_ids(space.columns[i], x[:, i])] or order
        coded = [i for i in order if space.columns[i].kind == "label"]
        levels = {i: distinct(_codes(x[:, i]), by_appearance=canonical) for i in coded}
        for i, codes in levels.items():
            check_table(
                f"A network over the {len(codes):,} labels of {space.names[i]!r}",
                len(codes) * 4096,
                advice="Leave the column out if it is an id, or read it as a number: "
                + option("kinds", {space.names[i]: "number"}),
            )
        numbers = [i for i in order if i not in levels]
        values = x if numbers == list(range(x.shape[1])) else x[:, numbers]
        limits = tame_range(values) if screen else None
        center, scale = _moments(_clipped(values, limits))
        return cls(
            space=space,
            numbers=torch.tensor(numbers, dtype=torch.long, device=x.device),
            center=center,
            scale=scale,
            gappy=values.isnan().any(0).nonzero()[:, 0],
            levels=levels,
            limits=limits,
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
        values = _clipped(x.index_select(-1, self.numbers), self.limits)
        scaled = (values - self.center).div_(self.scale).float()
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
            For each column that has any, the number of rows with a new label, or with a missing
            value where there were none.
        """
        x, own = _columns(x), self.to(x.device)
        counts = {i: _places(_codes(x[:, i]), codes) < 0 for i, codes in own.levels.items()}
        gappy = own.numbers[x.isnan().any(0)[own.numbers]].tolist()
        counts |= {
            i: x[:, i].isnan() for i in sorted({*gappy} - {*own.numbers[own.gappy].tolist()})
        }
        return {self.space.names[i]: int(rows.sum()) for i, rows in counts.items() if rows.any()}

    def narrowed(self) -> "Encoder":
        """Forget the columns and the labels that have no input.

        Returns:
            An encoder that gives the same inputs, from a space that holds no more than it reads.
        """
        read, levels = sorted({*self.numbers.tolist(), *self.levels}), {}
        place, columns = {i: j for j, i in enumerate(read)}, [self.space.columns[i] for i in read]
        space = self.space
        for i, codes in self.levels.items():
            labels = space.labels if space.discrete else space.columns[i].labels
            if labels is not None:
                kept = codes[codes >= 0].sort().values
                codes = torch.where(codes < 0, codes, torch.searchsorted(kept, codes))
                labels = labels[kept.cpu().numpy()]
                columns[place[i]] = replace(space.columns[i], labels=labels)
            levels[place[i]] = codes
        space = discrete_space(space.columns, labels) if space.discrete else Space(tuple(columns))
        numbers = self.numbers.new_tensor([place[i] for i in self.numbers.tolist()])
        return replace(self, space=space, numbers=numbers, levels=levels)

    def to(self, device: torch.device) -> "Encoder":
        """A copy on another device.

        Args:
            device: Where the points will be.

        Returns:
            The copy.
        """
        moved: dict[str, Any] = {name: x.to(device) for name, x in _tensors(self).items()}
        return replace(self, **moved, levels={i: x.to(device) for i, x in self.levels.items()})


def _tensors(encoder: Encoder) -> dict[str, Tensor]:
    return {name: x for name, x in vars(encoder).items() if isinstance(x, Tensor)}


def holds_ids(column: Column, codes: Tensor) -> bool:
    """Whether nearly every one of [n] rows has a label of its own."""
    if column.kind != "label" or column.labels is None:
        return False
    known = codes[codes >= 0]
    return is_id(len(column.labels), len(known)) and is_id(len(known.unique()), len(known))


def _clipped(x: Tensor, limits: Tensor | None) -> Tensor:
    """Not by `clamp`, since ONNX runtimes do not agree on what that does to NaN."""
    if limits is None:
        return x
    return torch.where(x < limits[0], limits[0], torch.where(x > limits[1], limits[1], x))


def state_encoder(log: Log) -> Encoder:
    """For an estimator's fit. Bare state numbers each get an input, whether logged or not."""
    (state, next_state), space = log.states(), log.state_space
    assert space is not None
    if space.discrete and is_bare(space):
        low, high = torch.cat([state, next_state]).aminmax()
        if low >= 0 and high < MAX_NETWORK_LABELS:
            state = torch.arange(int(high) + 1, device=log.device)
    return Encoder.fit(space, state)


def action_places(log: Log, n_actions: int) -> Tensor:
    """[A], a numbering by first appearance, which no spelling changes. Bare numbers keep theirs."""
    everything = torch.arange(n_actions, device=log.device)
    if is_bare(log.action_space):
        return everything
    return distinct(torch.cat([log.action, everything]), by_appearance=True).argsort()


def is_bare(space: Space) -> bool:
    """Whether it has neither names nor labels, but for whole numbers."""
    numbered = space.labels is None or space.labels.dtype.kind in "iu"
    return numbered and not (space.is_named or space.is_mixed)


def encoder_arrays(encoder: Encoder) -> dict[str, Tensor]:
    levels = {f"levels_{i}": codes for i, codes in encoder.levels.items()}
    return _tensors(encoder) | levels


def encoder_from(space: Space, arrays: Mapping[str, np.ndarray]) -> Encoder:
    """The inverse of `encoder_arrays`. The label columns keep the order of their arrays."""
    tensors: dict[str, Any] = {name: torch.tensor(x) for name, x in arrays.items()}
    coded = [name for name in tensors if name.startswith("levels_")]
    levels = {int(name.removeprefix("levels_")): tensors.pop(name) for name in coded}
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
