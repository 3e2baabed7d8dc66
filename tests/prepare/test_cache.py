import dataclasses

import numpy as np
import pytest

from rvae_mri.errors import SettingsError, SubjectError
from rvae_mri.parallel import each_subject
from rvae_mri.prepare import pipeline, prepare, subject_key
from rvae_mri.prepare.cache import fetch


@pytest.fixture
def subject(phantom, make_subject):
    return make_subject(flair=phantom, t1=phantom)


def assert_same(one, other):
    for name in ("key", "settings", "contrasts", "scales", "flags", "notes", "measures"):
        assert getattr(one, name) == getattr(other, name)
    for name in ("images", "brain", "bias"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name), strict=True)
    np.testing.assert_array_equal(one.region.data, other.region.data, strict=True)
    for name in ("matrix", "warp", "affine"):
        np.testing.assert_array_equal(getattr(one.anatomy, name), getattr(other.anatomy, name), strict=True)
    assert one.grid.same_as(other.grid)
    assert one.region.grid.same_as(other.region.grid)
    assert one.region.header.binaryblock == other.region.header.binaryblock


def test_cached_subject_is_the_same_and_decodes_no_scan(subject, settings_for, tmp_path, monkeypatch):
    settings = settings_for(subject, 2)
    fresh = prepare(subject, settings, tmp_path / "cache")
    monkeypatch.setattr(pipeline, "read_volume", lambda source: pytest.fail("read a scan"))

    assert_same(prepare(subject, settings, tmp_path / "cache"), fresh)


def test_template_fit_and_missing_contrasts_survive_the_cache(brain, make_subject, settings_for, tmp_path):
    subject = make_subject(t2=brain["t2"])
    settings = settings_for(subject, 4).model_copy(update={"contrasts": ("flair", "t2")})
    fresh = prepare(subject, settings, tmp_path / "cache")

    assert np.abs(fresh.anatomy.warp).max() > 1
    assert_same(fetch(tmp_path / "cache", subject, fresh.key), fresh)


def test_key_follows_contents_and_settings_but_not_names_or_lesions(
    subject, phantom, make_subject, settings_for
):
    settings = settings_for(subject, 2)
    key = subject_key(subject, settings)
    brighter = phantom.holding(phantom.data * 2)

    assert subject_key(make_subject(flair=phantom, t1=phantom, lesion_mask=phantom), settings) == key
    assert subject_key(make_subject(flair=phantom, t1=brighter), settings) != key
    assert subject_key(make_subject(flair=phantom, t1=phantom, brain_mask=phantom), settings) != key
    assert subject_key(subject, settings_for(subject, 2, slices=3)) != key


@pytest.mark.parametrize("seed", range(12))
def test_damaged_entry_is_never_used(subject, settings_for, tmp_path, seed):
    settings, cache = settings_for(subject, 2), tmp_path / "cache"
    fresh = prepare(subject, settings, cache)
    (entry,) = cache.iterdir()
    content = bytearray(entry.read_bytes())
    place = int(np.random.default_rng(seed).integers(len(content))) if seed else 0
    content[place] ^= 0x10
    entry.write_bytes(content if seed % 2 else content[:place])

    assert_same(prepare(subject, settings, cache), fresh)
    assert entry.stat().st_size == len(content)


def test_another_subjects_entry_is_not_taken(subject, phantom, make_subject, settings_for, tmp_path):
    settings, cache = settings_for(subject, 2), tmp_path / "cache"
    other = make_subject(flair=phantom, t1=phantom.holding(phantom.data * 2))
    prepare(other, settings, cache)
    next(cache.iterdir()).rename(cache / f"{subject_key(subject, settings)}.npz")

    assert_same(prepare(subject, settings, cache), prepare(subject, settings))


def test_bad_subjects_fail_alone_and_in_order(subject, phantom, make_subject, settings_for):
    cut = make_subject(flair=phantom, t1=phantom)
    cut.images["t1"].path.write_bytes(b"")
    subjects = [
        cut,
        make_subject(flair=phantom),
        dataclasses.replace(subject, problems=("two T1s",)),
        subject,
    ]

    settings = settings_for(subject, 2, ragged=False)

    given, results = zip(*each_subject(lambda each: prepare(each, settings), subjects, 2), strict=True)

    assert list(given) == subjects
    assert [isinstance(result, SubjectError) for result in results] == [True, True, True, False]
    for result, cause in zip(results, ("t1.nii", "No t1 scan", "two T1s"), strict=False):
        assert cause in str(result)


def test_unresolved_settings_are_refused(subject, settings_for):
    with pytest.raises(SettingsError, match="resolve_preparation"):
        prepare(subject, settings_for(subject, 2).model_copy(update={"spacing_mm": "auto"}))
