"""`beta = "auto"` for scans."""

from collections.abc import Callable

import torch
from torch import Generator

from rvae_mri.config import Settings, override
from rvae_mri.model.vae import VectorVae
from rvae_mri.recipes.task import CohortTask
from rvae_mri.training.beta import BetaSearch, Probe, beta_unit, choose_beta, probe

SHARE_OF_STEPS = 1 / 5
PROBE_BATCHES = 16
PER_VOXEL_CANDIDATES = (0.025, 0.05, 0.1, 0.2)


def search_beta(settings: Settings, fitted: Callable[[Settings], CohortTask]) -> BetaSearch:
    """Train a short model at each of several β with `fitted`, and take the best."""
    steps = max(int(int(settings.training.steps) * SHARE_OF_STEPS), 1)

    def trial(beta: float) -> Probe:
        return _probe(fitted(override(settings, {"objective.beta": beta, "training.steps": steps})))

    per_voxel = settings.network.kind == "multiscale" and settings.objective.per == "element"
    return choose_beta(trial, PER_VOXEL_CANDIDATES if per_voxel else ())


@torch.no_grad()
def _probe(task: CohortTask) -> Probe:
    """The multi-scale prior makes texture and no anatomy, so its fake outliers are the simulated lesions,
    and their reconstructions should pass for the patches that were painted on."""
    network, seed = task.predictor.network, task.settings.training.seed
    generator = Generator(task.device).manual_seed(seed)
    seen, *others = map(torch.cat, zip(*(task.draw(generator) for _ in range(PROBE_BATCHES)), strict=True))
    if isinstance(network, VectorVae):
        return probe(network, task.objective, seen, seed, others[0])
    original, likelihood = others[0], task.objective.likelihood
    parameters = torch.cat([network(batch).parameters for batch in seen.chunk(PROBE_BATCHES)])
    healthy = others[-1]
    unit = beta_unit(likelihood.log_density(parameters, original) * healthy, task.objective)
    return Probe(from_noise=likelihood.mean(parameters) * healthy, generated=original * healthy, unit=unit)
