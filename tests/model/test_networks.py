import pytest
import torch
from torch.distributions import MultivariateNormal, Normal, kl_divergence

from rvae_mri.model.dense import Dense
from rvae_mri.model.inference import generate, log_likelihood
from rvae_mri.model.larsen import Larsen
from rvae_mri.model.likelihoods import Gaussian
from rvae_mri.model.vae import draw_latent


def seed(number):
    return torch.Generator().manual_seed(number)


def test_latent_draws_and_kl_match_the_posterior():
    mean, deviation = torch.tensor([1.0, -2.0]), torch.tensor([0.5, 3.0])
    z, kl = draw_latent(mean.expand(20_000, 2), (2 * deviation.log()).expand(20_000, 2), seed(0))
    torch.testing.assert_close((z.mean(0), z.std(0)), (mean, deviation), rtol=0.03, atol=0)
    torch.testing.assert_close(kl[0], kl_divergence(Normal(mean, deviation), Normal(0, 1)).sum())


def test_the_papers_network_has_277_million_parameters():
    with torch.device("meta"):
        network = Larsen(3, 3, size=128, width=64, latent=64, hidden=2048)
    assert round(sum(each.numel() for each in network.parameters()) / 1e6) == 277


def test_only_a_generator_makes_the_output_random():
    network, x = Larsen(2, 6, size=24, width=4, latent=3, hidden=8).eval(), torch.ones(5, 2, 24, 24)
    assert network(x).parameters.shape == (5, 6, 24, 24)
    assert torch.equal(network(x).parameters, network(x).parameters)
    assert torch.equal(network(x, seed(0)).parameters, network(x, seed(0)).parameters)
    assert not torch.equal(network(x, seed(0)).parameters, network(x, seed(1)).parameters)


@pytest.fixture
def linear():
    """A linear Gaussian VAE, whose p(x) is known, with an encoder that is far from the true posterior."""
    network, loading = Dense(2, 2, hidden=(), latent=1), torch.tensor([[1.0], [-0.5]])
    weights = {"encoder.0.weight": torch.full((2, 2), 0.1), "decoder.0.weight": loading}
    network.load_state_dict(weights | {"encoder.0.bias": torch.zeros(2), "decoder.0.bias": torch.zeros(2)})
    return network, loading @ loading.T


def test_importance_sampling_rises_to_the_true_likelihood(linear):
    network, covariance = linear
    x = torch.tensor([[0.8, -0.1]]).expand(200, 2)
    truth = MultivariateNormal(torch.zeros(2), covariance + 0.25 * torch.eye(2)).log_prob(x[0])
    one, many = (log_likelihood(network, Gaussian(0.5), x, draws, seed(0)).mean() for draws in (1, 200))
    assert one < truth - 1
    assert abs(many - truth) < 0.02


def test_samples_come_from_the_prior(linear):
    network, covariance = linear
    samples = generate(network, Gaussian(0.5), 20_000, seed(0))
    torch.testing.assert_close(samples.T.cov(), covariance, rtol=0.03, atol=0)
