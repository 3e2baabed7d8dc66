"""Each method as a preset with changes. Two of them also swap the network or the labels."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from rvae_mri.recipes.roster import Roster
from torch import Generator, Tensor, nn

from rvae_mri import Detector, Settings, Study, load_settings, train
from rvae_mri.detector.calibration import calibrate
from rvae_mri.detector.networks import build_predictor
from rvae_mri.detector.plan import derive
from rvae_mri.inference.prediction import Predictor
from rvae_mri.model.vae import Output
from rvae_mri.prepare import Prepared
from rvae_mri.recipes.default import LesionTask
from rvae_mri.study import read_lesion_mask
from rvae_mri.training.devices import seeded

PLAIN = {"outlier_weights": False, "simulated_fraction": 0, "head_weight": 0}
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "default": ("default", {}),
    "cpu": ("cpu", {}),
    "paper": ("paper", {"slices": "all"}),
    "plain-vae": ("cpu", PLAIN),
    "beta-vae": ("cpu", PLAIN | {"beta": 0.5}),
    "student-t-vae": ("cpu", PLAIN | {"likelihood": "student_t"}),
    "monai-autoencoder": ("cpu", PLAIN),
    "true-masks": ("cpu", {}),
    "no-weights": ("cpu", {"outlier_weights": False}),
    "beta-weights": ("cpu", {"outlier_weights": False, "beta": 0.5}),
    "no-simulation": ("cpu", {"simulated_fraction": 0}),
    "no-head": ("cpu", {"head_weight": 0}),
}


class MonaiAutoencoder(nn.Module):
    def __init__(self, contrasts: int, slices: int):
        from monai.networks.nets import AutoEncoder

        super().__init__()
        self.inner = AutoEncoder(
            2, contrasts * slices, contrasts, (32, 64, 96, 128), (2, 2, 2, 2), norm="batch"
        )

    def forward(self, x: Tensor, generator: Generator | None = None) -> Output:
        mean = self.inner(x).float()
        return Output(mean, mean.new_zeros(len(x)), torch.zeros_like(mean[:, :1]))


class Supervised(LesionTask):
    """The ceiling: the true masks in place of the suspected lesions. Only this benchmark trains on masks."""

    suspect_weight = 1.0

    def __init__(self, predictor: Predictor, roster: Roster, settings: Settings, device: torch.device):
        super().__init__(predictor, roster, settings, device)
        self.truths: dict[int, Tensor] = {}

    def admit(self, prepared: Prepared, images: Tensor, brain: Tensor) -> tuple[Tensor, Tensor]:
        assert prepared.subject.lesion_mask
        truth, _ = read_lesion_mask(prepared.subject.lesion_mask, prepared.grid)
        self.truths[len(self.pool.volumes)] = torch.from_numpy(truth & prepared.brain)
        return super().admit(prepared, images, brain)

    def relabel(self, index: int) -> None:
        for slot, (volume, (_, brain)) in enumerate(zip(self.pool.volumes, self.scans(), strict=True)):
            truth = self.truths[slot].to(self.device)
            volume[-2], volume[-1] = truth, brain & ~truth


def trained(study: Study, method: str, changes: dict[str, Any], device: str, cache: Path) -> Detector:
    preset, own = METHODS[method]
    wanted = load_settings(preset, own | changes)
    if method not in ("monai-autoencoder", "true-masks"):
        return train(study, wanted, device=device, cache=cache)
    # One step settles the preparation and the subjects; the real training follows on the same loop.
    sketch = train(study, wanted, overrides={"steps": 1}, device=device, cache=cache)
    roster = Roster(
        [study[name] for name in sketch.training.subjects], sketch.settings.preparation, cache=cache
    )
    settings, _ = derive(wanted.model_copy(update={"preparation": sketch.settings.preparation}), roster)
    predictor = build_predictor(settings, sketch.device)
    if method == "monai-autoencoder":
        with seeded(settings.training.seed):
            network = MonaiAutoencoder(len(settings.preparation.contrasts), predictor.slices)
        predictor = replace(predictor, network=network.to(sketch.device))
    task = (Supervised if method == "true-masks" else LesionTask)(predictor, roster, settings, sketch.device)
    task.fit()
    settings, threshold = calibrate(task)
    card = sketch.card.model_copy(update={"settings": settings, "threshold": threshold})
    return Detector(card, predictor, sketch.device)
