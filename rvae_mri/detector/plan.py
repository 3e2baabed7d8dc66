"""The one place where `auto` is settled: from the settings asked for and the scans' headers, a plan."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rvae_mri.config import Settings, load_settings, override
from rvae_mri.contrasts import CONTRASTS, signatures
from rvae_mri.errors import SettingsError, StudyError
from rvae_mri.files import digest
from rvae_mri.model.divergences import Divergence
from rvae_mri.model_card import flattened
from rvae_mri.prepare import resolve_preparation
from rvae_mri.prepare.spacing import voxel_sizes_mm, working_spacing_mm
from rvae_mri.progress import log
from rvae_mri.recipes import METHODS
from rvae_mri.study import Study, Subject

FEWEST_STEPS = 300
FINE_TUNING_SHARE = 1 / 3


@dataclass(frozen=True)
class Plan:
    """What will be trained, and on whom. Only `objective.beta = "auto"` is left, for a search to settle."""

    settings: Settings
    subjects: tuple[Subject, ...]
    held_out: tuple[Subject, ...]
    derived: dict[str, Any]
    """The settings that were `auto`, by dotted key."""

    @property
    def notes(self) -> tuple[str, ...]:
        shown = {k: ", ".join(map(str, v)) if isinstance(v, tuple) else v for k, v in self.derived.items()}
        return tuple(f"From the scans: {key} = {value}" for key, value in shown.items())


def make_plan(study: Study, asked: Settings, *, fine_tuning: bool = False) -> Plan:
    """A model that is fine-tuned keeps its contrasts, though the new site may lack some."""
    subjects, held_out = split_people(study, asked.holdout, asked.training.seed)
    scans = resolve_preparation(study, asked.preparation)
    settings = asked.model_copy(update={"preparation": scans})
    sizes_mm = np.array([working_spacing_mm(own, scans) for own in voxel_sizes_mm(subjects, scans.contrasts)])
    absent = [name for name in scans.contrasts if not any(name in subject.images for subject in study)]
    if absent and not fine_tuning:
        raise StudyError(
            f"No subject has a {' or '.join(absent)} scan to learn from. Choose other --contrasts."
        )
    values = METHODS[settings.network.kind].defaults(settings, sizes_mm)
    values |= {"preparation.spacing_mm": scans.spacing_mm, "lesions.polarity": _polarity(settings)}
    given = flattened(asked.model_dump())
    derived = {key: value for key, value in sorted(values.items()) if given[key] == "auto"}
    settings = override(settings, derived)
    if not signatures(scans.contrasts, settings.lesions.polarity):
        raise SettingsError(f"Bright lesions do not show in {', '.join(scans.contrasts)}. Set polarity=dark.")
    return Plan(settings, tuple(subjects), tuple(held_out), derived)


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
    return settings


def fine_tuning_settings(
    source: Settings | str | Path | None, overrides: Mapping[str, Any], start: Settings, device: torch.device
) -> Settings:
    """The starting model's settings on a shorter schedule, unless others are given that fit its weights."""
    if source is None:
        steps = math.ceil(int(start.training.steps) * FINE_TUNING_SHARE)
        source = override(start, {"training.steps": steps, "holdout": 0})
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


def split_people(study: Sequence[Subject], holdout: float, seed: int) -> tuple[list[Subject], list[Subject]]:
    """Those to train on and those to hold out. All visits of a person stay together."""
    people = sorted({subject.person for subject in study}, key=lambda person: digest(seed, person))
    count = max(round(holdout * len(people)), 1) if holdout else 0
    if count >= len(people):
        raise SettingsError(f"Holding out {holdout:g} of {len(people)} people leaves nobody to train on.")
    held = set(people[:count])
    return [s for s in study if s.person not in held], [s for s in study if s.person in held]


def _polarity(settings: Settings) -> str:
    """Both kinds where the contrasts tell them apart. A residual alone would take every sulcus for dark."""
    rows = [CONTRASTS[name] for name in settings.preparation.contrasts]
    if not any(row.bright > 0 for row in rows):
        return "dark"
    decided = settings.has_head and settings.network.anatomy
    return "both" if decided and any(row.dark < 0 for row in rows) else "bright"
