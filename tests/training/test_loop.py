import ctypes
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from torch.testing import assert_close

from rvae_mri.errors import RvaeError, TrainingError
from rvae_mri.training.checkpoint import Checkpoint
from rvae_mri.training.devices import resolve_device
from rvae_mri.training.loop import History, fit, learning_rate
from rvae_mri.training.step import Step
from tests.training.toy import CPU, JOINED, SETTINGS, Interrupted, Toy, gradient, trained


def same(first, second):
    assert_close(first, second, rtol=0, atol=0)


def test_the_step_is_a_plain_adamw_step():
    toy, history = trained(batch=JOINED, normalised=False)
    plain = Toy(batch=JOINED, normalised=False)
    optimiser = torch.optim.AdamW(plain.network.parameters(), betas=(0.9, 0.99))
    for at in range(SETTINGS.steps):
        optimiser.param_groups[0]["lr"] = learning_rate(SETTINGS, at)
        optimiser.zero_grad()
        plain.loss((JOINED,), None).backward()
        optimiser.step()
    assert_close(toy.network.state_dict(), plain.network.state_dict())
    assert history.losses[-1] < history.losses[0] / 2


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_an_interrupted_run_resumes_to_the_same_result(tmp_path, precision):
    settings = SETTINGS.model_copy(update={"precision": precision})
    checkpoint = Checkpoint(tmp_path / "state", "key")
    with pytest.raises(Interrupted):
        trained(checkpoint, settings, stop_in_round=2)
    (resumed, history), (whole, expected) = trained(checkpoint, settings), trained(None, settings)
    assert resumed.rounds_begun == [2, 3]
    assert history == expected
    same(resumed.network.state_dict(), whole.network.state_dict())


@pytest.mark.parametrize("fault", ["another key", "cut short"])
def test_a_checkpoint_that_is_not_this_runs_is_ignored(tmp_path, fault):
    path = tmp_path / "state"
    trained(Checkpoint(path, "other" if fault == "another key" else "key"))
    if fault == "cut short":
        path.write_bytes(path.read_bytes()[:-9])
    assert trained(Checkpoint(path, "key"))[0].rounds_begun == [0, 1, 2, 3]


def test_a_non_finite_loss_stops_training_and_saves_nothing(tmp_path):
    toy = Toy(batch=JOINED * torch.inf)
    with pytest.raises(TrainingError, match="finite at step 1"):
        fit(toy.network, toy, SETTINGS, device=CPU, rounds=4, checkpoint=Checkpoint(tmp_path / "state", ""))
    assert not list(tmp_path.iterdir())


def test_two_ranks_agree_give_the_joined_gradient_and_resume(tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run(
        [*launcher, "--nproc-per-node=2", Path(__file__).with_name("toy.py"), tmp_path], check=True
    )
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    same(first, second)
    same(first["resumed"], first["whole"])
    assert first["rounds"] == [2, 3]
    assert_close(first["gradient"], gradient(JOINED))
    assert not torch.equal(first["whole"]["0.weight"], trained()[0].network[0].weight)


def test_thinning_a_history_keeps_its_end_and_its_level():
    assert History([1, 2, 3, 4], [4.0, 2.0, 1.0, 1.0]).thinned(2) == History([2, 4], [3.0, 1.0])


def test_resuming_under_other_rounds_takes_every_step(tmp_path):
    checkpoint, taken = Checkpoint(tmp_path / "state", "key"), []
    with pytest.raises(Interrupted):
        trained(checkpoint, stop_in_round=1)
    toy = Toy()
    options = {"checkpoint": checkpoint, "progress": lambda _, done, total: taken.append(done)}
    history = fit(toy.network, toy, SETTINGS, device=CPU, rounds=3, **options)
    assert taken == list(range(7, 25)) and min(history.losses) > 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_restored_checkpoint_is_not_left_mapped(tmp_path):
    checkpoint, toy = Checkpoint(tmp_path / "state", "key"), Toy()
    trained(checkpoint)
    losses = checkpoint.restore(toy.network, Step(toy.network, toy, SETTINGS, CPU).optimiser)
    assert len(losses) == 18 and str(checkpoint.path) not in Path("/proc/self/maps").read_text()


def test_a_full_disk_is_one_message_and_keeps_the_last_checkpoint(tmp_path):
    resource, checkpoint = pytest.importorskip("resource"), Checkpoint(tmp_path / "state", "key")
    with pytest.raises(Interrupted):
        trained(checkpoint, stop_in_round=1)
    before, limits = checkpoint.path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(RvaeError, match=r"Cannot write .*state.*too large"):
            trained(checkpoint)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize(
    ("allocate", "place"),
    [(lambda *_: torch.empty(2**58), "machine"), (Mock(side_effect=torch.OutOfMemoryError("CUDA")), "GPU")],
)
def test_running_out_of_memory_names_the_setting(allocate, place):
    toy = Toy()
    toy.loss = allocate
    with pytest.raises(RvaeError, match=rf"{place} ran out of memory.*training\.batch_size"):
        fit(toy.network, toy, SETTINGS, device=CPU)


def test_training_leaves_the_callers_allocator_alone(monkeypatch):
    trained()  # torch loads what it needs
    monkeypatch.setattr(ctypes, "CDLL", libraries := Mock())
    trained()
    libraries.assert_not_called()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_cuda_graph_trains_as_the_cpu_does():
    toy = Toy(batch=JOINED.cuda())
    history = fit(toy.network, toy, SETTINGS, device=resolve_device("cuda"), rounds=4)
    assert history.losses == pytest.approx(trained(batch=JOINED)[1].losses, rel=0.02)
