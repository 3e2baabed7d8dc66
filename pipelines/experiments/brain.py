"""Figure 7 of the Robust VAE paper and its pixel-wise ROC: dropouts, blobs and real lesions.

Every model is the `paper` preset with another objective, trained by `rvae_mri.train` and scored on the
people that it held out.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from pipelines.experiments import figures
from pipelines.experiments.run import Case, Run, roc
from rvae_mri.config import Settings, load_settings, override
from rvae_mri.detector import Detector, train
from rvae_mri.errors import StudyError
from rvae_mri.model.objective import Objective
from rvae_mri.prepare import prepare
from rvae_mri.recipes.paper import AXIAL, residual_maps
from rvae_mri.scoring.metrics import Curve
from rvae_mri.simulate.outliers import add_outliers
from rvae_mri.simulate.synthetic import write_cohort
from rvae_mri.study import Study, load_study, read_lesion_mask

SHOWN = 6
PAPER_SIDE, SHORT_SIDE, PAPER_SUBJECTS = 128, 48, 119
HEADLINE = ("vae", "rvae_voxel")
DATASETS: dict[str, dict[str, Any]] = {
    "blobs": {"outliers.kinds": ["blobs"], "holdout": 0.1},
    "dropouts": {"outliers.kinds": ["dropout"], "lesions.polarity": "dark", "holdout": 0.1},
    "glioma": {"holdout": 0.25},
}


@dataclass(frozen=True)
class Scans:
    """The held-out subjects' slices, stacked along the last axis."""

    images: Tensor
    brain: Tensor
    truth: Tensor


def brain(run: Run) -> None:
    with tempfile.TemporaryDirectory(dir=run.out) as folder:
        cohort, cache = Path(folder, "cohort"), Path(folder, "cache")
        spacing_mm = run.pick(quick=4.0, short=3.0, full=1.5)
        write_cohort(cohort, subjects=PAPER_SUBJECTS, spacing_mm=spacing_mm, lesions="none")
        for dataset in ["blobs", "dropouts"] if run.quick else DATASETS:
            study = load_study(run.path("glioma") if dataset == "glioma" else cohort)
            # The short protocol spends its further seeds on the headline comparison.
            for seed in run.seeds if dataset == "blobs" or run.length == "full" else run.seeds[:1]:
                _compare(run, dataset, study, seed, cache)


def _compare(run: Run, dataset: str, study: Study, seed: int, cache: Path) -> None:
    settings = _settings(run, dataset, seed)
    models, fraction = _models(settings), settings.outliers.fraction if settings.outliers.kinds else 0.0
    curves, pictures = {}, {}
    headline_only = run.pick(quick=dataset == "blobs", short=seed > 0, full=False)
    for name in HEADLINE if headline_only else models:
        detector = train(study, override(settings, models[name]), device=run.device, cache=cache)
        scans, objective = held_out_scans(study, detector, cache), detector.settings.objective
        healthy = detector.method.predictor(scans.images.to(detector.device), AXIAL).healthy.cpu()
        curves[name], pictures[name] = curve_of(scans, healthy, detector.settings), healthy[0] * scans.brain
        weight = _effective_kl_weight(detector, scans)
        if name == "rvae_literal":
            models["vae_equal_kl"]["kl_weight"] = weight
        case = Case(dataset, name, objective.likelihood, float(objective.beta), fraction)
        relative = weight / settings.objective.kl_weight
        run.record(case, seed, **_metrics(scans, healthy, curves[name]), relative_kl_weight=relative)
    flat = scans.images.max() if detector.settings.lesions.polarity == "dark" else 0
    curves["flair"] = curve = curve_of(scans, torch.zeros_like(healthy) + flat, detector.settings)
    case = Case(dataset, "flair", "none", 0.0, fraction)
    run.record(case, seed, auroc=float(curve.auroc), auprc=float(curve.auprc))
    if seed == 0:
        run.save(
            figures.roc_curves(curves, f"{dataset}: brain pixels of held-out subjects"), f"{dataset}_roc"
        )
        run.save(_reconstructions(scans, pictures), f"{dataset}_reconstructions")


def _settings(run: Run, dataset: str, seed: int) -> Settings:
    settings = load_settings("paper", DATASETS[dataset] | {"seed": seed})
    if run.length == "full":
        return settings
    for_blobs, for_others = (2000, 500) if run.quick else (3000, 1000)  # a VAE is slow to learn blobs
    steps, shrink = for_blobs if dataset == "blobs" else for_others, SHORT_SIDE / PAPER_SIDE
    narrowed = {"network.width": 8, "hidden": 256, "steps": steps, "batch_size": 16, "learning_rate": 3e-3}
    coarser = {
        "field_of_view": SHORT_SIDE,
        "spacing_mm": (1.5 / shrink, 1.5 / shrink, 1.5),
        "median_voxels": (3, 3, 1),
        "kl_weight": shrink**2,  # as the data term shrinks
    }
    return override(settings, narrowed | coarser)


def _models(settings: Settings) -> dict[str, dict[str, Any]]:
    """`vae` is the control of the normalised losses, and `vae_equal_kl` that of the literal one."""
    fewer_pixels = (PAPER_SIDE / int(settings.preparation.field_of_view)) ** 2
    return {
        "vae": {"beta": 0},
        "rvae_voxel": {},
        "rvae_slice": {"beta": 2e-4 * fewer_pixels, "per": "sample"},
        "student_t": {"beta": 0, "likelihood": "student_t"},
        "rvae_literal": {"beta": 1e-5 * fewer_pixels, "per": "sample", "sigma": 1, "normalised": False},
        "vae_equal_kl": {"beta": 0, "sigma": 1},
    }


def held_out_scans(study: Study, detector: Detector, cache: Path) -> Scans:
    """With their real lesions, or with a simulated outlier in every slice."""
    settings = detector.settings
    subjects = [prepare(study[name], settings.preparation, cache) for name in detector.training.held_out]
    images = torch.cat([torch.from_numpy(each.images) for each in subjects], -1).float()
    brain = torch.cat([torch.from_numpy(each.brain) for each in subjects], -1)
    if kinds := settings.outliers.kinds:
        generator = torch.Generator().manual_seed(settings.training.seed)
        slices, masks = add_outliers(images.movedim(3, 0), brain[None].movedim(3, 0), kinds, 1, generator)
        return Scans(slices.movedim(0, 3), brain, masks.movedim(0, 3)[0])
    drawn = []
    for each in subjects:
        if each.subject.lesion_mask is None:
            raise StudyError(f"{each.subject.id} has no lesion mask to score against.")
        drawn.append(read_lesion_mask(each.subject.lesion_mask, each.grid)[0])
    return Scans(images, brain, torch.from_numpy(np.concatenate(drawn, -1)) & brain)


def curve_of(scans: Scans, healthy: Tensor, settings: Settings) -> Curve:
    scores = residual_maps(scans.images, scans.brain, healthy, settings).heat
    return roc(scores[scans.brain].numpy(), scans.truth[scans.brain].numpy())


def _metrics(scans: Scans, healthy: Tensor, curve: Curve) -> dict[str, float]:
    flair, normal = scans.images[0], scans.brain & ~scans.truth
    residual = flair - healthy[0]
    return {
        "auroc": float(curve.auroc),
        "auprc": float(curve.auprc),
        "healthy_r2": float(1 - residual[normal].square().mean() / flair[normal].var()),
        "outlier_residual": float(residual[scans.truth].mean().abs()),
    }


@torch.no_grad()
def _effective_kl_weight(detector: Detector, scans: Scans) -> float:
    slices, inside = (
        each.movedim(3, 0)[::4].to(detector.device) for each in (scans.images, scans.brain[None])
    )
    output = detector.method.network(slices)
    return Objective(detector.settings.objective).effective_kl_weight(output, slices, inside)


def _reconstructions(scans: Scans, pictures: dict[str, Tensor]) -> Figure:
    lesioned = scans.truth.any((0, 1)).nonzero()[:, 0]
    shown = lesioned[torch.linspace(0, len(lesioned) - 1, SHOWN).long()]
    volumes = {"FLAIR": scans.images[0], "Truth": scans.truth.float(), **pictures}
    rows = {name: volume[..., shown].permute(2, 1, 0).flip(1).numpy() for name, volume in volumes.items()}
    return figures.picture_rows(rows, "Held-out slices and their reconstructions", inches=1.2, white=1.5)
