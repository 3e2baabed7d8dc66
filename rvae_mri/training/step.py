"""One optimiser step: bf16, channels-last, fused AdamW, and on a GPU a CUDA graph with no host sync."""

import operator
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Generator, Tensor, nn

from rvae_mri.config import TrainingSettings
from rvae_mri.model.precision import autocast
from rvae_mri.training import distributed

Batch = tuple[Tensor, ...]
EAGER_CALLS = 3


class Task[B: Batch](Protocol):
    """What to learn. `draw` and `loss` are replayed from a CUDA graph: fixed shapes, and no host sync."""

    def draw(self, generator: Generator) -> B: ...

    def loss(self, batch: B, generator: Generator) -> Tensor: ...


class Step:
    def __init__(
        self,
        network: nn.Module,
        task: Task[Any],
        settings: TrainingSettings,
        device: torch.device,
        capture: bool = True,
    ):
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.generator = Generator(device)
        self._task, self._settings, self._device = task, settings, device
        self._parameters = list(network.parameters())
        self._rate = torch.zeros((), device=device)
        self._loss = torch.zeros((), device=device)
        self._loss_of = torch.compile(task.loss, dynamic=False) if settings.compile else task.loss
        self.optimiser = torch.optim.AdamW(
            self._parameters,
            lr=self._rate,
            betas=(0.9, 0.99),
            weight_decay=settings.weight_decay,
            fused=True,
            capturable=device.type == "cuda",
        )
        # Two graphs, so that the ranks can exchange gradients between them.
        self._graphs = [_Graph(self.generator) for _ in range(2)] if capture and device.type == "cuda" else []

    def __call__(self, learning_rate: float) -> Tensor:
        """Take a step. The loss stays on the device, in a tensor that the next step overwrites."""
        first, second = self._graphs or (operator.call, operator.call)
        self._rate.fill_(learning_rate)
        if not (self._graphs and self._graphs[0].is_captured):
            self.optimiser.zero_grad()  # ahead of capture, which can then hand their memory back
        first(self._differentiate)
        distributed.average([self._loss, *(p.grad for p in self._parameters if p.grad is not None)])
        second(self._update)
        return self._loss

    def _differentiate(self) -> None:
        batch = self._task.draw(self.generator)
        with autocast(self._device, self._settings.precision):
            loss = self._loss_of(batch, self.generator)
        loss.backward()
        self._loss.copy_(loss.detach())

    def _update(self) -> None:
        if self._settings.clip_norm:
            nn.utils.clip_grad_norm_(self._parameters, self._settings.clip_norm, foreach=True)
        self.optimiser.step()


class _Graph:
    """Runs a function as it is for a few calls, which capture requires, then replays it from a CUDA graph.

    It does not keep the function, or a finished `Step` would be a cycle that holds on to the card's memory.
    """

    def __init__(self, generator: Generator):
        self._generator = generator
        self._stream = torch.cuda.Stream(generator.device)
        self._graph = torch.cuda.CUDAGraph()
        self._calls = 0

    @property
    def is_captured(self) -> bool:
        return self._calls > EAGER_CALLS

    def __call__(self, function: Callable[[], None]) -> None:
        self._calls += 1
        with torch.cuda.device(self._generator.device):
            if not self.is_captured:
                self._warm_up(function)
                return
            if self._calls == EAGER_CALLS + 1:
                self._capture(function)
            self._graph.replay()

    def _warm_up(self, function: Callable[[], None]) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), _tuned_convolutions(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*running without CUDA graph capture")
            function()
        torch.cuda.current_stream().wait_stream(self._stream)

    def _capture(self, function: Callable[[], None]) -> None:
        if torch.__version__ < "2.14.1":  # later, a generator registers itself, and this call warns
            self._graph.register_generator_state(self._generator)
        with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
            function()


@contextmanager
def _tuned_convolutions() -> Iterator[None]:
    """`cudnn.flags` would also reset every flag that it is not given."""
    before = torch.backends.cudnn.benchmark
    torch.backends.cudnn.benchmark = before or not torch.backends.cudnn.deterministic
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before
