"""The tuned training step against a plain PyTorch loop, and against MONAI's VAE with MONAI's loaders."""

import gc
import itertools
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from pipelines.speed.bench import Bench, Row
from rvae_mri.config import Settings, load_settings, override
from rvae_mri.detector.learning import CohortTask
from rvae_mri.detector.plan import make_plan
from rvae_mri.detector.roster import Roster
from rvae_mri.memory import reusing_memory
from rvae_mri.model.precision import autocast
from rvae_mri.recipes import METHODS
from rvae_mri.study import load_study
from rvae_mri.training.devices import resolve_device
from rvae_mri.training.loop import learning_rate
from rvae_mri.training.step import EAGER_CALLS, Step

TakeStep = Callable[[float], Tensor | float]
"""Takes a step at a learning rate, and returns the loss."""


@dataclass(frozen=True)
class Trial:
    """One network and batch size on real or synthetic slices. The first `warm_up` steps are not timed."""

    name: str
    settings: Settings
    pooled: CohortTask
    device: torch.device
    warm_up: int
    steps: int

    @classmethod
    def of(cls, bench: Bench, preset: str, changes: Mapping[str, Any], steps: int) -> "Trial":
        device, study = resolve_device(bench.device), load_study(bench.study("1mm", 2))
        warm_up = EAGER_CALLS + 2 if device.type == "cuda" else 2
        asked = load_settings(preset, {**changes, "training.steps": warm_up + steps})
        settings = make_plan(study, asked).settings
        roster = Roster(study, settings.preparation, cache=bench.work / "cache", device=str(device))
        pooled = CohortTask.of(METHODS[settings.network.kind](settings, device), roster)
        pooled.method.network.to("meta")  # only its pool is needed
        return cls(preset, settings, pooled, device, warm_up, steps)

    def task(self, seed: int = 0) -> CohortTask:
        gc.collect()  # The loop before may still hold gigabytes.
        settings = override(self.settings, {"training.seed": seed})
        method = type(self.pooled.method)(settings, self.device)
        method.network.train()
        return replace(self.pooled, method=method)

    @reusing_memory()
    def run(self, take_step: TakeStep) -> tuple[float, list[float]]:
        """Samples a second, and the loss at every step. Every loop gets the command line's allocator."""
        losses = torch.zeros(self.warm_up + self.steps, device=self.device)
        for at in range(len(losses)):
            if at == self.warm_up:
                start = _now(self.device)
            losses[at] = take_step(learning_rate(self.settings.training, at))
        return self.steps * self.settings.training.batch_size / (_now(self.device) - start), losses.tolist()

    def run_tuned(self, task: CohortTask, capture: bool = True) -> tuple[float, list[float]]:
        """As `training.loop.fit` does."""
        step = Step(task.method.network, task, task.method.settings.training, self.device, capture)
        step.generator.manual_seed(task.method.settings.training.seed)
        return self.run(step)


def compare_plain(trial: Trial) -> Iterator[Row]:
    """Both loops get the same weights, batches and simulation. Another seed shows what noise is."""
    plain, plain_losses = trial.run(_plain(trial.task()))
    tuned, losses = trial.run_tuned(trial.task())
    _, other_losses = trial.run_tuned(trial.task(seed=1))
    task = trial.task()
    generator = torch.Generator(trial.device)
    flop = _flop(lambda: task.loss(task.draw(generator), generator)) / trial.settings.training.batch_size
    yield {
        "preset": trial.name,
        "batch": trial.settings.training.batch_size,
        "steps": trial.steps,
        "plain slices/s": plain,
        "tuned slices/s": tuned,
        "speed-up": tuned / plain,
        "loss gap %": gap(losses, plain_losses),
        "seed gap %": gap(losses, other_losses),
        "TFLOP/s": tuned * flop / 1e12,
        "% of peak": 100 * tuned * flop / _peak(trial.device),
        "losses": {"plain": plain_losses, "tuned": losses, "tuned, another seed": other_losses},
    }


def compare_monai(trial: Trial) -> Iterator[Row]:
    """MONAI's network is given about the parameters and the arithmetic of ours; the rows show both."""
    task = trial.task()
    slices = task.pool.draw(max(len(task.pool), 2), torch.Generator(trial.device)).images.cpu()
    sample = slices[:2].to(trial.device)
    ours = _size(task.method.network, sample) | {"slices/s": trial.run_tuned(task)[0]}
    del task
    network = _monai_network(trial.settings, slices.shape[1:]).to(trial.device)
    theirs = _size(network, sample) | {"slices/s": trial.run(_monai(network, slices, trial))[0]}
    for name, row in (("MONAI", theirs), ("rvae-mri", ours)):
        case = {"step": name, "batch": trial.settings.training.batch_size}
        yield case | row | {"× MONAI": row["slices/s"] / theirs["slices/s"]}


def _plain(task: CohortTask) -> TakeStep:
    """The loop of PyTorch's tutorials: float32, default layout and optimiser, the loss read each step."""
    settings = task.method.settings.training
    network = task.method.network.to(memory_format=torch.contiguous_format)
    optimiser = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.99), weight_decay=settings.weight_decay)
    generator = torch.Generator(task.method.device).manual_seed(settings.seed)

    def take_step(rate: float) -> float:
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        batch = task.draw(generator)
        loss = task.loss(batch._make(part.contiguous() for part in batch), generator)
        loss.backward()
        if settings.clip_norm:
            nn.utils.clip_grad_norm_(network.parameters(), settings.clip_norm)
        optimiser.step()
        return loss.item()

    return take_step


def _monai_network(settings: Settings, shape: tuple[int, ...]) -> nn.Module:
    from monai.networks.nets import VarAutoEncoder

    width = settings.network.width
    # Ours has two dense layers of `hidden` units and one of `latent`; MONAI's has three of this size.
    latent = (2 * settings.network.hidden + settings.network.latent) // 3
    channels = (3 * width // 2, 4 * width, 4 * width)
    return VarAutoEncoder(2, shape, shape[0], latent, channels, (2, 2, 2), 5, 5, use_sigmoid=False)


def _monai(network: nn.Module, slices: Tensor, trial: Trial) -> TakeStep:
    from monai.data import CacheDataset, DataLoader
    from monai.transforms import EnsureTyped

    batch_size, on_gpu = trial.settings.training.batch_size, trial.device.type == "cuda"
    epoch = itertools.islice(itertools.cycle(slices), batch_size * (trial.warm_up + trial.steps))
    data = CacheDataset([{"image": s} for s in epoch], EnsureTyped("image", track_meta=False), progress=False)
    batches = iter(DataLoader(data, 4 * on_gpu, batch_size=batch_size, shuffle=True, pin_memory=on_gpu))
    optimiser = torch.optim.Adam(network.parameters())

    def take_step(rate: float) -> float:
        images = next(batches)["image"].to(trial.device, non_blocking=True)
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        with autocast(trial.device):
            decoded, mean, log_variance, _ = network(images)
            kl = (mean**2 + log_variance.exp() - 1 - log_variance).sum() / 2
            loss = (nn.functional.mse_loss(decoded, images, reduction="sum") / 2 + kl) / batch_size
        loss.backward()
        optimiser.step()
        return loss.item()

    return take_step


def _size(network: nn.Module, sample: Tensor) -> Row:
    return {
        "M parameters": sum(parameter.numel() for parameter in network.parameters()) / 1e6,
        "GFLOP/slice": _flop(lambda: network(sample)[0].sum()) / len(sample) / 1e9,
    }


def _flop(loss: Callable[[], Tensor]) -> int:
    """In the convolutions and matrix products of one forward and backward pass."""
    with FlopCounterMode(display=False) as counter:
        loss().backward()
    return counter.get_total_flops()


def _peak(device: torch.device) -> float:
    """FLOP/s of the quickest of several large matrix products, in the precision that training uses."""
    side = 8192 if device.type == "cuda" else 2048
    with autocast(device):
        matrix = torch.randn(side, side, device=device)
        matrix, times = matrix @ matrix / side**0.5, []
        for _ in range(8):
            start = _now(device)
            matrix @ matrix
            times.append(_now(device) - start)
    return 2 * side**3 / min(times)


def gap(first: list[float], second: list[float]) -> float:
    """The mean distance between two loss curves, in per cent of the first one's mean size."""
    return float(100 * np.abs(np.subtract(first, second)).mean() / np.abs(first).mean())


def _now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()
