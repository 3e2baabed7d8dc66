import os

import pytest
import torch

from rvae_mri.errors import SettingsError
from rvae_mri.training.devices import resolve_device

OLD_DRIVER = RuntimeError(
    "The NVIDIA driver on your system is too old (found version 12020). Please update it."
)
OLD_CARD = RuntimeError("CUDA error: no kernel image is available for execution on the device\nCompile with")
NO_CUDA = AssertionError("Torch not compiled with CUDA enabled")

pytestmark = pytest.mark.skipif(os.name != "posix", reason="stands a shell script in for nvidia-smi")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def machine(listed, error, driver="535.1", capability="8.0", status=0):
        def launch(*_, **__):
            raise error

        answers = f'*driver*) echo "{driver}";; *compute*) echo {capability};; *) echo Card;;'
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\ncase $1 in {answers} esac\nexit {status}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch, "__version__", "2.16.0")
        monkeypatch.setattr(torch.cuda, "device_count", lambda: listed)
        monkeypatch.setattr(torch, "ones", launch)

    return machine


@pytest.mark.parametrize("name", ["auto", "cuda"])
@pytest.mark.parametrize(
    ("state", "message"),
    [
        (
            (1, OLD_DRIVER),
            r"too old \(found version 12020\)\. Install.*pip install .*torch<=2.16.0\" .*/cu126",
        ),
        ((1, OLD_CARD, "580.2", "7.0"), "no kernel image.*pip install .*/cu126"),
        ((0, NO_CUDA, "580.2", "12.0"), "not compiled with CUDA.*pip install .*/cu130"),
        ((1, OLD_DRIVER, "470.3"), "Update the NVIDIA driver from 470 to 525"),
        ((0, RuntimeError("Error 804"), "Driver/library version mismatch", "", 18), "restart"),
        ((1, torch.OutOfMemoryError("CUDA out of memory.")), "Wait for the programs"),
    ],
)
def test_a_card_that_cannot_be_used_gets_its_cause_and_its_cure(machine, name, state, message):
    machine(*state)
    with pytest.raises(SettingsError, match=message):
        resolve_device(name)
    assert resolve_device("cpu").type == "cpu"


@pytest.mark.parametrize("why", ["no card", "hidden"])
def test_without_a_card_auto_is_the_cpu_and_cuda_is_refused(machine, monkeypatch, why):
    machine(0, NO_CUDA, status=6 if why == "no card" else 0)
    if why == "hidden":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert resolve_device("auto").type == "cpu"
    with pytest.raises(SettingsError, match="sees 0 GPUs"):
        resolve_device("cuda")


@pytest.mark.parametrize(("name", "message"), [("gpu", "Unknown device"), ("cuda:99", "sees 2 GPUs")])
def test_a_device_that_is_not_there_is_refused(machine, name, message):
    machine(2, OLD_CARD)
    with pytest.raises(SettingsError, match=message):
        resolve_device(name)
