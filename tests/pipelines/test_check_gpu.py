"""The script's verdicts, at tiny sizes. What it says of a GPU needs one."""

import pytest

from pipelines import check_gpu
from pipelines.gpu.checks import Checks, Figure

SMALL = ["--device=cpu", "--small", "--only"]


def test_a_sound_device_passes(capsys):
    assert check_gpu.main([*SMALL, "capture", "resume"]) == 0
    assert capsys.readouterr().out.count("\npass ") == 4


def test_an_untrained_network_fails_and_a_crash_stops_no_other_check(capsys):
    assert check_gpu.main([*SMALL, "accuracy", "blobs"]) == 1
    printed = capsys.readouterr().out
    assert "FAIL accuracy: Accuracy needs" in printed and "FAIL paper on blobs, AUROC: 0." in printed


def test_a_check_that_was_not_run_is_not_passed(capsys):
    assert check_gpu.main([*SMALL, "capture", "--minutes=0"]) == 1
    assert "time ran out" in capsys.readouterr().out


@pytest.mark.parametrize(("value", "status"), [(2.9, 1), (3, 0), (float("nan"), 1)])
def test_a_figure_must_reach_its_limit(monkeypatch, value, status):
    monkeypatch.setattr(Checks, "step", lambda self: iter([Figure("speed-up", value, least=3)]))
    assert check_gpu.main([*SMALL, "step"]) == status
