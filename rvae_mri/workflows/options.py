"""Choices that several workflows share."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from rvae_mri.config import Settings, load_settings, override
from rvae_mri.errors import SettingsError
from rvae_mri.model_card import ModelCard
from rvae_mri.outputs.destination import CACHE


@dataclass(frozen=True)
class Recipe:
    """What to train. With no `settings`: those of `start_from`, or else the preset that suits the device."""

    settings: Settings | str | Path | None = None
    overrides: Mapping[str, Any] | None = None
    start_from: str | Path | None = None

    def contrasts(self) -> tuple[str, ...]:
        """Those asked for, if any. Finding them checks the whole recipe, before torch is imported."""
        start = ModelCard.read(self.start_from).settings if self.start_from else load_settings()
        base = self.settings or start
        if not isinstance(base, Settings):
            base = load_settings(base, self.overrides)
        return override(base, self.overrides or {}).preparation.contrasts or start.preparation.contrasts


@dataclass(frozen=True)
class Machine:
    """What to compute with. `workers` defaults to the cores, and `cache` to a folder in the output."""

    device: str = "auto"
    workers: int | None = None
    cache: Path | None = None

    def caching_in(self, out: Path) -> "Machine":
        return replace(self, cache=Path(self.cache or out / CACHE))


@dataclass(frozen=True)
class Outputs:
    """What to make of the heatmaps. Changing these never runs the network again.

    `threshold` defaults to the model's. `atlas` is a label image in MNI space.
    """

    threshold: float | None = None
    space: Literal["native", "mni"] = "native"
    atlas: Path | None = None

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 <= self.threshold < math.inf:
            raise SettingsError(f"The threshold must be a number from 0 up, not {self.threshold}.")
        if self.space not in ("native", "mni"):
            raise SettingsError(f"The space must be native or mni, not {self.space!r}.")
