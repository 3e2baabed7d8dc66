"""Scoring each subject of an output folder, on threads or in other processes."""

from collections.abc import Collection, Iterator
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rvae_mri.errors import SubjectError
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.parallel import each_subject
from rvae_mri.progress import stage
from rvae_mri.report.layers import write_outline
from rvae_mri.scoring.baseline import CUBES
from rvae_mri.scoring.pooling import CohortScores
from rvae_mri.scoring.subject import Case, Cubes, SubjectScores, read_maps, score_subject
from rvae_mri.study import read_volume

CHOOSING_SUBJECTS = 32


class Job(NamedTuple):
    """All that scoring one subject takes, and little enough to send to another process."""

    case: Case
    root: Path
    detected: tuple[str, str] | None  # the record's reference contrast, and the digest of that scan


def score_each(
    jobs: list[Job], contrasts: list[str], workers: int | None, pool: Executor | None
) -> Iterator[tuple[Job, SubjectScores | SubjectError]]:
    """In order. In a large cohort, subjects from all along it choose the baselines' cubes for the rest."""
    cubes: dict[str, Collection[int]] = dict.fromkeys(contrasts, CUBES)
    tried, trial, step = {}, CohortScores(), len(jobs) // CHOOSING_SUBJECTS
    choosing = jobs[::step] if step > 1 else []
    for job, outcome in each_subject(partial(_score, cubes), choosing, workers, pool=pool):
        if not isinstance(outcome, SubjectError):
            tried[job.case.subject.id] = outcome
            trial.add(job.case.subject.person, outcome)
    left = [job for job in jobs if job.case.subject.id not in tried]
    rest = each_subject(partial(_score, cubes | trial.best_cubes()), left, workers, pool=pool)
    for job in jobs:
        yield (job, tried.pop(job.case.subject.id)) if job.case.subject.id in tried else next(rest)


def _score(cubes: Cubes, job: Job) -> SubjectScores:
    case, subject, folder = job.case, job.case.subject, ResultFolder(job.root)
    reference, digest = job.detected or ("", "")
    with stage("reading"):
        if reference in subject.images and digest != subject.images[reference].digest():
            raise SubjectError(f"{subject.images[reference].path} has changed since detection. Detect again.")
        maps = read_maps({name: folder.map_file(subject.id, name) for name in ("heatmap", "mask", "region")})
        truth, ignored = case.truth(maps["heatmap"].grid)
        scans = {
            name: read_volume(source, writable=False)
            for name, source in subject.images.items()
            if name == reference and name in cubes
        }
    with stage("filtering"):
        baselines = case.baselines(cubes, scans, maps["region"])
    with stage("metrics"):
        heatmap, analysed = maps["heatmap"].data, maps["region"].data
        scores = score_subject(heatmap, maps["mask"], analysed, truth, ignored, baselines)
    if job.detected:
        with stage("report"):
            write_outline(folder.layer_file(subject.id, "truth"), maps["mask"].holding(truth))
    return scores
