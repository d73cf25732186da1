"""What is done to a step's instructions as a whole: pruning, fusing, and sharing out memory."""

from bisect import insort
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from orlbook.fitting.compiled.lowering import Instruction, Step
from orlbook.fitting.compiled.views import Block, View

# Blocks start on cache lines, and a few apart, or those of one size would evict each other.
_LINE, _SPARE_LINES = 64, 3
_LAYERS = "product", "layer_norm"
_ACTIVATIONS = "formula_relu", "formula_threshold_backward"


def needed(steps: Sequence[Step], outputs: Sequence[View]) -> list[Step]:
    """Those on which an output depends, or a tensor that outlives the step."""
    read, kept = {x.block for x in outputs}, []
    for step in reversed(steps):
        if any(x.block in read or x.block.owner is not None for x in step.writes):
            read |= {x.block for x in step.reads}
            kept.append(step)
    return kept[::-1]


def fused(steps: Sequence[Step], outputs: Sequence[View]) -> list[Step]:
    """A product or a LayerNorm takes in the ReLU, or the ReLU's slope, that alone reads it."""
    found: list[Step | None] = list(steps)
    uses = _uses(steps, outputs)
    for i, step in enumerate(steps):
        if not isinstance(step, Instruction) or step.kernel not in _LAYERS:
            continue
        block = step.writes[0].block
        j, *later = uses[block][1:] or [len(steps)]
        reader = steps[j] if j < len(steps) else None
        if not isinstance(reader, Instruction) or reader.kernel not in _ACTIVATIONS:
            continue
        overwritten = {x.block for between in steps[i + 1 : j] for x in between.writes}
        alone = reader.writes[0].block is block or not later
        movable = not overwritten & {x.block for x in step.reads}
        if alone and movable and (joined := _joined(step, reader)):
            found[i], found[j] = None, joined
    return [*filter(None, found)]


def _joined(first: Instruction, second: Instruction) -> Instruction | None:
    (made,), (result,), (given, *others) = first.writes, second.writes, second.reads
    whole = given.block is made.block and given.strides == (1,) and second.sizes[0] == made.count
    if not whole or result.block.owner is not None:
        return None
    operands = [replace(made, block=result.block, offset=result.offset), *first.operands[1:]]
    if second.kernel == "formula_relu" and (first.kernel == "product" or not first.operands[2]):
        return replace(first, operands=operands, numbers=[*first.numbers[:-1], True])
    if (first.kernel, second.kernel) == ("product", "formula_threshold_backward"):
        gate, threshold = others
        if gate.strides == (1,) and gate.block is not made.block and threshold.block.owner == 0:
            operands[4] = replace(made, block=gate.block, offset=gate.offset)
            return replace(first, operands=operands)
    return None


def with_sparse_inputs_marked(steps: Sequence[Step]) -> list[Step]:
    """A product is told if its left side comes from a ReLU or its slope. That only saves time."""
    sparse, found = set[Block](), list[Step]()
    for step in steps:
        if isinstance(step, Instruction):
            is_product = step.kernel == "product"
            if is_product and step.reads[0].block in sparse:
                step = replace(step, numbers=[True, step.numbers[1]])
            relu = step.kernel in _LAYERS and step.numbers[-1]
            if relu or step.kernel in _ACTIVATIONS or (is_product and step.operands[4]):
                sparse.add(step.writes[0].block)
        found.append(step)
    return found


def placed(steps: Sequence[Step], outputs: Sequence[View]) -> tuple[dict[Block, int], int]:
    """Where each block that the step makes starts, in bytes, and how many they take together.

    A block gets the first gap that is free for its whole life, so that the cache holds them.
    """
    starts, total, live = {}, 0, list[tuple[int, int, int]]()
    for block, (first, *later) in _uses(steps, outputs).items():
        if block.owner is None:
            size, start = (-(-block.size // _LINE) + _SPARE_LINES) * _LINE, 0
            live = [x for x in live if x[2] >= first]
            for low, high, _ in live:
                if low - start >= size:
                    break
                start = high
            insort(live, (start, start + size, max([first, *later])))
            starts[block], total = start, max(total, start + size)
    return starts, total


def _uses(steps: Sequence[Step], outputs: Sequence[View]) -> dict[Block, list[int]]:
    """The steps that touch each block, in order of the first. Outputs are read after the last."""
    uses = defaultdict(list)
    for i, views in enumerate([*([*x.reads, *x.writes] for x in steps), outputs]):
        for block in dict.fromkeys(x.block for x in views):
            uses[block].append(i)
    return uses
