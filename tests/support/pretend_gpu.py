"""A GPU for machines that have none: the CPU's numbers, under CUDA's rules of placement.

Memory carries a tag that says it is on the GPU, and each torch function is held to the rules before
it runs. A graph replays the operations that it captured, with none of their Python. This cannot
show what real kernels do, nor how fast.
"""

from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda", 0)
UNCHECKED = {"__set__", "device", "_has_compatible_shallow_copy_type", "__hash__"}
UNCHECKED |= {"untyped_storage", "dim", "size", "stride", "__len__", "is_floating_point", "set_"}
MOVES = {"to", "cpu", "cuda", "type_as", "tensor", "as_tensor", "asarray", "new_tensor"}
SHAPE_ONLY = {"expand_as", "view_as", "reshape_as"}
# Elsewhere a tensor with no axes may stay on the host, as a number would.
NO_HOST_SCALARS = {"stack", "cat", "searchsorted", "bucketize", "quantile", "nanquantile", "isin"}
NO_HOST_SCALARS |= {"index_select", "gather", "column_stack", "hstack", "vstack"}
PRODUCTS = {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "dot", "addmm", "baddbmm"}
HOST_ONLY = {"numpy", "__array__", "histogram", "histogramdd", "apply_"}
WAITS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "nonzero", "unique"}


class PlacementError(RuntimeError):
    """CUDA would have refused."""


def on_gpu(x):
    return getattr(x.untyped_storage(), "on_gpu", False) if x.layout == torch.strided else x.on_gpu


def tensors_in(*values):
    for x in values:
        if isinstance(x, Tensor):
            yield x
        elif isinstance(x, list | tuple):
            yield from tensors_in(*x)


def tagged(result):
    for x in tensors_in(result):
        (x.untyped_storage() if x.layout == torch.strided else x).on_gpu = True
    return result


def names_a_device(x):
    return isinstance(x, torch.device) or (isinstance(x, str) and x.startswith(("cpu", "cuda")))


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.on_gpu = torch.device(device).type == "cuda"


class Placement(TorchFunctionMode):
    """`faults` also keeps those that a caller caught."""

    def __init__(self):
        super().__init__()
        self.faults, self.capturing, self.calls_on_gpu = [], False, 0

    def refuse(self, cause):
        self.faults.append(cause)
        raise PlacementError(cause)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self.attribute(func, args[0])
        if name == "_parse_to":  # as in `module.to(tensor)`
            device, *rest = func(*args, **kwargs)
            return GPU if any(map(on_gpu, tensors_in(*args))) else device, *rest
        if name in UNCHECKED or name in SHAPE_ONLY:
            return func(*args, **kwargs)
        given = list(tensors_in(*args, *kwargs.values()))
        places = [on_gpu(x) for x in given]
        asked = None if kwargs.get("device") is None else torch.device(kwargs["device"]).type
        if asked:
            kwargs["device"] = "cpu"
        if name in MOVES:
            return self.moved(func, name, asked, args, kwargs)
        there = asked == "cuda" if asked else any(places)
        if (generator := kwargs.get("generator")) and getattr(generator, "on_gpu", False) != there:
            self.refuse(f"{name} got a generator of another device")
        if any(places):
            self.calls_on_gpu += 1
            self.check(name, args, given, places)
        result = func(*args, **kwargs)
        if name in ("copy_", "__getitem__", "__setitem__"):
            there = places[0]
        if there:  # what is only handed back stays where it is
            tagged([x for x in tensors_in(result) if not any(x is y for y in given)])
        return result

    def attribute(self, getter, x):
        name, value = getattr(getter.__self__, "__name__", ""), getter(x)
        if name in ("device", "is_cuda", "is_cpu", "grad") and on_gpu(x):
            return {"device": GPU, "is_cuda": True, "is_cpu": False}.get(name, tagged(value))
        return value

    def moved(self, func, name, asked, args, kwargs):
        if name in ("to", "type_as"):
            for x in args[1:]:
                if isinstance(x, Tensor):
                    asked = "cuda" if on_gpu(x) else "cpu"
                elif names_a_device(x):
                    asked = torch.device(x).type
            args = [args[0], *("cpu" if names_a_device(x) else x for x in args[1:])]
        source = args[1] if name == "new_tensor" else args[0]
        was = isinstance(source, Tensor) and on_gpu(source)
        usual = on_gpu(args[0]) if name == "new_tensor" else was
        there = name == "cuda" or (asked == "cuda" if asked else usual and name != "cpu")
        if self.capturing and there != was:
            self.refuse("a copy to or from the host cannot be captured")
        result = source if name in ("cpu", "cuda") else func(*args, **kwargs)
        result = result.clone() if there != was else result
        return tagged(result) if there else result

    def check(self, name, args, given, places):
        if name in HOST_ONLY:
            self.refuse(f"{name} needs a tensor on the host")
        if self.capturing and (name in WAITS or not all(places)):
            self.refuse(f"{name} needs the host, and cannot be captured")
        if name in ("__getitem__", "__setitem__"):
            indices = [x for x in tensors_in(args[1]) if x.ndim or x.dtype == torch.bool]
            if not places[0] and any(map(on_gpu, indices)):
                self.refuse("a tensor on the host is indexed by one on the GPU")
            for value in tensors_in(args[2:]):
                if indices and value.numel() > 1 and on_gpu(value) != places[0]:
                    self.refuse("indexing puts values from another device")
        elif name != "copy_":
            written = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
            on_host = [x for x, there in zip(given, places, strict=True) if not there]
            if any(
                x.ndim or name in NO_HOST_SCALARS or (written and x is args[0]) for x in on_host
            ):
                self.refuse(f"{name} got tensors of both devices")
        if name in PRODUCTS | {"einsum"} and not (
            given[0].is_floating_point() or given[0].is_complex()
        ):
            self.refuse(f"{name} of integers has no kernel")


class Graph(TorchDispatchMode):
    """Capturing changes no tensor, and leaves NaN in those that it makes."""

    def __init__(self):
        super().__init__()
        self.calls, self.undo = [], []

    def dispatch(self, func, types, args=(), kwargs=None):
        old = {x.untyped_storage().data_ptr() for x in tensors_in(*args)}
        if func._schema.is_mutable:
            self.undo += [(x, x.clone()) for x in tensors_in(*args) if 0 not in x.stride()]
        result = func(*args, **(kwargs or {}))
        made = [
            x if x.untyped_storage().data_ptr() not in old else None for x in tensors_in(result)
        ]
        self.calls.append((func, args, kwargs or {}, made))
        return result

    @torch.no_grad()
    def finish(self):
        with torch._C.DisableTorchFunction():
            for x, before in reversed(self.undo):
                x.copy_(before)
            for x in tree_leaves([made for *_, made in self.calls]):
                if x is not None and x.is_floating_point():
                    x.detach().fill_(torch.nan)

    @torch.no_grad()
    def replay(self):
        with torch._C.DisableTorchFunction():
            for func, args, kwargs, made in self.calls:
                for place, x in zip(made, tensors_in(func(*args, **kwargs)), strict=True):
                    if place is not None:
                        place.detach().copy_(x)


Graph.__torch_dispatch__ = Graph.dispatch  # in the class's body, torch would import dynamo for it


@contextmanager
def pretend_gpu():
    """Yields its `Placement`, and fails at the end if any rule was broken."""
    placement = Placement()
    group = torch.optim.Optimizer._group_tensors_by_device_and_dtype

    @contextmanager
    def capture(graph, stream=None):
        placement.capturing = True
        try:
            with graph:
                yield
        finally:
            placement.capturing = False
        graph.finish()

    def grouped(lists, *args, **kwargs):
        device = lists[0][0].device
        return {(device, key[1]): x for key, x in group(lists, *args, **kwargs).items()}

    stand_ins = {"device_count": lambda: 1, "CUDAGraph": Graph, "graph": capture}
    stand_ins |= dict.fromkeys(["Stream", "current_stream"], lambda *_: Mock())
    stand_ins |= dict.fromkeys(["stream", "device"], nullcontext)
    with pytest.MonkeyPatch.context() as patch:
        for name, x in stand_ins.items():
            patch.setattr(torch.cuda, name, x)
        patch.setattr(torch, "Generator", Generator)
        patch.setattr(torch.optim.Optimizer, "_group_tensors_by_device_and_dtype", grouped)
        with placement:
            yield placement
    assert not placement.faults
