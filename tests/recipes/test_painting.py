import pytest
import torch

from rvae_mri.recipes.painting import Canvas, LesionPainter

BRAIN = torch.zeros(128, 1, 32, 32)
BRAIN[..., 4:28, 4:28] = 1


def paint(contrasts, polarity, fraction=1.0, present=None, free=BRAIN):
    """The change to the middle slice, and the label of each kind."""
    present = torch.tensor(present or [True] * len(contrasts)).view(1, -1, 1, 1).expand(len(BRAIN), -1, 1, 1)
    images = (BRAIN * present)[:, :, None].repeat(1, 1, 3, 1, 1)
    spacing_mm = torch.full((len(BRAIN), 2, 1, 1), 2.0)
    canvas = Canvas(images, present, 0.06 * present, BRAIN, free.expand(-1, 2, -1, -1), spacing_mm)
    painter = LesionPainter(contrasts, polarity, (3, 15), fraction, torch.device("cpu"))
    painted, label = painter(canvas, torch.Generator().manual_seed(0))
    return (painted - images)[:, :, 1], *label.split(1, 1)


@pytest.mark.parametrize(
    ("contrasts", "polarity", "signs"),
    [
        (("flair", "t1", "t2"), "bright", [1, -1, 1]),
        (("flair", "dwi"), "bright", [1, 1]),
        (("dwi", "adc"), "bright", [1, -1]),
        (("flair", "t1", "t2"), "dark", [-1, -1, 1]),
        (("swi",), "dark", [-1]),
    ],
)
def test_lesions_change_each_contrast_its_own_way(contrasts, polarity, signs):
    change, bright, dark = paint(contrasts, polarity)
    label, other = (bright, dark) if polarity == "bright" else (dark, bright)
    assert (change * (label > 0.5)).sum((0, 2, 3)).sign().tolist() == signs
    assert not (change * (1 - BRAIN)).any() and not other.any()
    assert change.min() > -1


def test_the_label_marks_the_change():
    change, label, _ = paint(("flair",), "bright")
    assert change[label > 0.9].mean() > 20 * change[label < 0.1].abs().mean()


def test_both_paints_both_each_under_its_own_label():
    change, bright, dark = paint(("flair",), "both")
    assert change[dark > 0.9].mean() < -0.2 < 0.2 < change[bright > 0.9].mean()
    counts = [int((label > 0.9).any((1, 2, 3)).sum()) for label in (bright, dark)]
    assert min(counts) > 0.15 * sum(counts)


def test_no_patch_is_painted_at_a_fraction_of_zero():
    change, *labels = paint(("flair",), "both", fraction=0)
    assert change.abs().max() < 1e-6
    assert max(label.max() for label in labels) < 0.01


def test_an_absent_contrast_stays_blank_and_another_shows_the_lesion():
    change, label, _ = paint(("flair", "t2"), "bright", present=[False, True])
    assert not change[:, 0].any() and change[:, 1:][label > 0.9].mean() > 0.2


def test_nothing_is_painted_where_it_is_not_free():
    change, *labels = paint(("flair",), "both", free=BRAIN * (torch.arange(32) < 16))
    for part in (change, *labels):
        assert part[..., :16].any() and not part[..., 16:].any()
