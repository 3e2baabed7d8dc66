"""The cohort's figures in words and digits, ours beside the baselines'."""

from rvae_mri.scoring.record import BaselineFigures, Figures

LABELS = {
    "voxel_auprc": "Voxel AUPRC",
    "voxel_auroc": "Voxel AUROC",
    "subject_dice": "Mean Dice of the exported masks",
    "subject_dice_at_best_cut": "Mean Dice at the best threshold (uses the true masks)",
    "best_dice": "Pooled Dice at the best threshold (an upper bound)",
    "analysed_dice": "Mean Dice within the analysed voxels",
    "lesion_f1": "Lesion-wise F1",
    "volume_difference_ml": "Volume difference (ml)",
    "lesion_count_difference": "Lesion-count difference",
    "hd95_mm": "HD95 (mm)",
}
SIZES = ("volume_difference_ml", "lesion_count_difference", "hd95_mm")


def method_name(key: str) -> str:
    return "rvae-mri" if key == "model" else f"{key.upper()} threshold"


def headline(figures: Figures) -> list[list[str]]:
    """A heading row and a row for each figure, with its 95% interval, from `metrics` or its "held_out"."""
    methods: dict[str, Figures | BaselineFigures] = {"model": figures, **figures["baselines"]}
    rows = [[label, *(_figure(method, key) for method in methods.values())] for key, label in LABELS.items()]
    if figures["baselines"]:
        gains = [_figure(baseline, "auprc_gain") for baseline in figures["baselines"].values()]
        rows.insert(1, ["Our AUPRC less the threshold's", "", *gains])
    return [["", *map(method_name, methods)], *rows]


def _figure(method: Figures | BaselineFigures, key: str) -> str:
    if key not in method:
        return ""
    if (value := method.get(key)) is None:
        return "undefined"
    digits, interval = 1 if key in SIZES else 3, method["intervals"][key]
    spread = f" ({interval[0]:.{digits}f} to {interval[1]:.{digits}f})" if interval else ""
    return f"{value:.{digits}f}{spread}"
