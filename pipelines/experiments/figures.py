"""The kinds of figure that several experiments share."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from rvae_mri.geometry import Array
from rvae_mri.scoring.metrics import Curve


def picture_rows(rows: Mapping[str, Array], title: str, inches: float = 0.6, white: float = 1.0) -> Figure:
    """One labelled strip of pictures, (count, height, width), for each entry."""
    count = max(len(pictures) for pictures in rows.values())
    figure = Figure((max(count * inches + 2.6, 7), len(rows) * inches + 0.7), layout="constrained")
    figure.suptitle(title, fontsize=10)
    for axes, (label, pictures) in zip(figure.subplots(len(rows)), rows.items(), strict=True):
        axes.imshow(np.hstack(list(pictures)), cmap="gray", vmin=0, vmax=white)
        axes.set(xticks=[], yticks=[])
        axes.set_ylabel(label, rotation=0, ha="right", va="center", fontsize=9)
    return figure


def roc_curves(curves: Mapping[str, Curve], title: str) -> Figure:
    """Plain VAEs are dashed, as in the paper."""
    figure = Figure((6, 5), layout="constrained")
    axes = figure.subplots()
    for label, curve in curves.items():
        style = "--" if label.startswith("vae") else "-"
        axes.plot(curve.false_positive_rate, curve.recall, style, label=f"{label}: {curve.auroc:.3f}")
    axes.set(title=title, xlabel="False positive rate", ylabel="True positive rate", xlim=(0, 1), ylim=(0, 1))
    axes.legend(title="Area under the curve", loc="lower right", fontsize=8)
    return figure
