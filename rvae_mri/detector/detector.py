"""A trained model, with all that it needs to turn a subject into maps."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from threading import Semaphore
from typing import Any, Self

import numpy as np
import torch
from nibabel import Nifti1Image
from nibabel.spatialimages import SpatialImage

from rvae_mri.config import Settings
from rvae_mri.contrasts import CONTRASTS
from rvae_mri.detector.weights import read_weights, write_model
from rvae_mri.geometry import Array, Volume
from rvae_mri.inference.doubt import doubt
from rvae_mri.inference.lesions import measure_load
from rvae_mri.inference.load import Lesion
from rvae_mri.inference.mask import lesion_kinds, lesion_mask
from rvae_mri.inference.places import Places, sides_known
from rvae_mri.inference.zones import find_zones
from rvae_mri.model_card import UNDERTRAINED, ModelCard, TrainingRecord
from rvae_mri.prepare import Prepared, prepare
from rvae_mri.prepare.quality import unlike_cohort
from rvae_mri.progress import stage
from rvae_mri.recipes import METHODS, Method
from rvae_mri.recipes.scan import Scan
from rvae_mri.study import Subject, to_image
from rvae_mri.study.given import subject_of
from rvae_mri.training.devices import enough_memory, resolve_device

_GPU_TURNS = Semaphore(2)  # more threads than this would only fill the card's memory


@dataclass(frozen=True)
class Detection:
    """One subject's maps, on the grid of its input reference contrast. `flags` are reasons to doubt them."""

    volumes: dict[str, Volume]
    flags: tuple[str, ...]
    notes: tuple[str, ...]
    places: Places
    threshold: float
    measures: dict[str, float]

    @cached_property
    def lesions(self) -> list[Lesion]:
        """The rows of `lesions.csv`, largest first. `pandas.DataFrame` takes them as they are."""
        kinds, heatmap = self.volumes["kinds"], self.volumes["heatmap"]
        return list(measure_load(kinds, heatmap, self.places, sided=sides_known(self.flags)).lesions)

    @cached_property
    def doubt(self) -> float:
        return doubt(self.volumes, self.threshold, self.measures)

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
        self,
        subject: Subject | Mapping[str, SpatialImage | str | Path],
        *,
        threshold: float | None = None,
        cache: str | Path | None = None,
    ) -> Detection:
        """Prepare the subject as the training cohort was, and map its lesions.

        In the place of a study's subject it takes nibabel images or paths, by contrast or as "brain_mask".
        """
        subject = subject if isinstance(subject, Subject) else subject_of(subject)
        threshold = self.card.threshold_for(threshold)
        prepared = prepare(
            subject, self.settings.preparation, Path(cache) if cache else None, str(self.device)
        )
        return self.detect_prepared(prepared, threshold=threshold)

    def detect_prepared(self, prepared: Prepared, *, threshold: float | None = None) -> Detection:
        threshold = self.card.threshold_for(threshold)
        turn = _GPU_TURNS if self.device.type == "cuda" else nullcontext()
        with turn, stage("inference"), enough_memory("Use --device cpu, or train with a coarser spacing_mm."):
            healthy, heat, darker, places = self._predict(prepared)
        with stage("filtering"):
            scores, region = prepared.to_input(heat), prepared.region.data.astype(np.uint8)
            mask = lesion_mask(scores, prepared.region, threshold)
            dark = (prepared.to_input(darker).data > 0) if darker.max() > 0 else False
            polarity = scores.holding(region + dark)  # `BRIGHT` in the region, or one more, `DARK`
            volumes = {
                "heatmap": scores,
                "mask": mask,
                "kinds": lesion_kinds(mask, polarity),
                "polarity": polarity,
                "reconstruction": prepared.to_scan(healthy),
                "region": scores.holding(region),
            }
        flags = (*prepared.flags, *unlike_cohort(prepared, self.training.profile))
        flags += _missed_kinds(prepared.contrasts, self.settings.lesions.polarity)
        flags += (UNDERTRAINED,) * self.training.undertrained
        return Detection(volumes, flags, prepared.notes, places, threshold, prepared.measures)

    def _predict(self, prepared: Prepared) -> tuple[Array, Array, Array, Places]:
        """Nothing is left on the device."""
        maps = self.method.maps(prepared)
        healthy, heat, darker = (part.cpu().numpy() for part in (maps.healthy, maps.heat, maps.darker))
        return healthy, heat, darker, locate(prepared, self.settings, maps.scan)


def _missed_kinds(contrasts: tuple[str, ...], polarity: str) -> tuple[str, ...]:
    """A flag where an empty mask says little. ADC alone always gets it: only raised values are sought."""
    expected = polarity != "dark" or contrasts == ("adc",)
    if expected and not any(CONTRASTS[name].bright > 0 for name in contrasts):
        return (f"too few contrasts (recent stroke and oedema may be missed on {' and '.join(contrasts)})",)
    return ()


def locate(prepared: Prepared, settings: Settings, scan: Scan | None = None) -> Places:
    """The subject's zones, which take no network."""
    scan = scan or Scan(prepared, settings.evidence, torch.device("cpu"))
    ventricles = scan.halving.pick(scan.ventricles) > 0.5
    return Places(prepared.anatomy, find_zones(scan.halving.grid, scan.positions_mm, ventricles))
