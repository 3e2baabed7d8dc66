"""Every image and every subject's folder is used, or is named with the reason."""

import gzip
import os
import random
import shutil
import subprocess
import sys
import time
import tracemalloc

import nibabel as nib
import numpy as np
import pytest

from rvae_mri.errors import SettingsError, StudyError, SubjectError
from rvae_mri.study import Source, load_study, read_volume, source
from rvae_mri.study.walk import MARKER


def taken(subject):
    sources = subject.images | {"lesion": subject.lesion_mask, "brain": subject.brain_mask}
    return {role: one.path.name.removesuffix(".nii") for role, one in sources.items() if one}


NAMES = (
    "flair FLAIR_brain FLAIRmni ax_flair_post t1 t1ce T1_post T1mni t2 t2star swi ax_pd sag_pd cbf scan T1r "
    "seg rater1_seg SEGMENTATIONmni putamen_seg wm_mask mask insula_mask brain_mask flair_Eq_1 orig/t1"
)


@pytest.mark.parametrize("seed", range(30))
def test_every_image_is_used_or_named(layout, seed):
    files = [f"{name}.nii" for name in random.Random(seed).sample(NAMES.split(), 9)] + ["pet.mnc"]
    root = layout(*(f"p1/{file}" for file in files), "p{1,2,3,4,5,6}/flair.nii", "atlas/rois.nii")
    study = load_study(root)
    said = " ".join([*study.notes, *study["p1"].notes, *study["p1"].problems])
    used = {f"{name}.nii" for name in taken(study["p1"]).values()}
    names = {file.name for file in root.rglob("*.*")} - {"flair.nii"}
    assert not names - used - {word.strip(".,:()").rpartition("/")[2] for word in said.split()}


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (
            ["07/07_{FLAIR,T1WI_reg,T2WI,abWMH_Mask,nWMH_Mask,Vent_Mask}.nii"],
            {"flair": "07_FLAIR", "t1": "07_T1WI_reg", "t2": "07_T2WI", "lesion": "07_abWMH_Mask"},
        ),
        (["p/{t2,lesionT2}.nii"], {"t2": "t2", "lesion": "lesionT2"}),
        (["p/{t2,lesions/final_mask}.nii"], {"t2": "t2", "lesion": "final_mask"}),
        (["p1/t2.nii", "lesions/p1_final_mask.nii"], {"t2": "t2", "lesion": "p1_final_mask"}),
        (["p/{t2,hippocampus_seg}.nii"], {"t2": "t2"}),
        (["p/{t2,putamen_roi,insula_mask}.nii"], {"t2": "t2"}),
        (["p/{t2,seg,amygdala_seg}.nii"], {"t2": "t2", "lesion": "seg"}),
        (["alice/t2.nii", "labels/alice.nii"], {"t2": "t2", "lesion": "alice"}),
        (["p/{AX_T2_FLAIR_POST,AX_T1_POST}.nii"], {"flair": "AX_T2_FLAIR_POST"}),
        (["p/{SAG_FLAIR,AX_FLAIR_POST}.nii"], {"flair": "SAG_FLAIR"}),
        (["p/{AX_FLAIR_5,AX_FLAIR_5_Eq_1}.nii"], {"flair": "AX_FLAIR_5_Eq_1"}),
        (["p/{AX_FLAIR_5,AX_FLAIR_5_Eq_1,AX_T1_4}.nii"], {"flair": "AX_FLAIR_5_Eq_1", "t1": "AX_T1_4"}),
    ],
)
def test_names_that_people_give(layout, patterns, expected):
    (subject,) = load_study(layout(*patterns))
    assert (taken(subject), subject.problems) == (expected, ())


@pytest.mark.parametrize(
    ("patterns", "masks"),
    [
        (["p{1,2}/{flair,mask1,mask2,seg}.nii"], "mask1"),
        (["p{1,2}_{flair,mask1,mask2}.nii"], "*_MASK1.nii"),
        (["p{1,2}/flair.nii", "{mask1,mask2}/drawn-p{1,2}-x.nii"], "mask1/*"),
    ],
)
def test_masks_are_named_by_a_pattern(layout, patterns, masks):
    root = layout(*patterns)
    study = load_study(root, masks=masks)
    assert [subject.id for subject in study] == ["p1", "p2"]
    for subject in study:
        path = str(subject.lesion_mask.path.relative_to(root))
        assert "mask1" in path and subject.id in path
    with pytest.raises(StudyError, match="is named mask3"):
        load_study(root, masks="mask3")
    with pytest.raises(SettingsError, match="column lesion_mask"):
        load_study(layout("study.csv") / "study.csv", masks=masks)


@pytest.mark.parametrize(
    "pattern",
    [
        "p{1,2}/{01,02}/flair.nii",
        "p{1,2}/{scan1,scan2}/flair.nii",
        "p{1,2}/{bl,m12}/flair.nii",
        "p{1,2}_{T1,T2}/flair.nii",
        "p{1,2}_{6m,12m}_{flair,t1}.nii",
        "p{1,2}_{pre,post}_flair.nii",
        "p{1,2}_{pre,post}_{flair,t1}.nii",
    ],
)
def test_numbered_visits_are_one_person(layout, pattern):
    study = load_study(layout(pattern))
    assert [subject.person for subject in study] == ["p1", "p1", "p2", "p2"]
    assert "4 scans of 2 people." in study.notes


def test_time_points_called_t1_and_t2_are_no_contrasts(layout):
    study = load_study(layout(*(f"P1/{at}/P1_{at}_{{FLAIR,T1,T2,MASK}}.nii" for at in ("T1", "T2"))))
    assert [(subject.id, subject.person) for subject in study] == [("P1_T1", "P1"), ("P1_T2", "P1")]
    for subject in study:
        assert list(taken(subject).values()) == [
            f"{subject.id}_{end}" for end in ("FLAIR", "T1", "T2", "MASK")
        ]


def test_a_visit_called_post_keeps_its_t1(layout):
    study = load_study(layout("p01/p01_{pre,post}_{flair,t1}.nii"))
    assert {one.id: (one.person, list(one.images)) for one in study} == {
        name: ("p01", ["flair", "t1"]) for name in ("p01_pre", "p01_post")
    }


@pytest.mark.parametrize(
    ("pattern", "noted"),
    [
        ("{ann,bob}/{01,02}", True),
        ("{HC,MS}/{M01,M02}", True),
        ("p{1,2}_{01,02}", True),
        ("site{1,2}/{01,02}", False),
        ("p_{1,2,3,4}", False),
    ],
)
def test_numbers_that_may_be_people_stay_people(layout, pattern, noted):
    study = load_study(layout(f"{pattern}/flair.nii"))
    assert len({subject.person for subject in study}) == 4
    assert any("count as different people" in note for note in study.notes) == noted


@pytest.mark.parametrize(("place", "name"), [("p3", "p3"), ("p3/anat", "p3"), ("site2", "site2")])
@pytest.mark.parametrize("fault", ["leads nowhere", "is empty", "cannot be read"])
def test_a_folder_out_of_reach_is_a_subject_with_a_problem(layout, monkeypatch, place, name, fault):
    root, scandir = layout("p{1,2}/flair.nii"), os.scandir
    (root / place).parent.mkdir(exist_ok=True)
    (root / place).symlink_to("unmounted") if fault == "leads nowhere" else (root / place).mkdir()

    def guarded(folder):  # no permission keeps root out
        if folder == root / place and fault == "cannot be read":
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", guarded)
    problems = {subject.id: " ".join(subject.problems) for subject in load_study(root)}
    assert fault in problems.pop(name) and problems == {"p1": "", "p2": ""}


def test_other_folders_without_images_are_no_subjects(layout):
    root = layout("p{1,2}/flair.nii", "ethics/form.pdf", "p1/notes/a.txt")
    for name in ("out", "masks", "misc", "p1/extra", "derivatives/x"):
        (root / name).mkdir(parents=True)
    (root / "participants.tsv").symlink_to("annex")
    (root / "loop").symlink_to("loop")
    assert [(subject.id, subject.problems) for subject in load_study(root)] == [("p1", ()), ("p2", ())]


def test_a_site_that_once_served_as_the_output_folder_keeps_its_scans(layout):
    root = layout("{a,b}/p1/flair.nii", "b/subjects/p1/p1_{mask,space-t1_filled}.nii.gz", "b/cache/1.npz")
    (root / "b" / MARKER).write_text("results\n")
    assert [list(taken(subject)) for subject in load_study(root)] == [["flair"], ["flair"]]


@pytest.mark.parametrize("way", ["link", "copy", "compressed"])
def test_one_image_in_two_roles_is_refused(tmp_path, save, voxels, way):
    flair = save("p/flair.nii", voxels)
    save("q/flair.nii", voxels + 1)
    save("q/t2.nii", voxels + 2)
    if way == "compressed":
        flair.with_name("t2.nii.gz").write_bytes(gzip.compress(flair.read_bytes()))
    else:
        (os.symlink if way == "link" else shutil.copy)(flair, flair.with_name("t2.nii"))
    shutil.copy(tmp_path / "q/t2.nii", tmp_path / "q/seg.nii")
    p, q = load_study(tmp_path)
    assert "the same image" in p.problems[0]
    assert (q.problems, q.lesion_mask) == ((), None) and "same image as the t2" in q.notes[-1]


@pytest.mark.parametrize("suffix", ["nii", "nii.gz", "img"])
def test_the_same_scan_under_two_ids_is_noted(tmp_path, save, voxels, suffix):
    for name, offset in {"a": 0, "b": 1, "c": 0}.items():
        save(f"{name}/flair.{suffix}", voxels + offset)
    assert load_study(tmp_path).notes[1:] == ("These subjects have the same scan: a, c.",)


@pytest.mark.parametrize("suffix", ["nii", "nii.gz", "hdr", "mha"])
def test_a_file_too_short_for_its_header_is_refused_before_allocating(tmp_path, suffix):
    header = nib.nifti1.Nifti1PairHeader() if suffix == "hdr" else nib.Nifti1Header()
    header.set_data_shape((1000, 1000, 1000))
    content = header.binaryblock + bytes(4000)
    if suffix == "mha":
        content = b"NDims = 3\nDimSize = 1000 1000 1000\nElementType = MET_FLOAT\nElementDataFile = LOCAL\n0"
    (tmp_path / f"a.{suffix}").write_bytes(gzip.compress(content) if suffix == "nii.gz" else content)
    (tmp_path / "a.img").write_bytes(bytes(4000))
    tracemalloc.start()
    try:
        with pytest.raises(SubjectError, match="too short for the 1000×1000×1000 voxels"):
            read_volume(Source(tmp_path / f"a.{suffix}"))
        assert tracemalloc.get_traced_memory()[1] < 2**27
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", [StudyError, KeyError])
def test_an_unknown_id_is_explained(layout, kind):
    with pytest.raises(kind, match=r"^The study has no subject pat1\. Its ids include pat01"):
        load_study(layout("pat01/flair.nii"))["pat1"]


@pytest.mark.parametrize(
    ("file", "asked", "name"),
    [
        ("p1/flair.nii", (), "p1"),
        ("p7_FLAIR.nii.gz", (), "p7"),
        ("FLAIR/x.nii", (), "x"),
        ("x.nii", ["flair"], "x"),
    ],
)
def test_one_file_is_a_study(layout, file, asked, name):
    root = layout(file, "p1/t1.nii", "p8_FLAIR.nii")
    (subject,) = load_study(root / file, contrasts=asked)
    assert (subject.id, subject.images) == (name, {"flair": Source(root / file)})


def test_a_file_is_hashed_once_until_it_changes(save, voxels, monkeypatch):
    path, hashed, file_digest = save("a.nii", voxels), [], source.file_digest
    monkeypatch.setattr(source, "file_digest", lambda file: hashed.append(file) or file_digest(file))
    monkeypatch.setattr(time, "time_ns", lambda now=time.time_ns: now() + 10**10)
    before = {Source(path).digest() for _ in range(4)}
    assert len(hashed) == 1
    save("b.nii", voxels + 1).replace(path)
    assert Source(path).digest() not in before


def test_a_file_rewritten_within_one_tick_of_the_clock_is_hashed_again(tmp_path):
    digests = set()
    for value in np.arange(20, dtype=np.uint8):
        (tmp_path / "a.nii").write_bytes(value.tobytes())
        digests.add(Source(tmp_path / "a.nii").digest())
    assert len(digests) == 20


def test_a_new_contrast_is_one_row(layout):
    root = layout(
        "a/{t1,t1ce}.nii", "b/{T1,T1_post}.nii", "c/c-{t1n,t1c}.nii", "sub-1/sub-1_{T1w,ce-gd_T1w}.nii"
    )
    code = """
import sys
from pathlib import Path
from rvae_mri.contrasts import CONTRASTS, Contrast
CONTRASTS["t1ce"] = Contrast("t1ce", ("t1ce",), bright=1.0, dark=-1.0)
from rvae_mri.study import load_study, write_manifest
write_manifest(load_study(sys.argv[1]), manifest := Path(sys.argv[1], "study.csv"))
print(*(subject.images["t1ce"].path.stem for subject in load_study(manifest)))
"""
    found = subprocess.check_output([sys.executable, "-c", code, root], text=True)
    assert found.split() == ["t1ce", "T1_post", "c-t1c", "sub-1_ce-gd_T1w"]
