"""What the template fit corrects: the bias field, and an extracted brain mask."""

import numpy as np
import pytest
from scipy import ndimage

from rvae_mri.config import PreparationSettings
from rvae_mri.geometry import Grid, Volume
from rvae_mri.prepare import brain as finding
from rvae_mri.prepare import prepare, resolve_preparation
from rvae_mri.simulate.synthetic import write_cohort
from rvae_mri.study import load_study, read_volume


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("healthy")
    write_cohort(folder, subjects=1, spacing_mm=2.5, lesions="none")
    return read_volume(load_study(folder)[0].images["flair"])


@pytest.fixture
def run(make_subject, settings_for):
    def run(scan, **settings):
        subject = make_subject(flair=scan)
        return prepare(subject, settings_for(subject, 2.5, **settings))

    return run


def centred_mm(scan):
    positions_mm = scan.grid.positions_mm()
    return positions_mm - positions_mm[:, scan.data != 0].mean(1).reshape(3, 1, 1, 1)


def ball(scan, centre_mm, radius_mm):
    return radius_mm > np.linalg.norm(centred_mm(scan).T - centre_mm, axis=-1).T


def gain(changed, clean):
    """What is left of a change after preparation, on the input's grid."""
    return changed.to_input(changed.images[0] / np.maximum(clean.images[0], 1e-3)).data


@pytest.mark.parametrize(
    "coil",
    [lambda x, y, z: np.exp(0.3 * x), lambda x, y, z: 1 + 0.6 * np.minimum(x * x + y * y + z * z, 1)],
    ids=["ramp", "bright rim"],
)
def test_coil_bias_is_removed_from_a_stripped_scan(healthy, run, coil):
    field, inside = coil(*(centred_mm(healthy).T / (66, 84, 66)).T), healthy.data != 0

    left = gain(run(healthy.holding(healthy.data * field)), run(healthy))

    assert np.log(field[inside]).std() > 0.1
    assert np.log(left[inside]).std() < 0.025


def test_a_large_faint_lesion_is_not_taken_for_bias(healthy, run):
    inside = healthy.data != 0
    lesion = ball(healthy, (35, 25, 15), 32) & inside
    assert lesion.sum() * healthy.grid.voxel_ml > 100

    left = gain(run(healthy.holding(healthy.data * (1 + 0.2 * lesion))), run(healthy))

    assert np.median(left[lesion]) / np.median(left[inside & ~lesion]) > 1.17


@pytest.fixture(scope="module")
def head(healthy):
    """A brain in 7 mm of bone and 8 mm of scalp, and each voxel's distance from the brain."""
    data = np.pad(healthy.data, 8)
    away_mm = ndimage.distance_transform_edt(data == 0, sampling=2.5)
    layers = np.select([away_mm == 0, away_mm <= 7, away_mm <= 15], [0, 0.08, 1.5], 0.02)
    noise = np.random.default_rng(0).uniform(0.8, 1.2, data.shape)
    return Volume(data + np.median(data[data > 0]) * layers * noise, healthy.affine), away_mm


def test_scalp_that_the_extractor_took_in_is_removed(head, run, monkeypatch):
    scan, away_mm = head
    brain, scalp = away_mm == 0, away_mm > 7
    leak = ball(scan.holding(brain), (45, 50, 25), 28) & (away_mm <= 13)
    monkeypatch.setattr(finding, "extract_brain", lambda _: brain | leak)

    plain, corrected = (run(scan, guided=guided).region.data for guided in (False, True))

    assert np.sum(plain & scalp) * scan.grid.voxel_ml > 8
    assert np.sum(corrected & scalp) < 0.05 * np.sum(plain & scalp)
    assert corrected[brain].mean() > 0.98


@pytest.mark.parametrize("extracted", [True, False])
def test_a_cavity_at_the_surface_is_brain(head, run, monkeypatch, extracted):
    scan, away_mm = head
    brain = away_mm == 0
    cavity = ball(scan.holding(brain), (52, 0, 15), 24) & brain
    monkeypatch.setattr(finding, "extract_brain", lambda _: brain & (extracted | ~cavity))

    region = run(scan.holding(np.where(cavity, 0.2 * np.median(scan.data[brain]), scan.data))).region.data

    assert region[cavity].mean() > 0.8


@pytest.mark.parametrize(
    ("change", "result"),
    [
        ({"affine_trust": (1, 1)}, lambda prepared: prepared.anatomy.matrix),
        ({"warp_lesion": (8, 0.1)}, lambda prepared: prepared.anatomy.warp),
        ({"bias_ridge": 1}, lambda prepared: prepared.images),
        ({"scalp_opening": 6}, lambda prepared: prepared.region.data),
    ],
    ids=["affine", "warp", "bias", "scalp"],
)
def test_the_numbers_of_each_step_are_settings(head, run, monkeypatch, change, result):
    scan, away_mm = head
    monkeypatch.setattr(finding, "extract_brain", lambda _: away_mm == 0)

    usual, changed = (run(scan, fit_steps=(2, 1, 1), **settings) for settings in ({}, change))

    assert changed.key != usual.key
    assert not np.array_equal(result(changed), result(usual))


def test_a_cavity_painted_into_a_real_head_is_brain(real_data, make_subject):
    pytest.importorskip("deepbet")
    study = load_study(real_data / "healthy_t1")
    settings = resolve_preparation(study, PreparationSettings(spacing_mm=(2, 2, 2)))
    clean, scan = prepare(study[0], settings), read_volume(study[0].images["t1"])
    in_template_mm = clean.anatomy.positions(Grid(scan.grid.shape, scan.affine))
    cavity = (np.linalg.norm(in_template_mm.T - (55, -15, 25), axis=-1).T < 30) & clean.region.data
    fluid = 0.25 * clean.scales[0] * np.random.default_rng(0).uniform(0.8, 1.2, cavity.shape)

    painted = prepare(make_subject(t1=scan.holding(np.where(cavity, fluid, scan.data))), settings)

    assert clean.flags == ()
    assert painted.region.data[cavity].mean() > 0.9


def test_a_stripped_adc_map_is_no_head_beside_its_dwi(real_data):
    study = load_study(real_data / "stroke_acute", subjects=["sub-strokecase0001_ses-0001"])
    settings = resolve_preparation(study, PreparationSettings())

    assert prepare(study[0], settings).motions == {}
    assert "adc" in prepare(study[0], settings.model_copy(update={"guided": False})).motions
