"""The ICBM152 2009a symmetric template, which nilearn ships, at 1 mm."""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Literal

from rvae_mri.geometry import Volume
from rvae_mri.study import Source, read_volume

# Read as files, because importing nilearn takes seconds.
_FILE = "nilearn/datasets/data/mni_icbm152_{}_tal_nlin_sym_09a_converted.nii.gz"


@cache
def load_template(kind: Literal["t1", "grey", "white"]) -> Volume:
    """The skull-stripped T1 or a tissue's probability, from 0 to 1. Shared between callers, so read-only."""
    file = _FILE.format({"t1": "t1", "grey": "gm", "white": "wm"}[kind])
    volume = read_volume(Source(Path(str(distribution("nilearn").locate_file(file)))))
    data = volume.data / volume.data.max()
    data.flags.writeable = False
    return Volume(data, volume.affine)
