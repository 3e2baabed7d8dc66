import pytest
import torch
from torch import nn

from rvae_mri.inference.prediction import PIXELS_A_PASS, Predictor
from rvae_mri.model.likelihoods import Gaussian
from rvae_mri.model.vae import Output
from rvae_mri.recipes.residual import excess


class NextSlice(nn.Module):
    def forward(self, x):
        assert x.shape[2] % 16 == x.shape[3] % 16 == 0
        return Output(x.unflatten(1, (-1, 3))[:, :, 2], torch.zeros(len(x)), x[:, 1:2])


@pytest.mark.parametrize("planes", [[0], [1], [2], [0, 1, 2]])
def test_slices_go_in_with_their_neighbours_and_come_back_in_place(planes):
    images = torch.zeros(2, 7, 19, 12)
    images[:, 1:-1, 1:-1, 1:-1] = torch.rand(2, 5, 17, 10, generator=torch.Generator().manual_seed(0))
    found = Predictor(NextSlice(), Gaussian(0.1), 3, 16, "float32")(images, planes)
    torch.testing.assert_close(found.healthy, sum(images.roll(-1, p + 1) for p in planes) / len(planes))
    torch.testing.assert_close(found.lesion, images[:1].sigmoid())


@pytest.mark.parametrize("plane", range(3))
def test_the_context_of_the_middle_slice_follows_the_images(plane):
    class Last(nn.Module):
        def forward(self, x):
            assert x.shape[1] == 2 * 3 + 4
            return Output(x[:, -2:], torch.zeros(len(x)), None)

    context = torch.rand(4, 7, 19, 12, generator=torch.Generator().manual_seed(0))
    images, brain = torch.zeros(2, 7, 19, 12), (slice(None), slice(2, 6), slice(1, 18), slice(3, 7))
    images[brain][1] = 1
    found = Predictor(Last(), Gaussian(0.1), 3, 16, "float32")(images, [plane], context)
    assert found.healthy[brain].equal(context[2:][brain]) and not len(found.lesion)
    assert found.healthy.count_nonzero() < found.healthy.numel() / 1.5


def test_the_size_of_a_devices_passes_does_not_move_the_crops(monkeypatch):
    class Where(nn.Module):
        def forward(self, x):
            return Output(torch.arange(x.shape[2]).float()[:, None].expand_as(x[:, :1]), torch.zeros(len(x)))

    images, found = torch.ones(9, 9).triu()[None, :, :, None].expand(1, 9, 9, 4), []
    for pixels in (1, 2**22):
        monkeypatch.setitem(PIXELS_A_PASS, "cpu", pixels)
        found.append(Predictor(Where(), Gaussian(0.1), 3, 16, "float32")(images, [0], images).healthy)
    assert found[0].equal(found[1])


@pytest.mark.parametrize(("polarity", "expected"), [("bright", [1, 0]), ("dark", [0, 1]), ("both", [1, 1])])
def test_only_the_chosen_direction_counts(polarity, expected):
    assert excess(torch.tensor([[1.0, -1.0]]), ["flair"], polarity)[0].tolist() == expected
