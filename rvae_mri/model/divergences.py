"""The data term of the loss: KL, β or γ, written once for every likelihood.

With p the density of a sample (or of one element) and I = ∫ p^(1+β):

    KL   −log p
    β    −(1+β)/β (p^β − 1) + I − 1                 equations 4, 9 and 11 of Akrami et al. (2019)
    γ    −(1+β)/β (p^β / I^(β/(1+β)) − 1)

Both tend to KL as β → 0. Their gradient is KL's with each outlier weighted down by p^β. That weight also
scales the whole data term against the latent term, by e^(−450) for a 3×128×128 slice at β = 0.01 and σ = 1.
The normalised forms divide it by its mean, held constant for the gradient, so that the weights average 1.
"""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from rvae_mri.errors import SettingsError
from rvae_mri.model.likelihoods import Likelihood

LOG_FACTOR_LIMIT = 20.0  # past this, one of the loss's two terms is lost in the other's rounding


@dataclass(frozen=True)
class Divergence:
    kind: Literal["kl", "beta", "gamma"] = "kl"
    beta: float = 0.0
    per: Literal["sample", "element"] = "sample"
    """What counts as one outlier."""
    normalised: bool = True
    """Divide the weights by their mean: over the batch for samples, under the model for elements."""

    def __post_init__(self) -> None:
        if self.kind not in ("kl", "beta", "gamma") or self.per not in ("sample", "element"):
            raise SettingsError(f"Expected kl, beta or gamma, per sample or element, but got {self}.")
        if not 0 <= self.beta < math.inf:
            raise SettingsError(f"beta must be 0 or more, not {self.beta}: below 0 it favours outliers.")
        if self.kind == "kl" and self.beta:
            raise SettingsError(
                f"The kl divergence has no exponent, so beta = {self.beta} would do nothing. "
                "Set beta = 0, or divergence = beta or gamma."
            )

    def __call__(
        self, likelihood: Likelihood, parameters: Tensor, target: Tensor, weight: Tensor | None = None
    ) -> Tensor:
        """The loss of each sample, (B,), in at least float32. `weight` broadcasts over the elements."""
        parameters = parameters.to(torch.promote_types(parameters.dtype, torch.float32))
        return self.of_log_density(likelihood.log_density(parameters, target), likelihood, parameters, weight)

    def of_log_density(
        self, log_density: Tensor, likelihood: Likelihood, parameters: Tensor, weight: Tensor | None = None
    ) -> Tensor:
        if self.beta == 0:
            return -sum_elements(log_density, weight)
        log_integral = likelihood.log_power_integral(parameters, self.beta)
        fixed = isinstance(log_integral, float)
        if not isinstance(log_integral, Tensor):
            self._check_factor(log_integral, log_density[0].numel() if self.per == "sample" else 1)
            log_integral = log_density.new_full((), log_integral)
        if self.per == "element":
            return sum_elements(self._robust(log_density, log_integral, fixed), weight)
        log_integral = sum_elements(log_integral.expand_as(log_density), weight)
        # One number a sample, so float64 is free; expm1's gradient in float32 ends at e^(−17).
        loss = self._robust(sum_elements(log_density, weight).double(), log_integral.double(), fixed)
        return loss.to(log_density.dtype)

    def _robust(self, log_density: Tensor, log_integral: Tensor, fixed: bool) -> Tensor:
        beta = self.beta
        log_weight, log_expected = beta * log_density, log_integral  # E[p^β] = I under the model
        if self.kind == "gamma":
            log_weight, log_expected = (
                log_weight - beta / (1 + beta) * log_integral,
                log_integral / (1 + beta),
            )
        reference: Tensor | float = 0.0
        if self.normalised and self.per == "element":
            reference = log_expected.detach()
        elif self.normalised:
            size = log_expected if fixed else 0.0  # so that a sample gains nothing from having more elements
            reference = size + _log_mean_exp(log_weight - size).detach()
        loss = (reference + (log_weight - reference).expm1()) / -beta
        if self.kind == "beta" and not fixed:  # equation 11 drops a constant I
            log_share = log_integral - reference
            if self.normalised and self.per == "sample":
                # Far from a fit, I dwarfs every p^β. It may count for no more than the whole batch.
                log_share = log_share - (log_share.detach() - math.log(len(log_share))).clamp(min=0)
            loss = loss + log_share.expm1() / (1 + beta)
        return loss if self.normalised else (1 + beta) * loss

    def _check_factor(self, log_integral: float, elements: int) -> None:
        """Refuse a literal loss whose weight at a perfect fit erases the data term or the latent term."""
        log_factor = log_integral + 0.5 * math.log1p(self.beta)  # (2πσ²)^(−β/2)
        if self.kind == "gamma":
            log_factor -= self.beta / (1 + self.beta) * log_integral
        if not self.normalised and abs(elements * log_factor) > LOG_FACTOR_LIMIT:
            raise SettingsError(
                f"With beta = {self.beta:g} over {elements:,} values, the literal equation multiplies the "
                f"data term by e^({elements * log_factor:.0f}). Set normalised = true, or a smaller beta."
            )


def sum_elements(values: Tensor, weight: Tensor | None = None) -> Tensor:
    """The weighted sum over everything but the batch."""
    return (values if weight is None else values * weight).sum(tuple(range(1, values.ndim)))


def _log_mean_exp(values: Tensor) -> Tensor:
    return values.logsumexp(0) - math.log(len(values))
