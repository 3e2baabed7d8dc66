import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid

from rvae_mri.errors import StudyError, SubjectError
from rvae_mri.geometry import Grid
from rvae_mri.resample import resample
from rvae_mri.study import Source, check_study, dicom, load_study, read_volume, to_image, write_manifest

pytest.importorskip("dcm2niix")

VOXELS = np.random.default_rng(0).integers(1, 900, (12, 10, 6)).astype(np.uint16)
GRID = Grid(VOXELS.shape, np.array([[-1.5, 0, 0, 10], [0, -2, 0, 20], [0, 0, 4, -30], [0, 0, 0, 1]]))


def write_series(folder, description, number, suffix=".dcm", voxels=VOXELS, spacing_mm=(1.5, 2, 4)):
    """`VOXELS + number` on `GRID`, one axial slice a file."""
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(voxels.shape[2]):
        image = pydicom.Dataset()
        image.file_meta = pydicom.dataset.FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.SOPClassUID, image.Modality, image.PatientName = MRImageStorage, "MR", "Doe^Jane"
        image.StudyInstanceUID = generate_uid(entropy_srcs=["study"])
        image.SeriesInstanceUID = generate_uid(entropy_srcs=[str(number)])
        image.SeriesDescription, image.SeriesNumber, image.InstanceNumber = description, number, index + 1
        image.ImageType = ["ORIGINAL", "PRIMARY", "M"]
        image.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        image.ImagePositionPatient = [-10, -20, -30 + spacing_mm[2] * index]
        image.PixelSpacing, image.SliceThickness = [spacing_mm[1], spacing_mm[0]], spacing_mm[2]
        image.set_pixel_data(np.ascontiguousarray(voxels[..., index].T + number), "MONOCHROME2", 16)
        image.save_as(folder / f"IM{number}_{index}{suffix}", enforce_file_format=True)


@pytest.fixture(autouse=True)
def conversions(monkeypatch):
    """The options of each conversion, starting from none remembered."""
    calls, run = [], subprocess.run
    monkeypatch.setattr(
        subprocess, "run", lambda words, **options: calls.append(words) or run(words, **options)
    )
    monkeypatch.setattr(dicom, "_spool", dicom.Spool())
    return calls


def series_numbers(subject):
    offsets = {name: resample(read_volume(one), GRID) - VOXELS for name, one in subject.images.items()}
    return {name: np.unique(offset).tolist() for name, offset in offsets.items()}


@pytest.fixture(autouse=True)
def nothing_is_left_in_the_temporary_folder(tmp_path_factory, monkeypatch):
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    yield
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(
    ("flair", "t1", "suffix"),
    [("FLAIR", "T1", ".dcm"), ("DICOM/SE1", "DICOM/SE2", ""), (".", ".", ".IMA")],
    ids=["named folders", "numbered folders", "one folder"],
)
def test_series_are_found_and_placed_in_the_world(tmp_path, flair, t1, suffix):
    root = tmp_path / "é study"
    write_series(root / "p 1" / flair, "t2_tirm_dark-fluid", 5, suffix)
    write_series(root / "p 1" / t1, "t1_mprage", 15, suffix)
    before = sorted(root.rglob("*"))
    study = load_study(root)
    assert [subject.id for subject in study] == ["p 1"]
    assert series_numbers(study[0]) == {"flair": [5], "t1": [15]}
    assert b"Jane" not in to_image(read_volume(study[0].images["t1"])).to_bytes()
    write_manifest(study, tmp_path / "study.csv")
    assert load_study(tmp_path / "study.csv")[0].images == study[0].images
    assert sorted(root.rglob("*")) == before


def test_a_missing_slice_is_refused_and_changes_the_digest(tmp_path):
    write_series(tmp_path, "flair", 1)
    before = Source(tmp_path).digest()
    (tmp_path / "IM1_3.dcm").unlink()
    assert Source(tmp_path).digest() != before
    with pytest.raises(SubjectError, match="missing"):
        read_volume(Source(tmp_path))


@pytest.mark.parametrize("index", [0, 3, 5])
def test_a_truncated_slice_is_refused(tmp_path, index):
    write_series(tmp_path, "flair", 1)
    file = tmp_path / f"IM1_{index}.dcm"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(SubjectError, match="not a readable DICOM series"):
        read_volume(Source(tmp_path))


def test_a_folder_is_converted_once_until_it_changes(tmp_path, conversions):
    write_series(tmp_path / "p", "flair", 5)
    write_series(tmp_path / "p", "t1", 15)
    study = load_study(tmp_path)
    conversions.clear()
    check_study(study)
    assert series_numbers(study[0]) == series_numbers(study[0]) == {"flair": [5], "t1": [15]}
    assert len(conversions) == 1
    (tmp_path / "p/IM5_3.dcm").unlink()
    with pytest.raises(SubjectError, match="missing"):
        read_volume(study[0].images["flair"])


@pytest.mark.parametrize("others", [{}, {"t1": 15}])
def test_a_bad_file_costs_only_its_own_series(tmp_path, others):
    for description, number in {"flair": 5, "localizer": 1, **others}.items():
        write_series(tmp_path / "p", description, number)
    file = tmp_path / "p/IM1_3.dcm"
    file.write_bytes(file.read_bytes()[:-100])
    (subject,) = load_study(tmp_path)
    assert subject.id == "p"
    assert series_numbers(subject) == {"flair": [5]} | {name: [number] for name, number in others.items()}
    with pytest.raises(SubjectError, match="not a readable DICOM series"):
        read_volume(Source(tmp_path / "p", series=1))


def test_a_mask_among_the_slices_neither_hides_them_nor_changes_their_digest(tmp_path, save):
    write_series(tmp_path / "p", "flair", 5)
    before = Source(tmp_path / "p", series=5).digest()
    mask = save("p/lesion.nii", VOXELS)
    (subject,) = load_study(tmp_path)
    assert (subject.images["flair"].digest(), subject.lesion_mask.path) == (before, mask)


def test_two_series_where_one_is_expected_are_both_named(tmp_path):
    write_series(tmp_path, "first", 1)
    write_series(tmp_path, "second", 2)
    with pytest.raises(SubjectError, match=r"1-first, 2-second.*#series=N"):
        read_volume(Source(tmp_path))


def test_what_a_killed_run_converted_is_deleted_and_a_live_runs_is_not(tmp_path):
    write_series(tmp_path, "flair", 1)
    abandoned = Path(tempfile.gettempdir(), "rvae-mri-dicom-killed", "output")
    abandoned.mkdir(parents=True)
    (abandoned / "1-flair.nii").touch()
    with dicom._scratch() as live:
        read_volume(Source(tmp_path))
        assert live.exists() and not abandoned.parent.exists()


def test_without_the_extra_the_message_says_what_to_install(tmp_path, monkeypatch):
    write_series(tmp_path / "p" / "SE1", "flair", 1)
    monkeypatch.setitem(sys.modules, "dcm2niix", None)
    with pytest.raises(StudyError, match=r"rvae-mri\[dicom\]"):
        load_study(tmp_path)
