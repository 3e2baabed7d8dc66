"""The 28×28 data sets, their contamination, and the paper's network on them."""

import gzip
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pipelines.experiments.run import Run
from rvae_mri import arrays
from rvae_mri.errors import SettingsError
from rvae_mri.geometry import Array

FASHION_FOLDER = Path("/usr/share/datasets/fashion-mnist")
FOOTWEAR = (5, 7, 9)  # sandal, sneaker, ankle boot
FRACTION = 0.1
TEST_SHARE = 1 / 6


@dataclass(frozen=True)
class Split:
    train: Array
    test: Array
    is_outlier: Array
    """Of each test image."""


def mnist(run: Run, part: str) -> tuple[Array, Array]:
    """Binarised images, and their digits."""
    with np.load(run.path("digits/mnist.npz")) as file:
        return file[f"x_{part}"] > 127, file[f"y_{part}"]


def letters(run: Run) -> Array:
    with np.load(run.path("digits/emnist_letters.npz")) as file:
        return file["x"].reshape(-1, 28, 28) > 127


def footwear_and_others(run: Run) -> tuple[Array, Array]:
    folder = run.data / "fashion-mnist" if (run.data / "fashion-mnist").exists() else FASHION_FOLDER
    if not folder.exists():
        raise SettingsError(
            "Fashion-MNIST is missing. Install Debian's dataset-fashion-mnist, "
            f"or put its train-*-ubyte.gz files in {run.data / 'fashion-mnist'}."
        )
    pixels = _idx(folder / "train-images-idx3-ubyte.gz", header=16).reshape(-1, 28, 28) / np.float32(255)
    is_footwear = np.isin(_idx(folder / "train-labels-idx1-ubyte.gz", header=8), FOOTWEAR)
    return pixels[is_footwear], pixels[~is_footwear]


def contaminate(inliers: Array, outliers: Array, fraction: float, seed: int) -> Split:
    """As many training images as there are, `fraction` of them outliers. No test image is among them."""
    random = np.random.default_rng(seed)
    test_in, train_in = np.split(random.permutation(inliers), [round(TEST_SHARE * len(inliers))])
    test_out, train_out = np.split(random.permutation(outliers), [round(TEST_SHARE * len(outliers))])
    count = min(round(fraction * len(train_in)), len(train_out))
    train = np.concatenate([train_in[: round(count / fraction) - count], train_out[:count]])
    test = np.concatenate([test_in[: len(test_out)], test_out[: len(test_in)]])
    return Split(train, test, np.arange(len(test)) >= len(test) // 2)


def fit(run: Run, images: Array, **options: Any) -> arrays.ArrayModel:
    """400 hidden units, Adam at 0.001, σ = 1, and the literal equations 9 and 11."""
    paper: dict[str, Any] = {"sigma": 1, "normalised": False, "standardise": False}
    steps = run.pick(quick=1200, short=1200, full=20_000)
    return arrays.fit(images, device=run.device, steps=steps, **paper | options)


def _idx(path: Path, header: int) -> Array:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)
