"""What `report.html` shows, as plain data. No text in it should hold an absolute path."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from pathlib import PureWindowsPath
from typing import Any, Literal

from rvae_mri.study.review import Review

UNLIKE_COHORT = "unlike the training cohort"


@dataclass(frozen=True)
class Files:
    """A subject's files, with `/` between folders, and "" for those that it lacks.

    Attributes:
        scan: The reference contrast, from the study's folder. The rest are from the report's folder.
        mask: The mask to open in a viewer: the correction where there is one.
        scan_layers: From `layers.write_scan`.
        lesion_layers: From `layers.write_lesions`.
        truth_layer: From `layers.write_outline`, of the true mask.
        correction_layer: From `layers.write_outline`, of the correction.
        preview: A still picture, which is shown where there are no `scan_layers`.
    """

    scan: str = ""
    mask: str = ""
    scan_layers: str = ""
    lesion_layers: str = ""
    truth_layer: str = ""
    correction_layer: str = ""
    preview: str = ""

    def __post_init__(self) -> None:
        if absolute := [path for path in astuple(self) if PureWindowsPath(path).root]:
            raise ValueError(f"A report is passed on, so it cannot hold the absolute path {absolute[0]}.")


@dataclass(frozen=True)
class Row:
    """One subject.

    Attributes:
        numbers: By their names in `subjects.csv`. The page takes those in `document.NUMBERS`.
        reference: The contrast that the pictures show.
        sides_known: False if the scan's header does not tell left from right.
    """

    subject: str
    status: Literal["ok", "failed"] = "ok"
    message: str = ""
    flags: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    numbers: Mapping[str, Any] = field(default_factory=dict)
    threshold: float | None = None
    trained_on: bool | None = None
    edited: bool = False
    reference: str = ""
    sides_known: bool = True
    files: Files = Files()


@dataclass(frozen=True)
class Model:
    """The model behind the results.

    Attributes:
        threshold: The model's own, whatever the masks were made with.
        settings: The nested tree of settings.
        template_fit: Whether detection fitted the template to each subject.
    """

    fingerprint: str
    threshold: float
    settings: Mapping[str, Any]
    template_fit: bool
    versions: Mapping[str, str] = field(default_factory=dict)
    training_subjects: int = 0
    steps: Sequence[int] = ()
    losses: Sequence[float] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Scores:
    """The figures of a group of subjects: a heading row, then a row for each figure."""

    subject_count: int
    table: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Evaluation:
    """The comparison with true masks.

    Attributes:
        held_out: The subjects that the model was not trained on.
        left_out_count: Subjects that failed or were not scored.
        baseline_cubes: By contrast, the width in voxels of the baseline's median filter.
        curves_png: The ROC and precision-recall curves.
    """

    everyone: Scores
    held_out: Scores | None = None
    trained_on_count: int = 0
    left_out_count: int = 0
    hd95_undefined_count: int = 0
    has_intervals: bool = False
    baseline_cubes: Mapping[str, int] = field(default_factory=dict)
    notes: Sequence[str] = ()
    curves_png: bytes = b""


@dataclass(frozen=True)
class Report:
    """All that the page shows.

    Attributes:
        study_key: A digest that stays the same for one study, whatever is added to it or detected again.
            The browser keeps unsaved decisions under it.
        reviews: All of `review.csv`. Rows of subjects that are not here are written back on saving.
        notes: On the cohort as a whole.
    """

    study_key: str
    rows: Sequence[Row]
    model: Model
    reviews: Mapping[str, Review] = field(default_factory=dict)
    evaluation: Evaluation | None = None
    notes: Sequence[str] = ()


def flag_phrase(flag: str) -> str:
    """The fixed words that a flag starts with, less the subject's details in brackets."""
    return flag.partition(" (")[0]


def shared_flags(subjects: Iterable[Iterable[str]]) -> list[str]:
    """The phrases that every one of several subjects is flagged with, and which so single out no one."""
    phrases = [set(map(flag_phrase, flags)) for flags in subjects]
    counts = Counter(phrase for own in phrases for phrase in own)
    return sorted(phrase for phrase, count in counts.items() if count == len(phrases) > 1)
