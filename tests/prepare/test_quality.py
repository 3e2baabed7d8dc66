import dataclasses
import json

import numpy as np
import pytest

from rvae_mri.config import PreparationSettings
from rvae_mri.geometry import Grid, Volume
from rvae_mri.prepare import prepare, resolve_preparation
from rvae_mri.prepare.quality import cohort_profile, contrast_profile, unlike_cohort
from rvae_mri.study import load_study


def prepare_all(folder):
    study = load_study(folder)
    settings = resolve_preparation(study, PreparationSettings())
    return [prepare(subject, settings) for subject in study]


def saved_profile(subjects):
    return json.loads(json.dumps(cohort_profile([contrast_profile(each) for each in subjects])))


@pytest.fixture(scope="module")
def subjects(cohort):
    return prepare_all(cohort)


@pytest.mark.parametrize(
    ("change", "flag"),
    [
        (lambda data: (data[:, :, ::2], (4, 4, 8)), "thick slices (flair 8.0 mm)"),
        (lambda data: (data[:, :, 14:], (4, 4, 4)), "partial coverage (the brain is cut off in flair)"),
        (lambda data: (data, (3, 3, 3)), "implausible brain volume ("),
    ],
)
def test_each_fault_raises_its_own_flag(brain, make_subject, settings_for, change, flag):
    data, spacing_mm = change(brain["flair"].data)
    subject = make_subject(flair=Volume(data, np.diag([*spacing_mm, 1])))

    (found,) = prepare(subject, settings_for(subject, 4)).flags

    assert found.startswith(flag)


def test_sound_subjects_have_no_flags(subjects):
    profile = saved_profile(subjects)
    assert [(*each.flags, *unlike_cohort(each, profile)) for each in subjects] == [()] * 4


@pytest.mark.parametrize(
    ("order", "pair"), [([0, 2, 1], "t1 and t2"), ([1, 0, 2], "flair and t1"), ([2, 1, 0], "flair and t2")]
)
def test_swapped_contrasts_stand_out_even_among_the_training_subjects(subjects, order, pair):
    swapped = dataclasses.replace(subjects[0], images=subjects[0].images[order])

    (flag,) = unlike_cohort(swapped, saved_profile([swapped, *subjects[1:]]))

    assert flag == f"contrast unlike the training cohort ({pair} look swapped)"


def test_one_scan_given_twice_stands_out(subjects):
    repeated = dataclasses.replace(subjects[0], images=subjects[0].images[[0, 1, 1]])

    (flag,) = unlike_cohort(repeated, saved_profile(subjects))

    assert "t1 against t2" in flag


def test_a_large_lesion_is_not_another_contrast(subjects):
    images, brain = subjects[0].images.copy(), subjects[0].brain
    voxels = np.argwhere(brain)
    images[0, *voxels[: len(voxels) // 12].T] = 2.2
    images[2, *voxels[: len(voxels) // 12].T] = 1.8

    assert unlike_cohort(dataclasses.replace(subjects[0], images=images), saved_profile(subjects)) == ()


def thicker(prepared):
    grid = Grid(prepared.brain[..., ::2].shape, prepared.grid.affine * [1, 1, 2.5, 1])
    return dataclasses.replace(
        prepared, images=prepared.images[..., ::2], brain=prepared.brain[..., ::2], grid=grid
    )


def noisier(prepared):
    noise = np.random.default_rng(0).normal(0, 0.3, prepared.images.shape) * prepared.brain
    return dataclasses.replace(prepared, images=prepared.images + noise * [[[[1]]], [[[0]]], [[[0]]]])


def harder(prepared):
    return dataclasses.replace(prepared, images=prepared.images ** [[[[1]]], [[[2.5]]], [[[1]]]])


@pytest.mark.parametrize(
    ("other_site", "trait"),
    [(thicker, "higher slice thickness"), (noisier, "higher flair noise"), (harder, "lower t1 grey-white")],
)
def test_another_site_is_flagged_unless_the_cohort_held_one_such_scan(subjects, other_site, trait):
    foreign = other_site(subjects[0])
    mixed = [foreign, *subjects * 5]

    (flag,) = unlike_cohort(foreign, saved_profile(subjects))

    assert flag.startswith("unlike the training cohort (") and trait in flag
    profile = saved_profile(mixed)
    assert not any(unlike_cohort(each, profile) for each in mixed[:5])


def test_a_new_subject_of_the_site_is_not_flagged_whatever_it_lacks(subjects):
    new, profile = subjects[0], saved_profile(subjects[1:])
    for kept in ([0, 1, 2], [0], [1], [2], [1, 2]):
        contrasts = tuple(new.contrasts[channel] for channel in kept)
        partial = dataclasses.replace(new, contrasts=contrasts, images=new.images[kept])
        assert unlike_cohort(partial, profile) == ()


def test_a_format_1_profile_still_tells_swapped_contrasts(subjects):
    names = ("flair", "t1", "t2", "flair against t1", "flair against t2", "t1 against t2")
    profile = {name: usual for name, usual in saved_profile(subjects).items() if name in names}
    swapped = dataclasses.replace(subjects[0], images=subjects[0].images[[0, 2, 1]])

    assert unlike_cohort(thicker(subjects[0]), profile) == ()
    assert "look swapped" in unlike_cohort(swapped, profile)[0]


def test_of_real_gliomas_only_the_partial_one_is_flagged_and_ms_is_another_site(real_data):
    subjects = prepare_all(real_data / "glioma")
    profile = saved_profile(subjects)

    assert not any(each.motions for each in subjects)
    assert [each.subject.id for each in subjects if each.flags or unlike_cohort(each, profile)] == [
        "Brats18_2013_20_1"
    ]
    settings = subjects[0].settings
    for subject in load_study(real_data / "ms"):
        assert unlike_cohort(prepare(subject, settings), profile)[0].startswith("unlike the training cohort")
