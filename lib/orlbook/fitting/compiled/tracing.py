"""Recording a training step as one graph of tensor operations, with no autograd left in it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from orlbook._utils.errors import InputError
from orlbook.fitting.supply import Source, tracing


@torch.library.custom_op("orlbook::stand_in", mutates_args=())
def _stand_in(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty(shape, dtype=dtype, device=device)


_stand_in.register_fake(lambda shape, dtype, device: torch.empty(shape, dtype=dtype, device=device))


@dataclass(frozen=True, eq=False)
class Trace:
    """`module(*tensors, *(source() for source in sources))` does the work, and changes `tensors`.

    The graph holds no tensor of its own, so its code is the same for every seed.
    """

    module: fx.GraphModule
    tensors: list[Tensor]
    sources: list[Source]
    examples: list[Tensor]

    def matches(self, other: "Trace") -> bool:
        pairs = zip(self.tensors, other.tensors, strict=True)
        return self.module.code == other.module.code and all(
            _place(a) == _place(b) or torch.equal(a, b) for a, b in pairs
        )


class _Rehearsal(TorchDispatchMode):
    """Tracing really does the arithmetic between a tensor and a number, such as `count.add_(1)`.

    This keeps what was overwritten, and stops Python from reading a result as if it were constant.
    """

    def __init__(self) -> None:
        super().__init__()
        self.overwritten: list[tuple[Tensor, Tensor]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("Python reads a tensor's value")
        if func._schema.is_mutable and type(args[0]) in (Tensor, torch.nn.Parameter):
            with _disable_current_modes():
                self.overwritten.append((args[0].data, args[0].data.clone()))
        return func(*args, **(kwargs or {}))


def trace(work: Callable[[], Any]) -> Trace:
    """No tensor is changed, and no source is called."""
    sources, forms, rehearsal = [], [], _Rehearsal()

    def stand_in(source: Source, *form: Any) -> Tensor:
        sources.append(source)
        forms.append(form)
        return _stand_in(*form)

    def rehearse() -> Any:
        with tracing(stand_in), rehearsal:
            return work()

    try:
        module = make_fx(rehearse, tracing_mode="fake", _allow_non_fake_inputs=True)()
    finally:
        for x, before in reversed(rehearsal.overwritten):
            x.copy_(before)
    tensors = _lift_to_inputs(module)
    return Trace(fx.GraphModule({}, module.graph), tensors, sources, [_stand_in(*x) for x in forms])


def _lift_to_inputs(module: fx.GraphModule) -> list[Tensor]:
    """The tensors that the graph held, which are now its first inputs. The stand-ins follow."""
    graph, tensors, inputs = module.graph, list[Tensor](), dict[Any, fx.Node]()
    held = graph.find_nodes(op="get_attr", sort=True)
    drawn = graph.find_nodes(op="call_function", target=torch.ops.orlbook.stand_in.default)
    places = {}
    for node in held:
        x = getattr(module, node.target).detach()
        places[node] = _place(x)
        if places[node] not in inputs:
            inputs[places[node]] = node
            tensors.append(x)
    with graph.inserting_before(next(iter(graph.nodes))):
        for i, (place, node) in enumerate([*inputs.items(), *((x, x) for x in drawn)]):
            inputs[place] = graph.placeholder(f"input_{i}")
            inputs[place].meta["val"] = node.meta["val"]
    for node in held + drawn:
        node.replace_all_uses_with(inputs[places.get(node, node)])
        graph.erase_node(node)
    graph.set_codegen(fx.graph.CodeGen())
    return tensors


def checked_trace(work: Callable[[], Any], model: nn.Module) -> Trace:
    """Refuses a step that Python's side of it would have changed from one time to the next."""

    def attributes() -> dict[str, object]:
        parts = ((path, vars(part) | part._buffers) for path, part in model.named_modules())
        return {f"{path}.{name}".lstrip("."): x for path, xs in parts for name, x in xs.items()}

    def refusal(cause: str) -> InputError:
        return InputError(
            f"{type(model).__name__} cannot be compiled: {cause}. Draw with `self.noise`, write "
            "into a buffer with `copy_`, and pass in what Python computes with "
            "`orlbook.fitting.supplied`; or leave compile off."
        )

    before = attributes()
    try:
        first, second = trace(work), trace(work)
    except (RuntimeError, AttributeError) as error:
        raise refusal(f"its step does more than tensor operations ({error!s:.150})") from error
    if changed := [name for name, x in attributes().items() if x is not before.get(name)]:
        raise refusal(f"its step assigns to `{changed[0]}`")
    if not first.matches(second):
        raise refusal("Python gives its step other numbers each time")
    return first


def _place(x: Tensor) -> tuple[Any, ...]:
    """The same for a parameter and its `detach()`, which must be one input."""
    return x.data_ptr(), x.shape, x.stride(), x.dtype
