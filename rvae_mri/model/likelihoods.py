"""Decoder distributions, independent across elements.

Each reads a network's raw output, `parameters` (B, P*C, ...), as P blocks along dimension 1, and gives the
two things that a divergence needs, element by element: log p(x) and log ∫ p^(1+β).
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
LOG_SCALE_LIMIT = 14.0  # a feature that is exactly constant would drive a learned scale to 0
LOG_FREEDOM_LIMIT = 6.0
STARTING_FREEDOM = 4.0
SERIES_BELOW = 0.2  # where the continuous Bernoulli's closed forms cancel in float32


class Likelihood(ABC):
    parameter_count: ClassVar[int] = 1
    unit_interval: ClassVar[bool] = False
    """Whether the data must lie between 0 and 1."""

    @abstractmethod
    def log_density(self, parameters: Tensor, x: Tensor) -> Tensor:
        """log p(x) of each element."""

    @abstractmethod
    def log_power_integral(self, parameters: Tensor, beta: float) -> Tensor | float:
        """log ∫ p(x)^(1+β) dx of each element; a float where the parameters cannot change it."""

    def mean(self, parameters: Tensor) -> Tensor:
        """The reconstruction."""
        return parameters.chunk(self.parameter_count, dim=1)[0]

    def penalty(self, parameters: Tensor) -> Tensor | None:
        """Minus the log prior of each element's parameters, if they have one."""
        return None


@dataclass(frozen=True)
class Gaussian(Likelihood):
    """N(μ, σ²) with fixed σ. ∫ p^(1+β) = (2πσ²)^(−β/2) (1+β)^(−1/2)."""

    sigma: float = 1.0

    def log_density(self, parameters: Tensor, x: Tensor) -> Tensor:
        return (x - parameters).square() * (-0.5 / self.sigma**2) - (math.log(self.sigma) + LOG_SQRT_2PI)

    def log_power_integral(self, parameters: Tensor, beta: float) -> float:
        return -beta * (math.log(self.sigma) + LOG_SQRT_2PI) - 0.5 * math.log1p(beta)


@dataclass(frozen=True)
class LearnedGaussian(Likelihood):
    """N(μ, s²) from the blocks μ and log(s / sigma)."""

    parameter_count = 2
    sigma: float = 1.0

    def log_density(self, parameters: Tensor, x: Tensor) -> Tensor:
        log_scale = self._log_scale(parameters)
        return -0.5 * ((x - self.mean(parameters)) * (-log_scale).exp()).square() - log_scale - LOG_SQRT_2PI

    def log_power_integral(self, parameters: Tensor, beta: float) -> Tensor:
        return -beta * (self._log_scale(parameters) + LOG_SQRT_2PI) - 0.5 * math.log1p(beta)

    def _log_scale(self, parameters: Tensor) -> Tensor:
        return _log_scale(parameters.chunk(2, dim=1)[1], self.sigma)


@dataclass(frozen=True)
class MapGaussian(LearnedGaussian):
    """A learned Gaussian whose precision has a Gamma(1, b) prior, which costs b / s² (Takahashi et al.)."""

    prior_rate: float = 1.0

    def penalty(self, parameters: Tensor) -> Tensor:
        return self.prior_rate * (-2 * self._log_scale(parameters)).exp()


@dataclass(frozen=True)
class StudentT(Likelihood):
    """St(μ, λ = 1/s², ν) from the blocks μ, log(s / sigma) and log(ν / 4) (Takahashi et al.).

    With k = (ν + 1)/2 and Z(k) = s √(νπ) Γ(k − ½) / Γ(k), p = (1 + λ(x − μ)²/ν)^(−k) / Z(k),
    so ∫ p^(1+β) = Z(k(1+β)) / Z(k)^(1+β). `mean` gives μ, also where ν ≤ 1.
    """

    parameter_count = 3
    sigma: float = 1.0

    def log_density(self, parameters: Tensor, x: Tensor) -> Tensor:
        log_width, power = self._shape(parameters)
        distance = (x - self.mean(parameters)) * (-log_width).exp()
        return -power * distance.square().log1p() - log_width - _log_student_area(power)

    def log_power_integral(self, parameters: Tensor, beta: float) -> Tensor:
        log_width, power = self._shape(parameters.double())  # the terms differ by about β of their size
        areas = _log_student_area(power * (1 + beta)) - (1 + beta) * _log_student_area(power)
        return (areas - beta * log_width).to(parameters.dtype)

    def _shape(self, parameters: Tensor) -> tuple[Tensor, Tensor]:
        """log(s √ν) and k."""
        _, scale, freedom = parameters.chunk(3, dim=1)
        log_freedom = freedom.clamp(-LOG_FREEDOM_LIMIT, LOG_FREEDOM_LIMIT) + math.log(STARTING_FREEDOM)
        return _log_scale(scale, self.sigma) + 0.5 * log_freedom, 0.5 * (log_freedom.exp() + 1)


@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """Bernoulli from logits. The power integral is the sum p^(1+β) + (1 − p)^(1+β).

    Grey values are read as probabilities, as is customary; only `ContinuousBernoulli` is a density on them.
    """

    unit_interval = True

    def log_density(self, parameters: Tensor, x: Tensor) -> Tensor:
        return x * parameters - functional.softplus(parameters)

    def log_power_integral(self, parameters: Tensor, beta: float) -> Tensor:
        odds = -parameters.abs()  # the integral is even in the logit, and nothing cancels on this side
        return functional.softplus((1 + beta) * odds) - (1 + beta) * functional.softplus(odds)

    def mean(self, parameters: Tensor) -> Tensor:
        return parameters.sigmoid()


@dataclass(frozen=True)
class ContinuousBernoulli(Likelihood):
    """p(x) ∝ exp(ηx) on [0, 1], from logits η (Loaiza-Ganem and Cunningham, 2019)."""

    unit_interval = True

    def log_density(self, parameters: Tensor, x: Tensor) -> Tensor:
        return x * parameters - parameters.clamp(min=0) - _log_decay_area(parameters)

    def log_power_integral(self, parameters: Tensor, beta: float) -> Tensor:
        return _log_decay_area((1 + beta) * parameters) - (1 + beta) * _log_decay_area(parameters)

    def mean(self, parameters: Tensor) -> Tensor:
        small = parameters.abs() < SERIES_BELOW
        safe = parameters.masked_fill(small, 1)
        closed = 0.5 + 0.5 / (safe / 2).tanh() - 1 / safe
        return torch.where(small, 0.5 + parameters / 12 - parameters**3 / 720, closed)


def _log_scale(raw: Tensor, sigma: float) -> Tensor:
    return raw.clamp(-LOG_SCALE_LIMIT, LOG_SCALE_LIMIT) + math.log(sigma)


def _log_student_area(power: Tensor) -> Tensor:
    """log ∫ (1 + t²)^(−power) dt."""
    return 0.5 * math.log(math.pi) + (power - 0.5).lgamma() - power.lgamma()


def _log_decay_area(logit: Tensor) -> Tensor:
    """log ∫ exp(−|η| t) dt over [0, 1]."""
    rate = 2 * logit.clamp(min=0) - logit  # |η|, with the slope at 0 that `log_density` takes there
    small = rate < SERIES_BELOW
    safe, near = rate.masked_fill(small, 1), rate.masked_fill(~small, 0)
    return torch.where(small, near**2 / 24 - near**4 / 2880 - near / 2, (-(-safe).expm1() / safe).log())
