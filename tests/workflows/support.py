"""What the end-to-end tests share: a tiny recipe, the command line in this process, and ways to compare."""

import csv
import errno
import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
from typer.testing import CliRunner

from rvae_mri.cli import app
from rvae_mri.files import file_digest
from rvae_mri.study import load_study

# The network adds to evidence that needs no training, so a few steps show lesions.
TINY = {
    "training.steps": 6,
    "training.batch_size": 2,
    "network.width": 4,
    "lesions.patch_size": 32,
}
TINY_OPTIONS = [word for key, value in TINY.items() for word in ("--set", f"{key}={value}")]


def cli(*words, status=0):
    result = CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)
    assert "Traceback" not in result.output, result.output
    assert result.exit_code == status, result.output
    return result.output


def plain_copy(cohort, folder, names="abc", start=0):
    """The first subjects of a study under new names, one plain folder each."""
    for name, subject in zip(names, load_study(cohort)[start:], strict=False):
        (folder / name).mkdir(parents=True)
        for kind, source in (subject.images | {"lesion_mask": subject.lesion_mask}).items():
            shutil.copyfile(source.path, folder / name / f"{kind}.nii")
    return folder


def write_list(manifest, study, **columns):
    """A manifest of a plain copy, with absolute paths."""
    kinds, names = ("flair", "t1", "t2", "lesion_mask"), sorted(path.name for path in study.glob("?"))
    columns |= {"subject": names} | {kind: [study / name / f"{kind}.nii" for name in names] for kind in kinds}
    with manifest.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return manifest


def fill_disk(patch, writes):
    """Let that many more files be written. The others are left empty."""
    count, original = itertools.count(), Path.open

    def opened(self, mode="r", *arguments, **options):
        file = original(self, mode, *arguments, **options)
        if "w" in mode and next(count) >= writes:
            file.close()
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return file

    patch(Path, "open", opened)


def run_with_fault(words, fault, count):
    """For a process of its own: the disk is full after `count` files, or it dies at that change of a name."""
    changes = itertools.count(1)

    def fatal(original):
        def change(self, *arguments, **options):
            if self.exists() and next(changes) >= count:
                os.kill(os.getpid(), signal.SIGKILL)
            return original(self, *arguments, **options)

        return change

    if fault == "full":
        fill_disk(setattr, count)
    for name in ("replace", "rename", "unlink") if fault == "kill" else ():
        setattr(Path, name, fatal(getattr(Path, name)))
    result = CliRunner().invoke(app, [str(word) for word in words])
    crashed = "Traceback" in result.output or not isinstance(result.exception, SystemExit | None)
    sys.stderr.write(result.output)
    sys.exit(3 if crashed else result.exit_code)


def bids_copy(cohort, folder, visits=("sub-01_ses-1", "sub-01_ses-2", "sub-02_ses-1")):
    for visit, subject in zip(visits, load_study(cohort), strict=False):
        place = Path(*visit.split("_"), "anat")
        files = {place / f"{visit}_{s}.nii": subject.images[c] for c, s in BIDS_SUFFIXES.items()}
        files["derivatives/manual" / place / f"{visit}_label-L_mask.nii"] = subject.lesion_mask
        for path, source in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source.path, folder / path)
    (folder / "dataset_description.json").write_text('{"Name": "Synthetic", "BIDSVersion": "1.10.0"}')
    return folder


BIDS_SUFFIXES = {"flair": "FLAIR", "t1": "T1w", "t2": "T2w"}


def contents(folder, pattern="**/*", empty=False):
    files = [path for path in sorted(folder.glob(pattern)) if path.is_file() and path.suffix != ".lock"]
    assert files or empty
    return {str(path.relative_to(folder)): file_digest(path) for path in files}


def rewrite(path, change):
    """As a viewer saves it: other bytes, even for the same voxels."""
    image = nib.load(path, mmap=False)
    nib.save(nib.Nifti1Image(change(voxels(path).copy()), image.affine), path)
    return path.read_bytes()


def paint(path, corner=0):
    """Correct a mask in place, and return the file's new contents."""

    def stroke(data):
        data[corner : corner + 2, :2, :2] = 1
        return data

    return rewrite(path, stroke)


def mask_file(out, subject, ending=""):
    return out / "subjects" / subject / f"{subject}_mask{ending}.nii.gz"


def volumes(out):
    return {row["subject"]: row["lesion_volume_ml"] for row in table(out / "subjects.csv")}


def maps(out):
    return contents(out, "subjects/*/*.nii.gz")


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def statuses(out):
    return {row["subject"]: row["status"] for row in table(out / "subjects.csv")}


def voxels(path):
    return np.asarray(nib.load(path, mmap=False).dataobj)


def read_map(out, subject, name):
    return voxels(out / "subjects" / subject / f"{subject}_{name}.nii.gz")
