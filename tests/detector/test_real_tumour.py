"""One real tumour, as another coil would show it, and with a cavity beside it."""

import nibabel as nib
import numpy as np
import pytest

from rvae_mri import load_study
from rvae_mri.study import read_lesion_mask, read_volume

SUBJECT = "Brats18_CBICA_ABM_1"
FLUID = {"flair": 0.25, "t1": 0.35, "t2": 2.4}  # of the brain's median


@pytest.fixture(scope="module")
def tumour(real_data):
    return load_study(real_data / "glioma", subjects=[SUBJECT])


@pytest.fixture(scope="module")
def model(tumour, quickly):
    return quickly(tumour, width=8, batch_size=8, steps=200)


def found(model, subject, change):
    """The map of kinds, once `change(name, data, mm from the centre)` has altered each scan."""
    images = {}
    for name, source in subject.images.items():
        scan = read_volume(source)
        positions_mm = scan.grid.positions_mm()
        positions_mm -= positions_mm[:, scan.data != 0].mean(1).reshape(3, 1, 1, 1)
        images[name] = nib.Nifti1Image(change(name, scan.data, positions_mm).astype(np.float32), scan.affine)
    return model.detect(images).volumes["kinds"]


def clean(name, data, positions_mm):
    return data


def scaled(data, positions_mm):
    return positions_mm / np.abs(positions_mm[:, data != 0]).max(1).reshape(3, 1, 1, 1)


def ramp(name, data, positions_mm):
    return data * np.exp(0.3 * scaled(data, positions_mm)[0])


def rim(name, data, positions_mm):
    return data * (1 + 0.6 * (scaled(data, positions_mm) ** 2).sum(0).clip(0, 1))


@pytest.mark.parametrize("coil", [ramp, rim])
def test_a_coil_does_not_change_the_volume(model, tumour, coil):
    biased, usual = (np.count_nonzero(found(model, tumour[0], change).data) for change in (coil, clean))
    assert usual > 5000 and biased == pytest.approx(usual, rel=0.15)


def with_cavity(model, subject):
    """The map of kinds, the tumour, and a ball of 30 ml of fluid in the other hemisphere."""
    scan = read_volume(subject.images["flair"])
    truth, positions_mm = read_lesion_mask(subject.lesion_mask, scan.grid)[0], scan.grid.positions_mm()
    centre_mm = positions_mm[:, scan.data != 0].mean(1)
    centre_mm += [-36 * np.sign(positions_mm[0, truth].mean() - centre_mm[0]), 0, 22]
    ball = (np.linalg.norm(positions_mm.T - centre_mm, axis=-1).T < 19.3) & (scan.data != 0)

    def hollowed(name, data, _):
        noise = np.random.default_rng(0).normal(0, 0.04, data.shape)
        return np.where(ball, (FLUID[name] + noise) * np.median(data[data != 0]), data)

    return found(model, subject, hollowed).data, truth, ball


def test_a_cavity_is_found_as_dark_beside_the_bright_tumour(model, tumour):
    kinds, truth, ball = with_cavity(model, tumour[0])
    assert (kinds[ball] == 2).mean() > 0.8 and (kinds[truth] == 1).mean() > 0.7
    assert (kinds[~ball] == 2).sum() < 0.2 * ball.sum()
