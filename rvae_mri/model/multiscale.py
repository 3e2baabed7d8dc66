"""A fully convolutional VAE with a Gaussian latent at every scale in place of skip connections."""

from itertools import pairwise
from typing import Any, cast

import torch
from torch import Generator, Tensor, nn
from torch.nn.functional import conv2d, interpolate, pixel_shuffle

from rvae_mri.model.layout import as_input, laid_out
from rvae_mri.model.vae import Output, draw_latent

WIDTH_FACTORS = (1, 2, 3, 4)
STRIDE = 2 ** len(WIDTH_FACTORS)
"""The sides of an input must be multiples of this."""
INITIAL_LOG_VARIANCE = -4.0
INITIAL_LOGIT = -3.0
OUTPUT_GAIN = 0.3
RESIDUAL_GAIN = 3
HEAD_FEATURES = 6
FINE_WIDTH = 8


class _Block(nn.Sequential):
    """Convolution, batch norm and ReLU. In eval mode the norm is folded into the convolution."""

    def __init__(self, in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1):
        convolution = nn.Conv2d(in_channels, out_channels, kernel, stride, (kernel - 1) // 2, bias=False)
        super().__init__(convolution, nn.BatchNorm2d(out_channels))

    def forward(self, x: Tensor, beside: Tensor | None = None) -> Tensor:
        """`beside` holds the second half of the channels. To join the two would cost more than to add."""
        convolution, norm = cast(list[Any], [*self])
        weight, bias, geometry = convolution.weight, None, (convolution.stride, convolution.padding)
        if not self.training:
            gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
            weight, bias = weight * gain[:, None, None, None], norm.bias - gain * norm.running_mean
        if beside is None:
            x = conv2d(x, weight, bias, *geometry)
        else:
            first, second = weight.chunk(2, 1)
            x = conv2d(x, first, bias, *geometry).add_(conv2d(beside, second, None, *geometry))
        return (norm(x) if self.training else x).relu_()


class Multiscale(nn.Module):
    """From a stack of slices with values around 1, the middle one's likelihood and outlier logits.

    The first layer has stride 2 and the last ones emit 2×2 pixels each, which makes it several times
    faster. The reconstruction sees the input through the latents only. The outlier head also sees the
    encoder's first features, so it can compare what is there with what should be.

    With neither a generator nor gradients, as in prediction, the KL is not worked out, and is given as 0.

    `context` more channels, around 0, may follow the slices. The head then ends in one narrow layer at full
    resolution, which sees the residual and the first `channels` + 2 of them, and gives `logits` maps.
    """

    start: Tensor
    level: Tensor
    shortcut: Tensor

    def __init__(
        self,
        channels: int,
        slices: int,
        parameter_count: int,
        width: int,
        latent: int,
        context: int = 0,
        logits: int = 1,
    ):
        super().__init__()
        self.channels, self.slices, self.latent, self.logits = channels, slices, latent, logits
        in_channels, out_channels = channels * slices + context, channels * parameter_count
        widths = [width * factor for factor in WIDTH_FACTORS]
        entries = [_Block(in_channels, width, 4, 2), *(_Block(a, b, 3, 2) for a, b in pairwise(widths))]
        self.encoder = nn.ModuleList(
            nn.Sequential(entry, _Block(size, size)) for entry, size in zip(entries, widths, strict=True)
        )
        self.posteriors = nn.ModuleList(nn.Conv2d(size, 2 * latent, 1) for size in widths)
        self.embeddings = nn.ModuleList(nn.Conv2d(latent, size, 1) for size in widths)
        self.narrowings = nn.ModuleList(_Block(b, a) for a, b in pairwise(widths))
        self.decoder = nn.ModuleList(_Block(size, size) for size in widths)
        self.emission = nn.Conv2d(width, 4 * out_channels, 1)
        coarse = HEAD_FEATURES if context else logits
        self.head = nn.Sequential(_Block(2 * width, width, 1), nn.Conv2d(width, 4 * coarse, 3, padding=1))
        self.fine = _fine(coarse + 2 * channels + 2, logits) if context else None
        nn.init.zeros_(self.emission.weight)
        # It starts by predicting 1 everywhere, so that residuals mean something from the first step.
        self.register_buffer("start", (torch.arange(out_channels) < channels).float()[:, None, None], False)
        level = (torch.arange(in_channels) < channels * slices).float()
        self.register_buffer("level", level[:, None, None], False)
        # Picks the coarse logits out of the fine layer's input. A slice's gradient would cost more.
        shortcut = torch.eye(logits, coarse + 2 * channels + 2)
        self.register_buffer("shortcut", shortcut[..., None, None], False)

    def forward(self, x: Tensor, generator: Generator | None = None) -> Output:
        layout = torch.contiguous_format if next(self.parameters()).is_contiguous() else torch.channels_last
        stack, context = x.tensor_split([self.channels * self.slices], 1)
        x, features = as_input(x, self.level, layout), []
        for layer in self.encoder:
            x = layer(x)
            features.append(x)
        latents, kl = self._latents(features, generator, layout)
        for scale in reversed(range(len(features))):
            embedded = self.embeddings[scale](latents[scale])
            if scale < len(self.narrowings):
                embedded = embedded + _doubled(self.narrowings[scale](x))
            x = self.decoder[scale](embedded)
        logit = pixel_shuffle(self.head[1](self.head[0](x, features[0])), 2)
        parameters = self.start + OUTPUT_GAIN * _planar(pixel_shuffle(self.emission(x), 2))
        if self.fine:
            residual = stack[:, self.slices // 2 :: self.slices] - parameters[:, : self.channels].detach()
            beside = torch.cat([RESIDUAL_GAIN * residual, context[:, : self.channels + 2].float()], 1)
            seen = torch.cat([logit, laid_out(beside, layout).to(logit.dtype)], 1)
            logit = torch.add(_planar(conv2d(seen, self.shortcut)), _planar(self.fine(seen)), alpha=2)
        return Output(parameters, kl, logit.float() + INITIAL_LOGIT)

    def _latents(
        self, features: list[Tensor], generator: Generator | None, layout: torch.memory_format
    ) -> tuple[list[Tensor], Tensor]:
        """Each scale's z, and the KL. The scales' pixels are laid end to end, and drawn as one."""
        posteriors = [posterior(seen) for posterior, seen in zip(self.posteriors, features, strict=True)]
        if not generator and not torch.is_grad_enabled():
            kl = posteriors[0].new_zeros(len(posteriors[0]), dtype=torch.float32)
            return [both[:, : self.latent] for both in posteriors], kl
        pixels = [both.flatten(2).mT for both in posteriors]
        mean, log_variance = torch.cat(pixels, 1).chunk(2, 2)
        z, kl = draw_latent(mean, log_variance.float() + INITIAL_LOG_VARIANCE, generator)
        scales = z.to(mean.dtype).split([part.shape[1] for part in pixels], 1)
        return [
            part.unflatten(1, seen.shape[2:]).movedim(3, 1).contiguous(memory_format=layout)
            for part, seen in zip(scales, features, strict=True)
        ], kl


def _fine(inputs: int, outputs: int) -> nn.Sequential:
    first = nn.Conv2d(inputs, FINE_WIDTH, 3, padding=1)
    return nn.Sequential(first, nn.ReLU(inplace=True), nn.Conv2d(FINE_WIDTH, outputs, 1))


def _planar(x: Tensor) -> Tensor:
    """A few channels that lie last are too short a run for SIMD."""
    return x.contiguous().float()


def _doubled(x: Tensor) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):  # CUDA's autocast would widen it to float32
        return interpolate(x, scale_factor=2.0)
