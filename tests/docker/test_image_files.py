"""What can be checked of the image without a container engine."""

import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_the_build_context_is_what_is_copied_and_what_the_package_needs():
    copied = {
        name for line in re.findall(r"^COPY (?!--from)(.*)", DOCKERFILE, re.M) for name in line.split()[:-1]
    }
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert {PROJECT["project"]["readme"], *PROJECT["tool"]["setuptools"]["package-dir"].values()} <= copied


def test_the_image_has_every_extra_that_users_need():
    (extras,) = re.findall(r"/source\[(.*)\]", DOCKERFILE)
    assert set(extras.split(",")) == PROJECT["project"]["optional-dependencies"].keys() - {
        "dev",
        "benchmarks",
    }


@pytest.mark.skipif(os.name != "posix", reason="a shell script")
def test_the_entry_point_passes_on_arguments_and_status(tmp_path):
    for name, body in {"id": "echo 1000", "rvae-mri": 'printf "%s\\n" "$@"; exit 1'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    words = ["run", "my study", "$(id) *"]
    script = ROOT / "docker/entrypoint.sh"
    result = subprocess.run([script, *words], env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert (result.stdout.splitlines(), result.returncode) == (words, 1)
