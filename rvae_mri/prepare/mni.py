"""From a subject's world to one template grid, for maps of a group."""

from dataclasses import dataclass

import numpy as np

from rvae_mri.geometry import Array, Volume, bounding_box
from rvae_mri.prepare.lattice import crop
from rvae_mri.prepare.pipeline import prepare
from rvae_mri.prepare.prepared import Prepared
from rvae_mri.prepare.registration import match_template
from rvae_mri.prepare.scan import moved
from rvae_mri.prepare.template import load_template
from rvae_mri.resample import resample
from rvae_mri.study.headers import geometry_from


@dataclass(frozen=True, eq=False)
class TemplateTransform:
    """`matrix` takes the subject's world positions to the template's."""

    matrix: Array

    def apply(self, volume: Volume, nearest: bool = False) -> Volume:
        """A volume in the subject's world, on the template's 1 mm grid."""
        grid = load_template("t1").grid
        header = geometry_from(grid.affine, grid.shape)
        header.set_qform(grid.affine, "mni")
        header.set_sform(grid.affine, "mni")
        return Volume(resample(moved(volume, self.matrix), grid, nearest=nearest), grid.affine, header)


def to_template(prepared: Prepared) -> TemplateTransform:
    """Register the whole brain to the template with 12 parameters, by its T1 if it has one."""
    whole = prepared.settings.model_copy(update={"field_of_view": "brain", "slices": "all"})
    if whole != prepared.settings:
        prepared = prepare(prepared.subject, whole)
    channel = prepared.contrasts.index("t1") if "t1" in prepared.contrasts else 0
    scan = Volume(prepared.images[channel].astype(np.float32), prepared.grid.affine)
    template = load_template("t1")
    template = crop(template, bounding_box(template.data > 0))
    return TemplateTransform(match_template(template, scan))
