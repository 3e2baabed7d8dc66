import torch

from rvae_mri.recipes.scan import Scan


def test_a_local_mean_counts_only_the_weighted_voxels(healthy, settings):
    scan = Scan(healthy[0], settings.evidence, torch.device("cpu"))
    inside = scan.share > 0.5
    means = scan.local_mean(torch.where(inside, 3.0, 100.0), 4, inside.float())
    torch.testing.assert_close(means[inside], torch.full_like(means[inside], 3), rtol=0.02, atol=0)
    assert not scan.local_mean(torch.ones_like(means), 4, torch.zeros_like(means)).any()
