import pytest
import torch

from rvae_mri.model.layout import CACHE_BYTES, as_input, laid_out


@pytest.mark.parametrize("shape", [(3, 23, 16, 8), (1, 5, 7, 3), (2, 1, 4, 4), (2, 3, 1, 1)])
@pytest.mark.parametrize("before", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("after", [torch.contiguous_format, torch.channels_last])
def test_only_the_layout_changes(shape, before, after):
    images, weights = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    images = images.clone(memory_format=before).requires_grad_()
    result = laid_out(images, after)
    assert torch.equal(result, images) and result.is_contiguous(memory_format=after)
    assert torch.equal(torch.autograd.grad(result, images, weights)[0], weights)


@pytest.mark.parametrize("pixels", [16, CACHE_BYTES // 32, CACHE_BYTES // 8])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_input_is_the_same_however_many_images_the_cache_holds(pixels, layout, dtype):
    images = torch.rand(5, 3, pixels // 4, 4, generator=torch.Generator().manual_seed(0)).half()
    level = torch.tensor([1.0, 1, 0])[:, None, None]
    with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
        result = as_input(images, level, layout)
    assert result.dtype == dtype and result.is_contiguous(memory_format=layout)
    assert torch.equal(result, (images.float() - level).to(dtype))
