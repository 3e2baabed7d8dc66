"""The Student-t VAE paper: stability of training, and test log-likelihood on five tables."""

import csv
from collections.abc import Collection
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import ttest_rel

from pipelines.experiments.run import Case, Run
from rvae_mri import arrays
from rvae_mri.files import atomic
from rvae_mri.geometry import Array

# The latent size, and the share that is trained on. A further 10% validates and the rest tests.
DATASETS = {
    "smtp": (2, 0.1),
    "aloi": (20, 0.1),
    "thyroid": (20, 0.5),
    "cancer": (20, 0.5),
    "satellite": (20, 0.5),
}
MODELS: dict[str, dict[str, Any]] = {
    "gaussian": {"likelihood": "gaussian_learned"},
    "map_1": {"likelihood": "gaussian_map", "prior_rate": 1},
    "map_0.001": {"likelihood": "gaussian_map", "prior_rate": 0.001},
    "student_t": {"likelihood": "student_t"},
}
BATCH, EPOCHS, MOST_QUICK_TEST_ROWS = 100, 500, 10_000
METRIC = "test_log_likelihood"


def smtp(run: Run) -> None:
    """The paper's headline alone, which a CPU can run at the paper's own protocol."""
    student_t(run, ["smtp"], ["gaussian", "student_t"])


def student_t(run: Run, datasets: Collection[str] = DATASETS, models: Collection[str] = MODELS) -> None:
    tables = {dataset: _read(run, dataset) for dataset in datasets}
    figure = Figure((2 + 3.2 * len(tables), 4), layout="constrained")
    for axes, (dataset, table) in zip(
        figure.subplots(1, len(tables), squeeze=False)[0], tables.items(), strict=True
    ):
        for seed in run.seeds:
            train, validation, test = _split(table, DATASETS[dataset][1], seed)
            test = test[:MOST_QUICK_TEST_ROWS] if run.quick else test
            for name in models:
                options: dict[str, Any] = (
                    MODELS[name] | _protocol(run, len(train)) | {"latent": DATASETS[dataset][0], "seed": seed}
                )
                model = arrays.fit(train, validation=validation, device=run.device, **options)
                logs, curve = model.log_likelihood(test, draws=10, seed=seed), model.history.thinned(100)
                metrics = {
                    METRIC: logs.mean(dtype=float),
                    "median_log_likelihood": np.median(logs),
                    "largest_loss_jump": max(np.diff(curve.losses).max(), 0),
                }
                run.record(Case(dataset, name, options["likelihood"], 0, 0), seed, **metrics)
                if seed == 0:
                    axes.plot(curve.steps, curve.losses, label=name)
        axes.set(title=dataset, xlabel="Step", ylabel="Negative ELBO")
    figure.axes[0].legend()
    run.save(figure, "stability")
    if len(run.seeds) > 1:
        _write_paired_tests(run, datasets, models)


def _protocol(run: Run, rows: int) -> dict[str, Any]:
    width, rate, steps = run.pick(
        quick=(64, 3e-3, 1000), short=(128, 2e-3, 2000), full=(500, 1e-4, EPOCHS * -(-rows // BATCH))
    )
    network = {"hidden": (width,) * 3, "activation": "tanh", "standardise": False}
    schedule = {
        "steps": steps,
        "learning_rate": rate,
        "batch_size": BATCH,
        "warmup_steps": 0,
        "decay_fraction": 0,
    }
    return network | schedule | {"beta": 0, "sigma": 1, "precision": "float32"}


def _read(run: Run, dataset: str) -> Array:
    """Standardised features. The labels are not used."""
    if dataset in ("smtp", "aloi"):
        with np.load(run.path(f"tabular/{dataset}.npz")) as file:
            table = file["X"]
    else:
        table = np.loadtxt(run.path(f"tabular/{dataset}.csv"), str, delimiter=",")[:, :-1].astype(float)
    return (table - table.mean(0)) / table.std(0)


def _split(table: Array, share: float, seed: int) -> list[Array]:
    shuffled = np.random.default_rng(seed).permutation(table)
    return np.split(shuffled, [round(share * len(table)), round((share + 0.1) * len(table))])


def _write_paired_tests(run: Run, datasets: Collection[str], models: Collection[str]) -> None:
    """Each model against the best on its data set, paired by seed."""
    rows: list[tuple[object, ...]] = [("dataset", "model", "mean", "deviation", "p_against_best")]
    for dataset in datasets:
        values = {name: np.array(run.values(METRIC, dataset=dataset, model=name)) for name in models}
        best = max(values.values(), key=np.mean)
        for name, own in values.items():
            p = "" if own is best else ttest_rel(own, best).pvalue
            rows.append((dataset, name, own.mean(), own.std(ddof=1), p))
    with (
        atomic(run.out / f"{run.experiment}_paired_tests.csv") as partial,
        partial.open("w", newline="") as file,
    ):
        csv.writer(file).writerows(rows)
