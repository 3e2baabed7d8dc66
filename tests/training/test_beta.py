import json
from dataclasses import asdict, replace

import pytest
import torch

from rvae_mri.errors import TrainingError
from rvae_mri.training.beta import Probe, choose_beta


def imitation(beta, unit=1.0):
    """A model that stops encoding noise at β = 2 units, and whose samples shrink to a point beyond that."""
    noise, generated = torch.randn(2, 200, 5, generator=torch.Generator().manual_seed(0))
    spread = min(1, 2 * unit / beta) if beta else 1
    return Probe(spread * noise + max(0, 4 - 2 * beta / unit), spread * generated, unit)


@pytest.mark.parametrize("unit", [1e-4, 1.0, 30.0])
def test_the_search_finds_the_last_beta_before_the_collapse_at_any_scale(unit):
    search = choose_beta(lambda beta: imitation(beta, unit))
    assert search.beta == pytest.approx(2 * unit)
    assert max(trial.beta for trial in search.trials) == pytest.approx(4 * unit)


def test_given_candidates_are_all_tried_and_recorded():
    record = json.loads(json.dumps(asdict(choose_beta(imitation, [9, 0.1, 2.1]))))
    assert record["beta"] == 2.1
    assert [trial["beta"] for trial in record["trials"]] == [0, 0.1, 2.1, 9]


def test_of_two_like_models_the_one_that_sets_its_worst_samples_apart_wins():
    assert (
        choose_beta(lambda beta: replace(imitation(beta), separation=1 + (beta == 2.5)), [2, 2.5]).beta == 2.5
    )


def failing_above(limit):
    def train(beta):
        if beta > limit:
            raise TrainingError("not finite")
        return imitation(beta)

    return train


def test_a_beta_that_cannot_be_trained_ends_the_climb():
    assert choose_beta(failing_above(1.5)).beta == 1


def test_a_search_with_no_robust_model_fails():
    with pytest.raises(TrainingError):
        choose_beta(failing_above(0))
