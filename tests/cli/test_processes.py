import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import pytest

import rvae_mri
from rvae_mri.cli.processes import forked
from rvae_mri.study import load_study

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux forks.")

EVALUATE = """
import os, signal, sys, time
from rvae_mri.cli import main
from rvae_mri.workflows import jobs
parent, read_maps = os.getpid(), jobs.read_maps
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.

def reading(files):
    assert os.getpid() != parent
    {act}
    return read_maps(files)

jobs.read_maps, jobs.CHOOSING_SUBJECTS = reading, 1
main()
"""


@pytest.fixture
def evaluating(study, done):
    """Starts the command, whose workers do `act` before each subject."""
    started = []

    def start(act="pass"):
        words = [sys.executable, "-c", EVALUATE.format(act=act), "evaluate", study, done, "--workers", "2"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(words, text=True, start_new_session=True, **pipes))
        return started[-1]

    yield start
    for command in started:
        with suppress(ProcessLookupError):
            os.killpg(command.pid, signal.SIGKILL)


def test_processes_score_and_draw_as_threads_do(study, done, evaluating, monkeypatch):
    monkeypatch.setattr("rvae_mri.workflows.jobs.CHOOSING_SUBJECTS", 1)
    load_study(study)["b"].lesion_mask.path.write_bytes(b"damaged")
    expected = rvae_mri.evaluate_cohort(study, done)
    outlines = {path: path.read_bytes() for path in done.rglob("*view-truth.js")}
    for path in (*outlines, done / "metrics.json"):
        path.unlink()
    command = evaluating()
    assert "Failed: b: " in command.communicate(timeout=120)[1] and command.returncode == 1
    assert json.loads((done / "metrics.json").read_text()) == json.loads(json.dumps(expected.metrics))
    assert len(outlines) == 2 and all(path.read_bytes() == drawn for path, drawn in outlines.items())


def test_a_workers_warning_is_shown_once(evaluating):
    command = evaluating("from rvae_mri.progress import log; log.warning('Odd %s', files['mask'].name)")
    assert command.communicate(timeout=120)[1].count("Odd c_mask.nii.gz") == 1


def test_a_killed_worker_is_named_as_the_cause_and_costs_no_scores(done, evaluating):
    before = (done / "metrics.json").read_bytes()
    command = evaluating("os.kill(os.getpid(), signal.SIGKILL)")
    messages = command.communicate(timeout=120)[1]
    assert command.returncode == 2 and "Lower --workers" in messages and "Traceback" not in messages
    assert (done / "metrics.json").read_bytes() == before


def test_no_worker_outlives_a_killed_command(evaluating):
    command = evaluating("os.kill(parent, signal.SIGKILL); time.sleep(600)")
    command.communicate(timeout=120)  # The workers hold its pipes open while they live.
    assert command.returncode == -signal.SIGKILL


def test_ctrl_c_ends_it_quietly(evaluating):
    command = evaluating("os.killpg(0, signal.SIGINT)")
    assert "Traceback" not in command.communicate(timeout=120)[1] and command.returncode != 0


def test_a_process_with_other_threads_is_not_forked():
    over = threading.Event()
    threading.Thread(target=over.wait).start()
    with forked(2) as pool:
        over.set()
        assert pool is None


def test_a_callers_own_pool_gives_the_same_scores(study, done):
    expected = rvae_mri.evaluate_cohort(study, done).metrics
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert rvae_mri.evaluate_cohort(study, done, pool=pool).metrics == expected
