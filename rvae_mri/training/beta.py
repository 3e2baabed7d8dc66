"""Choosing β without labels, after section 3.3 of Akrami et al. (2019).

The paper looks at two sets of pictures for each β: reconstructions of noise, and generated samples. With too
small a β they differ, because the model encodes whatever it is shown. With too large a β they are all the
same picture. Here both are measured. Noise is rejected a little sooner than real outliers are, so a third
measure stands in for the error ratio of the paper's figure 4. The β with the best product is taken.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from rvae_mri.errors import SettingsError, TrainingError
from rvae_mri.model.divergences import sum_elements
from rvae_mri.model.inference import generate
from rvae_mri.model.objective import Objective
from rvae_mri.model.vae import VectorVae
from rvae_mri.progress import log

PROBE_SAMPLES = 512
PROBE_BATCH = 64
LADDER = (1 / 4, 1 / 2, 1, 2, 4, 8)  # in units of `Probe.unit`
COLLAPSED = 0.5  # of the most variety seen
TAIL = 0.95


@dataclass(frozen=True)
class Probe:
    """What one trained model makes of noise, beside what it makes by itself."""

    from_noise: Tensor
    generated: Tensor
    unit: float
    """The β at which the weights p^β of the training data begin to differ by a factor of e."""
    separation: float = 1.0
    """The training samples' reconstruction error at the 95th percentile, over that at the median."""


@dataclass(frozen=True)
class Trial:
    beta: float
    gap: float
    """Energy distance between the reconstructions of noise and the generated samples."""
    variety: float
    """Variance of the generated samples, per element."""
    separation: float


@dataclass(frozen=True)
class BetaSearch:
    """The chosen β, and every β tried, in rising order. `dataclasses.asdict` makes it fit for JSON."""

    beta: float
    trials: tuple[Trial, ...]


@torch.no_grad()
def probe(
    network: VectorVae, objective: Objective, samples: Tensor, seed: int, region: Tensor | None = None
) -> Probe:
    """Show a trained network white Gaussian noise with the mean, deviation and range of its samples.

    `region` marks the elements of each sample that the loss covers; the others are left out here too.
    """
    generator = Generator(samples.device).manual_seed(seed)
    chosen = torch.randint(len(samples), (PROBE_SAMPLES,), generator=generator, device=samples.device)
    data, likelihood = samples[chosen].float(), objective.likelihood
    inside = torch.ones_like(data).bool() if region is None else region[chosen].bool().expand_as(data)
    noise = (_noise_like(data[inside], data.shape, generator) * inside).split(PROBE_BATCH)
    batches = data.split(PROBE_BATCH)
    densities = [likelihood.log_density(network(x, generator).parameters, x) for x in batches]
    residuals = data - torch.cat([likelihood.mean(network(x).parameters) for x in batches])
    errors = sum_elements(residuals.square(), inside) / sum_elements(inside).clamp(min=1)
    return Probe(
        from_noise=torch.cat([likelihood.mean(network(x, generator).parameters) for x in noise]) * inside,
        generated=torch.cat([generate(network, likelihood, len(x), generator) for x in noise]) * inside,
        unit=beta_unit(torch.cat(densities), objective, inside),
        separation=float(errors.quantile(TAIL) / errors.median().clamp(min=1e-12)),
    )


def beta_unit(log_density: Tensor, objective: Objective, inside: Tensor | None = None) -> float:
    """One over the spread of log p. The literal weights also feel its distance from 0."""
    inside = torch.ones_like(log_density).bool() if inside is None else inside
    if objective.settings.normalised:
        log_density = log_density - log_density[inside].mean()
    values = sum_elements(log_density, inside) if objective.settings.per == "sample" else log_density[inside]
    return float(values.square().mean().clamp(min=1e-12).rsqrt())


def _noise_like(values: Tensor, shape: torch.Size, generator: Generator) -> Tensor:
    noise = values.mean() + values.std() * torch.randn(shape, generator=generator, device=values.device)
    noise = noise.clamp(values.min(), values.max())
    return noise.round() if ((values == 0) | (values == 1)).all() else noise


def choose_beta(train: Callable[[float], Probe], candidates: Sequence[float] = ()) -> BetaSearch:
    """Search for β, where `train(beta)` trains a short model from the same seed and probes it.

    Without `candidates`, β doubles from a start that the plain VAE sets until the samples lose their
    variety: about seven models in all. The best step is refined downwards only, because too small a β
    costs a little and too large a one costs everything.
    """
    plain = train(0.0)
    trials = [measure(0.0, plain)]
    if candidates:
        trials += [measure(beta, train(beta)) for beta in candidates if beta > 0]
    else:
        _climb(train, trials, [step * plain.unit for step in LADDER])
        _climb(train, trials, [_best(trials) / math.sqrt(2)])
    search = BetaSearch(_best(trials), tuple(sorted(trials, key=lambda trial: trial.beta)))
    log.info("Chose beta = %g from %s.", search.beta, ", ".join(f"{t.beta:g}" for t in search.trials))
    return search


def measure(beta: float, seen: Probe) -> Trial:
    noise, generated = seen.from_noise.flatten(1).float(), seen.generated.flatten(1).float()
    centre = generated.mean(0)  # distances by matrix product cancel far from the origin
    noise, generated = noise - centre, generated - centre
    within = torch.cdist(noise, noise).mean() + torch.cdist(generated, generated).mean()
    gap = 2 * torch.cdist(noise, generated).mean() - within
    return Trial(beta, max(float(gap), 0.0), float(generated.var(0).mean()), seen.separation)


def _climb(train: Callable[[float], Probe], trials: list[Trial], rising: Sequence[float]) -> None:
    """Add a trial for each β, until the model collapses or cannot be trained."""
    for beta in (float(f"{exact:.2g}") for exact in rising if exact > 0):
        try:
            trials.append(measure(beta, train(beta)))
        except (SettingsError, TrainingError) as error:
            if len(trials) == 1:
                raise
            log.info("The search stops at beta = %g: %s", beta, error)
            return
        if trials[-1].variety < COLLAPSED * max(trial.variety for trial in trials):
            return


def _best(trials: Sequence[Trial]) -> float:
    widest = max(trial.gap for trial in trials)
    return max(
        trials, key=lambda trial: (widest - trial.gap) * math.sqrt(trial.variety) * trial.separation
    ).beta
