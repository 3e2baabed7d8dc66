"""A copy of a study with the paper's simulated outliers, on the scans' own grids."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rvae_mri.config import OutlierSettings, Settings, load_settings, override
from rvae_mri.contrasts import CONTRASTS
from rvae_mri.errors import OverwriteError, SubjectError
from rvae_mri.files import digest, sweep
from rvae_mri.geometry import Grid, Volume, bounding_box
from rvae_mri.outputs.destination import EVERYTHING, claim
from rvae_mri.outputs.ownership import require_reachable, some
from rvae_mri.parallel import each_subject
from rvae_mri.prepare import Prepared, prepare, resolve_preparation
from rvae_mri.prepare.lattice import crop
from rvae_mri.progress import Progress, counted, silent, stage
from rvae_mri.resample import resample, upright
from rvae_mri.simulate.outliers import add_outliers
from rvae_mri.study import (
    Source,
    Subject,
    load_study,
    read_lesion_mask,
    read_volume,
    write_manifest,
    write_volume,
)
from rvae_mri.workflows.options import Outcome

MANIFEST = "manifest.csv"
LABELS = "outliers"
BLOB, DROPOUT = 1, 2


def simulate(
    study: str | Path,
    out: str | Path,
    settings: Settings | str | Path = "default",
    overrides: Mapping[str, Any] | None = None,
    *,
    subjects: Sequence[str] = (),
    masks: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    progress: Progress = silent,
) -> Outcome:
    """Write one folder a subject, and a manifest. With no `outliers.kinds` set, both kinds are added."""
    base = settings if isinstance(settings, Settings) else load_settings(settings, overrides)
    base = override(base, overrides or {})
    cohort = load_study(study, contrasts=base.preparation.contrasts, subjects=subjects, masks=masks)
    chosen = base.model_copy(update={"preparation": resolve_preparation(cohort, base.preparation)})
    root = Path(out).resolve()
    require_reachable(cohort)
    claim(root, "simulation", EVERYTHING, cohort)
    if not overwrite and (earlier := [path.parent.name for path in root.glob(f"*/{LABELS}.nii.gz")]):
        raise OverwriteError(f"{root} holds an earlier copy, of {some(earlier)}, that would be lost.")

    def attempt(subject: Subject) -> Subject:
        return _write_subject(root / subject.id, _corrupted(subject, chosen), subject)

    (root / MANIFEST).unlink(missing_ok=True)
    results = list(counted(each_subject(attempt, cohort, workers), "Simulating", len(cohort), progress))
    done = tuple(copy for _, copy in results if isinstance(copy, Subject))
    _remove_others(root, done)
    write_manifest(replace(cohort, subjects=done), root / MANIFEST)
    failed = {subject.id: str(why) for subject, why in results if isinstance(why, SubjectError)}
    return Outcome(tuple(copy.id for copy in done), failed)


def _corrupted(subject: Subject, settings: Settings) -> dict[str, Volume]:
    """The copy's images by name. Its lesion mask holds the subject's real lesions too."""
    prepared = prepare(subject, settings.preparation)
    seed = int(digest(settings.training.seed, subject.id)[:15], 16)
    added, lost, marked = _draw(prepared.region, settings.outliers, seed)
    reference = prepared.region
    mask, dropped = (resample(part, reference.grid, nearest=True) for part in (marked, lost))
    real = read_lesion_mask(subject.lesion_mask, reference.grid)[0] if subject.lesion_mask else False
    images = {
        LABELS: reference.holding((mask * np.where(dropped > 0, DROPOUT, BLOB)).astype(np.uint8)),
        "lesion_mask": reference.holding(mask | real),
    }
    if subject.brain_mask:
        brain = read_volume(subject.brain_mask)
        images["brain_mask"] = brain.holding(brain.data > 0.5)
    return images | {name: _changed(prepared, name, added, lost) for name in prepared.contrasts}


def _draw(region: Volume, settings: OutlierSettings, seed: int) -> tuple[Volume, Volume, Volume]:
    """Outliers in the region's axial slices: the intensity added, the share of it lost, and the mask.

    They are read off what becomes of a blank image and of a uniform one, so that each contrast can have
    the same outliers on a grid of its own.
    """
    brain = upright(region)
    brain = crop(brain, bounding_box(brain.data))
    slices = torch.from_numpy(np.moveaxis(brain.data, 2, 0).copy())[:, None]
    probe = torch.tensor([0.0, 1.0])[:, None, None].expand(len(slices), 2, *slices.shape[2:])
    kinds = settings.kinds or ("blobs", "dropout")
    changed, mask = add_outliers(probe, slices, kinds, settings.fraction, torch.Generator().manual_seed(seed))
    parts = (changed[:, 0], (1 - changed[:, 1]).clamp(min=0), mask[:, 0])
    added, lost, marked = (Volume(np.moveaxis(part.numpy(), 0, 2), brain.affine) for part in parts)
    return added, lost, marked


def _changed(prepared: Prepared, contrast: str, added: Volume, lost: Volume) -> Volume:
    scan = read_volume(prepared.subject.images[contrast])
    grid = Grid(scan.data.shape, prepared.motions.get(contrast, np.eye(4)) @ scan.affine)
    scale = prepared.scales[prepared.contrasts.index(contrast)]
    gain = 1 - resample(lost, grid, nearest=True)
    return scan.holding(scan.data * gain + scale * resample(added, grid, nearest=True) * (scan.data != 0))


def _write_subject(folder: Path, images: dict[str, Volume], subject: Subject) -> Subject:
    sources = {name: Source(folder / f"{name}.nii.gz") for name in images}
    with stage("writing"):
        for name, volume in images.items():
            write_volume(sources[name].path, volume)
    scans = {name: sources[name] for name in subject.images}
    return replace(
        subject, images=scans, lesion_mask=sources["lesion_mask"], brain_mask=sources.get("brain_mask")
    )


def _remove_others(root: Path, copies: Sequence[Subject]) -> None:
    """Delete what is left of an earlier copy, whose subjects and contrasts may be other ones."""
    sources = [(*copy.images.values(), copy.lesion_mask, copy.brain_mask) for copy in copies]
    kept = {source.path for group in sources for source in group if source}
    kept |= {root / copy.id / f"{LABELS}.nii.gz" for copy in copies}
    for labels in list(root.glob(f"*/{LABELS}.nii.gz")):
        sweep(labels.parent)
        for name in (*CONTRASTS, "lesion_mask", "brain_mask", LABELS):
            if (path := labels.with_name(f"{name}.nii.gz")) not in kept:
                path.unlink(missing_ok=True)
        with suppress(OSError):
            labels.parent.rmdir()
