"""The cohort's maps on the template's grid, for group statistics."""

from pathlib import Path

import numpy as np

from rvae_mri.geometry import Volume
from rvae_mri.outputs.destination import exclusive
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.parallel import parallel_map
from rvae_mri.progress import log
from rvae_mri.study import Source, read_volume, write_volume


def write_frequency(folder: ResultFolder, workers: int | None = None) -> None:
    """At each voxel, the number of subjects analysed there, and the share of those with a lesion.

    Dividing by the whole cohort would count a subject whose scan misses a voxel as healthy there.
    """
    with exclusive(folder.root, "frequency"):
        _write_frequency(folder, workers)


def _write_frequency(folder: ResultFolder, workers: int | None) -> None:
    done = [folder.template_files(r.subject) for r in folder.records() if r.status == "ok"]
    cohort = [files for files in done if files["mask"].exists() and files["region"].exists()]
    if not cohort:
        return
    if len(cohort) < len(done):
        log.warning("The frequency map leaves out %d subjects with no MNI maps.", len(done) - len(cohort))
    maps = parallel_map(_mask_and_region, cohort, workers)
    lesions, coverage = next(maps)
    for mask, region in maps:
        np.add(lesions.data, mask.data, out=lesions.data)
        np.add(coverage.data, region.data, out=coverage.data)
    write_volume(folder.coverage_file, coverage)
    write_volume(folder.frequency_file, lesions.holding(lesions.data / np.maximum(coverage.data, 1)))


def _mask_and_region(files: dict[str, Path]) -> tuple[Volume, Volume]:
    return read_volume(Source(files["mask"])), read_volume(Source(files["region"]))
