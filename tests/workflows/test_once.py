"""Nothing costly is done twice in a run."""

import subprocess
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import pytest

from rvae_mri.report import layers
from rvae_mri.study import dicom, formats, identity, images, source
from tests.workflows.support import TINY_OPTIONS, cli, plain_copy, statuses


@pytest.fixture
def calls(monkeypatch):
    """By kind of work, how often it was done on each file."""
    counts = {kind: Counter() for kind in ("hashed", "decoded", "drawn", "converted")}

    def count(module, name, kind, path_of):
        original = getattr(module, name)

        def counted(*arguments, **options):
            counts[kind][path_of(*arguments)] += 1
            return original(*arguments, **options)

        monkeypatch.setattr(module, name, counted)

    @contextmanager
    def opened(scan):
        def read(index):
            counts["decoded"][scan.path] += 1
            return stored.read(index)

        with formats.opened(scan) as stored:
            yield replace(stored, read=read)

    monkeypatch.setattr(images, "opened", opened)
    monkeypatch.setattr(source, "_CLOCK_TICK_NS", 0)  # The scans are as if copied long ago.
    monkeypatch.setattr(identity, "_values_digests", {})
    monkeypatch.setattr(dicom, "_spool", dicom.Spool())
    count(source, "file_digest", "hashed", Path)
    count(layers, "_write", "drawn", lambda path, *_: path.name)
    count(subprocess, "run", "converted", lambda words: words[-1] if "-z" in words else None)
    return counts


def test_each_scan_is_hashed_decoded_and_drawn_once(cohort, tmp_path, calls):
    study = plain_copy(cohort, tmp_path / "study", "ab")
    cli("run", study, tmp_path / "out", "--space", "t1", "--set", "holdout=0.5", *TINY_OPTIONS)

    masks = set(study.glob("*/lesion_mask.nii"))
    scans = set(study.glob("*/*")) - masks
    assert calls["hashed"] == dict.fromkeys(scans, 1)
    assert {path: n for path, n in calls["decoded"].items() if study in path.parents} == dict.fromkeys(
        scans | masks, 1
    )
    assert calls["drawn"] == {f"{s}_view-{kind}.js": 1 for s in "ab" for kind in ("scan", "lesions", "truth")}


def test_a_dicom_series_is_converted_once(cohort, tmp_path, calls):
    from tests.study.test_dicom import write_series

    study = plain_copy(cohort, tmp_path / "study", "a")
    voxels = nib.load(study / "a/flair.nii").get_fdata()[::-1, ::-1].clip(0).astype("uint16")
    write_series(study / "b/flair", "FLAIR", 0, voxels=voxels, spacing_mm=(4, 4, 4))
    cli("run", study, tmp_path / "out", "--contrasts", "flair", *TINY_OPTIONS)

    assert statuses(tmp_path / "out") == {"a": "ok", "b": "ok"}
    assert {folder: n for folder, n in calls["converted"].items() if folder} == {study / "b/flair": 1}
    assert {calls["hashed"][file] for file in (study / "b/flair").iterdir()} == {1}
