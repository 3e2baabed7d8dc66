"""Data-parallel training under torchrun. In a single process every function here does nothing."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module

import torch
import torch.distributed as dist
from torch import Tensor


@contextmanager
def process_group() -> Iterator[None]:
    """Join the ranks that torchrun started, unless they are joined already."""
    if not dist.is_torchelastic_launched() or dist.is_initialized():
        yield
        return
    # The optimiser would import this later, and its default arguments would then hold on to the group,
    # whose threads abort the process now and then as Python exits.
    import_module("torch.distributed.nn")
    dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
    try:
        yield
    finally:
        dist.destroy_process_group()


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def barrier() -> None:
    """Wait for every rank. It goes through the CPU, so it needs no GPU to be chosen."""
    average([torch.zeros(1)])


@torch.no_grad()
def average(tensors: Iterable[Tensor]) -> None:
    """Replace the tensors, in place, by their mean over the ranks, in one message."""
    if world_size() == 1 or not (parts := list(tensors)):
        return
    flat = torch.cat([part.flatten() for part in parts])
    dist.all_reduce(flat)
    flat /= world_size()
    for part, mean in zip(parts, flat.split([part.numel() for part in parts]), strict=True):
        part.copy_(mean.view(part.shape))
