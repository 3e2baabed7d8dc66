"""Training one method on a cohort, whose subjects all share every batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Generator, Tensor

from rvae_mri.config import Settings, override
from rvae_mri.detector.roster import Roster
from rvae_mri.model.objective import Objective
from rvae_mri.prepare import Prepared
from rvae_mri.progress import Progress, counted, silent
from rvae_mri.recipes import Method
from rvae_mri.training import distributed, loop
from rvae_mri.training.beta import BetaSearch, Probe, choose_beta
from rvae_mri.training.checkpoint import Checkpoint
from rvae_mri.training.devices import enough_memory
from rvae_mri.training.pool import Pool

ROUNDS = 6
SURVEYED_SUBJECTS = 32
SEARCH_SHARE_OF_STEPS = 1 / 5
PROBE_BATCHES = 16


@dataclass(frozen=True)
class CohortTask:
    """A method with its pool of patches, as the training loop takes it."""

    method: Method[Any, Any]
    pool: Pool[Any]
    objective: Objective

    @classmethod
    @enough_memory("Lower training.patches, as in --set training.patches=3072.")
    def of(cls, method: Method[Any, Any], roster: Roster, progress: Progress = silent) -> "CohortTask":
        """Every subject gives the pool an equal share of patches, whatever the device's memory."""
        training, objective = method.settings.training, Objective(method.settings.objective)
        method.survey(roster.map(method.describe, roster.sample(SURVEYED_SUBJECTS, training.seed)))
        drawn = int(training.steps) * training.batch_size * distributed.world_size()
        members = roster.sample(min(training.patches, drawn), training.seed)
        share = min(training.patches, drawn) // len(members)

        def patches(prepared: Prepared) -> Any:
            objective.check(torch.from_numpy(prepared.images))
            return method.patches(prepared, share, Generator().manual_seed(training.seed + _number(prepared)))

        pool: Pool[Any] = Pool(share * len(members))
        for rows in counted(roster.map(patches, members), "Sampling", len(members), progress):
            pool.add(rows)
        return cls(method, pool, objective)

    def draw(self, generator: Generator) -> Any:
        return self.method.batch(
            self.pool.draw(self.method.settings.training.batch_size, generator), generator
        )

    def loss(self, batch: Any, generator: Generator) -> Tensor:
        return self.method.loss(batch, self.objective, generator)

    def fit(self, checkpoint: Checkpoint | None = None, progress: Progress = silent) -> loop.History:
        network, training, device = self.method.network, self.method.settings.training, self.method.device
        return loop.fit(
            network, self, training, device=device, rounds=ROUNDS, checkpoint=checkpoint, progress=progress
        )

    @torch.no_grad()
    def probe(self) -> Probe:
        training = self.method.settings.training
        generator = Generator(self.method.device).manual_seed(training.seed)
        patches = self.pool.draw(PROBE_BATCHES * training.batch_size, generator)
        return self.method.probe(self.method.batch(patches, generator), self.objective)


def search_beta(
    settings: Settings, build: Callable[[Settings], Method[Any, Any]], roster: Roster
) -> BetaSearch:
    """Train a short model at each of several β, all from one pool, and take the best."""
    short = override(
        settings, {"training.steps": max(int(int(settings.training.steps) * SEARCH_SHARE_OF_STEPS), 1)}
    )
    plain = CohortTask.of(build(override(short, {"objective.beta": 0})), roster)

    def trial(beta: float) -> Probe:
        method = build(override(short, {"objective.beta": beta}))
        task = CohortTask(method, plain.pool, Objective(method.settings.objective))
        task.fit()
        return task.probe()

    return choose_beta(trial, plain.method.beta_candidates)


def _number(prepared: Prepared) -> int:
    """Of its voxels, so that its patches depend neither on other subjects nor on how it is stored."""
    return int(prepared.brain.sum())
