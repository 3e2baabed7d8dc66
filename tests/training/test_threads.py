import itertools
import os
import subprocess
import sys
import time

import pytest
import torch

from rvae_mri.training import threads
from rvae_mri.training.loop import fit
from rvae_mri.training.threads import Reading
from tests.training.toy import CPU, SETTINGS, Toy

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize(
    ("cores", "most", "taken", "expected"),
    [
        (2, 2, 0.0, 2),
        (2, 2, 0.3, 2),
        (2, 2, 0.8, 1),
        (2, 2, 2.1, 1),
        (16, 8, 6.0, 8),
        (16, 16, 6.0, 8),
        (16, 16, 11.0, 4),
        (6, 6, 3.6, 2),
        (6, 6, 6.0, 1),
    ],
)
def test_threads_are_halved_until_each_has_a_core(cores, most, taken, expected):
    assert Reading(cores, 12, 7 + 2 * taken).threads_since(Reading(cores, 10, 7), most) == expected


@pytest.mark.parametrize(("niceness", "others_s"), [(0, 9), (10, 13)])
def test_only_the_work_of_rivals_on_our_cores_counts(tmp_path, monkeypatch, niceness, others_s):
    monkeypatch.setattr(os, "nice", lambda _: niceness)
    second = os.sysconf("SC_CLK_TCK")
    row = f"{5 * second} {2 * second} {second} 900 70 0 0 0 0 0"
    (tmp_path / "stat").write_text(f"cpu  9 9 9 9\ncpu0 {row}\ncpu1 {row}\ncpu10 {row}\nctxt 5\n")
    monkeypatch.setattr(threads, "CORE_TIMES", tmp_path / "stat")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {1, 10})
    monkeypatch.setattr(time, "process_time", lambda: 3.0)
    assert (Reading.now().cores, Reading.now().others_s) == (2, others_s)


def test_another_programs_work_is_seen():
    before = Reading.now()
    subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.3: pass"], check=True)
    assert Reading.now().others_s - before.others_s > 0.1


@pytest.fixture
def counts_under(monkeypatch):
    """The threads at each step of a training on four cores, of which others take so many at each look."""

    def counts(taken, settings=SETTINGS):
        others = itertools.accumulate(itertools.chain([0], taken, itertools.repeat(taken[-1])))
        readings = (Reading(4, -1e9 + at, others_s) for at, others_s in enumerate(others))
        monkeypatch.setattr(Reading, "now", lambda: next(readings))
        toy, seen = Toy(), []
        fit(toy.network, toy, settings, device=CPU, progress=lambda *_: seen.append(torch.get_num_threads()))
        return seen

    monkeypatch.setattr(time, "sleep", lambda _: None)
    for variable in threads.FIXING:
        monkeypatch.delenv(variable, raising=False)
    torch.set_num_threads(4)
    yield counts
    torch.set_num_threads(1)


def test_training_gives_way_takes_its_threads_back_and_restores_the_count(counts_under):
    assert counts_under([4, 4, 2, 0, 4])[:4] == [1, 2, 4, 1]
    assert torch.get_num_threads() == 4


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "MKL_NUM_THREADS"])
def test_a_count_that_the_user_fixed_is_kept(counts_under, monkeypatch, variable):
    monkeypatch.setenv(variable, "4")
    assert set(counts_under([4])) == {4}


@pytest.mark.parametrize("compiled", [False, True])
def test_a_deterministic_or_compiled_training_keeps_its_count(counts_under, monkeypatch, compiled):
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: not compiled)
    monkeypatch.setattr(torch, "compile", lambda loss, **_: loss)
    assert set(counts_under([4], SETTINGS.model_copy(update={"compile": compiled}))) == {4}
