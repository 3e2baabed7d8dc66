"""Every command in a bash block of the README and the docs is run, in its page's order, on a tiny study."""

import re
import shlex
from itertools import pairwise
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import typer.main

from rvae_mri.cli import app
from tests.workflows.support import TINY_OPTIONS, bids_copy, cli

ROOT = Path(__file__).parents[2]
COMMANDS = typer.main.get_command(app).commands
# On its own, or after a launcher: docker, apptainer, torchrun.
COMMAND = re.compile(rf"(?:^|[\s/])rvae[-_]mri(?::\w+|\.sif)?\s+((?:{'|'.join(COMMANDS)})\s.*)")
SMALL_PAPER = ["--set=network.hidden=8", "--set=field_of_view=48", "--set=spacing_mm=[4,4,4]"]


def commands_in(page):
    blocks = re.findall(r"^```bash\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    lines = [line for line in "\n".join(blocks).replace("\\\n", " ").splitlines() if not line.startswith("#")]
    return [match[1] for line in lines if (match := COMMAND.search(line))]


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if commands_in(page)]


def shrunk(line):
    """The line's words with relative paths, as the first task of a job array, and a tiny training."""
    line = re.sub(r"\$\{?SLURM_ARRAY_TASK_ID\}?", "0", line)
    line = re.sub(r"\$\{?SLURM_ARRAY_TASK_COUNT\}?", "2", line)
    line = re.sub(r"(--steps) \d+", r"\1 6", re.sub(r"(--device) cuda\S*", r"\1 cpu", line))
    words = [re.sub(r"^(?:~|\.\.)?/", "", word) for word in shlex.split(line, comments=True)]
    if words[0] in ("demo", "run", "train", "bids") and "--model" not in words:
        words += TINY_OPTIONS + SMALL_PAPER * ("paper" in words)
    return words


def supply_inputs(words, finished, cohort):
    """Whatever the command reads that no earlier command of the page wrote."""
    values = dict(pairwise(words))
    first = Path(words[1])
    if words[0] == "bids" and not first.exists():
        bids_copy(cohort, first)
    elif words[0] not in ("demo", "report") and first.suffix == ".csv" and not first.exists():
        cli("inspect", finished / "study", "--csv", first)
    elif words[0] not in ("demo", "report"):
        link(first, finished / "study")
    for option in {"--model", "--from"} & values.keys():
        link(Path(values[option]), finished / "out/model")
    if "--atlas" in values:
        nib.save(nib.Nifti1Image(np.ones((2, 2, 2), np.uint8), np.diag([99, 99, 99, 1])), values["--atlas"])


def link(path, target):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(target)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documented_commands_work(page, finished, cohort, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("rvae_mri.workflows.demo.SUBJECTS", 2)
    monkeypatch.setattr("rvae_mri.workflows.demo.SPACING_MM", 5.0)
    for line in commands_in(page):
        words = shrunk(line)
        supply_inputs(words, finished, cohort)
        cli(*words, status=0)


def test_every_command_has_an_example():
    assert {line.split()[0] for page in PAGES for line in commands_in(page)} == set(COMMANDS)


def test_every_option_is_documented():
    documented = set(re.findall(r"^\| `(--[\w-]+)", (ROOT / "docs/commands.md").read_text(), re.MULTILINE))
    options = {parameter.opts[0] for command in COMMANDS.values() for parameter in command.params}
    assert documented == {option for option in options if option.startswith("--")} | {"--version"}
