"""A stand-in for a GPU, so that the package's CUDA branches run on a CPU, with real numbers.

Storages carry a mark that says they are "on the card". Whatever a real card would refuse raises `Refused`:
mixing places, NumPy views of the card, a generator from elsewhere, and during capture any traffic with the
host. A graph is a tape of operators on fixed tensors, so a replay runs none of the package's Python, and a
tensor that was rebound after capture is missed, as it is on a card.

It cannot show anything about kernels, streams, memory or speed.
"""

import sys
import threading
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

CARD = torch.device("cuda", 1)  # not the first, so that a forgotten index shows
SYNCING = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "bincount", "_unique2", "multinomial"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
MAKES_ITS_OWN_HELPERS = {"quantile", "nanquantile"}  # in C++, on the true device

_thread = threading.local()


class Refused(AssertionError):
    pass


def _tensors(*trees):
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]


def _on_card(tensor):
    return getattr(tensor.untyped_storage(), "on_card", False)


def _placed(result, on_card):
    for tensor in _tensors(result):
        tensor.untyped_storage().on_card = on_card
    return result


def _copy(tensor, on_card):
    return _placed(tensor.clone(), on_card)


def _capturing():
    return getattr(_thread, "graph", None)


def _outside_capture(what):
    if _capturing():
        raise Refused(f"{what} during capture")


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self.place = torch.device(device)

    @property
    def device(self):
        return self.place


class Placement(TorchFunctionMode):
    """Turns each request for the card into one for the CPU, and marks the result."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        first = args[0] if args and isinstance(args[0], Tensor) else None
        from_card = first is not None and name != "untyped_storage" and _on_card(first)
        if name == "__get__" and from_card and function.__self__ in (Tensor.device, Tensor.is_cuda):
            if sys._getframe(1).f_globals["__name__"].startswith("rvae_mri"):  # torch must see the truth
                return CARD if function.__self__ is Tensor.device else True
        elif from_card and name in ("numpy", "__array__"):
            raise Refused("NumPy cannot see the card")
        elif from_card and name in MAKES_ITS_OWN_HELPERS:
            return _placed(function(*tree_map_only(Tensor, lambda t: _copy(t, False), args), **kwargs), True)
        if name == "to" and isinstance(like := (*args[1:], None)[0], Tensor):
            return self.__torch_function__(
                function, types, (first, CARD if _on_card(like) else "cpu", like.dtype)
            )
        named = [a for a in (*args[1:2], kwargs.get("device")) if isinstance(a, str | torch.device)]
        target = next((torch.device(a) for a in named if str(a).startswith("cuda")), None)
        if from_card and (name in ("cpu", "tolist") or (name == "to" and "cpu" in named)):
            _outside_capture("a download")
            return function(_copy(first, False), *args[1:], **kwargs)
        _check_generator(name, kwargs.get("generator"), wanted_on_card=from_card or target is not None)
        if target is None or name == "_parse_to":
            return function(*args, **kwargs)
        return _make_on_card(function, name, target, args, kwargs, from_card)


def _check_generator(name, generator, wanted_on_card):
    graph = _capturing()
    if generator is None:
        if graph and name.startswith(("rand", "normal", "bernoulli")):
            raise Refused(f"{name} without the step's generator")
    elif (generator.device.type == "cuda") != wanted_on_card:
        raise Refused(f"{name} with a generator of {generator.device}")
    elif graph and generator not in graph.generators:
        if torch.__version__ < "2.14.1":
            raise Refused(f"{name} with a generator that the graph does not know")
        graph.register_generator_state(generator)


def _make_on_card(function, name, target, args, kwargs, from_card):
    if target != CARD:
        raise Refused(f"{name} on {target}, which is not the chosen {CARD}")
    is_upload = name in ("to", "tensor", "as_tensor") and not from_card
    if is_upload:
        _outside_capture("an upload")
    args = ["cpu" if isinstance(a, str | torch.device) and str(a) == str(CARD) else a for a in args]
    result = function(*args, **(kwargs | {"device": "cpu"} if "device" in kwargs else kwargs))
    return _copy(result, True) if is_upload else _placed(result, True)


class Operators(TorchDispatchMode):
    """Follows the marks through every operator, the backward ones too, and records during capture."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, inputs, graph = kwargs or {}, _tensors(args, kwargs), _capturing()
        in_backward = torch._C._current_graph_task_id() != -1  # which makes zeros on the true device
        on_card = any(map(_on_card, inputs)) or (in_backward and not inputs)
        if on_card:
            _check_places(operator.overloadpacket.__name__, args, inputs)
        if graph:
            graph.remember_written(operator, args, kwargs)
        result = operator(*args, **kwargs)
        given = {tensor.untyped_storage()._cdata for tensor in inputs}
        made = {i: t for i, t in enumerate(_tensors(result)) if t.untyped_storage()._cdata not in given}
        if on_card:
            _placed(made, True)
        if graph and operator.namespace == "aten" and not operator.is_view:
            graph.tape.append(Call(operator, *tree_map_only(Tensor, Tensor.detach, (args, kwargs, made))))
        return result


def _check_places(name, args, inputs):
    if any(tensor.ndim and tensor.numel() and not _on_card(tensor) for tensor in inputs):
        if name != "copy_" and not (name in INDEXING and _on_card(args[0])):
            raise Refused(f"{name} mixes the host's tensors with the card's")
        _outside_capture(f"an upload or download in {name}")
    by_mask = name in INDEXING and any(index.dtype == torch.bool for index in _tensors(args[1]))
    if name in SYNCING or by_mask:
        _outside_capture(f"a sync in {name}")


@dataclass
class Call:
    operator: object
    args: tuple
    kwargs: dict
    made: dict  # the new tensors among its results, by position


class Graph:
    replays = 0

    def __init__(self):
        self.tape, self.generators, self._written = [], {}, []

    def register_generator_state(self, generator):
        self.generators[generator] = generator.get_state()

    def remember_written(self, operator, args, kwargs):
        values = dict(zip((a.name for a in operator._schema.arguments), args, strict=False)) | kwargs
        for argument in operator._schema.arguments:
            if argument.is_write or argument.name.startswith("running_"):  # batch norm does not declare them
                self._written += [(tensor, tensor.clone()) for tensor in _tensors(values.get(argument.name))]

    @torch.no_grad()
    def take_back(self):
        """Capture on a card runs nothing."""
        while self._written:
            tensor, before = self._written.pop()
            tensor.copy_(before)
        for generator, state in self.generators.items():
            generator.set_state(state)

    def replay(self):
        Graph.replays += 1
        with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
            for call in self.tape:
                results = _tensors(call.operator(*call.args, **call.kwargs))
                for position, tensor in call.made.items():
                    tensor.copy_(results[position])


@contextmanager
def _capture(graph, **options):
    _thread.graph = graph
    try:
        yield
    finally:
        _thread.graph = None
    graph.take_back()


@contextmanager
def taped_gpu():
    """In the block, on this thread and on those that start in it, `CARD` is an 8 GB card without bf16."""
    torch.optim.AdamW(
        [torch.zeros(1, requires_grad=True)]
    )  # its first use imports code that reads torch.cuda
    stream, autocast, run = (
        SimpleNamespace(wait_stream=lambda other: None),
        torch.autocast,
        threading.Thread.run,
    )
    cuda = {
        "device_count": lambda: 2,
        "get_device_capability": lambda device=None: (7, 5),
        "get_device_properties": lambda device=None: SimpleNamespace(total_memory=8 * 2**30),
        "Stream": lambda device=None: stream,
        "current_stream": lambda device=None: stream,
        "stream": nullcontext,
        "device": nullcontext,
        "CUDAGraph": Graph,
        "graph": _capture,
    }

    def run_watched(thread):
        with Placement(), Operators():
            run(thread)

    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("rvae_mri") and vars(module).get("Generator") is torch._C.Generator:
                stack.enter_context(patch.object(module, "Generator", Generator))
        stack.enter_context(patch.multiple(torch.cuda, **cuda))
        stack.enter_context(patch.object(torch, "autocast", lambda _, *a, **k: autocast("cpu", *a, **k)))
        stack.enter_context(patch.object(threading.Thread, "run", run_watched))
        with Placement(), Operators():
            yield
