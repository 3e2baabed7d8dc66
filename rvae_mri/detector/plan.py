"""Settling the settings that were left to the device and the scans, and who is held out."""

import math
from collections.abc import Mapping
from pathlib import Path
from statistics import median
from typing import Any

import torch

from rvae_mri.config import PLANES, Settings, load_settings, override
from rvae_mri.contrasts import CONTRASTS, signatures
from rvae_mri.errors import SettingsError
from rvae_mri.files import digest
from rvae_mri.model.divergences import Divergence
from rvae_mri.progress import log
from rvae_mri.recipes.roster import Roster
from rvae_mri.study import Study, Subject

MOST_ANISOTROPY = 1.5
PAPER_EPOCHS = 400
PAPER_MEDIAN = (7, 7, 1)
BRAIN_VOXELS_A_STEP = 4000
STEP_RANGE = (1500, 6000)
FEWEST_STEPS = 300
FINE_TUNING_SHARE = 1 / 3


def requested(
    source: Settings | str | Path | None,
    overrides: Mapping[str, Any],
    start: Settings | None,
    device: torch.device,
) -> Settings:
    """The settings as asked for, checked before any scan is read. `start` is the model to fine-tune."""
    if start:
        settings = fine_tuning_settings(source, overrides, start, device)
    else:
        settings = starting_settings(source, overrides, device)
    objective = settings.objective
    if objective.beta != "auto":
        Divergence(objective.divergence, objective.beta)
    elif objective.divergence == "kl":
        raise SettingsError("The kl divergence has no exponent to search for. Set beta = 0.")
    return settings


def is_undertrained(settings: Settings) -> bool:
    return int(settings.training.steps) < FEWEST_STEPS


def starting_settings(
    source: Settings | str | Path | None, overrides: Mapping[str, Any], device: torch.device
) -> Settings:
    if source is None and device.type == "cpu":
        log.info("No GPU is in use, so the preset is `cpu`: a smaller network and batch.")
    if isinstance(source, Settings):
        settings = override(source, overrides)
    else:
        settings = load_settings(source or ("cpu" if device.type == "cpu" else "default"), overrides)
    if settings.outliers.kinds and settings.network.kind != "larsen":
        raise SettingsError("outliers.kinds is for the larsen network; multiscale simulates its own lesions.")
    return settings


def fine_tuning_settings(
    source: Settings | str | Path | None, overrides: Mapping[str, Any], start: Settings, device: torch.device
) -> Settings:
    """The starting model's settings on a shorter schedule, unless others are given that fit its weights.

    The median filter is derived again, since the new cohort's lesions may be of another size.
    """
    if source is None:
        steps = math.ceil(int(start.training.steps) * FINE_TUNING_SHARE)
        source = override(start, {"training.steps": steps, "holdout": 0, "median_voxels": "auto"})
    settings = starting_settings(source, overrides, device)
    if not settings.preparation.contrasts:
        settings = override(settings, {"contrasts": start.preparation.contrasts})
    fixed = {
        "network": (settings.network, start.network),
        "contrasts": (settings.preparation.contrasts, start.preparation.contrasts),
        "field_of_view": (settings.preparation.field_of_view, start.preparation.field_of_view),
        "likelihood": (settings.objective.likelihood, start.objective.likelihood),
    }
    if clashes := [
        f"{name} is {old} there but {new} here" for name, (new, old) in fixed.items() if new != old
    ]:
        raise SettingsError(f"These settings do not fit the starting model: {'; '.join(clashes)}.")
    return settings


def split_people(study: Study, holdout: float, seed: int) -> tuple[list[Subject], list[Subject]]:
    """Those to train on and those to hold out. All visits of a person stay together."""
    people = sorted({subject.person for subject in study}, key=lambda person: digest(seed, person))
    count = max(round(holdout * len(people)), 1) if holdout else 0
    if count >= len(people):
        raise SettingsError(f"Holding out {holdout:g} of {len(people)} people leaves nobody to train on.")
    held = set(people[:count])
    return [s for s in study if s.person not in held], [s for s in study if s.person in held]


def derive(settings: Settings, roster: Roster) -> tuple[Settings, list[str]]:
    """Replace each `auto` that can be settled before training, and say with what."""
    spacing_mm, contrasts = settings.preparation.spacing_mm, settings.preparation.contrasts
    assert spacing_mm != "auto"
    brain_mm3 = median(roster.brain_voxels) * math.prod(spacing_mm)
    paper = settings.network.kind == "larsen"
    derived: dict[str, Any] = {
        "lesions.polarity": "bright" if any(CONTRASTS[name].bright > 0 for name in contrasts) else "dark",
        "scoring.planes": ("axial",) if paper else _planes(spacing_mm, settings.preparation.slices),
        "training.steps": _paper_steps(settings, roster) if paper else _steps(roster),
    }
    if paper:
        derived["scoring.median_voxels"] = PAPER_MEDIAN
    else:
        brain_radius_mm = (brain_mm3 * 3 / (4 * math.pi)) ** (1 / 3)
        derived["lesions.radius_mm"] = (round(1.5 * min(spacing_mm), 1), round(brain_radius_mm / 2, 1))
    tree = settings.model_dump()
    derived = {key: v for key, v in derived.items() if tree[key.split(".")[0]][key.split(".")[1]] == "auto"}
    settings = override(settings, derived)
    if not signatures(contrasts, settings.lesions.polarity):
        raise SettingsError(
            f"Bright lesions do not show in {', '.join(contrasts)}. Set lesions.polarity=dark."
        )
    return settings, [note(key, value) for key, value in derived.items()]


def _planes(spacing_mm: tuple[float, ...], slices: int | str) -> tuple[str, ...]:
    """Those with nearly square pixels: all three for isotropic scans, the acquired one for thick slices."""
    if slices != "all":
        return ("axial",)
    pixels = [[mm for axis, mm in enumerate(spacing_mm) if axis != plane] for plane in range(3)]
    stretch = [max(pixel) / min(pixel) for pixel in pixels]
    limit = max(MOST_ANISOTROPY, min(stretch))
    return tuple(name for name, ratio in zip(PLANES, stretch, strict=True) if ratio <= limit)


def _steps(roster: Roster) -> int:
    steps = int(round(sum(roster.brain_voxels) / BRAIN_VOXELS_A_STEP, -2))
    return min(max(steps, STEP_RANGE[0]), STEP_RANGE[1])


def _paper_steps(settings: Settings, roster: Roster) -> int:
    slices = sum(roster.voxels) // int(settings.preparation.field_of_view) ** 2
    return math.ceil(PAPER_EPOCHS * slices / settings.training.batch_size)


def note(key: str, value: object) -> str:
    return f"From the scans: {key} = {', '.join(map(str, value)) if isinstance(value, tuple) else value}"
