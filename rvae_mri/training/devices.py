"""Where and in which precision the network runs."""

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


def autocast(device: torch.device, precision: str = "auto") -> torch.autocast:
    """bf16 where the hardware has it; emulated bf16 is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    enabled = native and precision == "auto"
    return torch.autocast(device.type, torch.bfloat16 if enabled else None, enabled, cache_enabled=False)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the initial weights of networks built in the block, and leave the caller's random state alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
