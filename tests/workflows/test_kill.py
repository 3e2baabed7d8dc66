"""Whole processes: killed at the worst moments, and started by torchrun."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rvae_mri.model_card import ModelCard
from tests.workflows.support import TINY_OPTIONS, cli, contents, rewrite, statuses


def run_until(words, pattern, occurrence):
    """Die with a file written but not yet moved into place, the nth whose name matches."""
    replace, matches = Path.replace, []

    def fatal(self, target):
        matches.extend([target] * Path(target).match(pattern))
        if len(matches) >= occurrence:
            os.kill(os.getpid(), signal.SIGKILL)
        return replace(self, target)

    Path.replace = fatal
    cli(*words)


@pytest.mark.parametrize(
    ("pattern", "occurrence"),
    [
        ("*.npz", 2),
        ("checkpoint.safetensors", 3),
        ("model.json", 1),
        ("*_mask.nii.gz", 2),
        ("*_result.json", 3),
        ("report.html", 1),
    ],
)
def test_a_killed_run_resumes_to_the_files_of_an_undisturbed_one(
    finished, out, processes, pattern, occurrence
):
    words = ["run", finished / "study", out, *TINY_OPTIONS]
    process = processes.Process(target=run_until, args=(words, pattern, occurrence))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert [*out.glob("**/.partial-*"), *out.glob("**/.next")]
    assert ("Resuming training" in cli(*words)) == (pattern in ("checkpoint.safetensors", "model.json"))
    assert contents(out) == contents(finished / "out")


def test_a_run_killed_in_training_does_not_show_a_changed_subjects_old_result(
    finished, study, out, processes
):
    shutil.copytree(finished / "out", out)
    rewrite(study / "b/t1.nii", lambda data: data * 2)
    words = ["run", study, out, *TINY_OPTIONS]
    process = processes.Process(target=run_until, args=(words, "checkpoint.safetensors", 1))
    process.start()
    process.join()
    assert not (out / "report.html").exists() and not (out / "metrics.json").exists()
    cli("report", out, status=1)
    assert statuses(out) == {"a": "ok", "b": "failed", "c": "ok"}


def test_under_torchrun_one_rank_writes_and_prints(finished, out):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    words = ["--local-addr", "127.0.0.1", "-m", "rvae_mri", "run", finished / "study", out, *TINY_OPTIONS]
    result = subprocess.run([*launcher, *words], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Done: 3 of 3") == 1
    assert statuses(out) == dict.fromkeys("abc", "ok")
    assert len(list(out.glob("model/[!.]*"))) == 2
    # The second rank's batches count, so the weights are not those of one process.
    assert ModelCard.read(out / "model").fingerprint != ModelCard.read(finished / "out/model").fingerprint
