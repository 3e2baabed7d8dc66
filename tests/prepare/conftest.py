"""Small scans made in memory, and subjects made of them."""

from itertools import permutations, product

import nibabel as nib
import numpy as np
import pytest

from rvae_mri.config import PreparationSettings
from rvae_mri.geometry import Volume
from rvae_mri.study import Source, Subject, load_study, read_volume


@pytest.fixture
def make_subject(tmp_path):
    """Write volumes, given by contrast or as `brain_mask` or `lesion_mask`, and return their subject."""
    made = []

    def make(**volumes):
        made.append(tmp_path / f"subject{len(made)}")
        made[-1].mkdir()
        sources = {name: Source(made[-1] / f"{name}.nii") for name in volumes}
        for name, volume in volumes.items():
            nib.save(nib.Nifti1Image(volume.data.astype(np.float32), volume.affine), sources[name].path)
        masks = {name: sources.pop(name, None) for name in ("brain_mask", "lesion_mask")}
        return Subject(made[-1].name, sources, **masks)

    return make


@pytest.fixture(scope="session")
def settings_for():
    def settings(subject, spacing_mm, **others):
        spacing_mm = tuple(np.broadcast_to(spacing_mm, 3).tolist())
        return PreparationSettings(contrasts=tuple(subject.images), spacing_mm=spacing_mm, **others)

    return settings


@pytest.fixture(scope="session")
def orientations():
    return [np.c_[axes, signs] for axes in permutations(range(3)) for signs in product((1, -1), repeat=3)]


@pytest.fixture(scope="session")
def reoriented():
    def turn(volume, orientation):
        image = nib.Nifti1Image(volume.data, volume.affine).as_reoriented(orientation)
        return Volume(np.asarray(image.dataobj), image.affine)

    return turn


@pytest.fixture(scope="session")
def phantom():
    """A textured ellipsoid near 100, with voxels of 2 x 1.5 x 3 mm and a lesion of 300 on one side."""
    x, y, z = np.indices((24, 29, 18))
    brain = ((x - 11) / 9.5) ** 2 + ((y - 15) / 12) ** 2 + ((z - 8) / 7) ** 2 < 1
    data = np.random.default_rng(0).uniform(90, 110, brain.shape) * brain
    data[14:17, 17:21, 8:10] = 300
    affine = np.diag([2.0, 1.5, 3.0, 1.0])
    affine[:3, 3] = (-20, -25, -10)
    return Volume(data.astype(np.float32), affine)


@pytest.fixture(scope="session")
def brain(cohort):
    """The scans of one synthetic subject, by contrast."""
    return {name: read_volume(source) for name, source in load_study(cohort)[0].images.items()}
