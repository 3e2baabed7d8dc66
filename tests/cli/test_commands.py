import logging
import os
import subprocess
import sys
from contextlib import nullcontext
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from rvae_mri.cli import app, live, main
from rvae_mri.progress import log
from rvae_mri.study import load_study
from tests.workflows.support import TINY_OPTIONS, cli

LIST_IMPORTS = """
import sys
from rvae_mri.cli import app
for line in sys.argv[1:]:
    assert not app(line.split("|"), standalone_mode=False)
print(*sys.modules, file=sys.stderr)
"""


def imports_of(*commands):
    lines = ["|".join(map(str, words)) for words in commands]
    result = subprocess.run([sys.executable, "-c", LIST_IMPORTS, *lines], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return set(result.stderr.splitlines()[-1].split())


def test_help_imports_nothing_heavy():
    modules = imports_of(["--help"])
    assert "typer" in modules and not modules & {"torch", "numpy", "pydantic"}
    # typer itself imports pydantic once it parses a value.
    assert not imports_of(["run", "--help"]) & {"torch", "numpy", "rvae_mri.config"}


def test_only_the_network_imports_torch(study, out, model):
    cli("detect", study, out, "--model", model)
    cut_again = ["detect", study, out, "--model", model, "--threshold", 0.1]
    modules = imports_of(["inspect", study], cut_again, ["evaluate", study, out], ["report", out])
    assert "nibabel" in modules and "torch" not in modules


@pytest.mark.parametrize(("given", "policy"), [({}, "PASSIVE"), ({"OMP_WAIT_POLICY": "ACTIVE"}, "ACTIVE")])
def test_the_program_lets_idle_threads_sleep_unless_told_otherwise(monkeypatch, given, policy):
    monkeypatch.setattr(os, "environ", environment := dict(given))
    monkeypatch.setattr("rvae_mri.cli.reusing_memory", nullcontext)
    monkeypatch.setattr(sys, "argv", ["rvae-mri", "--version"])
    with pytest.raises(SystemExit):
        main()
    assert environment["OMP_WAIT_POLICY"] == policy
    assert ("GOMP_SPINCOUNT" in environment) == (not given)
    assert environment["OPENBLAS_NUM_THREADS"] == "1"


def test_inspect_shows_the_plan(study):
    lines = cli("inspect", study, "--plan", "--config", "cpu", "--set", "holdout=0.3").splitlines()
    assert ["preparation.spacing_mm", "[4.0,", "4.0,", "4.0]", "from", "the", "scans"] in map(
        str.split, lines
    )
    assert lines[-1].startswith("Subjects to train on: 2. Held out: ")


def test_version():
    assert cli("--version") == f"rvae-mri {version('rvae-mri')}\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run missing out", "missing"),
        ("run study out --config nonesuch", "neither a preset"),
        ("run study out --set stepz=3", "training.steps"),
        ("run study out --set steps", "KEY=VALUE"),
        ("run study out --steps 0", "training.steps"),
        ("run study out --contrasts flare", "flare"),
        ("run study out --contrasts swi", "no subject has swi"),
        ("run study out --subjects a,z", "no subject z"),
        ("run study out --threshold nan", "threshold"),
        ("run study out --threshold high", "auto or a number"),
        ("run study out --threshold 50", "from 0 to 1"),
        ("run study out --set divergence=kl --set beta=0.1", "no exponent"),
        ("run study out --masks *_nonesuch", "nonesuch"),
        ("run study out --holdout 1", "holdout"),
        ("run study out --atlas missing.nii", "atlas"),
        ("run study out --from missing", "model.json"),
        ("run study out --workers 0", "--workers"),
        ("run study out --space talairach", "--space"),
        ("run study out --space t1 --contrasts flair", "needs a T1"),
        ("detect study out --model study", "model.json"),
        ("detect study out --model model --shard 2/2", "I from 0"),
        ("detect study out --model model --atlas missing.nii", "atlas"),
        ("evaluate study out", "no result"),
        ("report out", "run.json"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_nothing_behind(study, out, model, monkeypatch, line, message):
    monkeypatch.chdir(study.parent)
    study.with_name("model").symlink_to(model)
    assert message in cli(*line.split(), status=2)
    assert not out.exists()


def test_an_unknown_device_is_named(study, out):
    assert "'gpu'" in cli("run", study, out, "--device", "gpu", status=2)


def test_a_crash_is_not_mistaken_for_some_subjects_failing(out, monkeypatch):
    monkeypatch.delattr("rvae_mri.workflows.report.write_summary")
    result = CliRunner().invoke(app, ["report", str(out)])
    assert result.exit_code == 2 and "NameError" in result.output


def test_inspect_lists_every_problem_and_its_manifest_loads(study, tmp_path):
    (study / "a").rename(study / "[bold]a")
    (study / "[bold]a/t1.nii").unlink()
    (study / "b/t1.nii").write_bytes(b"junk")
    (study / "c/t2.nii").write_bytes(b"")
    printed = cli("inspect", study, "--csv", tmp_path / "list.csv", status=1)
    assert "[bold]a  ok" in printed and "Problem: b:" in printed and "Problem: c:" in printed
    assert [s.images for s in load_study(tmp_path / "list.csv")] == [s.images for s in load_study(study)]


def test_inspect_does_not_overwrite_an_edited_manifest(study):
    manifest = study / "list.csv"
    for _ in range(2):
        cli("inspect", study, "--csv", manifest)
    edited = manifest.read_bytes().replace(b"a/t1", b"b/t1")
    manifest.write_bytes(edited)
    assert "differs" in cli("inspect", study, "--csv", manifest, status=2)
    assert manifest.read_bytes() == edited


def test_inspect_never_advises_deleting_a_folder(study):
    assert "is a folder. Name a file" in cli("inspect", study, "--csv", study, status=2)


def test_names_that_the_terminal_cannot_show_are_spelled_out(study):
    (study / "a").rename(study / "é\x1b[2J")
    words = [sys.executable, "-m", "rvae_mri", "inspect", study]
    result = subprocess.run(words, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert result.returncode == 0 and rb"\xe9" in result.stdout and b"\x1b" not in result.stdout


def test_no_library_has_the_last_word(study, tmp_path):
    words = [sys.executable, "-m", "rvae_mri", "train", study, tmp_path / "model", *TINY_OPTIONS]
    result = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert result.stdout.splitlines()[-1].startswith("Done: ") and "Warning" not in result.stdout


def test_a_terminal_gets_bars_with_the_time_left(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    with live.live_display() as progress:
        for done in range(3):
            progress("Training", done, 9)
        log.info("[red]%s", "x\x1b[2J")
    shown = capsys.readouterr().err
    assert "2/9" in shown and "00:0" in shown and r"[red]x\x1b[2J" in shown
    assert not log.handlers and log.level == logging.NOTSET


def test_a_log_file_gets_lines(monkeypatch, capsys):
    monkeypatch.setattr(live, "SECONDS_BETWEEN_LOG_LINES", 0)
    with live.live_display() as progress:
        for done in range(3):
            progress("Training", done, 9)
    assert capsys.readouterr().err.splitlines()[-1].startswith("Training: 2/9, 0:00:")
