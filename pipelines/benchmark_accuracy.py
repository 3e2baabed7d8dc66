"""Score the presets beside baselines, a supervised ceiling and ablations, all on the same voxels.

    python pipelines/benchmark_accuracy.py STUDY OUT --methods threshold,cpu --seeds 0,1,2 [--holdout 0.32]

Each result is added to OUT/accuracy.csv, and the table printed at the end covers that whole file.
"""

import argparse
import csv
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from pipelines.accuracy.methods import METHODS, trained
from rvae_mri import Detector, Study, Subject, load_settings, load_study
from rvae_mri.config import parse_override
from rvae_mri.detector.plan import split_people
from rvae_mri.prepare import prepare, resolve_preparation
from rvae_mri.scoring.baseline import baseline_contrasts, baseline_maps
from rvae_mri.scoring.metrics import VoxelScores
from rvae_mri.scoring.overlap import dice
from rvae_mri.study import read_lesion_mask, read_volume

LABELS = ("study", "holdout", "method", "changes")
FIGURES = ("auprc", "dice", "dice_at_best_cut", "healthy_r2", "excess_removed", "flagged_ml", "train_s")


def score_detector(detector: Detector, subjects: Sequence[Subject], cache: Path) -> dict[str, float]:
    pooled, rows, removed, excess = VoxelScores(), [], 0.0, 0.0
    for subject in subjects:
        maps = detector.detect(subject, cache=cache).volumes
        grid, region = maps["region"].grid, maps["region"].data > 0
        truth = _truth(subject, maps["region"])[region]
        scan = read_volume(subject.images[detector.settings.preparation.contrasts[0]]).data[region]
        level, mask = np.median(scan), maps["mask"].data[region] > 0
        residual = scan - maps["reconstruction"].data[region]
        pooled.add(maps["heatmap"].data[region], truth)
        r2 = 1 - np.mean(residual[~truth] ** 2) / scan[~truth].var()
        rows.append((dice(mask, truth), r2, mask.sum() * grid.voxel_ml))
        removed += residual[truth].sum() / level
        excess += (scan[truth] - level).sum() / level
    means = dict(zip(("dice", "healthy_r2", "flagged_ml"), np.mean(rows, 0), strict=True))
    return _ranking(pooled) | means | {"excess_removed": removed / excess if excess else np.nan}


def score_threshold(
    study: Study, subjects: Sequence[Subject], changes: dict[str, Any], cache: Path
) -> dict[str, float]:
    """With the better of its two filters."""
    settings = resolve_preparation(study, load_settings("default", changes).preparation)
    contrast = baseline_contrasts(settings.contrasts)[0]
    pooled: dict[int, VoxelScores] = defaultdict(VoxelScores)
    for subject in subjects:
        region = prepare(subject, settings, cache).region
        truth = _truth(subject, region)[region.data]
        for cube, scores in baseline_maps(read_volume(subject.images[contrast]), contrast, region).items():
            pooled[cube].add(scores[region.data], truth)
    return max(map(_ranking, pooled.values()), key=lambda figures: figures["auprc"])


def _truth(subject: Subject, region: Any) -> Any:
    if subject.lesion_mask is None:
        raise SystemExit(f"{subject.id} has no lesion mask.")
    return read_lesion_mask(subject.lesion_mask, region.grid)[0]


def _ranking(pooled: VoxelScores) -> dict[str, float]:
    curve = pooled.curve()
    return {
        "auprc": float(curve.auprc),
        "dice_at_best_cut": float(pooled.subject_dice(curve.best_cut).mean()),
    }


def measure(study: Study, method: str, changes: dict[str, Any], device: str, cache: Path) -> dict[str, float]:
    scored = split_people(study, changes["holdout"], changes["seed"])[1] or list(study)
    if method == "threshold":
        return score_threshold(study, scored, changes, cache)
    start = time.perf_counter()
    detector = trained(study, method, changes, device, cache)
    return {"train_s": time.perf_counter() - start} | score_detector(detector, scored, cache)


def append(path: Path, row: dict[str, Any]) -> None:
    with path.open("a", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, [*LABELS, "seed", *FIGURES])
        if not file.tell():
            writer.writeheader()
        writer.writerow(row)


def print_table(path: Path) -> None:
    """Mean ± standard deviation over seeds; the latest result of each seed counts."""
    groups: dict[tuple[str, ...], dict[str, dict[str, str]]] = defaultdict(dict)
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            groups[tuple(row[name] for name in LABELS)][row["seed"]] = row
    print("|", " | ".join([*LABELS, "seeds", *FIGURES]), "|")
    for labels, runs in sorted(groups.items()):
        cells = [
            _spread([float(r[name]) for r in runs.values() if r[name] not in ("", "nan")]) for name in FIGURES
        ]
        print("|", " | ".join([*labels, str(len(runs)), *cells]), "|")


def _spread(values: list[float]) -> str:
    if len(values) < 2:
        return f"{values[0]:.3f}" if values else ""
    return f"{statistics.mean(values):.3f} ± {statistics.stdev(values):.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--methods", default=",".join(["threshold", *METHODS]), help="default: %(default)s")
    parser.add_argument("--seeds", default="0")
    parser.add_argument(
        "--holdout", type=float, default=0.0, help="score only this share, left out of training"
    )
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    methods = arguments.methods.split(",")
    if unknown := set(methods) - {"threshold", *METHODS}:
        parser.error(f"unknown methods: {', '.join(sorted(unknown))}")
    study, results = load_study(arguments.study), arguments.out / "accuracy.csv"
    arguments.out.mkdir(parents=True, exist_ok=True)
    for seed in map(int, arguments.seeds.split(",")):
        changes = dict(map(parse_override, arguments.set)) | {"holdout": arguments.holdout, "seed": seed}
        for method in methods:
            labels = (arguments.study.resolve().name, arguments.holdout, method, " ".join(arguments.set))
            figures = measure(study, method, changes, arguments.device, arguments.out / "cache")
            append(results, dict(zip(LABELS, labels, strict=True)) | {"seed": seed} | figures)
    print_table(results)


if __name__ == "__main__":
    main()
