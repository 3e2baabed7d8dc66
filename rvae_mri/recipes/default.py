"""The default recipe: learn to remove simulated lesions, from tissue that is not suspected of real ones."""

import torch
from torch import Generator, Tensor
from torch.nn.functional import softplus

from rvae_mri.config import Settings
from rvae_mri.inference.prediction import Predictor
from rvae_mri.prepare import Prepared
from rvae_mri.recipes.deviation import deviation
from rvae_mri.recipes.painting import LesionPainter, vary_scanner
from rvae_mri.recipes.roster import Roster
from rvae_mri.recipes.suspicion import suspect
from rvae_mri.recipes.task import CohortTask, plane_axes
from rvae_mri.training.step import Batch


class LesionTask(CohortTask):
    extra_channels = 2  # the probability of a lesion, and the weight as healthy tissue
    suspect_weight = 0.5  # of a suspected real lesion in the head's loss, beside a simulated one
    averaged = 0.5  # the head relabels the cohort each round, and noisy weights would teach it their mistakes

    def __init__(self, predictor: Predictor, roster: Roster, settings: Settings, device: torch.device):
        super().__init__(predictor, roster, settings, device)
        lesions, scans = settings.lesions, settings.preparation
        assert lesions.radius_mm != "auto" and scans.spacing_mm != "auto"
        self._spacing_mm = scans.spacing_mm
        self._deviations: dict[int, Tensor] = {}
        self._paint = LesionPainter(
            scans.contrasts,
            lesions.polarity,
            lesions.radius_mm,
            scans.spacing_mm,
            lesions.simulated_fraction,
            device,
        )

    def admit(self, prepared: Prepared, images: Tensor, brain: Tensor) -> tuple[Tensor, Tensor]:
        z = deviation(images, brain, prepared.contrasts, self.settings.lesions.polarity, self._spacing_mm)
        self._deviations[len(self.pool.volumes)] = z.half()
        return images, brain.nonzero()

    def begin_round(self, index: int) -> None:
        super().begin_round(index)
        self.relabel(index)

    def relabel(self, index: int) -> None:
        """Decide afresh which voxels are suspect. Each subject is seen in one plane, a new one each round."""
        planes = plane_axes(self.settings)
        for slot, (volume, (images, brain)) in enumerate(zip(self.pool.volumes, self.scans(), strict=True)):
            if not self.settings.lesions.outlier_weights:
                volume[-2] = 0
                continue
            plane = planes[(index + slot) % len(planes)]
            head = self.predictor(images, [plane]).lesion if index and self.predictor.has_head else None
            volume[-2], volume[-1] = suspect(self._deviations[slot].float(), brain, head, self._spacing_mm)

    def draw(self, generator: Generator) -> Batch:
        side, slices = self.settings.lesions.patch_size, self.predictor.slices
        patches = self.pool.draw(
            self.settings.training.batch_size, (slices, side, side), generator, mirror=True
        )
        brain = patches[:, self.contrasts]
        images = vary_scanner(patches[:, : self.contrasts], brain, generator)
        lesioned, simulated = self._paint(images, brain, generator)
        middle = slices // 2
        suspected, healthy = patches[:, -2:, middle].chunk(2, 1)
        return lesioned.flatten(1, 2), images[:, :, middle], simulated, suspected, healthy

    def loss(self, batch: Batch, generator: Generator) -> Tensor:
        seen, original, simulated, suspected, healthy = batch
        output = self.predictor.network(seen, generator)
        loss = self.objective(output, original, healthy).mean() / healthy[0].numel()
        positive, negative = simulated.maximum(self.suspect_weight * suspected), healthy * (1 - simulated)
        cross_entropy = (positive + negative) * softplus(output.lesion_logit) - positive * output.lesion_logit
        return loss + self.settings.lesions.head_weight * cross_entropy.mean()
