"""`scripts/setup`, with a stand-in for Python that writes down what it is asked to install."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYTHON = """#!/bin/sh
if [ "$2" = venv ]; then rm -rf .venv; mkdir -p .venv/bin; cp "$0" .venv/bin/python; fi
echo "$*"
"""


@pytest.mark.skipif(os.name != "posix", reason="a shell script")
def test_a_torch_index_is_used_and_remembered(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "pyproject.toml").write_text("first")
    shutil.copy(ROOT / ".python-version", tmp_path)
    (tmp_path / "python").write_text(PYTHON)
    (tmp_path / "python").chmod(0o755)
    monkeypatch.setenv("PYTHON", str(tmp_path / "python"))
    monkeypatch.delenv("TORCH_INDEX", raising=False)

    def setup(*words):
        return subprocess.check_output([tmp_path / "scripts/setup", *words], text=True)

    from_index = "install --index-url https://download.pytorch.org/whl/cu126 --upgrade torch<="
    assert "install --upgrade torch<=" in setup()
    changed = setup("cu126")
    assert changed.index("uninstall --yes torch") < changed.index(from_index)
    assert setup() == ""
    (tmp_path / "pyproject.toml").write_text("second")
    assert from_index in (kept := setup()) and "--clear" not in kept
    (tmp_path / ".python-version").write_text("9.9")
    assert from_index in (anew := setup()) and "venv --clear .venv" in anew
