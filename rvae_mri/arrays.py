"""The papers' fully connected VAEs for plain arrays: fitting, outlier scores, likelihoods and samples."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.torch
import torch
from numpy.typing import ArrayLike, NDArray
from pydantic import TypeAdapter, ValidationError
from torch import Generator, Tensor, nn

from rvae_mri.config import ObjectiveSettings, Settings, TrainingSettings, override
from rvae_mri.config.section import Count, Section
from rvae_mri.errors import ModelError, SettingsError
from rvae_mri.model import inference
from rvae_mri.model.dense import Dense
from rvae_mri.model.objective import Objective, make_likelihood
from rvae_mri.progress import Progress, silent
from rvae_mri.training import loop
from rvae_mri.training.beta import BetaSearch, Probe, choose_beta, probe
from rvae_mri.training.checkpoint import write_tensors
from rvae_mri.training.devices import resolve_device, seeded
from rvae_mri.training.samples import CHUNK, KeepBest, SampleTask

FORMAT_VERSION = 1
VALIDATIONS = 25
DEFAULTS = {
    "sigma": 0.5,
    "beta": "auto",
    "per": "sample",
    "steps": 2000,
    "batch_size": 128,
    "learning_rate": 1e-3,
    "weight_decay": 0,
    "clip_norm": 0,
}


class ArraySettings(Section):
    hidden: tuple[Count, ...] = (400,)
    latent: Count = 20
    activation: Literal["relu", "tanh"] = "relu"
    standardise: bool = True
    """Give each feature mean 0 and deviation 1. The Bernoulli likelihoods never do."""
    objective: ObjectiveSettings
    training: TrainingSettings


@dataclass(frozen=True)
class ArrayModel:
    """A fitted VAE. Its methods take and give arrays in the units and shape of the training data."""

    settings: ArraySettings
    network: Dense
    offset: Tensor
    scale: Tensor
    history: loop.History
    search: BetaSearch | None = None

    @property
    def objective(self) -> Objective:
        return Objective(self.settings.objective)

    def encode(self, data: ArrayLike) -> NDArray[np.float32]:
        """The posterior means, (samples, latent)."""
        return self._map(lambda x: self.network.encode(x)[0], data).numpy()

    def reconstruct(self, data: ArrayLike) -> NDArray[np.float64]:
        return self._restore(self._map(self._reconstruct, data))

    def outlier_scores(self, data: ArrayLike) -> NDArray[np.float32]:
        """Each sample's mean squared reconstruction error, as the network sees it. Higher is stranger."""
        return self._map(lambda x: (self._reconstruct(x) - x).square().mean(1), data).numpy()

    def log_likelihood(self, data: ArrayLike, draws: int = 10, seed: int = 0) -> NDArray[np.float32]:
        """log p(x) of each sample, by importance sampling."""
        likelihood, generator = self.objective.likelihood, self._generator(seed)
        logs = self._map(
            lambda x: inference.log_likelihood(self.network, likelihood, x, draws, generator), data
        )
        return (logs - float(self.scale.log().sum())).numpy()

    def sample(self, count: int, seed: int = 0) -> NDArray[np.float64]:
        """The decoder's means at `count` draws from the prior."""
        drawn = inference.generate(self.network, self.objective.likelihood, count, self._generator(seed))
        return self._restore(drawn.cpu())

    def probe(self, data: ArrayLike) -> Probe:
        """What the choice of β looks at: reconstructions of noise, and generated samples."""
        rows = self._rows(data).to(self._device)
        return probe(self.network, self.objective, rows, self.settings.training.seed)

    @torch.no_grad()
    def effective_kl_weight(self, data: ArrayLike) -> float:
        """The `kl_weight` that gives a plain VAE this model's balance of reconstruction and latent term."""
        rows = self._rows(data)
        rows = rows[:: 1 + len(rows) // CHUNK].to(self._device)
        return self.objective.effective_kl_weight(self.network(rows, self._generator(0)), rows)

    def save(self, path: str | Path) -> None:
        """Write one safetensors file that also holds the settings, the losses and the search for β."""
        record = {
            "format_version": FORMAT_VERSION,
            "settings": self.settings.model_dump(),
            "history": asdict(self.history),
            "search": self.search and asdict(self.search),
        }
        tensors = {**self.network.state_dict(), "offset": self.offset, "scale": self.scale}
        write_tensors(Path(path), tensors, {"rvae_mri": json.dumps(record)})

    @classmethod
    def load(cls, path: str | Path, device: str = "auto") -> "ArrayModel":
        try:
            with safetensors.safe_open(path, "pt") as file:
                record = json.loads((file.metadata() or {})["rvae_mri"])
            if record["format_version"] > FORMAT_VERSION:
                raise ModelError(f"{path} was saved by a newer version of rvae-mri. Upgrade to read it.")
            tensors = safetensors.torch.load_file(path)
            offset, scale = (tensors.pop(name).clone() for name in ("offset", "scale"))  # off the mapped file
            settings = ArraySettings.model_validate(record["settings"])
            network = _network(settings, offset.numel())
            network.load_state_dict(tensors)
            history = loop.History(**record["history"])
            search = record["search"] and TypeAdapter(BetaSearch).validate_python(record["search"])
        except (OSError, KeyError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
            raise ModelError(f"{path} is missing, damaged or not a saved array model: {error}") from None
        return cls(settings, network.to(resolve_device(device)).eval(), offset, scale, history, search)

    @property
    def _device(self) -> torch.device:
        return next(self.network.parameters()).device

    def _generator(self, seed: int) -> Generator:
        return Generator(self._device).manual_seed(seed)

    def _reconstruct(self, rows: Tensor) -> Tensor:
        return self.objective.likelihood.mean(self.network(rows).parameters)

    def _rows(self, data: ArrayLike) -> Tensor:
        values = _as_tensor(data)
        if values.shape[1:] != self.offset.shape:
            raise SettingsError(
                f"The model was fitted to samples of shape {tuple(self.offset.shape)}, "
                f"but these have shape {tuple(values.shape[1:])}."
            )
        return ((values - self.offset) / self.scale).flatten(1).float()

    def _restore(self, rows: Tensor) -> NDArray[np.float64]:
        return (rows.reshape(-1, *self.offset.shape) * self.scale + self.offset).numpy()

    @torch.no_grad()
    def _map(self, function: Callable[[Tensor], Tensor], data: ArrayLike) -> Tensor:
        return torch.cat([function(rows.to(self._device)).cpu() for rows in self._rows(data).split(CHUNK)])


def fit(
    data: ArrayLike,
    *,
    validation: ArrayLike | None = None,
    device: str = "auto",
    progress: Progress = silent,
    **options: Any,
) -> ArrayModel:
    """Fit a robust VAE to `data`, (samples, ...), outliers and all.

    `options` are the fields of `ArraySettings` and of its objective and training sections, by their short
    names: `fit(x, likelihood="bernoulli", beta=0.01, latent=2, steps=5000)`. With `validation` data, the
    weights that did best on it are kept.
    """
    settings, values, where = _settings(options), _as_tensor(data), resolve_device(device)
    offset, scale = _standardisation(values, settings)
    models: dict[float, ArrayModel] = {}

    def train(beta: float) -> ArrayModel:
        objective = settings.objective.model_copy(update={"beta": beta})
        resolved = settings.model_copy(update={"objective": objective})
        network = _network(resolved, offset.numel()).to(where)
        model = ArrayModel(resolved, network, offset, scale, loop.History([], []))
        return models.setdefault(beta, replace(model, history=_train(model, values, validation, progress)))

    if settings.objective.beta != "auto":
        return train(settings.objective.beta)
    search = choose_beta(lambda beta: train(beta).probe(values))
    return replace(models[search.beta], search=search)


def _train(model: ArrayModel, data: Tensor, validation: ArrayLike | None, progress: Progress) -> loop.History:
    training, device = model.settings.training, model._device
    task = SampleTask(model.network, model.objective, model._rows(data).to(device), training.batch_size)
    task.objective.check(task.samples)
    if validation is None:
        return loop.fit(model.network, task, training, device=device, progress=progress)
    keeper = KeepBest(task, model._rows(validation).to(device))
    history = loop.fit(
        model.network,
        task,
        training,
        device=device,
        rounds=VALIDATIONS,
        before_round=lambda _: keeper.validate(),
        progress=progress,
    )
    keeper.restore()
    return history


def _settings(options: dict[str, Any]) -> ArraySettings:
    own = {key: value for key, value in options.items() if key in ArraySettings.model_fields}
    shared = {key: value for key, value in options.items() if key not in own}
    plain = {"beta": 0} if shared.get("divergence") == "kl" else {}
    resolved = override(Settings(), DEFAULTS | plain | shared)
    if foreign := shared.keys() - ObjectiveSettings.model_fields - TrainingSettings.model_fields.keys():
        raise SettingsError(f"{', '.join(sorted(foreign))} is not an option for arrays.")
    if resolved.training.steps == "auto" or resolved.training.batch_size < 2:
        raise SettingsError("Arrays need a number of steps, and batches of 2 or more to weigh samples in.")
    try:
        return ArraySettings.model_validate(
            {"objective": resolved.objective, "training": resolved.training} | own
        )
    except ValidationError as error:
        first = error.errors()[0]
        raise SettingsError(f"Invalid {first['loc'][0]} = {first['input']!r}: {first['msg']}.") from None


def _network(settings: ArraySettings, features: int) -> Dense:
    outputs = features * make_likelihood(settings.objective).parameter_count
    activation = {"relu": nn.ReLU, "tanh": nn.Tanh}[settings.activation]
    with seeded(settings.training.seed):
        return Dense(features, outputs, settings.hidden, settings.latent, activation)


def _standardisation(values: Tensor, settings: ArraySettings) -> tuple[Tensor, Tensor]:
    if not settings.standardise or make_likelihood(settings.objective).unit_interval:
        return torch.zeros_like(values[0]), torch.ones_like(values[0])
    constant = values.amax(0) == values.amin(0)
    return values.mean(0), values.std(0, correction=0).masked_fill(constant, 1)


def _as_tensor(data: ArrayLike) -> Tensor:
    try:
        values = torch.from_numpy(np.require(np.asarray(data), np.float64, ["C", "W"]))
    except (TypeError, ValueError) as error:
        raise SettingsError(f"The data must be an array of numbers: {error}") from None
    if values.ndim < 2 or not values.numel():
        raise SettingsError(
            f"Expected an array of (samples, features...), but got shape {tuple(values.shape)}."
        )
    if bad := int(values.isfinite().logical_not().sum()):
        raise SettingsError(
            f"The data holds {bad:,} values that are NaN or infinite. Drop or fill them first."
        )
    return values
