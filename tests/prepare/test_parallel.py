import itertools
import threading

import pytest

from rvae_mri.prepare.parallel import parallel_map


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
