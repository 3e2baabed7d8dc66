import pytest

from rvae_mri.study import names

ROLES = {
    "flair": "FLAIR AX_T2_FLAIR_POST t2_tirm_dark-fluid t2_spc_da-fl_sag AX_T2_FLAIR 3DFLAIR T2FLAIR"
    " FLAIRmni x-t2f VSD.Brain.XX.O.MR_Flair.70614 sub-1_acq-T1_FLAIR lesion_01_flair",
    "t1": "T1 07_T1WI_reg 3DT1 T1mni x-t1n t1_mprage_sag t1_fl2d_tra T1_N4_regtoFLAIR"
    " T1_to_FLAIR sub-1_acq-flair_T1w",
    "t2": "T2W 07_T2WI t2_tse_tra T2_preprocessed",
    "dwi": "DWI ep2d_diff_TRACEW",
    "adc": "ADC dwi_ADC ADC_map",
    "swi": "SWI t2_swi3d_tra",
    "pd": "PD sub-1_PDw",
    names.OTHER: "t1_flair T1FLAIR t1_tirm_dark-fluid t2_fl2d_hemo T1POST T1WKS T1c x_t1ce T1_post T1+C T2*"
    " t1_gd sub-1_ce-gad_T1w sub-1_part-phase_T1w sub-1_T2starw SWI_mIP T1_wm_mask sub-1_label-GM_mask"
    " T1mni.pvc.label hippocampus_seg ventricle_seg thalamus_roi Vent_Mask 07_nWMH_Mask",
    names.LESION_MASK: "x_seg VSD.Brain.XX.O.OT.70618 SEGMENTATIONmni Consensus wmh GOLD_STANDARD_regtoFLAIR"
    " sub-1_msk sub-1_label-L_mask sub-1_label-lesion_roi brain_lesion_mask flair_lesion"
    " 07_abWMH_Mask lesionT2 07_lesionT2 T2lesion lesionseg tumormask",
    names.BRAIN_MASK: "T1mni.mask Brain_Mask brainmask T1_bet_mask sub-1_desc-brain_mask",
    names.BARE_MASK: "mask MASK flair_mask",
    names.PERFUSION: "VSD.Brain.XX.O.MR_Tmax.1 sub-1_ncct",
    None: "scan T1r patient1 output1 flairy",
}


@pytest.mark.parametrize("role", ROLES, ids=str)
def test_names_give_their_role(role):
    found = {name: names.role(name) for name in ROLES[role].split()}
    assert found == dict.fromkeys(found, role)
