"""Detection against the time that nibabel takes to read, and evaluation against scikit-learn."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import nibabel as nib
import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score
from threadpoolctl import threadpool_limits

from pipelines.speed.bench import Bench, Row
from pipelines.speed.commands import model_for, results_for, timed
from rvae_mri.geometry import Array
from rvae_mri.memory import reusing_memory
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.scoring.metrics import VoxelScores
from rvae_mri.study import Study, load_study
from rvae_mri.workflows.detect import detect_cohort
from rvae_mri.workflows.options import Machine


def compare_detection(bench: Bench, count: int) -> Iterator[Row]:
    """In a warm process, from the files to the report. nibabel reads on one core, as it does for anyone."""
    study, model = bench.study("1mm", count), model_for(bench, "1mm")

    def detect(folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=bench.work) as out:
            if failed := detect_cohort(folder, out, model, machine=Machine(bench.device)).failed:
                raise RuntimeError(f"Subjects failed: {failed}")

    detect(bench.study("1mm", 1))
    ours, _ = _clocked(lambda: detect(study))
    paths = [source.path for subject in load_study(study) for source in subject.images.values()]
    theirs, _ = _clocked(lambda: [_read(path).shape for path in paths])
    yield {
        "subjects": count,
        "detect s/subject": ours / count,
        "subjects/s": count / ours,
        "nibabel s/subject": theirs / count,
        "× nibabel": ours / theirs,
    }


def compare_evaluation(bench: Bench, count: int) -> Iterator[Row]:
    """scikit-learn scores the heatmaps only. The command also scores the baselines and lesions, and draws."""
    study, out = bench.study("thick", count), results_for(bench, "thick", count)
    command = median(timed(bench, ["evaluate", study, out])["seconds"] for _ in range(3))
    metrics = json.loads(ResultFolder(out).metrics_file.read_text())
    reading, subjects = _clocked(lambda: list(_voxels(load_study(study), ResultFolder(out))))
    theirs, expected = _clocked(lambda: _scikit_learn(subjects))
    ours, found = _clocked(lambda: _histograms(subjects))
    voxels = sum(len(scores) for scores, _ in subjects)
    comparisons = {
        "voxel metrics, in memory": (ours, theirs, found),
        "command, with reading": (
            command,
            reading + theirs,
            (metrics["voxel_auroc"], metrics["voxel_auprc"]),
        ),
    }
    for name, (seconds, reference, figures) in comparisons.items():
        yield {
            "what": name,
            "subjects": count,
            "M voxels": voxels / 1e6,
            "seconds": seconds,
            "scikit-learn s": reference,
            "speed-up": reference / seconds,
            "largest difference": float(np.abs(np.subtract(figures, expected)).max()),
        }


def _voxels(study: Study, folder: ResultFolder) -> Iterator[tuple[Array, Array]]:
    for subject in study:
        assert subject.lesion_mask
        region = _read(folder.map_file(subject.id, "region")) > 0
        yield (
            _read(folder.map_file(subject.id, "heatmap"))[region],
            _read(subject.lesion_mask.path)[region] > 0.5,
        )


def _scikit_learn(subjects: list[tuple[Array, Array]]) -> tuple[float, float]:
    scores, truth = map(np.concatenate, zip(*subjects, strict=True))
    return roc_auc_score(truth, scores), average_precision_score(truth, scores)


def _histograms(subjects: list[tuple[Array, Array]]) -> tuple[float, float]:
    pooled = VoxelScores()
    for scores, truth in subjects:
        pooled.add(scores, truth)
    curve = pooled.curve()
    return float(curve.auroc), float(curve.auprc)


def _read(path: Path) -> Array:
    return nib.Nifti1Image.from_filename(path).get_fdata(dtype=np.float32)


@reusing_memory()
def _clocked[Result](function: Callable[[], Result]) -> tuple[float, Result]:
    """Both sides get the command line's allocator, and its one thread for NumPy's products."""
    with threadpool_limits(1, "blas"):
        start = time.perf_counter()
        result = function()
        return time.perf_counter() - start, result
