import numpy as np
import pytest

from rvae_mri.errors import SettingsError
from rvae_mri.simulate.synthetic import write_cohort
from rvae_mri.study import load_study, read_volume


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.nii")}


def first_subject(folder, **options):
    write_cohort(folder, subjects=1, spacing_mm=4, **options)
    subject = load_study(folder)[0]
    return read_volume(subject.images["flair"]).data, read_volume(subject.lesion_mask).data > 0


def test_cohort_is_a_study_of_different_brains_with_lesions_inside(cohort):
    study = load_study(cohort)
    assert [subject.id for subject in study] == ["1", "2", "3", "4"]
    assert study.contrasts == ("flair", "t1", "t2")
    volumes_ml = set()
    for subject in study:
        flair, t1, t2 = (read_volume(source).data for source in subject.images.values())
        lesion, brain = read_volume(subject.lesion_mask).data > 0, flair > 0
        assert np.array_equal(t1 > 0, brain) and np.array_equal(t2 > 0, brain)
        assert lesion.any() and brain[lesion].all()
        assert np.corrcoef(t1[brain], t2[brain])[0, 1] < -0.5
        volumes_ml.add(brain.sum() * 0.064)
    assert len(volumes_ml) == 4 and min(volumes_ml) > 1100 and max(volumes_ml) < 1700


def test_a_subject_depends_only_on_the_seed_and_its_number(cohort, tmp_path):
    for seed in (0, 1):
        write_cohort(tmp_path / str(seed), subjects=1, seed=seed, spacing_mm=4)

    assert contents(tmp_path / "0" / "1") == contents(cohort / "1")
    assert contents(tmp_path / "1" / "1") != contents(cohort / "1")


@pytest.mark.parametrize(
    ("lesions", "brighter", "darker"), [("bright", True, False), ("dark", False, True), ("both", True, True)]
)
def test_mask_marks_what_differs_from_the_same_brain_without_lesions(tmp_path, lesions, brighter, darker):
    healthy, empty = first_subject(tmp_path / "none", lesions="none")
    flair, mask = first_subject(tmp_path / lesions, lesions=lesions)
    change = (flair - healthy) / np.median(healthy[healthy > 0])

    assert not empty.any()
    assert ((change[mask] > 0.2).any(), (change[mask] < -0.2).any()) == (brighter, darker)
    assert np.abs(change[mask]).mean() > 0.2
    assert np.mean(np.abs(change[~mask & (healthy > 0)]) > 0.1) < 0.01


def test_impossible_cohort_is_refused(tmp_path):
    with pytest.raises(SettingsError, match="a subject or more"):
        write_cohort(tmp_path, subjects=0)
