"""A small regression problem. Run under torchrun, it trains and writes what each rank ends with."""

import sys
from pathlib import Path

import torch
from torch import nn

from rvae_mri.config import TrainingSettings
from rvae_mri.training import distributed
from rvae_mri.training.checkpoint import Checkpoint
from rvae_mri.training.devices import seeded
from rvae_mri.training.loop import fit
from rvae_mri.training.step import Step

CPU = torch.device("cpu")
SETTINGS = TrainingSettings(steps=24, warmup_steps=2, learning_rate=0.02, precision="float32")
JOINED = torch.randn(8, 2, 6, 6, generator=torch.Generator().manual_seed(0))


class Interrupted(Exception):
    pass


class Toy:
    def __init__(self, normalised=True, batch=None, stop_in_round=None):
        with seeded(0):
            middle = nn.BatchNorm2d(4) if normalised else nn.Tanh()
            self.network = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), middle, nn.Conv2d(4, 2, 1))
        self.batch, self.stop_in_round, self.rounds_begun = batch, stop_in_round, []

    def begin_round(self, index):
        if index == self.stop_in_round:
            raise Interrupted
        self.rounds_begun.append(index)

    def draw(self, generator):
        return (torch.randn(4, 2, 6, 6, generator=generator) if self.batch is None else self.batch,)

    def loss(self, batch, generator):
        return (self.network(batch[0]).float() - batch[0]).square().mean()


def trained(checkpoint=None, settings=SETTINGS, **options):
    toy = Toy(**options)
    return toy, fit(
        toy.network, toy, settings, device=CPU, rounds=4, before_round=toy.begin_round, checkpoint=checkpoint
    )


def gradient(batch):
    toy = Toy(normalised=False, batch=batch)
    Step(toy.network, toy, SETTINGS, CPU)(0.0)
    return [parameter.grad for parameter in toy.network.parameters()]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with distributed.process_group():
        checkpoint = Checkpoint(folder / "checkpoint", "key")
        try:
            trained(checkpoint, stop_in_round=2)
        except Interrupted:
            distributed.barrier()
        resumed, _ = trained(checkpoint)
        result = {
            "whole": trained()[0].network.state_dict(),
            "resumed": resumed.network.state_dict(),
            "rounds": resumed.rounds_begun,
            "gradient": gradient(JOINED.chunk(2)[distributed.rank()]),
        }
        torch.save(result, folder / f"{distributed.rank()}.pt")
    threads = [name.read_text() for name in Path("/proc/self/task").glob("*/comm")]
    assert not [name for name in threads if "gloo" in name], "the process group outlived its block"
