"""Where the network runs, and how it is seeded."""

import os
import re
import shutil
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from rvae_mri.errors import RvaeError, SettingsError

TORCH_INDEXES = "https://download.pytorch.org/whl"
_DRIVER_MISMATCH = 18  # nvidia-smi's exit status after an update of the driver, until the machine restarts


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """Turn `auto`, `cpu`, `cuda` or `cuda:N` into a device that is known to work.

    Under torchrun, `cuda` is the rank's own GPU. `auto` is the CPU only where there is no GPU at all.
    """
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", str(name))
    if not match:
        raise SettingsError(f"Unknown device {str(name)!r}; use auto, cpu, cuda or cuda:N.")
    if match[0] == "cpu":
        return torch.device("cpu")
    device = torch.device("cuda", int(match[1] or os.environ.get("LOCAL_RANK", 0)))
    with warnings.catch_warnings(action="ignore"):  # they would repeat the cause at length
        count = torch.cuda.device_count()
        if device.index < count or (not count and _ask_driver("name")):
            _try_out(device)
            return device
    if match[0] == "auto" and not count:
        return torch.device("cpu")
    raise SettingsError(
        f"Device {device} was asked for, but torch {torch.__version__} sees {count} GPUs. Use --device cpu, "
        "or check the driver and CUDA_VISIBLE_DEVICES, and that a container or job was given the GPU."
    )


@contextmanager
def enough_memory(advice: str) -> Iterator[None]:
    """Turn running out of memory in the block into one message. `advice` names the settings to change."""
    try:
        yield
    except RuntimeError as error:
        if not _is_out_of_memory(error):
            raise
        place = "machine" if "CPUAllocator" in str(error) else "GPU"
        raise RvaeError(f"The {place} ran out of memory. {advice}") from None


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(
        re.search("out of memory|can't allocate memory|not enough memory|ALLOC_FAILED", str(error))
    )


def _try_out(device: torch.device) -> None:
    """A card that torch lists may still lack a driver or kernels for this build, so launch one.

    It is a solver's, because torch loads those at their first use, which fails if threads race to it.
    """
    try:
        torch.linalg.solve(torch.ones(2, device=device).diag(), torch.ones(2, device=device)).sum().item()
    except (RuntimeError, AssertionError) as error:  # a build without CUDA asserts
        cause = re.split(r"\n|(?<=\.) ", str(error).strip(), maxsplit=1)[0].rstrip(".")
        is_taken = _is_out_of_memory(error) or "busy or unavailable" in cause
        cure = (
            "Wait for the programs that use it, or choose another with --device cuda:N."
            if is_taken
            else _cure()
        )
        raise SettingsError(
            f"The GPU {device} cannot be used by torch {torch.__version__}: {cause}. {cure}\n"
            "To work without it, pass --device cpu."
        ) from None


def _cure() -> str:
    """CUDA 12.6 serves drivers from 525 and cards up to Hopper. Later cards need CUDA 13, and driver 580.

    Builds for 12.6 end with torch 2.14, so the command takes the last that the index has.
    """
    driver, capability = (re.match(r"\d+", _ask_driver(field)) for field in ("driver_version", "compute_cap"))
    build, least = ("cu130", 580) if capability and int(capability[0]) >= 10 else ("cu126", 525)
    version, _, installed = torch.__version__.partition("+")
    install = f'pip install --force-reinstall "torch<={version}" --index-url {TORCH_INDEXES}/{build}'
    if driver and int(driver[0]) < least:
        return f"Update the NVIDIA driver from {driver[0]} to {least} or later, then run: {install}"
    if not driver or installed == build:
        return "Check the NVIDIA driver with nvidia-smi; after an update it needs a restart of the machine."
    return f"Install a build that suits the card and its driver: {install}"


def _ask_driver(field: str) -> str:
    """What NVIDIA's driver says of its cards, whatever torch was built for. Empty if it offers none."""
    program = shutil.which("nvidia-smi")
    if not program or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles"):
        return ""
    command = [program, f"--query-gpu={field}", "--format=csv,noheader"]
    run = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return run.stdout.strip() if run.returncode in (0, _DRIVER_MISMATCH) else ""


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the initial weights of networks built in the block, and leave the caller's random state alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
