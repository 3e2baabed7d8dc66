import math

import pytest
import torch

from rvae_mri.config import ObjectiveSettings, load_settings
from rvae_mri.errors import SettingsError
from rvae_mri.model.objective import Objective
from rvae_mri.model.vae import Output


def objective(**settings):
    return Objective(ObjectiveSettings(**{"sigma": 1, "beta": 0, "per": "sample"} | settings))


def test_beta_zero_is_the_negative_elbo_in_float32():
    mean, target, kl = torch.tensor([[1.0, 2.0]]), torch.tensor([[0.5, 4.0]]), torch.tensor([3.0])
    with torch.autocast("cpu", torch.bfloat16):
        loss = objective(sigma=0.3, kl_weight=2)(Output(mean.bfloat16(), kl), target)
    torch.testing.assert_close(loss, 2 * kl - torch.distributions.Normal(mean, 0.3).log_prob(target).sum(1))


def test_map_adds_the_prior_to_the_learned_gaussian():
    data = Output(torch.tensor([[0.0, math.log(0.5)]]), torch.zeros(1)), torch.ones(1, 1)
    extra = objective(likelihood="gaussian_map", prior_rate=3)(*data) - objective(
        likelihood="gaussian_learned"
    )(*data)
    assert float(extra) == pytest.approx(3 / 0.5**2)


def test_the_paper_preset_takes_the_weight_off_a_lesion():
    target = 0.05 * torch.randn(8, 3, 128, 128, generator=torch.Generator().manual_seed(0))
    target[0, :, 50:65, 50:65] += 0.6
    location = torch.zeros_like(target, requires_grad=True)
    robust, output = Objective(load_settings("paper").objective), Output(location, torch.zeros(8))
    robust(output, target).sum().backward()
    pull = location.grad / (-target / robust.settings.sigma**2)  # over what it is in a plain VAE
    assert pull[0, :, 50:65, 50:65].mean() < 0.2 * pull[1:].mean()
    torch.testing.assert_close(robust.gradient_weights(output, target), pull, atol=1e-4, rtol=1e-3)


def test_the_literal_equation_raises_the_kl_weight_and_the_normalised_one_does_not():
    data = Output(torch.zeros(2, 3, 128, 128), torch.zeros(2)), torch.zeros(2, 3, 128, 128)
    literal = objective(beta=1e-5, normalised=False).effective_kl_weight(*data)
    assert literal == pytest.approx((2 * math.pi) ** (1e-5 * 49152 / 2), rel=1e-4)
    assert objective(beta=0.01, kl_weight=3).effective_kl_weight(*data) == pytest.approx(3)


def test_an_unresolved_beta_is_refused():
    with pytest.raises(SettingsError, match="auto"):
        objective(beta="auto")


@pytest.mark.parametrize("likelihood", ["bernoulli", "continuous_bernoulli"])
def test_bernoullis_refuse_data_outside_the_unit_interval(likelihood):
    objective(likelihood=likelihood).check(torch.tensor([0.0, 1.0]))
    with pytest.raises(SettingsError, match="from 0 to 255"):
        objective(likelihood=likelihood).check(torch.tensor([0.0, 255.0]))
