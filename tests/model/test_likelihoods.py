"""One set of laws, tested on every likelihood."""

import math

import numpy as np
import pytest
import torch
from scipy import integrate, stats

from rvae_mri.model import likelihoods as lk

CASES = [
    (lk.Gaussian(0.3), [0.7]),
    (lk.LearnedGaussian(0.5), [-1.0, 0.8]),
    (lk.MapGaussian(2.0, prior_rate=0.1), [0.4, -1.5]),
    *[(lk.StudentT(0.5), [0.3, -0.4, freedom]) for freedom in (-1.0, 0.0, 5.0)],
    *[(lk.Bernoulli(), [logit]) for logit in (-9.0, 0.0, 1.3)],
    *[(lk.ContinuousBernoulli(), [logit]) for logit in (-30.0, -0.21, -0.19, 0.0, 1e-4, 0.15, 4.0)],
]
every_likelihood = pytest.mark.parametrize(("likelihood", "raw"), CASES, ids=str)


def row(values):
    return torch.tensor([values], dtype=torch.float64)


def integral(likelihood, raw, function):
    """The integral, or sum, of function(x, p(x)) over the support."""

    def integrand(x):
        return function(x, math.exp(likelihood.log_density(row(raw), row([x]))))

    if isinstance(likelihood, lk.Bernoulli):
        return integrand(0.0) + integrand(1.0)
    return integrate.quad(integrand, *((0, 1) if likelihood.unit_interval else (-np.inf, np.inf)))[0]


def reference_log_density(likelihood, raw, x):
    match likelihood:
        case lk.Gaussian():
            return stats.norm.logpdf(x, raw[0], likelihood.sigma)
        case lk.LearnedGaussian():
            return stats.norm.logpdf(x, raw[0], likelihood.sigma * math.exp(raw[1]))
        case lk.StudentT():
            return stats.t.logpdf(x, 4 * math.exp(raw[2]), raw[0], likelihood.sigma * math.exp(raw[1]))
        case lk.Bernoulli():
            return stats.bernoulli.logpmf(x, 1 / (1 + math.exp(-raw[0])))
    return float(torch.distributions.ContinuousBernoulli(logits=row(raw)).log_prob(row([x])))


@every_likelihood
def test_density_integrates_to_one(likelihood, raw):
    assert integral(likelihood, raw, lambda x, p: p) == pytest.approx(1, abs=1e-6)


@every_likelihood
def test_density_matches_scipy_or_torch(likelihood, raw):
    for x in [0.0, 1.0] if isinstance(likelihood, lk.Bernoulli) else [0.0, 0.37, 1.0]:
        ours = float(likelihood.log_density(row(raw), row([x])))
        assert ours == pytest.approx(reference_log_density(likelihood, raw, x), abs=1e-6)


@every_likelihood
@pytest.mark.parametrize("beta", [0.01, 0.7])
def test_power_integral_matches_quadrature(likelihood, raw, beta):
    expected = math.log(integral(likelihood, raw, lambda x, p: p ** (1 + beta)))
    assert float(likelihood.log_power_integral(row(raw), beta)) == pytest.approx(expected, abs=1e-6)


@every_likelihood
def test_mean_matches_quadrature(likelihood, raw):
    expected = integral(likelihood, raw, lambda x, p: x * p)
    assert float(likelihood.mean(row(raw))) == pytest.approx(expected, abs=1e-5)


@every_likelihood
def test_gradients_match_finite_differences(likelihood, raw):
    def both(parameters):
        return likelihood.log_density(parameters, row([0.9])) + likelihood.log_power_integral(parameters, 0.3)

    assert torch.autograd.gradcheck(both, row(raw).requires_grad_(), atol=1e-4)


def test_map_penalty_is_minus_the_log_of_the_gamma_prior_up_to_a_constant():
    precision = (2.0 * math.exp(-1.5)) ** -2
    prior = stats.gamma(1, scale=1 / 0.1)
    penalty = lk.MapGaussian(2.0, prior_rate=0.1).penalty(row([0.4, -1.5]))
    assert float(penalty) == pytest.approx(math.log(0.1) - prior.logpdf(precision))
