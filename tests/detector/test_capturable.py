"""The CUDA branches of training and detection, on a stand-in for the card whose graphs are tapes."""

import gc
import math
import weakref
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import rvae_mri
import rvae_mri.detector
from rvae_mri import arrays
from rvae_mri.config import PreparationSettings, override
from rvae_mri.prepare import prepare
from rvae_mri.recipes.default import FEWEST_FOR_USUAL, DefaultMethod
from rvae_mri.training import loop, step
from tests.training import taped_gpu as card
from tests.training.taped_gpu import CARD, Graph, Refused, taped_gpu

TINY = {"width": 4, "batch_size": 2, "patch_size": 32, "steps": 12, "spacing_mm": (6, 6, 6)}
RECIPES = {
    "default": ("cpu", {}),
    "robust": ("cpu", {"likelihood": "student_t", "beta": 0.1}),
    "paper": ("paper", {"field_of_view": 32, "slices": 4, "hidden": 8, "kinds": "blobs"}),
}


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


def test_the_template_fit_on_the_card_is_the_cpus(detector, study):
    with taped_gpu():
        found = prepare(study[0], detector.settings.preparation, device=str(CARD))
    expected = prepare(study[0], detector.settings.preparation)
    assert np.abs(expected.anatomy.warp).max() > 1
    np.testing.assert_array_equal(found.anatomy.warp, expected.anatomy.warp)
    np.testing.assert_array_equal(found.images, expected.images)


def test_the_scalp_is_removed_on_the_card_as_on_the_cpu(real_data):
    head = rvae_mri.load_study(real_data / "glioma_clinical")[0]
    settings = PreparationSettings(contrasts=("flair",), spacing_mm=(3, 3, 3))
    with taped_gpu():
        found = prepare(head, settings, device=str(CARD))
    np.testing.assert_array_equal(found.brain, prepare(head, settings).brain)


@pytest.mark.parametrize("given", ["flair t1 t2", "t2", "t1", "dwi adc"])
def test_the_evidence_and_the_decision_on_the_card_are_the_cpus(detector, study, cache, given):
    names = tuple(given.split())
    channels = [{"flair": 0, "dwi": 0, "t1": 1, "adc": 1, "t2": 2}[name] for name in names]
    whole = prepare(study[0], detector.settings.preparation, cache)
    prepared = replace(whole, contrasts=names, images=whole.images[channels])
    settings = override(detector.settings, {"contrasts": names, "precision": "float32"})

    def heat(device):
        method = DefaultMethod(settings, device)
        method.survey([method.describe(prepared)] * FEWEST_FOR_USUAL)
        method.patches(prepared, 4, step.Generator("cpu"))
        return method.maps(prepared).heat.cpu().numpy()

    with taped_gpu():
        found = heat(CARD)
    assert found.any()
    np.testing.assert_allclose(found, heat(torch.device("cpu")), atol=1e-3)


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
