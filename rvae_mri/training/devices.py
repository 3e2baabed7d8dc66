"""Where the network runs, and how it is seeded."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from rvae_mri.errors import SettingsError


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """Turn `auto`, `cpu`, `cuda` or `cuda:N` into a device. Under torchrun, `cuda` is the rank's own GPU."""
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", str(name))
    if not match:
        raise SettingsError(f"Unknown device {str(name)!r}; use auto, cpu, cuda or cuda:N.")
    if match[0] == "cpu" or (match[0] == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(match[1] or os.environ.get("LOCAL_RANK", 0))
    if index >= torch.cuda.device_count():
        raise SettingsError(
            f"Device cuda:{index} was asked for, but torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} GPUs. Use --device cpu, or check the driver and the torch build."
        )
    return torch.device("cuda", index)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the initial weights of networks built in the block, and leave the caller's random state alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
