"""What a trained VAE with one latent vector can be asked: samples, and the likelihood of data."""

import math

import torch
from torch import Generator, Tensor

from rvae_mri.model.divergences import sum_elements
from rvae_mri.model.likelihoods import Likelihood
from rvae_mri.model.vae import LOG_VARIANCE_RANGE, VectorVae


@torch.no_grad()
def generate(network: VectorVae, likelihood: Likelihood, count: int, generator: Generator) -> Tensor:
    """The decoder's means at `count` draws from the prior."""
    z = torch.randn(count, network.latent, generator=generator, device=generator.device)
    return likelihood.mean(network.decoder(z))


@torch.no_grad()
def log_likelihood(
    network: VectorVae, likelihood: Likelihood, x: Tensor, draws: int, generator: Generator
) -> Tensor:
    """log p(x) of each sample by importance sampling: log mean p(x|z) p(z) / q(z|x) over z ~ q(z|x).

    In expectation it is the ELBO at one draw, and rises to the true value with more.
    """
    mean, log_variance = network.encode(x)
    log_variance = log_variance.clamp(*LOG_VARIANCE_RANGE)
    log_weights = []
    for _ in range(draws):
        noise = torch.randn(mean.shape, generator=generator, device=mean.device)
        z = mean + (0.5 * log_variance).exp() * noise
        prior_over_posterior = 0.5 * sum_elements(noise.square() + log_variance - z.square())
        log_weights.append(sum_elements(likelihood.log_density(network.decoder(z), x)) + prior_over_posterior)
    return torch.stack(log_weights).logsumexp(0) - math.log(draws)
