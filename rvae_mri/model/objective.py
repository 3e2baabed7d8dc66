"""The loss that the settings describe: the negative ELBO, or β-ELBO, of each sample."""

import torch
from torch import Tensor

from rvae_mri.config import ObjectiveSettings
from rvae_mri.errors import SettingsError
from rvae_mri.model import likelihoods
from rvae_mri.model.divergences import Divergence, sum_elements
from rvae_mri.model.vae import Output


def make_likelihood(settings: ObjectiveSettings) -> likelihoods.Likelihood:
    return {
        "gaussian": likelihoods.Gaussian(settings.sigma),
        "gaussian_learned": likelihoods.LearnedGaussian(settings.sigma),
        "gaussian_map": likelihoods.MapGaussian(settings.sigma, settings.prior_rate),
        "student_t": likelihoods.StudentT(settings.sigma),
        "bernoulli": likelihoods.Bernoulli(),
        "continuous_bernoulli": likelihoods.ContinuousBernoulli(),
    }[settings.likelihood]


class Objective:
    def __init__(self, settings: ObjectiveSettings) -> None:
        if settings.beta == "auto":
            raise SettingsError('A loss needs a number for beta; "auto" is resolved by training.')
        self.settings = settings
        self.likelihood = make_likelihood(settings)
        self.divergence = Divergence(settings.divergence, settings.beta, settings.per, settings.normalised)

    def __call__(self, output: Output, target: Tensor, weight: Tensor | None = None) -> Tensor:
        """The float32 loss of each sample, (B,). `weight` broadcasts over the elements. No host sync."""
        parameters = output.parameters.float()
        loss = self.divergence(self.likelihood, parameters, target.float(), weight)
        if (penalty := self.likelihood.penalty(parameters)) is not None:
            loss = loss + sum_elements(penalty, weight)
        return loss.add(output.kl, alpha=self.settings.kl_weight)

    def check(self, data: Tensor) -> None:
        """Refuse data that the likelihood cannot describe. Call it once, before training."""
        if self.likelihood.unit_interval and not 0 <= data.min() <= data.max() <= 1:
            raise SettingsError(
                f"The {self.settings.likelihood} likelihood describes values from 0 to 1, but these run from "
                f"{data.min():g} to {data.max():g}. Use gaussian or student_t."
            )

    def gradient_weights(self, output: Output, target: Tensor, weight: Tensor | None = None) -> Tensor:
        """How much each element's log density counts in the gradient; `weight`, or 1, in a plain VAE."""
        parameters = output.parameters.detach().float()
        log_density = self.likelihood.log_density(parameters, target.float()).requires_grad_()
        with torch.enable_grad():
            loss = self.divergence.of_log_density(log_density, self.likelihood, parameters, weight).sum()
        return -torch.autograd.grad(loss, log_density)[0]

    def effective_kl_weight(self, output: Output, target: Tensor, weight: Tensor | None = None) -> float:
        """The `kl_weight` at which a plain VAE balances its two terms as this loss does on this batch."""
        plain = 1 if weight is None else weight.float().mean()
        return float(self.settings.kl_weight * plain / self.gradient_weights(output, target, weight).mean())
