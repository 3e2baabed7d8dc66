"""Changing how tensors lie in memory, which on a CPU can cost as much as a convolution."""

import torch
from torch import Tensor
from torch.nn.functional import channel_shuffle


def laid_out(images: Tensor, layout: torch.memory_format) -> Tensor:
    """`images.contiguous(memory_format=layout)`, of float32 (batch, channel, rows, columns).

    A CPU moves channels last one value at a time. To shuffle an image's values as the channels of a single
    pixel is the same transposition, and that one has SIMD.
    """
    if layout != torch.channels_last or not images.is_cpu or not images.is_contiguous():
        return images.contiguous(memory_format=layout)
    batch, channels, rows, columns = images.shape
    pixels = images.view(batch, 1, 1, channels * rows * columns).movedim(3, 1)
    return channel_shuffle(pixels, channels).reshape(batch, rows, columns, channels).movedim(3, 1)
