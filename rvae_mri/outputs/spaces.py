"""A subject's maps on the grids of the template and of its T1, and the transforms, in ITK's formats.

ITK's transforms take points of the grid that is resampled onto, in LPS coordinates, to those of the image.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from rvae_mri.geometry import Array, Grid, Volume
from rvae_mri.inference.filling import fill_lesions
from rvae_mri.outputs.folder import MAPS, ResultFolder
from rvae_mri.outputs.records import SubjectRecord
from rvae_mri.prepare.anatomy import Anatomy
from rvae_mri.resample import resample
from rvae_mri.study import Source, read_volume, write_volume

_TO_LPS = np.diag([-1.0, -1, 1, 1])
T1_MAPS = ("space-t1_mask", "space-t1_filled", "space-t1_replaced")


def write_in_template(
    stem: Path, record: SubjectRecord, maps: Mapping[str, Volume], anatomy: Anatomy
) -> None:
    """The transforms are split as ANTs splits them, with both warps on the template's side of the affine."""
    for name in (name for name, row in MAPS.items() if row.in_template and name in maps):
        moved = anatomy.in_template(maps[name], nearest=MAPS[name].labels)
        write_volume(Path(f"{stem}_space-mni_{name}.nii.gz"), moved)
    (lattice, world_mm), back = anatomy.inverse, np.linalg.inv(anatomy.matrix)
    template_mm, start = np.moveaxis(lattice.positions_mm(), 0, -1), f"{stem}_from-{record.reference}_to-mni"
    _write_affine(f"{start}_affine.tfm", back)
    _write_warp(f"{start}_warp.nii.gz", lattice, apply_affine(anatomy.matrix, world_mm) - template_mm)
    warped_mm = anatomy.to_template(apply_affine(back, template_mm))
    _write_warp(f"{start}_inversewarp.nii.gz", lattice, warped_mm - template_mm)


def write_on_t1(
    stem: Path, record: SubjectRecord, maps: Mapping[str, Volume], anatomy: Anatomy, t1: Volume
) -> None:
    """`replaced` holds what filling took out, so that the T1 can be filled again with no study at hand."""
    motion = _motion(record, "t1")
    grid = Grid(t1.data.shape, motion @ t1.affine)
    mask, brain = (resample(maps[name], grid, nearest=True) > 0 for name in ("mask", "region"))
    filled = fill_lesions(t1, mask, brain, anatomy, motion)
    for name, data in zip(T1_MAPS, (mask, filled.data, np.where(mask, t1.data, 0)), strict=True):
        write_volume(Path(f"{stem}_{name}.nii.gz"), t1.holding(data))


def recall_t1(folder: ResultFolder, record: SubjectRecord) -> Volume:
    """The T1 as it came, from the files of `write_on_t1`."""
    mask, filled, replaced = (read_volume(Source(folder.map_file(record.subject, name))) for name in T1_MAPS)
    return filled.holding(np.where(mask.data > 0, replaced.data, filled.data))


def write_motions(stem: Path, record: SubjectRecord) -> None:
    for contrast in record.contrasts[1:]:
        _write_affine(f"{stem}_from-{record.reference}_to-{contrast}_rigid.tfm", _motion(record, contrast))


def _motion(record: SubjectRecord, contrast: str) -> Array:
    return np.array(record.motions.get(contrast, np.eye(4)))


def _write_affine(path: str, matrix: Array) -> None:
    import SimpleITK as sitk

    lps = _TO_LPS @ matrix @ _TO_LPS
    sitk.WriteTransform(sitk.AffineTransform(lps[:3, :3].ravel().tolist(), lps[:3, 3].tolist()), path)


def _write_warp(path: str, lattice: Grid, shifts_mm: Array) -> None:
    import SimpleITK as sitk

    vectors = apply_affine(_TO_LPS, shifts_mm).astype(np.float32)
    image, lps = (
        sitk.GetImageFromArray(vectors.transpose(2, 1, 0, 3), isVector=True),
        _TO_LPS @ lattice.affine,
    )
    image.SetOrigin(lps[:3, 3].tolist())
    image.SetSpacing(lattice.spacing_mm.tolist())
    image.SetDirection((lps[:3, :3] / lattice.spacing_mm).ravel().tolist())
    sitk.WriteImage(image, path)
