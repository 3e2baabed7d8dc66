"""A trained model, with all that it needs to turn a subject into maps."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from threading import Semaphore
from typing import Any, Self

import numpy as np
import torch
from nibabel import Nifti1Image

from rvae_mri.config import Settings
from rvae_mri.detector.weights import read_weights, write_model
from rvae_mri.geometry import Volume
from rvae_mri.inference.mask import BRIGHT, lesion_kinds, lesion_mask
from rvae_mri.model_card import UNDERTRAINED, ModelCard, TrainingRecord
from rvae_mri.prepare import Prepared, prepare
from rvae_mri.prepare.quality import unlike_cohort
from rvae_mri.progress import stage
from rvae_mri.recipes import METHODS, Method
from rvae_mri.study import Subject, to_image
from rvae_mri.training.devices import enough_memory, resolve_device

_GPU_TURNS = Semaphore(2)  # more threads than this would only fill the card's memory


@dataclass(frozen=True)
class Detection:
    """One subject's maps, on the grid of its input reference contrast. `flags` are reasons to doubt them."""

    volumes: dict[str, Volume]
    flags: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def heatmap(self) -> Nifti1Image:
        return to_image(self.volumes["heatmap"])

    @property
    def mask(self) -> Nifti1Image:
        return to_image(self.volumes["mask"])

    @property
    def kinds(self) -> Nifti1Image:
        return to_image(self.volumes["kinds"])

    @property
    def reconstruction(self) -> Nifti1Image:
        return to_image(self.volumes["reconstruction"])

    @property
    def region(self) -> Nifti1Image:
        return to_image(self.volumes["region"])


@dataclass(frozen=True)
class Detector:
    """Get one from `rvae_mri.train` or `Detector.load`. It may be used from several threads at once."""

    card: ModelCard
    method: Method[Any, Any]

    @property
    def device(self) -> torch.device:
        return self.method.device

    @property
    def settings(self) -> Settings:
        return self.card.settings

    @property
    def threshold(self) -> float:
        return self.card.threshold

    @property
    def fingerprint(self) -> str:
        return self.card.fingerprint

    @property
    def training(self) -> TrainingRecord:
        return self.card.training

    def save(self, folder: str | Path) -> None:
        write_model(Path(folder), self.card, self.method.network)

    @classmethod
    def load(cls, folder: str | Path, device: str = "auto") -> Self:
        card, place = ModelCard.read(folder), resolve_device(device)
        method = METHODS[card.settings.network.kind](card.settings, place)
        read_weights(Path(folder), card, method.network)
        return cls(card, method)

    def detect(
        self, subject: Subject, *, threshold: float | None = None, cache: str | Path | None = None
    ) -> Detection:
        """Prepare the subject as the training cohort was, and map its lesions."""
        threshold = self.card.threshold_for(threshold)
        prepared = prepare(
            subject, self.settings.preparation, Path(cache) if cache else None, str(self.device)
        )
        return self.detect_prepared(prepared, threshold=threshold)

    def detect_prepared(self, prepared: Prepared, *, threshold: float | None = None) -> Detection:
        turn = _GPU_TURNS if self.device.type == "cuda" else nullcontext()
        with turn, stage("inference"), enough_memory("Use --device cpu, or train with a coarser spacing_mm."):
            healthy, heat, darker = (part.cpu().numpy() for part in self.method.maps(prepared))
        with stage("filtering"):
            scores, region = prepared.to_input(heat), prepared.region.data.astype(np.uint8)
            mask = lesion_mask(scores, prepared.region, self.card.threshold_for(threshold))
            polarity = scores.holding(
                (BRIGHT + (prepared.to_input(darker).data > 0)).astype(np.uint8) * region
            )
            volumes = {
                "heatmap": scores,
                "mask": mask,
                "kinds": lesion_kinds(mask, polarity),
                "polarity": polarity,
                "reconstruction": prepared.to_scan(healthy),
                "region": scores.holding(region),
            }
        flags = (*prepared.flags, *unlike_cohort(prepared, self.training.profile))
        return Detection(volumes, flags + (UNDERTRAINED,) * self.training.undertrained, prepared.notes)
