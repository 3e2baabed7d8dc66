"""Sides, zones and filling, on the template's own brain."""

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import from_matvec
from nibabel.eulerangles import euler2mat

from rvae_mri.config import load_settings
from rvae_mri.detector.detector import locate
from rvae_mri.geometry import Volume
from rvae_mri.inference.filling import fill_lesions
from rvae_mri.inference.lesions import measure_load
from rvae_mri.prepare import Anatomy, prepare
from rvae_mri.prepare.template import load_template
from rvae_mri.study.given import subject_of

LANDMARKS = {
    (-9, 57, 15): ("left", "juxtacortical"),  # frontal pole
    (9, -90, 9): ("right", "juxtacortical"),  # occipital pole
    (-9, -21, 69): ("left", "juxtacortical"),  # paracentral lobule
    (36, -60, -12): ("right", "juxtacortical"),  # fusiform gyrus, just above the tentorium
    (36, -60, -33): ("right", "infratentorial"),  # cerebellum, just below it
    (-9, -27, -33): ("left", "infratentorial"),  # pons
    (21, -12, 27): ("right", "periventricular"),  # corona radiata
    (-24, -3, 3): ("left", "deep"),  # lentiform nucleus
    (24, -12, 42): ("right", "deep"),  # centrum semiovale
}


@pytest.fixture(scope="module")
def t1():
    template = load_template("t1")
    return Volume(
        template.data[2::3, 2::3, ::3].copy(), template.affine @ from_matvec(3 * np.eye(3), [2, 2, 0])
    )


def ball(volume, centre_mm, radius_mm):
    return np.linalg.norm(np.moveaxis(volume.grid.positions_mm(), 0, -1) - centre_mm, axis=-1) <= radius_mm


@pytest.mark.parametrize("pose", [{"y": np.radians(25)}, {"z": np.radians(-25)}], ids=["rolled", "turned"])
def test_sides_and_zones_come_from_the_anatomy(t1, pose):
    affine = from_matvec(euler2mat(**pose), [120, -30, 40]) @ t1.affine
    settings = load_settings("cpu", {"contrasts": "t1", "spacing_mm": [3, 3, 3]})
    prepared = prepare(subject_of({"t1": nib.Nifti1Image(t1.data, affine)}), settings.preparation)
    places, found = locate(prepared, settings), {}
    for position in LANDMARKS:
        speck = Volume(ball(t1, position, 1).astype(np.uint8), affine)
        (lesion,) = measure_load(speck, speck, places).lesions
        assert lesion.mni_mm == pytest.approx(position, abs=4)
        found[position] = (lesion.side, lesion.zone)
    assert found == LANDMARKS


@pytest.mark.parametrize(
    ("centre_mm", "radius_mm", "share"), [((24, -12, 36), 5, 0.2), ((36, -15, 15), 27, 0.2)]
)
def test_filling_restores_painted_lesions_and_nothing_else(t1, centre_mm, radius_mm, share):
    motion = from_matvec(euler2mat(z=0.2), [5, 0, -9])  # so that the T1's world is not the anatomy's
    anatomy = Anatomy(np.linalg.inv(motion), np.zeros((3, 2, 2, 2)), np.eye(4))
    lesion = ball(t1, centre_mm, radius_mm)
    painted = t1.holding(np.where(lesion, 0.4 * t1.data, t1.data))
    filled = fill_lesions(painted, lesion, t1.data > 0, anatomy, motion).data
    assert np.array_equal(filled[~lesion], t1.data[~lesion])
    assert np.abs(filled - t1.data).sum() < share * np.abs(painted.data - t1.data).sum()
    if radius_mm > 10:  # The core has anatomy again, and is no flat patch.
        core = ball(t1, centre_mm, radius_mm - 8)
        assert np.corrcoef(filled[core], t1.data[core])[0, 1] > 0.9


def test_lesions_that_mirror_each_other_are_not_copied(t1):
    lesion = ball(t1, (30, -15, 30), 18) | ball(t1, (-30, -15, 30), 18)
    anatomy = Anatomy(np.eye(4), np.zeros((3, 2, 2, 2)), np.eye(4))
    painted = t1.holding(np.where(lesion, np.float32("nan"), t1.data))
    filled = fill_lesions(painted, lesion, t1.data > 0, anatomy, np.eye(4)).data
    assert filled[lesion].mean() == pytest.approx(t1.data[lesion].mean(), rel=0.15)
