"""Changing how tensors are stored, which on a CPU can cost as much as a convolution."""

import torch
from torch import Tensor
from torch.nn.functional import channel_shuffle

CACHE_BYTES = 2**21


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


def as_input(images: Tensor, level: Tensor, layout: torch.memory_format) -> Tensor:
    """`images - level`, in the layout and precision of the convolutions.

    A CPU takes as many images at a time as its cache holds, unless a compiler makes one pass of it.
    """
    kind = images.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else level.dtype
    if not images.is_cpu or torch.compiler.is_compiling():
        return (images - level).to(dtype, memory_format=layout)
    result = torch.empty_like(images, dtype=dtype, memory_format=layout)
    each = max(CACHE_BYTES // (images[0].numel() * level.itemsize), 1)
    for start in range(0, len(images), each):
        result[start : start + each] = laid_out(images[start : start + each] - level, layout)
    return result
