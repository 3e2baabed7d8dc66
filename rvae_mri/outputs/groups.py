"""The cohort's maps on the template's grid, for group statistics."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial, reduce
from pathlib import Path

import numpy as np

from rvae_mri.errors import SettingsError
from rvae_mri.geometry import Volume
from rvae_mri.outputs.destination import exclusive
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.outputs.records import SubjectRecord
from rvae_mri.parallel import parallel_map
from rvae_mri.progress import log
from rvae_mri.study import Source, read_volume, write_volume
from rvae_mri.study.review import Review, read_reviews

MOST_GROUPS = 30


def remember_split(folder: ResultFolder, column: str) -> None:
    """Ask for a pair of maps for each value of a manifest's column, or with "none" for no such maps."""
    run, records = folder.read_run(), folder.records()
    if column != "none":
        known = sorted({name for record in records for name, value in record.columns.items() if value})
        if column not in known:
            raise SettingsError(f"There is no column {column!r} to split by. Choose from {', '.join(known)}.")
        if not any(_is_in_template(folder, record) for record in records):
            raise SettingsError("--split is for the frequency maps. First run or detect with --space mni.")
        if (count := len(_by_column(records, column))) > MOST_GROUPS:
            raise SettingsError(f"{column!r} has {count} values. Split by a column of up to {MOST_GROUPS}.")
    folder.write_run(run.changed(split="" if column == "none" else column))


def write_frequency(folder: ResultFolder, workers: int | None = None) -> None:
    """At each voxel, the number of people analysed there, and the share of those with a lesion.

    Dividing by the whole cohort would count a person whose scan misses a voxel as healthy there.
    """
    with exclusive(folder.root, "frequency"):
        reviews, column = read_reviews(folder.review_file), folder.read_run().split
        records = folder.records() if folder.has_template_files() else []
        done = [record for record in records if record.status == "ok"]
        done = [record for record in done if reviews.get(record.subject, Review()).decision != "reject"]
        cohort = [record for record in done if _is_in_template(folder, record)]
        folder.clear_groups()
        if not cohort:
            return
        if len(cohort) < len(done):
            log.warning("The frequency map leaves out %d subjects with no MNI maps.", len(done) - len(cohort))
        _write_group(folder, cohort, folder.frequency_file, folder.coverage_file, workers)
        for value, group in _by_column(cohort, column).items():
            _write_group(folder, group, *folder.group_files(f"{column}-{value}"), workers)


def _is_in_template(folder: ResultFolder, record: SubjectRecord) -> bool:
    return all(folder.template_files(record.subject)[name].exists() for name in ("mask", "region"))


def _by_column(records: Iterable[SubjectRecord], column: str) -> dict[str, list[SubjectRecord]]:
    """Values that differ only in case are one group, as on many disks they would be one file."""
    groups = defaultdict(list)
    for record in records:
        if value := record.columns.get(column):
            groups[value.lower()].append(record)
    return groups


def _write_group(
    folder: ResultFolder, records: list[SubjectRecord], frequency: Path, coverage: Path, workers: int | None
) -> None:
    people = defaultdict(list)
    for record in records:
        people[record.study_key, record.columns.get("person") or record.subject].append(record.subject)
    maps = parallel_map(partial(_lesions_and_analysed, folder), people.values(), workers)
    lesions, analysed = next(maps)
    for mask, region in maps:
        np.add(lesions.data, mask.data, out=lesions.data)
        np.add(analysed.data, region.data, out=analysed.data)
    write_volume(coverage, analysed)
    write_volume(frequency, lesions.holding(lesions.data / np.maximum(analysed.data, 1)))


def _lesions_and_analysed(folder: ResultFolder, visits: list[str]) -> tuple[Volume, Volume]:
    """In any of a person's visits. What a correction marks was looked at, even outside the region."""

    def either(one: Volume, other: Volume) -> Volume:
        return one.holding(np.maximum(one.data, other.data))

    mask, region = (
        reduce(either, (read_volume(Source(folder.template_files(visit)[name])) for visit in visits))
        for name in ("mask", "region")
    )
    return mask, either(region, mask)
