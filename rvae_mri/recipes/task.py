"""Training on a cohort whose subjects take turns on the device."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Generator, Tensor

from rvae_mri.config import PLANES, Settings
from rvae_mri.inference.prediction import Predictor
from rvae_mri.model.objective import Objective
from rvae_mri.prepare import Prepared
from rvae_mri.progress import Progress, silent
from rvae_mri.recipes.roster import Roster
from rvae_mri.simulate.outliers import add_outliers
from rvae_mri.training import loop
from rvae_mri.training.checkpoint import Checkpoint
from rvae_mri.training.pool import Pool
from rvae_mri.training.step import Batch

ROUNDS = 6


def plane_axes(settings: Settings) -> list[int]:
    assert settings.scoring.planes != "auto"
    return [PLANES.index(plane) for plane in settings.scoring.planes]


class CohortTask(ABC):
    """Keeps one group of subjects in a pool for each round. A volume there is the contrasts, the brain,
    and `extra_channels` more."""

    extra_channels = 0
    averaged = 0.0

    def __init__(self, predictor: Predictor, roster: Roster, settings: Settings, device: torch.device):
        self.predictor, self.settings, self.device = predictor, settings, device
        self.objective = Objective(settings.objective)
        self.contrasts = len(settings.preparation.contrasts)
        self._roster, self._groups = roster, roster.groups(device, settings.training.seed)
        self._resident: list[int] = []
        self.rounds = math.ceil(ROUNDS / len(self._groups)) * len(self._groups)
        self.pool = Pool(
            volumes=max(map(len, self._groups)),
            voxels=max(sum(roster.voxels[member] for member in group) for group in self._groups),
            channels=self.contrasts + 1 + self.extra_channels,
            planes=plane_axes(settings),
            device=device,
        )

    def begin_round(self, index: int) -> None:
        group = self._groups[index % len(self._groups)]
        if group == self._resident:
            return
        self.pool.clear()
        for prepared in self._roster.load(group):
            images = torch.from_numpy(prepared.images).to(self.device)
            brain = torch.from_numpy(prepared.brain).to(self.device)
            self.objective.check(images)
            images, centres = self.admit(prepared, images, brain)
            self.pool.add(torch.cat([images, brain.expand(1 + self.extra_channels, -1, -1, -1)]), centres)
        self._resident = group

    def fit(self, checkpoint: Checkpoint | None = None, progress: Progress = silent) -> loop.History:
        """Train the network, in the rounds and with the averaging that this recipe needs."""
        return loop.fit(
            self.predictor.network,
            self,
            self.settings.training,
            device=self.device,
            rounds=self.rounds,
            averaged=self.averaged,
            checkpoint=checkpoint,
            progress=progress,
        )

    def scans(self) -> list[tuple[Tensor, Tensor]]:
        """The images and the brain of each resident subject."""
        return [(volume[: self.contrasts], volume[self.contrasts] > 0) for volume in self.pool.volumes]

    @abstractmethod
    def admit(self, prepared: Prepared, images: Tensor, brain: Tensor) -> tuple[Tensor, Tensor]:
        """The images to train on, and the (n, 3) voxels on which samples may be centred."""

    @abstractmethod
    def draw(self, generator: Generator) -> Batch: ...

    @abstractmethod
    def loss(self, batch: Batch, generator: Generator) -> Tensor: ...


class SliceTask(CohortTask):
    """The paper's recipe: reconstruct whole axial slices, some of which hold a simulated outlier for good."""

    def admit(self, prepared: Prepared, images: Tensor, brain: Tensor) -> tuple[Tensor, Tensor]:
        generator = Generator(self.device).manual_seed(
            self.settings.training.seed + int(prepared.key[:8], 16)
        )
        outliers = self.settings.outliers
        slices, _ = add_outliers(
            images.movedim(3, 0), brain[None].movedim(3, 0), outliers.kinds, outliers.fraction, generator
        )
        levels = brain.any((0, 1)).nonzero()
        middle = torch.tensor(brain.shape[:2], device=self.device) // 2
        return slices.movedim(0, 3), torch.cat([middle.expand(len(levels), 2), levels], 1)

    def draw(self, generator: Generator) -> Batch:
        side = int(self.settings.preparation.field_of_view)
        patches = self.pool.draw(self.settings.training.batch_size, (1, side, side), generator, mirror=False)
        slices, brain = patches[:, :-1, 0], patches[:, -1]
        return slices.contiguous(memory_format=torch.channels_last), brain

    def loss(self, batch: Batch, generator: Generator) -> Tensor:
        slices, brain = batch
        return self.objective(self.predictor.network(slices, generator), slices, brain).mean()
