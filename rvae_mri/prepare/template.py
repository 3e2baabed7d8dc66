"""The ICBM152 2009a symmetric template, which nilearn ships, at 1 mm."""

from functools import cache
from typing import Literal

import numpy as np

from rvae_mri.geometry import Volume


@cache
def load_template(kind: Literal["t1", "grey", "white"]) -> Volume:
    """The skull-stripped T1 or a tissue's probability, from 0 to 1. Shared between callers, so read-only."""
    from nilearn import datasets

    load = {
        "t1": datasets.load_mni152_template,
        "grey": datasets.load_mni152_gm_template,
        "white": datasets.load_mni152_wm_template,
    }[kind]
    image = load(resolution=1)
    data = np.asarray(image.dataobj, np.float32)
    data.flags.writeable = False
    return Volume(data, image.affine)
