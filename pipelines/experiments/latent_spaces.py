"""Figure 2 of the Robust VAE paper: 2-D latent spaces of MNIST, with and without 10% of noise images."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from pipelines.experiments import figures, images
from pipelines.experiments.run import Case, Run
from rvae_mri.arrays import ArrayModel
from rvae_mri.geometry import Array

BETAS = {"vae": 0.0, "rvae": 0.005}
SHOWN = 5


def mnist_noise(run: Run) -> None:
    (train, _), (test, digits) = images.mnist(run, "train"), images.mnist(run, "test")
    for seed in run.seeds:
        random = np.random.default_rng(seed)
        noise = random.standard_normal((len(train), 28, 28), np.float32) > 0
        unseen = noise[-len(test) // 10 :]
        figure = Figure((9, 8), layout="constrained")
        panels = iter(figure.subplots(2, 2).flat)
        shown = np.concatenate([test[:SHOWN], unseen[:SHOWN]])
        rows = {"Input": shown}
        for name, beta in BETAS.items():
            for fraction in (0.0, images.FRACTION):
                count = round(fraction * len(train))
                mixed = np.concatenate([noise[:count], train[count:]])
                model = images.fit(run, mixed, likelihood="bernoulli", beta=beta, latent=2, seed=seed)
                case = Case("mnist", name, "bernoulli", beta, fraction)
                run.record(case, seed, **_measure(model, test, digits, unseen))
                _scatter(next(panels), case, model.encode(test), digits, model.encode(unseen))
            rows[name] = model.reconstruct(shown)
        if seed == 0:
            run.save(figure, "latent_spaces")
            run.save(figures.picture_rows(rows, "Trained with 10% of noise images"), "reconstructions")


def _measure(model: ArrayModel, test: Array, digits: Array, noise: Array) -> dict[str, float]:
    """How well the latent space sorts the digits, and how much worse noise is reconstructed than they are."""
    latent = model.encode(test)
    neighbour = KDTree(latent).query(latent, k=2)[1][:, 1]
    return {
        "neighbour_accuracy": (digits[neighbour] == digits).mean(),
        "error_ratio": model.outlier_scores(noise).mean() / model.outlier_scores(test).mean(),
    }


def _scatter(axes: Axes, case: Case, latent: Array, digits: Array, noise: Array) -> None:
    axes.scatter(latent[:, 0], latent[:, 1], c=digits, cmap="tab10", s=2)
    if case.outlier_fraction:
        axes.scatter(noise[:, 0], noise[:, 1], color="black", s=2, label="Noise images")
        axes.legend(markerscale=4)
    axes.set_title(f"{case.model}, {case.outlier_fraction:.0%} noise")
