import sys

import numpy as np
import pytest
from scipy import ndimage

from rvae_mri.config import PreparationSettings
from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Volume
from rvae_mri.prepare import head, prepare, resolve_preparation
from rvae_mri.prepare.bias import bias_field
from rvae_mri.prepare.scan import trim
from rvae_mri.study import load_study, read_volume


def with_skull(scan, scalp=1.5, air=0.0):
    """The brain inside 8 mm of dark bone and 6 mm of scalp."""
    data = np.pad(scan.data, 4)
    level = np.median(data[data > 0])
    depth_mm = ndimage.distance_transform_edt(data == 0, sampling=4)
    layers = np.select([depth_mm == 0, depth_mm <= 8, depth_mm <= 14], [0, 0.08, scalp], air)
    affine = scan.affine.copy()
    affine[:3, 3] -= 16
    return Volume((data + level * layers * np.random.default_rng(0).uniform(0.7, 1.3, data.shape)), affine)


def is_head(volume):
    return head.is_head(volume, trim(volume))


@pytest.mark.parametrize("contrast", ["flair", "t1", "t2"])
@pytest.mark.parametrize(
    "look", [{}, {"air": 0.02}, {"scalp": 0.3}], ids=["zeroed", "noisy", "fat-suppressed"]
)
@pytest.mark.parametrize(
    "part", [np.s_[:], np.s_[:, :40], np.s_[:, :, 22:32]], ids=["whole", "no face", "slab"]
)
@pytest.mark.parametrize("size", [1, 0.7], ids=["adult", "infant"])
def test_heads_are_told_from_brains(brain, contrast, look, part, size):
    affine = np.diag([4 * size] * 3 + [1])

    assert is_head(Volume(with_skull(brain[contrast], **look).data[part], affine))
    assert not is_head(Volume(np.pad(brain[contrast].data, 4)[part], affine))


@pytest.mark.parametrize("lacking", ["deepbet", "TorchScript"])
def test_head_without_the_extra_fails_and_says_what_to_do(
    brain, make_subject, settings_for, monkeypatch, lacking
):
    if lacking == "deepbet":
        monkeypatch.setitem(sys.modules, "deepbet", None)
    else:
        monkeypatch.delattr("torch.jit.load", raising=False)
    head._extractor.cache_clear()
    subject = make_subject(flair=with_skull(brain["flair"]))

    with pytest.raises(SubjectError, match=r"flair.nii is not skull-stripped.*`heads` extra.*brain_mask"):
        prepare(subject, settings_for(subject, 4))


def test_users_mask_wins_and_the_bias_field_is_removed_and_restored(
    brain, make_subject, settings_for, monkeypatch, tmp_path
):
    monkeypatch.setattr(head, "_extractor", lambda: pytest.fail("extracted a brain"))
    scan = with_skull(brain["flair"])
    biased = scan.holding(scan.data * np.exp(np.linspace(-0.4, 0.4, len(scan.data)))[:, None, None])
    mask = brain["flair"].holding(brain["flair"].data > 0)
    subjects = [make_subject(flair=volume, brain_mask=mask) for volume in (scan, biased, biased)]

    clean, _, cached = (prepare(each, settings_for(each, 4), tmp_path / "cache") for each in subjects)

    np.testing.assert_array_equal(cached.region.data, np.pad(mask.data, 4))
    np.testing.assert_allclose(cached.images, clean.images, rtol=0.03)
    np.testing.assert_allclose(
        cached.to_scan(cached.images[0]).data, biased.data * cached.region.data, rtol=3e-3
    )


@pytest.mark.parametrize(
    ("bias", "corrected"),
    [("auto", [True, True]), ("heads", [True, False]), ("all", [True, True]), ("none", [False, False])],
)
def test_setting_chooses_which_scans_are_corrected(brain, make_subject, settings_for, bias, corrected):
    stripped = brain["flair"]
    subjects = [make_subject(flair=scan, brain_mask=stripped) for scan in (with_skull(stripped), stripped)]

    fields = [prepare(subject, settings_for(subject, 4, bias=bias)).bias for subject in subjects]

    assert [bool(np.any(field != 1)) for field in fields] == corrected


def test_bias_field_does_not_follow_a_large_lesion():
    x, y, z = np.indices((40, 40, 40)) / 19.5 - 1
    inside, lesion = x**2 + y**2 + z**2 < 1, (x - 0.5) ** 2 + y**2 + z**2 < 0.2
    field = np.exp(0.15 * x - 0.1 * y * z + 0.1 * z**2)
    image = np.random.default_rng(0).normal(1, 0.05, x.shape) * (1 + 0.6 * lesion) * field * inside

    ratio = (bias_field(image, PreparationSettings()) / field)[inside]

    assert ratio.max() / ratio.min() < 1.03


def test_extraction_finds_the_brain_in_any_orientation_and_leaves_torch_alone(brain):
    pytest.importorskip("deepbet")
    import torch

    def state():
        return torch.get_rng_state().tolist(), torch.get_num_threads(), torch.is_grad_enabled()

    def turn(data):
        return data.transpose(1, 2, 0)[::-1]

    scan, truth = with_skull(brain["t1"]), turn(np.pad(brain["t1"].data > 0, 4))
    before = state()

    mask = head.extract_brain(Volume(turn(scan.data), scan.affine[:, [1, 2, 0, 3]] * [-1, 1, 1, 1]))

    assert 2 * np.sum(mask & truth) / (mask.sum() + truth.sum()) > 0.9
    assert state() == before


def test_real_head_is_stripped_and_registered(real_data):
    pytest.importorskip("deepbet")
    study = load_study(real_data / "raw_heads", subjects=["patient03"])

    prepared = prepare(study[0], resolve_preparation(study, PreparationSettings()))

    assert 1300 < prepared.measures["brain_volume_ml"] < 1700
    assert prepared.measures["registration_mm"] > 4  # this patient moved before the T1
    assert [flag.split(" (")[0] for flag in prepared.flags] == ["thick slices"]


@pytest.mark.parametrize("folder", ["raw_heads", "ms", "isles2022"])
def test_real_scans_are_told_apart(real_data, folder):
    scans = [
        read_volume(source)
        for subject in load_study(real_data / folder)
        for source in subject.images.values()
    ]
    shares = np.array([head.skull_share(scan, trim(scan)) for scan in scans])

    assert set(shares > head.SKULL_SHARE) == {folder == "raw_heads"}
