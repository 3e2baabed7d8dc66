"""The layouts in which public data sets are published."""

import json

import numpy as np
import pytest

from rvae_mri.errors import StudyError
from rvae_mri.study import check_study, load_study, read_volume


def files(subject):
    sources = subject.images | {"lesion": subject.lesion_mask, "brain": subject.brain_mask}
    return {role: source.path.name for role, source in sources.items() if source}


def ids(study):
    assert not [subject.problems for subject in study if subject.problems]
    return [subject.id for subject in study]


@pytest.mark.parametrize("prefix", ["VSD", "SMIR"])
@pytest.mark.parametrize("pattern", ["{0}/{1}/{1}.nii", "{0}/{1}.nii"], ids=["nested", "flattened"])
def test_isles_2015(layout, prefix, pattern):
    kinds = {"flair": "MR_Flair", "t1": "MR_T1", "t2": "MR_T2", "dwi": "MR_DWI", "lesion": "OT"}
    for case in (1, 2):
        stems = {
            role: f"{prefix}.Brain.XX.O.{kind}.70{case}{n}" for n, (role, kind) in enumerate(kinds.items())
        }
        root = layout(*(pattern.format(case, stem) for stem in stems.values()))
    study = load_study(root)
    assert ids(study) == ["1", "2"]
    assert files(study["2"]) == {role: f"{stem}.nii" for role, stem in stems.items()}
    assert ids(load_study(root / "2")) == ["2"]


def test_magnets_takes_the_mni_family_whole_and_says_so(layout):
    root = layout(
        "TBI_INVYM000AA0/{T1mni,T2mni,FLAIRmni,T1mni.mask,SEGMENTATIONmni,T1r,T1.mask,SEGMENTATION}.nii.gz",
        "TBI_INVYM000AA0/{T1,T2,FLAIR,DWI}.nii",
    )
    (subject,) = load_study(root)
    assert files(subject) == {
        "flair": "FLAIRmni.nii.gz",
        "t1": "T1mni.nii.gz",
        "t2": "T2mni.nii.gz",
        "lesion": "SEGMENTATIONmni.nii.gz",
        "brain": "T1mni.mask.nii.gz",
    }
    assert "mni family" in subject.notes[0]


def test_a_gap_in_a_family_is_not_filled_from_another_space(layout):
    root = layout("{a,b,c}/{T1,T2,FLAIR,T1mni,FLAIRmni}.nii", "{a,b}/T2mni.nii")
    assert files(load_study(root)["c"]) == {"flair": "FLAIRmni.nii", "t1": "T1mni.nii"}


@pytest.mark.parametrize(
    ("pattern", "kept"),
    [
        ("FLAIRmni,T2mni,T1", "FLAIRmni T2mni"),
        ("FLAIRmni,SEGMENTATION,SEGMENTATIONmni", "FLAIRmni SEGMENTATIONmni"),
        ("FLAIRmni,SEGMENTATION", "FLAIRmni SEGMENTATION"),
        ("FLAIR,SEGMENTATIONmni", "FLAIR"),
    ],
)
def test_spaces_are_never_mixed(layout, pattern, kept):
    (subject,) = load_study(layout(f"p/{{{pattern}}}.nii"))
    assert " ".join(files(subject).values()).replace(".nii", "") == kept


def test_fitbir(layout):
    root = layout("site/{TBI_INVT1000AA0,TBI_INVYM111BB1}{x1_mrtbi_AX_T2_FLAIR,_mrtbi_T1,_mrtbi_T2}_v1_3.nii")
    study = load_study(root)
    assert ids(study) == ["site_TBI_INVT1000AA0", "site_TBI_INVYM111BB1"]
    assert files(study[0])["flair"] == "TBI_INVT1000AA0x1_mrtbi_AX_T2_FLAIR_v1_3.nii"
    assert any("best effort" in note and "manifest" in note for note in study.notes)


@pytest.mark.parametrize(
    ("top", "anat", "dwi", "flair"), [("rawdata/", "", "", "flair"), ("", "anat/", "dwi/", "FLAIR")]
)
def test_isles_2022(layout, top, anat, dwi, flair):
    root = layout(
        f"{top}sub-X/ses-0001/{anat}sub-X_ses-0001_{flair}.nii.gz",
        f"{top}sub-X/ses-0001/{dwi}sub-X_ses-0001_{{dwi,adc}}.nii.gz",
        "derivatives/sub-X/ses-0001/sub-X_ses-0001_msk.nii.gz",
    )
    study = load_study(root)
    assert ids(study) == ["sub-X_ses-0001"]
    assert list(files(study[0])) == ["flair", "dwi", "adc", "lesion"]


@pytest.mark.parametrize(
    "pattern",
    [
        "1/VSD.Brain.XX.O.{MR_T1c,MR_T2,MR_DWI,MR_CBF,MR_Tmax,OT}.1.nii",
        "training_1/VSD.Brain.XX.O.{MR_ADC,MR_4DPWI,MR_rCBV,OT}.1.nii",
        "raw_data/sub-1/{ses-01/sub-1_ses-01_ncct,ses-02/sub-1_ses-02_dwi}.nii.gz",
        "raw_data/sub-1/ses-01/sub-1_ses-01_{ncct,cta,ctp}.nii.gz",
    ],
)
def test_perfusion_and_ct_studies_are_recognised(layout, pattern):
    with pytest.raises(StudyError, match="perfusion or CT"):
        load_study(layout(pattern))


def test_a_perfusion_studys_other_scans_can_be_asked_for(layout):
    root = layout("1/VSD.Brain.XX.O.{MR_T2,MR_DWI,MR_CBF}.1.nii")
    assert ids(load_study(root, contrasts=["dwi"])) == ["1"]


def test_brats(layout):
    study = load_study(layout("HGG/B_1/B_1_{flair,t1,t1ce,t2,seg}.nii.gz"))
    assert ids(study) == ["HGG_B_1"]
    assert list(files(study[0]).values()) == [f"B_1_{end}.nii.gz" for end in ("flair", "t1", "t2", "seg")]


def test_brats_2023(layout):
    name = "BraTS-GLI-00002-001"
    (subject,) = load_study(layout(f"{name}/{name}-{{t2f,t1n,t1c,t2w,seg}}.nii.gz"))
    assert list(files(subject).values()) == [f"{name}-{end}.nii.gz" for end in ("t2f", "t1n", "t2w", "seg")]
    assert (subject.id, subject.person, subject.session) == (name, "BraTS-GLI-00002", "001")


def test_brats_2015(layout):
    stems = [f"VSD.Brain.XX.O.MR_{kind}.5{n}" for n, kind in enumerate(["Flair", "T1", "T1c", "T2"])]
    stems.append("VSD.Brain_3more.XX.O.OT.59")
    study = load_study(layout(*(f"{{HGG,LGG}}/pat0001_1/{stem}/{stem}.mha" for stem in stems)))
    assert ids(study) == ["HGG_pat0001_1", "LGG_pat0001_1"]
    assert list(files(study[1]).values()) == [f"{stems[n]}.mha" for n in (0, 1, 3, 4)]


def test_bids(layout):
    root = layout(
        "sub-01/ses-1/anat/sub-01_ses-1_{FLAIR,T1w,T2w,ce-gad_T1w,part-phase_T1w,T2starw}.nii.gz",
        "sub-01/ses-2/anat/sub-01_ses-2_{run-1_FLAIR,run-2_FLAIR,T1w,T2w}.nii",
        "sub-02/{anat/sub-02_FLAIR,anat/sub-02_T1w,anat/sub-02_T2w,func/sub-02_task-rest_bold}.nii",
        "derivatives/manual/sub-01/ses-1/anat/sub-01_ses-1_label-L_mask.nii.gz",
        "derivatives/raters/v2/sub-02/anat/sub-02_label-lesion_roi.nii.gz",
        "derivatives/prep/sub-02/anat/sub-02_{desc-preproc_T1w,desc-brain_mask}.nii.gz",
        "derivatives/prep/sub-02/anat/sub-02_space-MNI152_{T1w,desc-brain_mask}.nii.gz",
        "sourcedata/sub-02/sub-02_FLAIR.nii",
    )
    study = load_study(root)
    assert ids(study) == ["sub-01_ses-1", "sub-01_ses-2", "sub-02"]
    assert [(one.person, one.session) for one in study] == [("sub-01", "1"), ("sub-01", "2"), ("sub-02", "")]
    ends = ("FLAIR", "T1w", "T2w", "label-L_mask")
    assert list(files(study[0]).values()) == [f"sub-01_ses-1_{end}.nii.gz" for end in ends]
    assert "run-2" in files(study[1])["flair"] and "last run" in study[1].notes[0]
    assert study[1].lesion_mask is None
    assert [files(study[2])[role] for role in ("t1", "lesion", "brain")] == [
        "sub-02_T1w.nii",
        "sub-02_label-lesion_roi.nii.gz",
        "sub-02_desc-brain_mask.nii.gz",
    ]
    assert ids(load_study(root / "sub-01")) == ["sub-01_ses-1", "sub-01_ses-2"]


def test_raw_diffusion_is_not_the_dwi_contrast(layout, save):
    root = layout("sub-1/anat/sub-1_FLAIR.nii")
    save("study/sub-1/dwi/sub-1_dwi.nii.gz", np.ones((4, 4, 4, 7), np.int16))
    study = load_study(root)
    assert study.contrasts == ("flair",) and "4-D diffusion" in study[0].notes[0]


def test_wmh(layout):
    root = layout(
        "{Utrecht,Singapore}/0/{pre/FLAIR,pre/T1,pre/3DT1,orig/FLAIR,orig/T1,orig/3DT1_mask,wmh}.nii.gz"
    )
    study = load_study(root)
    assert ids(study) == ["Singapore_0", "Utrecht_0"]
    assert files(study[0]) == {"flair": "FLAIR.nii.gz", "t1": "T1.nii.gz", "lesion": "wmh.nii.gz"}
    assert {source.path.parent.name for source in study[0].images.values()} == {"pre"}
    assert study[0].lesion_mask.ignore == (2,)


def test_msseg(layout):
    root = layout(
        "Center_{01,07}/Patient_01/Preprocessed_Data/{FLAIR,T1,T2,GADO}_preprocessed.nii.gz",
        "Center_{01,07}/Patient_01/Raw_Data/{FLAIR,T1,T2,GADO}.nii.gz",
        "Center_{01,07}/Patient_01/Masks/{Consensus,Brain_Mask,ManualSegmentation_1}.nii.gz",
    )
    study = load_study(root)
    assert ids(study) == ["Center_01_Patient_01", "Center_07_Patient_01"]
    stems = ["FLAIR_preprocessed", "T1_preprocessed", "T2_preprocessed", "Consensus", "Brain_Mask"]
    assert list(files(study[1]).values()) == [f"{stem}.nii.gz" for stem in stems]
    assert study[1].site == "Center_07" and study[0].person != study[1].person


def test_decathlon_channels_follow_dataset_json(layout, save):
    root = layout("labelsTr/BRATS_001.nii.gz")
    save("study/imagesTr/BRATS_001.nii.gz", np.ones((4, 4, 4, 1), np.float32) * np.arange(4))
    order = {"0": "FLAIR", "1": "T1w", "2": "t1gd", "3": "T2w"}
    (root / "dataset.json").write_text(json.dumps({"modality": order}))
    (subject,) = load_study(root)
    assert {name: read_volume(one).data.mean() for name, one in subject.images.items()} == {
        "flair": 0,
        "t1": 1,
        "t2": 3,
    }
    assert subject.id == "BRATS_001" and subject.lesion_mask.path.parent.name == "labelsTr"


def test_nnunet_channels_follow_dataset_json(layout):
    root = layout("imagesTr/a_1_000{0,1,2,3}.nii.gz", "labelsTr/a_1.nii.gz", "imagesTs/b_000{0,1,2,3}.nii.gz")
    order = {"0": "T1", "1": "T1ce", "2": "T2", "3": "Flair"}
    (root / "dataset.json").write_text(json.dumps({"channel_names": order, "labels": {"ignore": 3}}))
    study = load_study(root)
    assert ids(study) == ["a_1", "b"]
    assert list(files(study[0]).values()) == [f"a_1{end}.nii.gz" for end in ("_0003", "_0000", "_0002", "")]
    assert study[0].lesion_mask.ignore == (3,)


def test_a_dataset_json_without_channels_is_named(layout):
    with pytest.raises(StudyError, match=r"dataset\.json does not give the order"):
        load_study(layout("imagesTr/a_0000.nii.gz", "dataset.json"))


def test_dcm2niix_names(layout):
    series = "3_t1_flair,4_t1_mprage,5_t2_tirm_dark-fluid,6_t2_tse,7_t2_fl2d_hemo,8_T1POST,9_T1WKS,10_T1c"
    (subject,) = load_study(layout(f"p/{{{series}}}.nii.gz"))
    stems = ["5_t2_tirm_dark-fluid", "4_t1_mprage", "6_t2_tse"]
    assert list(files(subject).values()) == [f"{stem}.nii.gz" for stem in stems]


@pytest.mark.parametrize(
    ("folder", "subjects", "masks", "contrasts"),
    [
        ("glioma", 28, 28, "flair t1 t2"),
        ("glioma_1mm", 3, 3, "flair t1 t2"),
        ("ms", 3, 3, "flair t1 t2"),
        ("raw_heads", 2, 0, "flair t1 t2"),
        ("stroke_acute", 11, 3, "dwi adc"),
        ("isles2022", 1, 1, "flair dwi adc"),
    ],
)
def test_real_studies(real_data, folder, subjects, masks, contrasts):
    study = load_study(real_data / folder)
    assert (len(study), " ".join(study.contrasts)) == (subjects, contrasts)
    assert sum(subject.lesion_mask is not None for subject in study) == masks
    assert not any(check.problems for check in check_study(study))
