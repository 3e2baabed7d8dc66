"""Figure 1 of the Robust VAE paper: one Gaussian fitted to a mixture of two, by KL and by β."""

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.stats import norm
from torch import Generator, Tensor, nn

from pipelines.experiments.run import Case, Run
from rvae_mri.config import ObjectiveSettings, TrainingSettings
from rvae_mri.model.objective import Objective
from rvae_mri.model.vae import Output
from rvae_mri.training.loop import fit
from rvae_mri.training.samples import SampleTask

SAMPLES, FRACTION, OUTLIER_MEAN = 2000, 0.1, 8.0
BETAS = {"kl": 0.0, "beta": 0.5}


class Constant(nn.Module):
    """No latent: the same mean and log deviation for every sample."""

    def __init__(self) -> None:
        super().__init__()
        self.values = nn.Parameter(torch.zeros(2))

    def forward(self, x: Tensor, generator: Generator | None = None) -> Output:
        return Output(self.values.expand(len(x), 2), x.new_zeros(len(x)))


def toy(run: Run) -> None:
    figure = Figure((7, 4), layout="constrained")
    axes, along = figure.subplots(), np.linspace(-7, 12, 400)
    for seed in run.seeds:
        samples = np.random.default_rng(seed).standard_normal((SAMPLES, 1))
        samples[: round(FRACTION * SAMPLES)] += OUTLIER_MEAN
        for model, beta in BETAS.items():
            mean, deviation = _fit(torch.from_numpy(samples), beta, seed)
            case = Case("mixture", model, "gaussian_learned", beta, FRACTION)
            run.record(case, seed, mean=mean, deviation=deviation)
            if seed == 0:
                axes.plot(along, norm.pdf(along, mean, deviation), label=f"β = {beta}" if beta else "KL")
        if seed == 0:
            axes.hist(samples, 80, density=True, color="0.8", label="Samples")
    axes.set(title="N(0, 1) with 10% outliers from N(8, 1)", ylabel="Density")
    axes.legend()
    run.save(figure, "fits")


def _fit(samples: Tensor, beta: float, seed: int) -> tuple[float, float]:
    network = Constant()
    settings = ObjectiveSettings.model_validate(
        {"likelihood": "gaussian_learned", "sigma": 1, "beta": beta, "per": "sample", "normalised": False}
    )
    training = TrainingSettings.model_validate(
        {"steps": 600, "learning_rate": 0.03, "weight_decay": 0, "clip_norm": 0, "seed": seed}
    )
    fit(network, SampleTask(network, Objective(settings), samples, 512), training, device=samples.device)
    mean, log_deviation = network.values.tolist()
    return mean, float(np.exp(log_deviation))
