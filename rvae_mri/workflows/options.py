"""What the commands take and give."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from rvae_mri.config import Settings, load_settings, override
from rvae_mri.errors import SettingsError
from rvae_mri.model_card import ModelCard
from rvae_mri.outputs.destination import CACHE
from rvae_mri.outputs.records import SubjectRecord
from rvae_mri.progress import stage
from rvae_mri.scoring.record import Metrics
from rvae_mri.study import Study
from rvae_mri.study.subjects import require_subjects


@dataclass(frozen=True)
class Recipe:
    """What to train. With no `settings`: those of `start_from`, or else the preset that suits the device."""

    settings: Settings | str | Path | None = None
    overrides: Mapping[str, Any] | None = None
    start_from: str | Path | None = None

    @property
    def start(self) -> ModelCard | None:
        return ModelCard.read(self.start_from) if self.start_from else None

    def contrasts(self) -> tuple[str, ...]:
        """Those asked for, if any. Finding them checks most of the recipe, before torch is imported."""
        start = card.settings if (card := self.start) else load_settings()
        base = self.settings or start
        if not isinstance(base, Settings):
            base = load_settings(base, self.overrides)
        return override(base, self.overrides or {}).preparation.contrasts or start.preparation.contrasts

    def requested(self, device: str) -> Settings:
        """The settings that a training on this device starts from."""
        with stage("start-up"):
            from rvae_mri.detector.plan import requested
            from rvae_mri.training.devices import resolve_device

        start = card.settings if (card := self.start) else None
        return requested(self.settings, self.overrides or {}, start, resolve_device(device))


@dataclass(frozen=True)
class Machine:
    """What to compute with. `workers` defaults to the cores, and `cache` to a folder in the output."""

    device: str = "auto"
    workers: int | None = None
    cache: str | Path | None = None

    def cache_for(self, out: Path) -> Path:
        return Path(self.cache or out / CACHE)


@dataclass(frozen=True)
class Outputs:
    """What to make of the heatmaps. What is left as None stays as the output folder has it.

    `threshold="auto"` is the model's own. `space` is "native", "mni", "t1" or "mni,t1". `atlas` is a label
    image in MNI space, or "none".
    """

    threshold: float | Literal["auto"] | None = None
    space: str | None = None
    atlas: str | Path | None = None

    def __post_init__(self) -> None:
        value = self.threshold
        if value not in (None, "auto") and (isinstance(value, str) or not 0 <= (value or 0) < math.inf):
            raise SettingsError(f"The threshold must be auto or a number from 0 up, not {value}.")
        if not {"native", "mni", "t1"}.issuperset(self.spaces):
            raise SettingsError(f"--space takes native, mni, t1 or mni,t1, not {self.space!r}.")

    @property
    def spaces(self) -> list[str]:
        """In order. The native maps are always written, so that name stands only alone."""
        names = set() if self.space is None else {name.strip() for name in self.space.lower().split(",")}
        return sorted(names - {"native"} or names)

    @property
    def contrasts(self) -> set[str]:
        """Those whose grids get maps, besides the reference."""
        return {"t1"}.intersection(self.spaces)

    @property
    def number(self) -> float | None:
        return None if self.threshold in (None, "auto") else float(self.threshold or 0)

    @property
    def atlas_file(self) -> Path | None:
        return None if self.atlas is None or str(self.atlas) == "none" else Path(self.atlas)


@dataclass(frozen=True)
class Outcome:
    """The ids that are done, and by id why others failed, or got their maps but could not be scored."""

    done: tuple[str, ...] = ()
    failed: dict[str, str] = field(default_factory=dict)
    metrics: Metrics | None = None
    unscored: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, records: Sequence[SubjectRecord]) -> "Outcome":
        done = tuple(record.subject for record in records if record.status == "ok")
        return cls(done, {record.subject: record.message for record in records if record.status != "ok"})


def select(study: Study, subjects: Sequence[str] = (), shard: str | None = None) -> Study:
    """The named subjects, or all, and of those every Nth from number I if `shard` is "I/N"."""
    subjects = subjects.split(",") if isinstance(subjects, str) else subjects
    require_subjects(subjects, [subject.id for subject in study])
    chosen = tuple(subject for subject in study if not subjects or subject.id in subjects)
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", (shard or "0/1").strip())
    if not match or int(match[1]) >= int(match[2]):
        raise SettingsError(f"A shard is I/N with I from 0 to N-1, such as 0/4, but got {shard!r}.")
    return replace(study, subjects=chosen[int(match[1]) :: int(match[2])])


def is_writer() -> bool:
    """Whether this process writes, when torchrun has started several. Known without importing torch."""
    return "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["RANK"] == "0"
