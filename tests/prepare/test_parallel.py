import itertools
import threading

import pytest

from rvae_mri.parallel import each_subject, parallel_map
from rvae_mri.prepare import pipeline, prepare


def test_results_keep_their_order_when_a_later_one_finishes_first():
    second_done = threading.Event()

    def work(item):
        if item == 1:
            second_done.set()
        return item, second_done.wait(30)

    assert list(parallel_map(work, range(5), workers=2)) == [(item, True) for item in range(5)]


def test_look_ahead_is_bounded():
    items = itertools.count()
    results = parallel_map(str, items, workers=3)

    assert next(results) == "0"
    results.close()
    assert next(items) == 4


def test_an_error_is_raised_at_its_turn():
    results = parallel_map(lambda item: 1 / item, [1, 0, 2], workers=3)

    assert next(results) == 1
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_an_unforeseen_error_fails_one_subject_alone(phantom, make_subject, settings_for, monkeypatch):
    subjects = [make_subject(flair=phantom) for _ in range(3)]
    find_brain = pipeline.find_brain

    def faulty(subject, *scans):
        if subject is subjects[1]:
            raise IndexError("out of bounds")
        return find_brain(subject, *scans)

    monkeypatch.setattr(pipeline, "find_brain", faulty)
    results = [result for _, result in each_subject(lambda s: prepare(s, settings_for(s, 3)), subjects)]

    assert str(results.pop(1)) == "IndexError: out of bounds"
    assert [result.subject for result in results] == subjects[::2]


def test_a_cache_that_cannot_be_written_is_no_subjects_fault(phantom, make_subject, settings_for, tmp_path):
    subject = make_subject(flair=phantom)
    (tmp_path / "cache").touch()

    with pytest.raises(OSError, match="cache"):
        list(each_subject(lambda s: prepare(s, settings_for(s, 3), tmp_path / "cache"), [subject]))
