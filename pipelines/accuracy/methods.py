"""Each method as a preset with changes. Two of them also swap the network or the labels."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor, nn

from rvae_mri import Detector
from rvae_mri.config import override
from rvae_mri.inference.prediction import Prediction, Predictor
from rvae_mri.model.likelihoods import Likelihood
from rvae_mri.model.vae import Output
from rvae_mri.prepare import Prepared
from rvae_mri.recipes.default import DefaultMethod
from rvae_mri.recipes.evidence import Evidence
from rvae_mri.recipes.examples import KINDS
from rvae_mri.recipes.scan import Scan
from rvae_mri.scoring.subject import Case


class MonaiNetwork(nn.Module):
    def __init__(self, contrasts: int, slices: int):
        from monai.networks.nets import AutoEncoder

        super().__init__()
        self.inner = AutoEncoder(
            2, contrasts * slices, contrasts, (32, 64, 96, 128), (2, 2, 2, 2), norm="batch"
        )

    def forward(self, x: Tensor, generator: Generator | None = None) -> Output:
        mean = self.inner(x.float()).float()
        return Output(mean, mean.new_zeros(len(x)), torch.zeros_like(mean[:, :1]))


class MonaiAutoencoder(DefaultMethod):
    def build(self, likelihood: Likelihood) -> Predictor:
        ours = super().build(likelihood)
        network = MonaiNetwork(len(self.settings.preparation.contrasts), ours.slices)
        network.register_buffer("usual", ours.network.get_buffer("usual"), persistent=False)
        return replace(ours, network=network)


class Supervised(DefaultMethod):
    """The ceiling: the true masks in place of the suspected lesions. Only this benchmark trains on masks."""

    trust = 1.0

    def labels(self, prepared: Prepared, scan: Scan, evidence: dict[str, Evidence]) -> tuple[Tensor, Tensor]:
        """A true lesion is of the kind for which it holds more evidence."""
        subject = prepared.subject
        if subject.lesion_mask is None:
            return super().labels(prepared, scan, evidence)
        drawn, _ = Case(subject, subject.lesion_mask, prepared.motions).truth(prepared.grid)
        truth = torch.from_numpy(drawn & prepared.brain).to(self.device)
        likeliest = max(evidence, key=lambda kind: float(evidence[kind].z[truth].sum()))
        found = torch.stack([truth & (kind == likeliest) for kind in KINDS])
        return found.float(), (scan.brain & ~truth).float()[None]


class Variant(NamedTuple):
    preset: str
    changes: dict[str, Any]
    method: type[DefaultMethod] | None = None


PLAIN = {"anatomy": False, "outlier_weights": False, "simulated_fraction": 0, "head_weight": 0}
METHODS = {
    "default": Variant("default", {}),
    "cpu": Variant("cpu", {}),
    "paper": Variant("paper", {"slices": "all"}),
    "plain-vae": Variant("cpu", PLAIN),
    "beta-vae": Variant("cpu", PLAIN | {"beta": 0.5}),
    "student-t-vae": Variant("cpu", PLAIN | {"likelihood": "student_t"}),
    "monai-autoencoder": Variant("cpu", PLAIN, MonaiAutoencoder),
    "true-masks": Variant("cpu", {}, Supervised),
    "no-anatomy": Variant("cpu", {"anatomy": False}),
    "no-weights": Variant("cpu", {"outlier_weights": False}),
    "no-simulation": Variant("cpu", {"simulated_fraction": 0}),
}


@dataclass(frozen=True)
class _OnePass(Predictor):
    made: list[Prediction] = field(default_factory=list)

    def __call__(self, images: Tensor, planes: Sequence[int], context: Tensor | None = None) -> Prediction:
        if not self.made:
            self.made.append(super().__call__(images, planes, context))
        return self.made[0]


def with_and_without_head(detector: Detector) -> tuple[Detector, Detector | None]:
    """The detector and its evidence alone, if it has any. They share work: use them on one subject."""
    if not (isinstance(detector.method, DefaultMethod) and detector.method.threshold):
        return detector, None
    whole: Any = copy(detector.method)
    whole.predictor = _OnePass(**vars(whole.predictor))
    whole._scan, whole.evidence = cache(detector.method._scan), cache(detector.method.evidence)
    headless = copy(whole)
    headless.settings = override(whole.settings, {"decision.head_gain": (0, 0)})
    return replace(detector, method=whole), replace(detector, method=headless)
