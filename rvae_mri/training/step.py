"""One optimiser step: bf16, channels-last, fused AdamW, and on a GPU a CUDA graph with no host sync."""

import warnings
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Generator, Tensor, nn

from rvae_mri.config import TrainingSettings
from rvae_mri.model.precision import autocast
from rvae_mri.training import distributed

Batch = tuple[Tensor, ...]
EAGER_CALLS = 3


class Task(Protocol):
    """What to learn. `draw` and `loss` are replayed from a CUDA graph: fixed shapes, and no host sync."""

    def begin_round(self, index: int) -> None:
        """Refresh, in place, the tensors that `draw` reads. May depend on the weights but on no history."""

    def draw(self, generator: Generator) -> Batch: ...

    def loss(self, batch: Batch, generator: Generator) -> Tensor: ...


class Step:
    def __init__(self, network: nn.Module, task: Task, settings: TrainingSettings, device: torch.device):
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
        self._phases: list[Callable[[], None]] = [self._differentiate, self._update]
        if device.type == "cuda":
            self._phases = [_Captured(phase, self.generator) for phase in self._phases]

    def __call__(self, learning_rate: float) -> Tensor:
        """Take a step. The loss stays on the device, in a tensor that the next step overwrites."""
        differentiate, update = self._phases
        self._rate.fill_(learning_rate)
        differentiate()
        distributed.average([self._loss, *(p.grad for p in self._parameters if p.grad is not None)])
        update()
        return self._loss

    def _differentiate(self) -> None:
        self.optimiser.zero_grad()
        batch = self._task.draw(self.generator)
        with autocast(self._device, self._settings.precision):
            loss = self._loss_of(batch, self.generator)
        loss.backward()
        self._loss.copy_(loss.detach())

    def _update(self) -> None:
        if self._settings.clip_norm:
            nn.utils.clip_grad_norm_(self._parameters, self._settings.clip_norm, foreach=True)
        self.optimiser.step()


class _Captured:
    """Runs a function as it is for a few calls, which capture requires, then replays it from a CUDA graph."""

    def __init__(self, function: Callable[[], None], generator: Generator):
        self._function, self._generator = function, generator
        self._stream = torch.cuda.Stream(generator.device)
        self._graph = torch.cuda.CUDAGraph()
        self._calls = 0

    def __call__(self) -> None:
        self._calls += 1
        with torch.cuda.device(self._generator.device):
            if self._calls <= EAGER_CALLS:
                self._warm_up()
                return
            if self._calls == EAGER_CALLS + 1:
                self._graph.register_generator_state(self._generator)
                with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                    self._function()
            self._graph.replay()

    def _warm_up(self) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        tuning = torch.backends.cudnn.flags(enabled=True, benchmark=True)
        with torch.cuda.stream(self._stream), tuning, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*running without CUDA graph capture")
            self._function()
        torch.cuda.current_stream().wait_stream(self._stream)
