"""Tiny saved models, each with the heatmap that it gave the first synthetic subject when it was made.

A released model must give its maps for ever. Until a format is released, remake its fixture with

    python -m tests.detector.pinned
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from nibabel import Nifti1Image

import rvae_mri
from rvae_mri.simulate.synthetic import write_cohort

FORMAT_1, FORMAT_2 = (Path(__file__).with_name(f"format_{number}") for number in (1, 2))
HEATMAPS = "heatmaps.npz"
SETTINGS = {"width": 2, "latent": 2, "batch_size": 4, "steps": 60, "precision": "float32"}
GIVEN = ("flair_t1_t2", "flair", "t1", "t2")


def heatmap(detector, subject, given):
    images = {name: subject.images[name] for name in given.split("_")}
    return detector.detect(rvae_mri.Subject(subject.id, images)).volumes["heatmap"].data


def format_1_scans():
    """Stored, because a processor with AVX-512 makes the synthetic FLAIR a grey level off in one voxel."""
    with np.load(Path(__file__).with_name("format_1_scans.npz")) as scans:
        return {name: Nifti1Image(scans[name], scans["affine"]) for name in ("flair", "t1", "t2")}


def pinned_study(folder):
    write_cohort(folder, subjects=3, seed=0, spacing_mm=4.0, lesions="both")
    return rvae_mri.load_study(folder)


def remake(folder):
    with tempfile.TemporaryDirectory() as scans:
        study = pinned_study(Path(scans))
        detector = rvae_mri.train(study, "cpu", overrides=SETTINGS, device="cpu")
        maps = {given: heatmap(detector, study[0], given).astype(np.float16) for given in GIVEN}
    shutil.rmtree(folder, ignore_errors=True)
    detector.save(folder)
    np.savez_compressed(folder / HEATMAPS, **maps)


if __name__ == "__main__":
    remake(FORMAT_2)
