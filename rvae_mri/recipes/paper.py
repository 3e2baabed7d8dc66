"""The Robust VAE paper's method: reconstruct whole axial slices, and take the residual."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Generator, Tensor

from rvae_mri.config import Settings
from rvae_mri.geometry import Array
from rvae_mri.inference.median import median_filter
from rvae_mri.inference.prediction import Predictor
from rvae_mri.model.larsen import Larsen
from rvae_mri.model.likelihoods import Likelihood
from rvae_mri.model.objective import Objective
from rvae_mri.model.vae import VectorVae
from rvae_mri.prepare import Prepared
from rvae_mri.recipes.method import Maps, Method
from rvae_mri.recipes.residual import excess
from rvae_mri.simulate.outliers import add_outliers
from rvae_mri.training.beta import Probe, probe

EPOCHS = 400
BRAIN_HEIGHT_MM = 135
AXIAL = [2]


class Slices(NamedTuple):
    images: Tensor  # (n, contrast, rows, columns); some hold a simulated outlier for good
    brain: Tensor  # (n, 1, rows, columns)


class PaperMethod(Method[Slices, Slices]):
    @classmethod
    def defaults(cls, settings: Settings, voxel_sizes_mm: Array) -> dict[str, Any]:
        slices = BRAIN_HEIGHT_MM / voxel_sizes_mm[:, 2]
        if settings.preparation.slices != "all":
            slices = np.minimum(slices, settings.preparation.slices)
        return {
            "scoring.planes": ("axial",),
            "scoring.median_voxels": (7, 7, 1),
            "training.steps": math.ceil(EPOCHS * slices.sum() / settings.training.batch_size),
        }

    def build(self, likelihood: Likelihood) -> Predictor:
        shape, scans = self.settings.network, self.settings.preparation
        channels, side = len(scans.contrasts), int(scans.field_of_view)
        outputs = channels * likelihood.parameter_count
        network = Larsen(channels, outputs, side, shape.width, shape.latent, shape.hidden)
        return Predictor(network, likelihood, slices=1, stride=1, precision=self.settings.training.precision)

    def patches(self, prepared: Prepared, count: int, generator: Generator) -> Slices:
        images, brain = (
            torch.from_numpy(part).movedim(3, 0) for part in (prepared.images, prepared.brain[None])
        )
        outliers = self.settings.outliers
        images, _ = add_outliers(images, brain, outliers.kinds, outliers.fraction, generator)
        levels = brain.any((1, 2, 3)).nonzero()[:, 0]
        levels = levels[torch.randperm(len(levels), generator=generator)[:count]]
        return Slices(images[levels].to(self.device), brain[levels].to(self.device))

    def batch(self, patches: Slices, generator: Generator) -> Slices:
        return Slices(patches.images.contiguous(memory_format=torch.channels_last), patches.brain)

    def loss(self, batch: Slices, objective: Objective, generator: Generator) -> Tensor:
        """The mean over slices of D(x, decoder(z)) + kl_weight · KL(q(z|x) ‖ N(0, I)), inside the brain."""
        return objective(self.network(batch.images, generator), batch.images, batch.brain).mean()

    def probe(self, batch: Slices, objective: Objective) -> Probe:
        assert isinstance(self.network, VectorVae)
        return probe(self.network, objective, batch.images, self.settings.training.seed, batch.brain)

    def maps(self, prepared: Prepared) -> Maps:
        images, brain = (torch.from_numpy(part).to(self.device) for part in (prepared.images, prepared.brain))
        return residual_maps(images, brain, self.predictor(images.float(), AXIAL).healthy, self.settings)


def residual_maps(images: Tensor, brain: Tensor, healthy: Tensor, settings: Settings) -> Maps:
    """The reference contrast's residual in a lesion's direction, median-filtered, in working intensities."""
    widths = settings.scoring.median_voxels
    assert widths != "auto"
    residual = (images[:1] - healthy[:1]) * brain
    score, darker = excess(residual, settings.preparation.contrasts[:1], settings.lesions.polarity)
    heat = median_filter(score.cpu().numpy(), widths, brain.cpu().numpy())
    return Maps(healthy[0], torch.from_numpy(heat), darker)
