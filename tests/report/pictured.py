"""A small head with known lesions, and reports on it."""

import json

import numpy as np
from nibabel.orientations import apply_orientation, inv_ornt_aff

from rvae_mri.config import load_settings
from rvae_mri.geometry import Volume
from rvae_mri.report.content import Model, Report
from rvae_mri.report.document import write_report

SHAPE = (50, 60, 30)
RAS = ((0, 1), (1, 1), (2, 1))


def head(orientation=RAS, spacing_mm=(2.0, 2, 2.5)):
    """A bright lesion at the left front, a dark one at the right back, and a missed voxel above."""
    x, y, z = np.indices(SHAPE)
    region = ((x - 25) / 15) ** 2 + ((y - 30) / 19) ** 2 + ((z - 15) / 9) ** 2 < 1
    kinds, truth = np.zeros((2, *SHAPE), np.uint8)
    kinds[16:20, 36:40, 14:17], kinds[30:32, 20:22, 15], truth[30, 22, 20] = 1, 2, 1
    arrays = {"region": region, "kinds": kinds, "mask": kinds > 0, "heatmap": (kinds > 0) * 1.0}
    arrays |= {"scan": np.choose(kinds, (100.0, 180, 20)), "reconstruction": 100.0 * region, "truth": truth}
    affine = np.diag([*spacing_mm, 1]) @ inv_ornt_aff(orientation, SHAPE)
    return {name: Volume(apply_orientation(data, orientation), affine) for name, data in arrays.items()}


def content(path):
    return json.loads(path.read_text().partition("=")[2].rstrip(";\n"))


def report(folder, rows, key="study", template_fit=True, **fields):
    settings = load_settings("default", {"contrasts": "flair,t1"}).model_dump(mode="json")
    model = Model("f00", 0.5, settings, template_fit, {"rvae-mri": "9.8.7"}, 2)
    write_report(folder / "report.html", Report(**{"study_key": key, "rows": rows, "model": model} | fields))
    return folder / "report.html"
