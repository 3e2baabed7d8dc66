"""Figures 3 to 6 of the Robust VAE paper: digits among letters, and footwear among other clothes."""

from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.figure import Figure

from pipelines.experiments import figures, images
from pipelines.experiments.images import FRACTION, Split
from pipelines.experiments.run import Case, Run, roc
from rvae_mri.arrays import ArrayModel
from rvae_mri.geometry import Array
from rvae_mri.scoring.metrics import Curve
from rvae_mri.training.beta import choose_beta

SHOWN = 4


@dataclass(frozen=True)
class Setup:
    dataset: str
    likelihood: str
    betas: tuple[float, ...]
    chosen: float
    """What the label-free search picks from `betas`; `--quick` takes it on trust."""

    @property
    def name(self) -> str:
        return f"{self.dataset}_{self.likelihood}"


def mnist_emnist(run: Run) -> None:
    setup = Setup("mnist-emnist", "bernoulli", (0.002, 0.005, 0.0075, 0.01, 0.015, 0.02), 0.01)
    _study(run, setup, images.mnist(run, "train")[0], images.letters(run))


def fashion(run: Run) -> None:
    data = images.footwear_and_others(run)
    _study(run, Setup("fashion", "gaussian", (0.0003, 0.0007, 0.0015, 0.002, 0.003, 0.004), 0.003), *data)
    _study(run, Setup("fashion", "bernoulli", (0.002, 0.005, 0.0075, 0.01, 0.015, 0.02), 0.01), *data)


def _study(run: Run, setup: Setup, inliers: Array, outliers: Array) -> None:
    fractions = run.pick(
        quick=(FRACTION,), short=(0.02, FRACTION, 0.3), full=(0.01, 0.05, FRACTION, 0.2, 0.3)
    )
    betas = (0.0, setup.chosen) if run.quick else (0.0, *setup.betas)
    curves = {}
    for seed in run.seeds:
        for fraction in fractions if seed == 0 or run.length == "full" else (FRACTION,):
            split = images.contaminate(inliers, outliers, fraction, seed)
            models = {
                b: images.fit(run, split.train, likelihood=setup.likelihood, beta=b, seed=seed) for b in betas
            }
            for beta, model in models.items():
                name = "rvae" if beta else "vae"
                curve = _score(run, setup, name, model, split, fraction)
                if seed == 0 and beta in (0, setup.chosen):
                    curves[f"{name}, {fraction:.0%} outliers"] = curve
            if fraction == FRACTION:
                _choose_and_control(run, setup, models, split, seed)
    run.save(figures.roc_curves(curves, f"{setup.name}, β = {setup.chosen}"), f"{setup.likelihood}_roc")
    run.save(_heat_map(run, setup, betas, fractions), f"{setup.likelihood}_error_ratio")


def _choose_and_control(
    run: Run, setup: Setup, models: dict[float, ArrayModel], split: Split, seed: int
) -> None:
    """The label-free choice among the models, a VAE with its KL weight, and the package's own default."""
    chosen = setup.chosen
    if not run.quick:
        chosen = choose_beta(lambda beta: models[beta].probe(split.train), setup.betas).beta
        _score(run, setup, "rvae_auto", models[chosen], split, FRACTION)
    if run.length == "full" or (run.length == "short" and seed == 0):
        model = images.fit(run, split.train, likelihood=setup.likelihood, normalised=True, seed=seed)
        _score(run, setup, "rvae_normalised_auto", model, split, FRACTION)
    weight = models[chosen].effective_kl_weight(split.train)
    control = images.fit(run, split.train, likelihood=setup.likelihood, beta=0, kl_weight=weight, seed=seed)
    _score(run, setup, "vae_equal_kl", control, split, FRACTION)
    if seed == 0:
        _draw(run, setup, models, split, chosen)


def _score(run: Run, setup: Setup, name: str, model: ArrayModel, split: Split, fraction: float) -> Curve:
    curve = roc(model.outlier_scores(split.test), split.is_outlier)
    errors = np.abs(model.reconstruct(split.test) - split.test)
    ratio = errors[split.is_outlier].mean() / errors[~split.is_outlier].mean()
    case = Case(setup.dataset, name, setup.likelihood, model.objective.divergence.beta, fraction)
    run.record(case, model.settings.training.seed, auroc=float(curve.auroc), error_ratio=ratio)
    return curve


def _draw(run: Run, setup: Setup, models: dict[float, ArrayModel], split: Split, chosen: float) -> None:
    shown = np.concatenate([split.test[:SHOWN], split.test[-SHOWN:]])
    reconstructions, choice = {"Input": shown}, {}
    for beta, model in models.items():
        label = f"β = {beta:g}{' (chosen)' * (beta == chosen)}" if beta else "VAE"
        reconstructions[label] = model.reconstruct(shown)
        seen = model.probe(split.train)
        gap = torch.ones_like(seen.generated[:1])
        choice[label] = (
            torch.cat([seen.from_noise[:6], gap, seen.generated[:6]]).view(-1, 28, 28).cpu().numpy()
        )
    figure = figures.picture_rows(reconstructions, "Four inliers and four outliers")
    run.save(figure, f"{setup.likelihood}_reconstructions")
    figure = figures.picture_rows(choice, "Reconstructions of noise (left) and generated samples (right)")
    run.save(figure, f"{setup.likelihood}_choice_of_beta")


def _heat_map(run: Run, setup: Setup, betas: tuple[float, ...], fractions: tuple[float, ...]) -> Figure:
    def ratio(beta: float, fraction: float) -> float:
        case = Case(setup.dataset, "rvae" if beta else "vae", setup.likelihood, beta, fraction)
        return float(np.mean(run.values("error_ratio", **case._asdict())))

    ratios = np.array([[ratio(beta, fraction) for beta in betas] for fraction in fractions])
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(ratios, origin="lower", aspect="auto", cmap="YlOrRd"))
    for (row, column), value in np.ndenumerate(ratios):
        axes.text(column, row, f"{value:.2f}", ha="center", va="center")
    axes.set_xticks(range(len(betas)), [f"{beta:g}" for beta in betas])
    axes.set_yticks(range(len(fractions)), [f"{fraction:.0%}" for fraction in fractions])
    axes.set(title=f"{setup.name}: error of outliers over inliers", xlabel="β", ylabel="Outliers in training")
    return figure
