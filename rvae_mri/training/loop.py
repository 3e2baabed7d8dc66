"""The one training loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rvae_mri.config import TrainingSettings
from rvae_mri.errors import TrainingError
from rvae_mri.progress import Progress, log, silent
from rvae_mri.training import distributed
from rvae_mri.training.checkpoint import Checkpoint
from rvae_mri.training.devices import enough_memory
from rvae_mri.training.step import Step, Task
from rvae_mri.training.threads import giving_way

STEPS_BETWEEN_SYNCS = 50


@dataclass(frozen=True)
class History:
    """The loss at each step, counted from 1."""

    steps: list[int]
    losses: list[float]

    def thinned(self, points: int) -> "History":
        """Means over at most `points` equal spans, each at its last step."""
        spans = np.array_split(np.arange(len(self.steps)), min(points, len(self.steps)))
        losses = np.array(self.losses)
        return History([self.steps[s[-1]] for s in spans], [float(losses[s].mean()) for s in spans])


@enough_memory("Lower training.batch_size or network.width, as in --set training.batch_size=8.")
def fit(
    network: nn.Module,
    task: Task[Any],
    settings: TrainingSettings,
    *,
    device: torch.device,
    rounds: int = 1,
    before_round: Callable[[int], None] = lambda index: None,
    checkpoint: Checkpoint | None = None,
    progress: Progress = silent,
) -> History:
    """Train `network` on `task`, and leave it in eval mode.

    The steps are split into rounds. Each round starts from the weights, the optimiser and its own seed
    alone, so a run resumed from the checkpoint between two rounds ends as an undisturbed one does. Every
    step is taken, even if the checkpoint comes from a run with other rounds. `before_round` is called
    with the network in eval mode.
    """
    steps = _steps(settings)
    rounds = min(rounds, steps)
    step = Step(network, task, settings, device)
    losses = torch.zeros(steps, device=device)
    done = checkpoint.restore(network, step.optimiser) if checkpoint else losses[:0]
    losses[: len(done)] = done
    if len(done):
        log.info("Resuming training at step %d of %d.", len(done), steps)
    with giving_way(device, compiled=settings.compile) as adjust_threads:
        for index in range(rounds):
            start, stop = steps * index // rounds, steps * (index + 1) // rounds
            if stop <= len(done):
                continue
            network.eval()
            before_round(index)
            network.train()
            seed = np.random.SeedSequence([settings.seed, distributed.rank(), index]).generate_state(1)[0]
            step.generator.manual_seed(int(seed))
            for at in range(max(start, len(done)), stop):
                adjust_threads()
                losses[at] = step(learning_rate(settings, at))
                if device.type == "cpu" or at % STEPS_BETWEEN_SYNCS == 0 or at + 1 == stop:
                    _require_finite(losses[: at + 1])
                    progress("Training", at + 1, steps)
            distributed.average(buffer for buffer in network.buffers() if buffer.is_floating_point())
            if checkpoint and stop < steps and distributed.rank() == 0:
                checkpoint.save(network, step.optimiser, losses[:stop])
    network.zero_grad()
    network.eval()
    return History(list(range(1, steps + 1)), losses.tolist())


def learning_rate(settings: TrainingSettings, at: int) -> float:
    """Linear warm-up, a plateau, then linear decay."""
    rising = (at + 1) / max(settings.warmup_steps, 1)
    falling = (1 - at / _steps(settings)) / settings.decay_fraction if settings.decay_fraction else 1
    return settings.learning_rate * min(1, rising, falling)


def _steps(settings: TrainingSettings) -> int:
    if settings.steps == "auto":
        raise ValueError("fit needs a number of steps; `auto` is resolved from the data before training")
    return settings.steps


def _require_finite(losses: Tensor) -> None:
    if not losses.isfinite().all():
        first = int(losses.isfinite().logical_not().nonzero()[0]) + 1
        raise TrainingError(
            f"The loss stopped being finite at step {first}, so no model was saved. Lower "
            "training.learning_rate or objective.beta, or set training.precision=float32."
        )
