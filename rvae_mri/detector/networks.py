"""The network that the settings describe, and the recipe that trains it."""

import torch
from torch import nn

from rvae_mri.config import Settings
from rvae_mri.inference.prediction import Predictor
from rvae_mri.model.larsen import Larsen
from rvae_mri.model.multiscale import STRIDE, Multiscale
from rvae_mri.model.objective import make_likelihood
from rvae_mri.recipes.default import LesionTask
from rvae_mri.recipes.roster import Roster
from rvae_mri.recipes.task import CohortTask, SliceTask
from rvae_mri.training.devices import seeded

CONTEXT_SLICES = 3


def build_predictor(settings: Settings, device: torch.device) -> Predictor:
    """With the initial weights of the settings' seed, in eval mode."""
    likelihood, shape = make_likelihood(settings.objective), settings.network
    channels, parameters = len(settings.preparation.contrasts), likelihood.parameter_count
    network: nn.Module
    with seeded(settings.training.seed):
        if shape.kind == "larsen":
            side = int(settings.preparation.field_of_view)
            network = Larsen(channels, channels * parameters, side, shape.width, shape.latent, shape.hidden)
            slices, stride = 1, 1
        else:
            network = Multiscale(channels, CONTEXT_SLICES, parameters, shape.width, shape.latent)
            slices, stride = CONTEXT_SLICES, STRIDE
    network.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return Predictor(network, likelihood, slices, stride, settings.has_head, settings.training.precision)


def build_task(settings: Settings, roster: Roster, device: torch.device) -> CohortTask:
    recipe = SliceTask if settings.network.kind == "larsen" else LesionTask
    return recipe(build_predictor(settings, device), roster, settings, device)
