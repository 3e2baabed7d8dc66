import pytest
import torch

from rvae_mri.model.layout import laid_out


@pytest.mark.parametrize("shape", [(3, 23, 16, 8), (1, 5, 7, 3), (2, 1, 4, 4), (2, 3, 1, 1)])
@pytest.mark.parametrize("before", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("after", [torch.contiguous_format, torch.channels_last])
def test_only_the_layout_changes(shape, before, after):
    images, weights = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    images = images.clone(memory_format=before).requires_grad_()
    result = laid_out(images, after)
    assert torch.equal(result, images) and result.is_contiguous(memory_format=after)
    assert torch.equal(torch.autograd.grad(result, images, weights)[0], weights)
