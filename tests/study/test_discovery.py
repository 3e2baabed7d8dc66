"""The rules that all layouts share."""

import random
import subprocess
import sys

import numpy as np
import pytest

from rvae_mri.errors import SettingsError, StudyError
from rvae_mri.study import check_study, load_study
from rvae_mri.study.walk import MARKER

ARRANGEMENTS = {
    "folders": ("ID/KIND.nii", "ID/seg.nii"),
    "folders and prefixes": ("ID/ID_KIND.nii.gz", "ID/ID_seg.nii.gz"),
    "series folders": ("ID/KIND/image.nii", "ID/lesion/image.nii"),
    "masks apart": ("images/ID/KIND.nii", "labels/ID.nii"),
    "flat": ("ID_KIND.nii", "ID_seg.nii"),
    "flat, masks apart": ("images/ID-KIND.nii", "labels/ID.nii"),
}


def random_ids(rng):
    """Ids of the kind that trips discovery: with contrasts and other telling words inside."""
    words = ["T1", "t2", "FLAIR", "PD", "mask", "seg", "post", "CT", "pat", "é", "<b>x", "=1+1", "A b", "x.y"]
    separators = ["_", "-", ".", " ", ""]
    parts = [[rng.choice(words) + rng.choice(separators) for _ in range(rng.randint(0, 3))] for _ in range(5)]
    return [
        "".join(start) + f"{number:03}"
        for start, number in zip(parts, rng.sample(range(999), 5), strict=True)
    ]


@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
def test_discovery_under_random_ids(layout, arrangement):
    scan, mask = ARRANGEMENTS[arrangement]
    for seed in range(20):
        expected = {
            name: {kind: scan.replace("KIND", kind).replace("ID", name) for kind in ("flair", "t1", "t2")}
            | {"mask": mask.replace("ID", name)}
            for name in random_ids(random.Random(seed))
        }
        root = layout(*(file for files in expected.values() for file in files.values()), root=f"study{seed}")
        found = {
            subject.id: {
                kind: source and str(source.path.relative_to(root))
                for kind, source in (subject.images | {"mask": subject.lesion_mask}).items()
            }
            for subject in load_study(root)
        }
        assert found == expected


@pytest.mark.parametrize(
    ("patterns", "ids", "contrasts"),
    [
        (["{FLAIR,T1}/{01,02}.nii", "masks/{01,02}.nii"], "01 02", "flair t1"),
        (["{flair,t1}_{01,02}.nii"], "01 02", "flair t1"),
        (["PD_{01,02}_T1.nii"], "PD_01 PD_02", "t1"),
        (["{a,b}_T1.nii"], "a b", "t1"),
        (["{a,a_b}_{t1,flair}.nii"], "a a_b", "flair t1"),
        (["{PD,lesion,control}/1/t1.nii"], "PD_1 control_1 lesion_1", "t1"),
        (["P1_{T1,T2}_{flair,t1}.nii"], "P1_T1 P1_T2", "flair t1"),
        (["{lesion,control}/a_{t1,flair}.nii"], "control lesion", "flair t1"),
        (["p/x_t1_{flair,mprage}.nii"], "p", "t1"),
        (["p/{T1,T1_post}/t1.nii"], "p", "t1"),
        (["p/{flair,t1}.{hdr,img}"], "p", "flair t1"),
        (["p/{FLAIR.NII.GZ,T1.Nii}"], "p", "flair t1"),
    ],
)
def test_plain_arrangements(layout, patterns, ids, contrasts):
    study = load_study(layout(*patterns))
    assert " ".join(subject.id for subject in study) == ids
    assert " ".join(study.contrasts) == contrasts
    assert not any(subject.problems for subject in study)


@pytest.mark.parametrize("pattern", ["HGG/ID/{t1,flair}.nii", "ID_{t1,flair}.nii", "ID/ses-1/t1.nii"])
def test_adding_a_subject_renames_no_other(layout, pattern):
    (first,) = load_study(layout(pattern.replace("ID", "p1")))
    assert load_study(layout(pattern.replace("ID", "p0")))[first.id] == first


@pytest.mark.parametrize("pattern", ["p/visit{1,2}/{t1,flair}.nii", "p/visit{1,2}_{t1,flair}.nii"])
def test_visits_are_cases_of_one_person(layout, pattern):
    cases = [(one.id, one.person, one.session) for one in load_study(layout(pattern))]
    assert cases == [("p_visit1", "p", "visit1"), ("p_visit2", "p", "visit2")]


def test_one_subjects_folder(layout):
    assert [one.id for one in load_study(layout("{FLAIR,T1}_N4_reg_v2.nii", root="p 7"))] == ["p 7"]


def test_ids_that_would_share_an_output_folder_are_refused(layout):
    with pytest.raises(StudyError, match="a/b_c and a_b/c"):
        load_study(layout("{a/b_c,a_b/c}/t1.nii"))


@pytest.mark.parametrize("rivals", ["{ax,sag}_flair", "{4,14}_flair", "flair_{bet,norm}"])
def test_two_candidates_are_both_named(layout, rivals):
    root = layout(f"p/{rivals}.nii", "p/t1.nii")
    (problem,) = load_study(root)[0].problems
    assert all(file.name in problem for file in root.glob("p/*flair*"))
    assert not load_study(root, contrasts=["t1"])[0].problems


@pytest.mark.parametrize(
    ("rivals", "taken", "why"),
    [("t1{,_n4}.nii", "t1.nii", "plainest"), ("t1.nii{,.gz}", "t1.nii.gz", "compressed")],
)
def test_a_rule_that_chose_is_reported(layout, rivals, taken, why):
    (subject,) = load_study(layout(f"p/{rivals}"))
    assert subject.images["t1"].path.name == taken and why in subject.notes[0]


def test_trouble_with_lesion_masks_fails_no_subject(layout, save, voxels):
    for name in "abc":
        save(f"study/{name}/flair.nii", voxels)
    checks = check_study(load_study(layout("a/rater{1,2}_seg.nii", "b/seg.nii", "c/mask.nii")))
    assert [check.problems for check in checks] == [(), (), ()]
    assert checks[0].subject.lesion_mask is None and "rater1_seg.nii, rater2_seg.nii" in checks[0].notes[0]
    assert all("empty file" in check.notes[-1] for check in checks[1:])


@pytest.mark.parametrize(("side", "kind"), [(1, "lesion"), (6, "lesion"), (0, "lesion"), (11, "brain")])
def test_a_file_called_mask_is_told_by_its_size(tmp_path, save, side, kind):
    scan, mask = np.zeros((2, 20, 20, 20), np.uint8)
    scan[:12, :12, :12], mask[:side, :side, :side] = 100, 1
    save("p/flair.nii", scan)
    save("p/mask.nii", mask)
    (subject,) = load_study(tmp_path)
    assert (bool(subject.brain_mask), bool(subject.lesion_mask)) == (kind == "brain", kind == "lesion")
    assert f"as the {kind} mask" in subject.notes[0]


def test_clutter_and_our_own_output_are_skipped(layout):
    clean = load_study(layout("sub-1/anat/sub-1_{T1w,FLAIR}.nii"))
    root = layout(
        "sub-1/anat/._sub-1_T2w.nii",
        "__MACOSX/sub-2/t1.nii",
        f"derivatives/ours/{{{MARKER},sub-1/anat/sub-1_label-L_mask.nii.gz}}",
        f"simulated/{{{MARKER},p/flair.nii}}",
        "subjects/sub-1/sub-1_{heatmap,mask,region,reconstruction}.nii.gz",
        "subjects/killed/killed_mask.nii.gz",
        "lesion_frequency_mni.nii.gz",
    )
    (root / "sub-1" / "loop").symlink_to(root)
    study = load_study(root)
    assert study.subjects == clean.subjects
    assert [note.split(":")[0] for note in study.notes[1:]] == [
        "Skipped derivatives/ours",
        "Skipped simulated",
    ]
    assert load_study(root / "simulated")[0].id == "p"


def test_all_problems_are_listed_at_once(layout):
    root = layout("{a,b}/{flair,t1,t2}.nii", "c/{t1,ax_flair,sag_flair}.nii")
    (root / "c/t2.nii").symlink_to("../.git/annex/absent")
    problems = check_study(load_study(root))[2].problems
    causes = ("could be the flair", "empty file", "not fetched")
    assert all(cause in problem for cause, problem in zip(causes, problems, strict=True))


@pytest.mark.parametrize(
    ("patterns", "contrasts", "failed"),
    [
        (["{a,b}/{flair,t1}.nii", "a/swi.nii"], "flair t1 swi", ""),
        (["{a,b,c,d,e}/flair.nii", "a/t2.nii"], "flair t2", ""),
        (["{a,b,c,d,e}/flair.nii", "f/t2.nii"], "flair", "f"),
        (["{a,b}/{t1,t2}.nii", "a/flair.nii"], "flair t1 t2", ""),
        (["a/flair.nii", "b/{t1ce,seg}.nii"], "flair", "b"),
        (["a/flair.nii", "b/t1.nii", "c/t2.nii"], "flair t1 t2", ""),
    ],
)
def test_default_contrasts(layout, patterns, contrasts, failed):
    study = load_study(layout(*patterns))
    assert " ".join(study.contrasts) == contrasts and all(name in study.notes[0] for name in study.contrasts)
    assert "".join(subject.id for subject in study if subject.problems) == failed


def test_choosing_subjects_keeps_the_cohorts_contrasts(layout):
    study = load_study(layout("{a,b,c,d,e,f}/flair.nii", "a/t1.nii"), subjects=["a"])
    assert (len(study), study.contrasts) == (1, ("flair",))


def test_a_models_contrasts_may_be_more_than_a_study_has(layout):
    study = load_study(layout("a/{t1,t2}.nii", "b/t2.nii", "c/dwi.nii"), contrasts=["flair", "t1", "t2"])
    assert [list(subject.images) for subject in study] == [["t1", "t2"], ["t2"], []]
    assert [bool(subject.problems) for subject in study] == [False, False, True]
    assert "flair (0 of 3 subjects)" in study.notes[0]


def test_contrasts_come_in_the_tables_order(layout):
    study = load_study(layout("a/{flair,t1,t2}.nii"), contrasts=["T2", "flair"])
    assert study.contrasts == tuple(study[0].images) == ("flair", "t2")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"subjects": ["pat1"]}, StudyError, "no subject pat1.*pat01"),
        ({"contrasts": ["t2"]}, StudyError, "no subject has t2.*has flair"),
        ({"contrasts": ["t3"]}, SettingsError, "t3"),
    ],
)
def test_asking_for_what_is_not_there(layout, options, error, message):
    with pytest.raises(error, match=message):
        load_study(layout("pat01/flair.nii"), **options)


@pytest.mark.parametrize(
    ("file", "target", "message"),
    [
        ("a.txt", ".", "No scans"),
        ("p/scan.nii", ".", r"scan\.nii.*manifest"),
        ("scan.nii", "scan.nii", "does not say that it is a scan"),
        ("t1_seg.nii", "t1_seg.nii", "does not say that it is a scan"),
        ("t1.nii", "absent", "No such file"),
    ],
)
def test_what_is_no_study_is_explained(layout, file, target, message):
    with pytest.raises(StudyError, match=message):
        load_study(layout(file) / target)


def test_inspecting_imports_nothing_heavy_and_writes_nothing(tmp_path, save, voxels):
    save("p/flair.nii.gz", voxels)
    before = sorted(tmp_path.rglob("*"))
    code = "import sys, rvae_mri.study as s; s.check_study(s.load_study(sys.argv[1])); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split()
    assert not {"torch", "SimpleITK", "scipy.sparse", "pandas"}.intersection(modules)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    "pattern",
    [
        "{a,b}_{ses-1,ses-2}/flair.nii",
        "{a,b}_{visit1,visit2}_{flair,t1}.nii",
        "{a,b}-{baseline,follow-up}/flair.nii",
        "{a,b}/{V1,V2}/flair.nii",
        "{a,b}/{preop,postop}/flair.nii",
        "{a,b}/{pre,post}/flair.nii",
    ],
)
def test_other_names_for_visits_keep_a_person_on_one_side_of_a_holdout(layout, pattern):
    assert [subject.person for subject in load_study(layout(pattern))] == ["a", "a", "b", "b"]


def test_ids_that_only_look_like_visits_are_different_people(layout):
    study = load_study(layout("{ms_study1,ms_study2,case_20200101,case_20200102,V1,V2}/flair.nii"))
    assert len({subject.person for subject in study}) == 6


def test_a_pipelines_copies_make_no_subjects_of_their_own(layout):
    study = load_study(
        layout(
            "sub-01/ses-1/anat/sub-01_ses-1_{FLAIR,T1w}.nii",
            "derivatives/freesurfer/sub-01/mri/{T1,brainmask}.mgz",
            "derivatives/fmriprep/sub-01/anat/sub-01_desc-preproc_T1w.nii",
        )
    )
    assert ([subject.id for subject in study], study.contrasts) == (["sub-01_ses-1"], ("flair", "t1"))


def test_an_archive_is_named_as_one(layout):
    with pytest.raises(StudyError, match="Unpack it"):
        load_study(layout("download.zip") / "download.zip")
