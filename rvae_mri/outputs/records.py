"""What an output folder remembers: `run.json` of the whole, and a record beside each subject's maps."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from rvae_mri.files import digest, file_digest
from rvae_mri.inference.load import Lesion, RegionLoad
from rvae_mri.model_card import ModelCard

FORMAT_VERSION = 2


class Stamp(NamedTuple):
    """How a file was when it was written."""

    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> Self:
        return cls(path.stat().st_size, file_digest(path))

    def fits(self, path: Path, *, quickly: bool = False) -> bool:
        """Quickly is by the size alone."""
        return path.is_file() and path.stat().st_size == self.size and (quickly or self == self.of(path))


class Options(NamedTuple):
    """What is made of the heatmaps. It holds for the whole folder, until a command changes it."""

    threshold: float | None = None  # None is the model's own
    space: str = "native"  # or mni, t1 or mni,t1
    atlas: str = ""  # a digest of its labels and names


class Correction(NamedTuple):
    """A mask that the user corrected. All is empty where there is none."""

    file: str = ""
    version: str = ""  # its digest
    fault: str = ""  # the message, if it cannot be used

    @property
    def key(self) -> tuple[str, str]:
        return self.file, self.version

    @property
    def in_force(self) -> bool:
        return bool(self.file) and not self.fault

    def refused(self, why: str) -> "Correction":
        what = (
            f"{self.file} is not used" if self.file else "The figures are still those of a deleted correction"
        )
        return self._replace(fault=f"{what}: {why}.")


class Record(BaseModel):
    """Format 1 lacks some fields, which then have their defaults."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: Literal[1, 2] = 2

    def changed(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)

    def text(self) -> str:
        return json.dumps(self.model_dump() | {"format_version": FORMAT_VERSION}, indent=1)


class RunRecord(Record):
    """The options, and what the report needs to know of the model, whose own folder may be elsewhere."""

    model: str  # its fingerprint
    threshold: float  # the model's own, whatever the masks were made with
    settings: dict[str, Any]
    versions: dict[str, str] = {}
    training_subjects: int = 0
    steps: tuple[int, ...] = ()  # the training curve
    losses: tuple[float, ...] = ()
    notes: tuple[str, ...] = ()
    request: str = ""  # the same for models that were trained alike
    options: Options | None = None
    split: str = ""  # the column that the group maps are split by
    study: str = ""  # the first study here, under which a browser keeps the report's decisions

    @classmethod
    def of(cls, card: ModelCard, options: Options, study: str, split: str) -> Self:
        return cls(
            model=card.fingerprint,
            threshold=card.threshold,
            settings=card.settings.model_dump(mode="json"),
            versions=card.versions,
            training_subjects=card.training.subject_count,
            steps=card.training.steps,
            losses=card.training.losses,
            notes=card.training.notes,
            request=request_key(card),
            options=options,
            study=study,
            split=split,
        )

    @property
    def mask_threshold(self) -> float:
        return (
            self.threshold if not self.options or self.options.threshold is None else self.options.threshold
        )


class SubjectRecord(Record):
    """One subject's outcome. After a failure it still describes the earlier maps, which are kept."""

    subject: str
    status: Literal["ok", "failed"]
    model: str  # its fingerprint
    message: str = ""
    study: str = ""  # the same for all results of a study, wherever that moves
    study_name: str = ""
    origin: str = ""  # a digest of the study's path
    key: str = ""  # of the scans: the heatmap stays good while this and the model are unchanged
    prepared: str = ""  # the name of its entry in the cache
    reference: str = ""  # the contrast on whose grid the maps lie
    contrasts: tuple[str, ...] = ()  # those that were used
    scan_path: str = ""  # of the reference, from the study's folder, if a viewer can open it
    reference_digest: str = ""  # of that scan, so that evaluation notices when it has changed
    scan_digests: tuple[str, ...] = ()  # of every contrast
    voxels_digest: str = ""
    motions: dict[str, list[list[float]]] = {}  # from each registered contrast's world to the reference's
    threshold: float | None = None
    trained_on: bool | None = None  # whether this person's scans trained the model
    flags: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    study_notes: tuple[str, ...] = ()  # those of the notes that say which files were chosen
    columns: dict[str, str] = {}  # person, session, site and the manifest's own columns
    measures: dict[str, float] = {}  # further numbers for the table, such as the brain's volume
    atlas: str = ""  # a digest of the atlas that named the lesions' regions
    space: str = "native"
    doubt: float | None = None
    automatic_ml: float | None = None
    correction: Correction = Correction()  # the next three are of it, if it is in force
    lesions: tuple[Lesion, ...] = ()
    kinds_ml: dict[str, float] = {}
    regions: tuple[RegionLoad, ...] = ()
    files: dict[str, Stamp] = {}  # by name, those beside the record that are ours

    def vouches_for(self, path: Path) -> bool:
        return path.name in self.files and self.files[path.name].fits(path)

    def without_kinds(self) -> Self:
        """For maps of format 1, which do not tell bright from dark."""
        return self.changed(kinds_ml={}, lesions=tuple(replace(lesion, kind="") for lesion in self.lesions))

    @property
    def spaces(self) -> list[str]:
        return self.space.split(",")

    @property
    def edited(self) -> bool:
        return self.correction.in_force

    @property
    def study_key(self) -> str:
        return self.study or self.origin

    @property
    def finished(self) -> bool:
        """Whether there are maps, on show or not."""
        return self.status == "ok" or bool(self.files)

    @property
    def lesion_volume_ml(self) -> float:
        return sum((lesion.volume_ml for lesion in self.lesions), 0.0)

    @property
    def automatic_volume_ml(self) -> float:
        return self.lesion_volume_ml if self.automatic_ml is None else self.automatic_ml


def read_record[R: Record](path: Path, kind: type[R]) -> R | None:
    """None if it is absent, damaged or of a newer format."""
    try:
        return kind.model_validate(json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def is_newer(path: Path) -> bool:
    try:
        return json.loads(path.read_bytes())["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError):
        return False


def request_key(card: ModelCard) -> str:
    return digest(card.training.requested, card.training.started_from)


def results_key(records: list[SubjectRecord]) -> str:
    """Changes whenever the maps behind these records do."""
    return digest([(r.subject, r.status, r.model, r.key, r.threshold) for r in records])
