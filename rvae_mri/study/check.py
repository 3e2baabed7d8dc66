"""Everything that the headers of a study can show to be wrong, without reading a voxel."""

from dataclasses import dataclass

from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Grid
from rvae_mri.study.images import read_grid
from rvae_mri.study.source import Source
from rvae_mri.study.subjects import Study, Subject


@dataclass(frozen=True)
class SubjectCheck:
    """A subject's own notes and problems, with those of its headers. `grid` is its reference scan's."""

    subject: Subject
    grid: Grid | None
    problems: tuple[str, ...]
    notes: tuple[str, ...]


def check_study(study: Study) -> list[SubjectCheck]:
    return [_check(subject) for subject in study]


def _check(subject: Subject) -> SubjectCheck:
    reference = next(iter(subject.images), "")
    problems, notes = list(subject.problems), list(subject.notes)
    sources: dict[str, Source | None] = {**subject.images, "brain mask": subject.brain_mask}
    grids = {}
    for name, source in (sources | {"lesion mask": subject.lesion_mask}).items():
        try:
            if source:
                grids[name] = read_grid(source)
        except SubjectError as error:
            if name == "lesion mask":
                notes.append(f"Cannot be scored: {error}")
            else:
                problems.append(str(error))
    grid = grids.get(reference)
    if grid and (apart := [name for name, other in grids.items() if not grid.close_to(other)]):
        notes.append(f"On another grid than the {reference}, and resampled: {', '.join(apart)}.")
    return SubjectCheck(subject, grid, tuple(problems), tuple(notes))
