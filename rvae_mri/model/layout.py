"""Changing how tensors lie in memory, which on a CPU can cost as much as the convolutions between."""

import torch
from torch import Tensor
from torch.nn.functional import channel_shuffle


def transposed(matrices: Tensor) -> Tensor:
    """`matrices.mT.contiguous()`, of (count, rows, columns).

    A CPU copies that one value at a time. A shuffle of float32 channels is the same thing, with SIMD.
    """
    if not matrices.is_cpu or not matrices.numel():
        return matrices.mT.contiguous()
    count, rows, columns = matrices.shape
    pixels = matrices.float().reshape(count, 1, 1, -1).movedim(3, 1)
    return channel_shuffle(pixels, rows).reshape(count, columns, rows).to(matrices.dtype)


def laid_out(images: Tensor, layout: torch.memory_format) -> Tensor:
    """`images.contiguous(memory_format=layout)`, of float32 (batch, channel, rows, columns)."""
    if layout != torch.channels_last or not images.is_contiguous():
        return images.contiguous(memory_format=layout)
    return transposed(images.flatten(2)).unflatten(1, images.shape[2:]).movedim(3, 1)
