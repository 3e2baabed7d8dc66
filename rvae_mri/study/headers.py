"""NIfTI headers that hold geometry and nothing else. Free text and extensions can name the patient."""

from nibabel.nifti1 import Nifti1Header

from rvae_mri.geometry import Array

_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z", "xyzt_units"),
)
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns


def geometry_of(source: Nifti1Header, shape: tuple[int, ...]) -> Nifti1Header:
    """A NIfTI-1 header with the qform, sform, codes and units of a NIfTI-1 or NIfTI-2 header."""
    header = Nifti1Header()
    header["dim"][:4] = (3, *shape)
    header["pixdim"][:4] = source["pixdim"][:4]
    for name in _FIELDS:
        header[name] = source[name]
    return header


def geometry_from(affine: Array, shape: tuple[int, ...]) -> Nifti1Header:
    """A header for voxels that came with an affine alone."""
    header = Nifti1Header()
    header.set_data_shape(shape)
    header.set_qform(affine, code="scanner")
    header.set_sform(affine, code="scanner")
    header.set_xyzt_units("mm")
    return header


def is_oriented(header: Nifti1Header) -> bool:
    """With neither code set, left and right are only nibabel's guess."""
    return bool(header["sform_code"] or header["qform_code"])


def affine_mm(header: Nifti1Header) -> Array:
    """nibabel's rule (the sform, else the qform, else the voxel sizes), in millimetres."""
    affine = header.get_best_affine()
    affine[:3] *= _MM_PER_UNIT.get(int(header["xyzt_units"]) % 8, 1.0)
    return affine
