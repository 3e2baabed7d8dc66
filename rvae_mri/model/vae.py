"""What every network here shares: its output and its Gaussian latent."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import hardtanh

LOG_VARIANCE_RANGE = (-30.0, 20.0)  # keeps exp() finite through a bad step


class Output(NamedTuple):
    parameters: Tensor
    """(B, P*C, ...): the likelihood's P parameter blocks along dimension 1, location first."""
    kl: Tensor
    """(B,): KL(q(z|x) || N(0, I))."""
    lesion_logit: Tensor | None = None


def draw_latent(
    mean: Tensor, log_variance: Tensor, generator: torch.Generator | None
) -> tuple[Tensor, Tensor]:
    """A reparameterised draw of z (its mean without a generator), and each sample's KL from N(0, I)."""
    noise = torch.randn(mean.shape, generator=generator, device=mean.device) if generator else None
    # `clamp` gives the same, but takes four passes over the gradient.
    mean, log_variance = mean.float(), hardtanh(log_variance.float(), *LOG_VARIANCE_RANGE)
    variance = log_variance.exp()
    kl = 0.5 * (mean.square() + variance - 1 - log_variance).sum(tuple(range(1, mean.ndim)))
    return mean if noise is None else torch.addcmul(mean, variance.sqrt(), noise), kl


class VectorVae(nn.Module):
    """A VAE with one latent vector. `encoder` gives its mean and log variance, side by side."""

    def __init__(self, encoder: nn.Module, decoder: nn.Module, latent: int) -> None:
        super().__init__()
        self.encoder, self.decoder, self.latent = encoder, decoder, latent

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = self.encoder(x).chunk(2, dim=1)
        return mean, log_variance

    def forward(self, x: Tensor, generator: torch.Generator | None = None) -> Output:
        z, kl = draw_latent(*self.encode(x), generator)
        return Output(self.decoder(z), kl)
