"""The default method: a VAE that knows anatomy learns to remove lesions, and decides with the evidence."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor
from torch.nn.functional import avg_pool2d, interpolate, softplus

from rvae_mri import filters
from rvae_mri.config import PLANES, Settings
from rvae_mri.errors import SettingsError
from rvae_mri.geometry import Array
from rvae_mri.inference.prediction import Prediction, Predictor
from rvae_mri.model.likelihoods import Likelihood
from rvae_mri.model.multiscale import STRIDE, Multiscale
from rvae_mri.model.objective import Objective
from rvae_mri.prepare import Prepared
from rvae_mri.recipes import examples, hemispheres
from rvae_mri.recipes.batches import LesionBatch, make_batch
from rvae_mri.recipes.decision import THRESHOLD, decide
from rvae_mri.recipes.evidence import Evidence, Witness, witnesses
from rvae_mri.recipes.examples import KINDS, SLICES, Patches
from rvae_mri.recipes.method import Maps, Method
from rvae_mri.recipes.painting import LesionPainter
from rvae_mri.recipes.residual import either_kind, excess
from rvae_mri.recipes.scan import Scan
from rvae_mri.training.beta import Probe, beta_unit

MOST_ANISOTROPY = 1.5
STEPS_A_SUBJECT, STEP_RANGE = 150, (1500, 6000)
FEWEST_FOR_USUAL = 3
"""The median of fewer subjects would be one person's brain, and says no more than the mirror."""
CLEAR_EXCESS = 0.3
"""Past about this share of the tissue's intensity, a larger residual is no more evidence of a lesion."""


class DefaultMethod(Method[Patches, LesionBatch]):
    trust = 0.5
    """Of a suspected real lesion in the lesion head's loss, beside a simulated one."""

    def __init__(self, settings: Settings, device: torch.device):
        self._contrasts, lesions = settings.preparation.contrasts, settings.lesions
        super().__init__(settings, device)
        assert lesions.radius_mm != "auto"
        self._paint = LesionPainter(
            self._contrasts, lesions.polarity, lesions.radius_mm, lesions.simulated_fraction, device
        )

    @property
    def threshold(self) -> float | None:
        return THRESHOLD if self.settings.network.anatomy and self.settings.has_head else None

    @property
    def beta_candidates(self) -> tuple[float, ...]:
        return (0.025, 0.05, 0.1, 0.2) if self.settings.objective.per == "element" else ()

    @classmethod
    def defaults(cls, settings: Settings, voxel_sizes_mm: Array) -> dict[str, Any]:
        if settings.outliers.kinds:
            raise SettingsError(
                "outliers.kinds is for the larsen network; multiscale paints its own lesions."
            )
        planes = {_square_planes(size_mm.tolist())[-1] for size_mm in voxel_sizes_mm}  # axial, if it suits
        whole = settings.preparation.slices == "all"
        return {
            "scoring.planes": tuple(PLANES[plane] for plane in sorted(planes)) if whole else ("axial",),
            "scoring.median_voxels": tuple(filters.neighbourhood(np.median(voxel_sizes_mm, 0).tolist())),
            "lesions.radius_mm": (1.5, 35.0),
            "training.steps": int(np.clip(STEPS_A_SUBJECT * len(voxel_sizes_mm), *STEP_RANGE)),
        }

    def build(self, likelihood: Likelihood) -> Predictor:
        shape, count = self.settings.network, len(self._contrasts)
        context, logits = (examples.context_channels(count), len(KINDS)) if shape.anatomy else (0, 1)
        network = Multiscale(
            count, SLICES, likelihood.parameter_count, shape.width, shape.latent, context, logits
        )
        usual = torch.zeros(len(KINDS) * count * np.prod(hemispheres.SHAPE).item())
        network.register_buffer("usual", usual, persistent=shape.anatomy)  # saved with the weights
        return Predictor(network, likelihood, SLICES, STRIDE, self.settings.training.precision)

    def describe(self, prepared: Prepared) -> dict[Any, Tensor]:
        found = self._witnesses(self._scan(prepared)).items()
        return {(kind, witness.contrasts[0]): witness.peaks for kind, witness in found}

    def survey(self, descriptions: Iterable[dict[Any, Tensor]]) -> None:
        """What is usual at each place: the median, over all hemispheres, of the highest z near it."""
        peaks: dict[tuple[str, str], list[Tensor]] = defaultdict(list)
        for description in descriptions:
            for key, table in description.items():
                peaks[key].append(table)
        for key, tables in peaks.items():
            if len(tables) >= FEWEST_FOR_USUAL:
                self._usual(*key).copy_(torch.cat(tables).median(0).values)

    def patches(self, prepared: Prepared, count: int, generator: Generator) -> Patches:
        scan = self._scan(prepared)
        evidence = self.evidence(scan)
        labels, planes = self.labels(prepared, scan, evidence), self._planes(prepared)
        return examples.cut_patches(scan, evidence, labels, planes, self.settings, count, generator)

    def labels(self, prepared: Prepared, scan: Scan, evidence: dict[str, Evidence]) -> tuple[Tensor, Tensor]:
        """π and w of `LesionBatch`."""
        return examples.suspects(scan, evidence, self.settings)

    def evidence(self, scan: Scan) -> dict[str, Evidence]:
        """For the first kind that is sought, and for the other if there can be any."""
        first, *others = self._witnesses(scan).items()
        found = [first, *((kind, witness) for kind, witness in others if not witness.is_blank)]
        return {kind: witness.evidence(self._usual(kind, witness.contrasts[0])) for kind, witness in found}

    def batch(self, patches: Patches, generator: Generator) -> LesionBatch:
        return make_batch(patches, self._paint, self.settings, generator)

    def loss(self, batch: LesionBatch, objective: Objective, generator: Generator) -> Tensor:
        """(Σ w D(x, decoder(z)) + kl_weight · KL) / pixels + head_weight · `head_loss`."""
        output = self.network(batch.painted, generator)
        weight = batch.weight * batch.present
        elbo = objective(output, batch.original, weight).mean() / batch.weight[0].numel()
        return elbo + self.settings.lesions.head_weight * head_loss(output.lesion_logit, batch, self.trust)

    def probe(self, batch: LesionBatch, objective: Objective) -> Probe:
        """This prior makes texture and no anatomy, so its fake outliers are the simulated lesions, and their
        reconstructions should pass for the patches that were painted on."""
        parts = batch.painted.split(self.settings.training.batch_size)
        parameters = torch.cat([self.network(part).parameters for part in parts])
        likelihood, weight = objective.likelihood, batch.weight * batch.present
        unit = beta_unit(likelihood.log_density(parameters, batch.original) * weight, objective)
        return Probe(likelihood.mean(parameters) * weight, batch.original * weight, unit)

    def maps(self, prepared: Prepared) -> Maps:
        scan, anatomy = self._scan(prepared), self.settings.network.anatomy
        evidence = self.evidence(scan) if anatomy else {}
        seen = self._predicted(scan, evidence, self._planes(prepared))
        scores = self._decided(scan, evidence, seen.lesion) if self.threshold else self._filtered(scan, seen)
        return Maps(seen.healthy[0], *scores, scan)

    def _predicted(self, scan: Scan, evidence: dict[str, Evidence], planes: list[int]) -> Prediction:
        """Of the subject's own contrasts. The network's large inputs are freed before the decision."""
        images = examples.stacked(scan, scan.images, self._contrasts)
        context = examples.context_of(scan, evidence, self._contrasts).beside(images, 0) if evidence else None
        healthy, lesion = self.predictor(images, planes, context)
        return Prediction(healthy[[self._contrasts.index(name) for name in scan.images]], lesion)

    def _decided(self, scan: Scan, evidence: dict[str, Evidence], heads: Tensor) -> tuple[Tensor, Tensor]:
        """Where the subject's contrasts show one kind of lesion only, the other looks like it too."""
        alike = heads.amax(0) if len(witnesses(scan)) == 1 else None
        by_kind = {kind: heads[KINDS.index(kind)] if alike is None else alike for kind in evidence}
        return either_kind(
            {k: decide(evidence[k], by_kind[k], scan, self.settings.decision) for k in evidence}
        )

    def _filtered(self, scan: Scan, seen: Prediction) -> tuple[Tensor, Tensor]:
        """The residual; with a lesion head, from 0 to 1 and high only where the two agree."""
        widths = self.settings.scoring.median_voxels
        residual = torch.stack([*scan.images.values()]) - seen.healthy
        assert widths != "auto"
        score, darker = excess(residual * scan.brain, list(scan.images), self.settings.lesions.polarity)
        if self.settings.has_head:
            score = seen.lesion[0] * torch.tanh(score / CLEAR_EXCESS)
        return filters.median(score, widths) * scan.brain, darker

    def _scan(self, prepared: Prepared) -> Scan:
        return Scan(prepared, self.settings.evidence, self.device)

    def _witnesses(self, scan: Scan) -> dict[str, Witness]:
        """Of the kinds that are sought, or else of the one that the subject's contrasts show."""
        found, polarity = witnesses(scan), self.settings.lesions.polarity
        return found if polarity == "both" else {polarity: found.get(polarity) or next(iter(found.values()))}

    def _usual(self, kind: str, contrast: str) -> Tensor:
        tables = self.network.get_buffer("usual").view(len(KINDS), -1, *hemispheres.SHAPE)
        return tables[KINDS.index(kind), self._contrasts.index(contrast)]

    def _planes(self, prepared: Prepared) -> list[int]:
        """The model's, but in a ragged cohort only those that suit this subject's voxels."""
        planes = [PLANES.index(plane) for plane in self.settings.scoring.planes]
        if not prepared.settings.is_ragged:
            return planes
        square = _square_planes(prepared.spacing_mm)
        return [plane for plane in planes if plane in square] or square[-1:]


def head_loss(logit: Tensor, batch: LesionBatch, trust: float) -> Tensor:
    """−a · max(s, trust·π) log p − w (1 − s) log(1 − p), with p = sigmoid(logit), summed over the kinds.

    a rises from 1 inside a mass to 2 in a speck. A real lesion of one kind is half a negative for the other.
    """
    simulated, suspected = batch.simulated, batch.suspected
    positive = simulated.maximum(trust * suspected)
    negative = batch.weight.maximum(suspected.flip(1) / 2) * (1 - simulated)
    if logit.shape[1] == 1:
        positive, negative = positive.amax(1, keepdim=True), negative.amin(1, keepdim=True)
    crowding = interpolate(avg_pool2d(avg_pool2d(positive, 4), 3, 1, 1), scale_factor=4.0, mode="bilinear")
    positive = positive * (1 + (1 - 2 * crowding).clamp(min=0))
    return ((positive + negative) * softplus(logit) - positive * logit).sum(1).mean()


def _square_planes(spacing_mm: Iterable[float]) -> list[int]:
    """Those with nearly square pixels: all three for isotropic scans, the acquired one for thick slices."""
    sizes = list(spacing_mm)
    pixels = [sizes[:plane] + sizes[plane + 1 :] for plane in range(3)]
    stretch = [max(pixel) / min(pixel) for pixel in pixels]
    return [plane for plane, ratio in enumerate(stretch) if ratio <= max(MOST_ANISOTROPY, min(stretch))]
