"""Changes to prepared subjects, at places given in the template's millimetres."""

from dataclasses import replace

import numpy as np
import torch

from rvae_mri.recipes.decision import THRESHOLD, decide
from rvae_mri.recipes.scan import Scan

CPU = torch.device("cpu")
WHITE_MATTER = (-28, -10, 32)
ABOVE_THE_ORBIT = (-10, 48, -20)


def mirrored(place_mm):
    return (-place_mm[0], *place_mm[1:])


def ball(prepared, place_mm, radius_mm):
    offsets_mm = prepared.anatomy.positions(prepared.grid) - np.reshape(place_mm, (3, 1, 1, 1))
    return (np.linalg.norm(offsets_mm, axis=0) < radius_mm) & prepared.brain


def changed(prepared, where, **changes):
    """With each named contrast raised by so much, in units of the tissue's intensity."""
    images = prepared.images.copy()
    for name, change in changes.items():
        images[prepared.contrasts.index(name)][where] += change
    return replace(prepared, images=images)


def lesions(method, prepared):
    """Each kind's mask, by the evidence alone."""
    scan, decision = Scan(prepared, method.settings.evidence, CPU), method.settings.decision
    found = method.evidence(scan).items()
    return {kind: decide(seen, None, scan, decision).numpy() > THRESHOLD for kind, seen in found}
