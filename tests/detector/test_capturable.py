"""The CUDA branches of training and detection, on a stand-in for the card whose graphs are tapes."""

import gc
import math
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import rvae_mri
import rvae_mri.detector
from rvae_mri import arrays
from rvae_mri.training import loop, step
from tests.training import taped_gpu as card
from tests.training.taped_gpu import CARD, Graph, Refused, taped_gpu

TINY = {"width": 4, "batch_size": 2, "patch_size": 32, "steps": 12, "spacing_mm": (6, 6, 6)}
RECIPES = {
    "default": ("cpu", {}),
    "robust": ("cpu", {"likelihood": "student_t", "beta": 0.1}),
    "paper": ("paper", {"field_of_view": 32, "slices": 4, "hidden": 8, "kinds": "blobs"}),
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def on_card(study, cache, monkeypatch):
    def train(recipe="default", *, captured=True):
        preset, changes = RECIPES[recipe]
        with monkeypatch.context() as patched, taped_gpu():
            if not captured:
                patched.setattr(step, "EAGER_CALLS", math.inf)
            return rvae_mri.train(study[:2], preset, overrides=TINY | changes, device=str(CARD), cache=cache)

    return train


@pytest.fixture
def plant(monkeypatch):
    """Multiply every loss by `fault(loss, kept)`, and `change` the card's `kept.scale` each step."""

    def plant(fault, change=lambda kept: None):
        class Faulty(step.Step):
            def __init__(self, network, task, settings, device):
                self.kept = kept = SimpleNamespace(scale=torch.ones((), device=device))

                def loss(batch, generator):
                    value = task.loss(batch, generator)
                    return value * fault(value, kept)

                super().__init__(network, SimpleNamespace(draw=task.draw, loss=loss), settings, device)

            def __call__(self, rate):
                change(self.kept)
                return super().__call__(rate)

        monkeypatch.setattr(loop, "Step", Faulty)

    return plant


@pytest.mark.parametrize("recipe", RECIPES)
def test_replayed_steps_give_the_model_that_eager_ones_do(on_card, study, cache, recipe):
    before = Graph.replays
    replayed, eager = on_card(recipe), on_card(recipe, captured=False)
    assert Graph.replays - before >= 2 * (TINY["steps"] - step.EAGER_CALLS)
    assert replayed.training.losses == eager.training.losses
    assert (replayed.fingerprint, replayed.threshold) == (eager.fingerprint, eager.threshold)


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_detection_on_the_card_gives_the_cpus_maps(on_card, study, cache, tmp_path, monkeypatch, recipe):
    monkeypatch.setitem(TINY, "precision", "float32")
    detector = on_card(recipe)
    with taped_gpu():
        detector.save(tmp_path)
        found = rvae_mri.Detector.load(tmp_path, str(CARD)).detect(study[0], cache=cache).heatmap.get_fdata()
    expected = rvae_mri.Detector.load(tmp_path, "cpu").detect(study[0], cache=cache).heatmap.get_fdata()
    assert expected.any()
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_arrays_are_fitted_on_the_card_as_on_the_cpu():
    table = np.random.default_rng(0).normal(size=(40, 5))
    options = {"validation": table[:8], "hidden": [4], "beta": 0.1, "steps": 30, "precision": "float32"}
    with taped_gpu():
        found = arrays.fit(table, device=str(CARD), **options).log_likelihood(table)
    np.testing.assert_array_equal(found, arrays.fit(table, device="cpu", **options).log_likelihood(table))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda loss, kept: 1 if loss > 0 else 2, "a sync"),
        (lambda loss, kept: loss[None][loss[None] > -math.inf].sum(), "a sync"),
        (lambda loss, kept: torch.tensor(1.0, device=CARD), "an upload"),
        (lambda loss, kept: torch.ones(1).to(CARD).sum(), "an upload"),
        (lambda loss, kept: loss.cpu(), "a download"),
        (lambda loss, kept: (loss * torch.ones(2)).sum(), "mixes"),
        (lambda loss, kept: torch.rand((), device=CARD), "without the step's generator"),
    ],
)
def test_planted_traffic_with_the_host_is_caught(on_card, plant, fault, message):
    plant(fault)
    with pytest.raises(Refused, match=message):
        on_card("paper")


@pytest.mark.parametrize(
    ("change", "is_seen"),
    [
        (lambda kept: kept.scale.mul_(0.9), True),
        (lambda kept: setattr(kept, "scale", kept.scale * 0.9), False),
    ],
    ids=["in place", "rebound"],
)
def test_a_planted_rebinding_is_caught(on_card, plant, change, is_seen):
    plant(lambda loss, kept: kept.scale, change)
    replayed, eager = on_card("paper"), on_card("paper", captured=False)
    assert (replayed.training.losses == eager.training.losses) == is_seen


def test_the_step_keeps_the_users_flags_and_holds_no_memory_that_it_is_done_with(on_card, monkeypatch):
    steps, flags, gradients, capture = [], set(), [], card._capture

    class Watched(step.Step):
        def _differentiate(self):
            steps.append(weakref.ref(self))
            flags.add((torch.backends.cudnn.enabled, torch.backends.cudnn.deterministic))
            super()._differentiate()

    def watched_capture(graph, **options):
        gradients.append(any(parameter.grad is not None for parameter in steps[0]()._parameters))
        return capture(graph, **options)

    monkeypatch.setattr(loop, "Step", Watched)
    monkeypatch.setattr(card, "_capture", watched_capture)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    gc.disable()
    try:
        on_card("paper")
        assert (steps[0](), flags, gradients) == (None, {(True, True)}, [False, True])
    finally:
        gc.enable()
