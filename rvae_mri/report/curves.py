"""`roc.png`: the ROC and precision-recall curves, ours beside the baselines'."""

from pathlib import Path

import numpy as np

from rvae_mri.files import atomic
from rvae_mri.report.figures import method_name
from rvae_mri.scoring.metrics import Curve

COLOURS = ("#c8401e", "#3b6ea5", "#5b8c5a")


def write_curves(path: Path, curves: dict[str, Curve]) -> None:
    from matplotlib.figure import Figure  # slow to import, and not needed until every subject is scored

    figure = Figure(figsize=(9, 4.3), dpi=110)
    roc, pr = figure.subplots(1, 2, gridspec_kw={"left": 0.07, "right": 0.98, "bottom": 0.12, "top": 0.92})
    for (name, curve), colour in zip(curves.items(), COLOURS, strict=False):
        if np.isfinite(curve.auroc):
            style = {"color": colour, "linestyle": "-" if name == "model" else "--"}
            label = method_name(name)
            roc.plot(curve.false_positive_rate, curve.recall, label=f"{label}: {curve.auroc:.3f}", **style)
            label = f"{label}: {curve.auprc:.3f}"
            pr.plot(curve.recall, curve.precision, drawstyle="steps-pre", label=label, **style)
    roc.set(title="ROC of the analysed voxels", xlabel="False positive rate", ylabel="True positive rate")
    pr.set(title="Precision and recall", xlabel="Recall", ylabel="Precision")
    free_corner = "lower left" if curves["model"].auprc > 0.5 else "upper right"
    for axes, area, corner in ((roc, "AUROC", "lower right"), (pr, "AUPRC", free_corner)):
        axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
        axes.grid(color="0.92")
        if axes.lines:
            axes.legend(title=area, loc=corner)
        else:
            axes.text(0.5, 0.5, "Undefined without both\nlesion and healthy voxels", ha="center")
    with atomic(path) as partial:
        figure.savefig(partial, format="png")
