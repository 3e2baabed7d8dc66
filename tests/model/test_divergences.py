import math

import numpy as np
import pytest
import torch

from rvae_mri.errors import SettingsError
from rvae_mri.model import likelihoods as lk
from rvae_mri.model.divergences import Divergence

LIKELIHOODS = [
    lk.Gaussian(0.1),
    lk.LearnedGaussian(0.1),
    lk.MapGaussian(0.1),
    lk.StudentT(0.1),
    lk.Bernoulli(),
    lk.ContinuousBernoulli(),
]
SLICE = (3, 128, 128)
every_likelihood = pytest.mark.parametrize("likelihood", LIKELIHOODS, ids=lambda each: type(each).__name__)
both_kinds = pytest.mark.parametrize("kind", ["beta", "gamma"])
both_units = pytest.mark.parametrize("per", ["sample", "element"])


def batch(likelihood, shape):
    """Parameters, and four samples near to what they describe."""
    generator = torch.Generator().manual_seed(0)
    parameters = 0.3 * torch.randn(4, likelihood.parameter_count * shape[0], *shape[1:], generator=generator)
    mean = likelihood.mean(parameters)
    if likelihood.unit_interval:
        return parameters, torch.bernoulli(mean, generator=generator)
    return parameters, mean + 0.1 * torch.randn(mean.shape, generator=generator)


def loss_and_gradient(divergence, likelihood, parameters, target, weight=None):
    parameters = parameters.clone().requires_grad_()
    loss = divergence(likelihood, parameters, target, weight)
    return loss.detach(), torch.autograd.grad(loss.sum(), parameters)[0]


@pytest.mark.parametrize(
    ("beta", "sigma", "shape"), [(1e-5, 1.0, SLICE), (7e-4, 1.0, (784,)), (0.1, 0.3, (9,))]
)
def test_literal_gaussian_is_equation_11(beta, sigma, shape):
    parameters, target = batch(lk.Gaussian(), shape)
    errors = (parameters.double() - target.double()).flatten(1).numpy()
    factor = 1 / (2 * np.pi * sigma**2) ** (beta * errors.shape[1] / 2)
    bound = (beta + 1) / beta * (factor * np.exp(-beta / (2 * sigma**2) * (errors**2).sum(1)) - 1)
    loss = Divergence("beta", beta, normalised=False)(lk.Gaussian(sigma), parameters, target)
    np.testing.assert_allclose(loss, -bound, rtol=1e-5)


def test_literal_bernoulli_is_equation_9_with_its_misprint_mended():
    logits, target = batch(lk.Bernoulli(), (784,))
    p, x, beta = 1 / (1 + np.exp(-logits.double().numpy())), target.double().numpy(), 0.005
    first = (beta + 1) / beta * (np.prod(x * p**beta + (1 - x) * (1 - p) ** beta, axis=1) - 1)
    bound = first - np.prod(p ** (beta + 1) + (1 - p) ** (beta + 1), axis=1)
    loss = Divergence("beta", beta, normalised=False)(lk.Bernoulli(), logits, target)
    np.testing.assert_allclose(loss, -bound - 1, rtol=1e-6)


@both_kinds
def test_literal_per_element_loss_matches_the_definition(kind):
    parameters, target = batch(lk.LearnedGaussian(), (5,))
    (mean, raw), beta = np.split(parameters.double().numpy(), 2, axis=1), 0.4
    variance = (0.2 * np.exp(raw)) ** 2
    p = np.exp(-((target.numpy() - mean) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
    area = (2 * np.pi * variance) ** (-beta / 2) / np.sqrt(1 + beta)
    expected = {
        "beta": -(1 + beta) / beta * (p**beta - 1) + area - 1,
        "gamma": -(1 + beta) / beta * (p**beta / area ** (beta / (1 + beta)) - 1),
    }[kind]
    loss = Divergence(kind, beta, "element", normalised=False)(lk.LearnedGaussian(0.2), parameters, target)
    np.testing.assert_allclose(loss, expected.sum(1), rtol=1e-5)


@every_likelihood
@both_kinds
@both_units
@pytest.mark.parametrize("normalised", [True, False])
def test_loss_and_gradient_tend_to_kl(likelihood, kind, per, normalised):
    data = batch(likelihood, (2, 5, 5))
    plain = loss_and_gradient(Divergence(), likelihood, *data)
    near, far = (
        loss_and_gradient(Divergence(kind, beta, per, normalised), likelihood, *data) for beta in (1e-7, 0.05)
    )
    torch.testing.assert_close(near, plain, rtol=1e-4, atol=1e-4)
    assert not torch.allclose(far[1], plain[1], rtol=1e-3, atol=1e-3)


@every_likelihood
@both_kinds
@pytest.mark.parametrize(
    ("beta", "per", "normalised"),
    [(1e-5, "sample", False), (0.01, "sample", True), (0.5, "element", False), (0.5, "element", True)],
)
def test_whole_slices_keep_finite_gradients_beside_extreme_residuals(likelihood, kind, beta, per, normalised):
    parameters, target = batch(likelihood, SLICE)
    parameters[0, : SLICE[0]] = 1e6 * (1 - 2 * target[0].clamp(0, 1).round())
    parameters[1, 0, 0, 0] = -1e6
    loss, gradient = loss_and_gradient(
        Divergence(kind, beta, per, normalised), likelihood, parameters, target
    )
    assert loss.isfinite().all() and gradient.isfinite().all()
    assert gradient[2:, : SLICE[0]].flatten(1).abs().mean(1).min() > 1e-4


@every_likelihood
@both_kinds
def test_normalising_per_sample_only_rescales_the_gradient(likelihood, kind):
    data = batch(likelihood, (20,))
    literal, normalised = (
        loss_and_gradient(Divergence(kind, 0.1, "sample", flag), likelihood, *data)[1]
        for flag in (False, True)
    )
    torch.testing.assert_close(literal / literal.norm(), normalised / normalised.norm())


@both_kinds
def test_an_outlying_element_loses_its_pull_by_the_gaussian_factor(kind):
    residuals = torch.tensor([[0.05, 0.2, 0.5]])
    data = lk.Gaussian(0.1), residuals, torch.zeros(1, 3)
    robust, plain = (loss_and_gradient(d, *data)[1] for d in (Divergence(kind, 0.5, "element"), Divergence()))
    expected = math.sqrt(1.5) * torch.exp(-0.5 * residuals**2 / (2 * 0.1**2))
    torch.testing.assert_close(robust / plain, expected, rtol=1e-3, atol=0)


@every_likelihood
@both_kinds
@both_units
def test_elements_of_weight_zero_count_as_absent(likelihood, kind, per):
    parameters, target = batch(likelihood, (1, 6))
    divergence = Divergence(kind, 0.2, per)
    weighted = divergence(likelihood, parameters, target, torch.tensor([1.0, 1, 1, 1, 0, 0]))
    torch.testing.assert_close(weighted, divergence(likelihood, parameters[..., :4], target[..., :4]))


@pytest.mark.parametrize(("sigma", "power"), [(1.0, "-452"), (0.1, "680")])
def test_a_literal_loss_that_erases_one_of_its_terms_is_refused(sigma, power):
    with pytest.raises(SettingsError, match=rf"e\^\({power}\)"):
        Divergence("beta", 0.01, normalised=False)(lk.Gaussian(sigma), *batch(lk.Gaussian(), SLICE))


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [(("kl", 0.1), "no exponent"), (("beta", -0.1), "favours outliers"), (("alpha", 0.1), "Expected kl")],
)
def test_nonsense_is_refused_with_the_reason(arguments, reason):
    with pytest.raises(SettingsError, match=reason):
        Divergence(*arguments)
