"""What a method must supply. Everything else, from the plan to the saved model, is shared."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor, nn

from rvae_mri.config import Settings
from rvae_mri.geometry import Array
from rvae_mri.inference.prediction import Predictor
from rvae_mri.model.likelihoods import Likelihood
from rvae_mri.model.objective import Objective, make_likelihood
from rvae_mri.prepare import Prepared
from rvae_mri.recipes.scan import Scan
from rvae_mri.training.beta import Probe
from rvae_mri.training.devices import seeded


class Maps(NamedTuple):
    """Each volume is (X, Y, Z) on the working grid."""

    healthy: Tensor
    """The reference contrast without its lesions."""
    heat: Tensor
    darker: Tensor
    """Positive where a lesion would be a dark one."""
    scan: Scan | None = None
    """If the method made one."""


class Method[Patches: tuple[Tensor, ...], Batch: tuple[Tensor, ...]](ABC):
    """A network, in eval mode with the initial weights of the settings' seed, and how it is used."""

    def __init__(self, settings: Settings, device: torch.device):
        self.settings, self.device = settings, device
        with seeded(settings.training.seed):
            self.predictor = self.build(make_likelihood(settings.objective))
        self.network.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def network(self) -> nn.Module:
        return self.predictor.network

    @property
    def threshold(self) -> float | None:
        """Where the heatmap's scale fixes it. Otherwise it is calibrated on the cohort."""
        return None

    @property
    def beta_candidates(self) -> tuple[float, ...]:
        """Those for `beta = "auto"` to try. With none, it finds its own."""
        return ()

    @classmethod
    @abstractmethod
    def defaults(cls, settings: Settings, voxel_sizes_mm: Array) -> dict[str, Any]:
        """A value for each of its settings that may be `auto`, given each subject's working voxel size."""

    @abstractmethod
    def build(self, likelihood: Likelihood) -> Predictor: ...

    def describe(self, prepared: Prepared) -> dict[Any, Tensor]:
        """What `survey` needs to know of one subject."""
        return {}

    def survey(self, descriptions: Iterable[dict[Any, Tensor]]) -> None:  # noqa: B027
        """Learn from a sample of the cohort, before training, what needs no gradient."""

    @abstractmethod
    def patches(self, prepared: Prepared, count: int, generator: Generator) -> Patches:
        """At most `count` of a subject's training examples, on the device. `generator` is on the CPU."""

    @abstractmethod
    def batch(self, patches: Patches, generator: Generator) -> Batch:
        """What one step learns from. Like `loss`, it has fixed shapes and never waits for the device."""

    @abstractmethod
    def loss(self, batch: Batch, objective: Objective, generator: Generator) -> Tensor: ...

    @abstractmethod
    def probe(self, batch: Batch, objective: Objective) -> Probe:
        """What the search for β compares."""

    @abstractmethod
    def maps(self, prepared: Prepared) -> Maps: ...
