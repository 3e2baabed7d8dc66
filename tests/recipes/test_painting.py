import pytest
import torch

from rvae_mri.recipes.painting import LesionPainter

BRAIN = torch.zeros(64, 3, 32, 32)
BRAIN[..., 4:28, 4:28] = 1


def paint(contrasts, polarity, fraction=1.0):
    images = BRAIN[:, None].repeat(1, len(contrasts), 1, 1, 1)
    painter = LesionPainter(contrasts, polarity, (3, 15), (2, 2, 2), fraction, torch.device("cpu"))
    painted, label = painter(images, BRAIN, torch.Generator().manual_seed(0))
    return (painted - images)[:, :, 1], label


@pytest.mark.parametrize(
    ("contrasts", "polarity", "signs"),
    [
        (("flair", "t1", "t2"), "bright", [1, -1, 1]),
        (("flair", "dwi"), "bright", [1, 1]),
        (("flair", "t1", "t2"), "dark", [-1, -1, 1]),
        (("swi",), "dark", [-1]),
    ],
)
def test_lesions_change_each_contrast_its_own_way(contrasts, polarity, signs):
    change, label = paint(contrasts, polarity)
    assert (change * (label > 0.5)).sum((0, 2, 3)).sign().tolist() == signs
    assert not (change * (1 - BRAIN[:, 1:2])).any()
    assert change.min() > -1


def test_the_label_marks_the_change():
    change, label = paint(("flair",), "bright")
    assert change[label > 0.9].mean() > 20 * change[label < 0.1].abs().mean()


def test_both_paints_both():
    change, label = paint(("flair",), "both")
    assert 0.25 < ((change * label).sum((1, 2, 3)) > 0).float().mean() < 0.75


def test_no_patch_is_painted_at_a_fraction_of_zero():
    change, label = paint(("flair",), "bright", fraction=0)
    assert change.abs().max() < 1e-6
    assert label.max() < 0.01
