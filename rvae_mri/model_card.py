"""The JSON half of a model folder. Reading it needs no torch.

Model folders get passed on, so a card holds no id and no path, not even hashed: ids can be guessed.
It knows its scans by digests of their contents, which only someone who has the scans can match.
"""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from rvae_mri.config import Settings
from rvae_mri.errors import ModelError, SettingsError
from rvae_mri.files import digest, write_text

FORMAT_VERSION = 2
CARD_NAME = "model.json"
UNDERTRAINED = "undertrained model"
"""The flag on every result of a model that took too few steps to be trusted."""


class TrainingSet(BaseModel):
    """The scans of one training, as the digests of `study/identity.py`."""

    model_config = ConfigDict(frozen=True)

    contrasts: tuple[str, ...]
    files: tuple[str, ...] = Field(description="Of each subject's scan files and brain mask.")
    voxels: tuple[str, ...] = Field((), description="Of each subject's reference scan, however it is stored.")
    prefix: tuple[Any, ...] = Field((), description="What else went into `files`.")


class TrainingRecord(BaseModel):
    """What a model was trained on, and how that went. The ids are known after training, and never saved."""

    model_config = ConfigDict(frozen=True)

    requested: dict[str, Any] = Field(description="The settings as asked for, by dotted key, `auto` and all.")
    sets: tuple[TrainingSet, ...] = Field(min_length=1, description="Its own, then its starting models'.")
    undertrained: bool
    steps: tuple[int, ...]
    losses: tuple[float, ...]
    notes: tuple[str, ...] = Field(description="What was derived from the scans.")
    profile: Any = Field(description="How the contrasts look in this cohort.")
    beta_search: dict[str, Any] | None = None
    started_from: str | None = Field(None, description="The fingerprint of the model that was fine-tuned.")
    subjects: tuple[str, ...] = Field((), exclude=True)
    people: tuple[str, ...] = Field((), exclude=True)
    held_out: tuple[str, ...] = Field((), exclude=True)
    failed: dict[str, str] = Field({}, exclude=True)

    @property
    def subject_count(self) -> int:
        return len(self.sets[0].files)


class ModelCard(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format_version: int = FORMAT_VERSION
    fingerprint: str = Field(description="Names the heatmaps' model. Fixed when the model is made.")
    weights_sha256: str = Field(pattern="^[0-9a-f]{64}$")
    threshold: float
    settings: Settings
    versions: dict[str, str]
    training: TrainingRecord

    @field_validator("settings")
    @classmethod
    def _settled(cls, settings: Settings) -> Settings:
        scans, scoring = settings.preparation, settings.scoring
        needed = (scans.spacing_mm, scoring.planes, scoring.median_voxels, settings.lesions.polarity)
        if "auto" in needed or not scans.contrasts:
            raise ValueError("a trained model's settings cannot be left on auto")
        return settings

    @property
    def weights_name(self) -> str:
        """Named by content, so that saving over a model never leaves a card without its weights."""
        return f"weights-{self.weights_sha256[:12]}.safetensors"

    def threshold_for(self, asked: float | None) -> float:
        """The threshold to use: the one asked for, or else the model's own."""
        require_threshold(self.settings, asked)
        return self.threshold if asked is None else asked

    def differences(self, requested: Settings, started_from: str | None) -> list[str]:
        """How a training with these settings would differ from this model's, apart from the scans.

        A setting that is newer than the model counts only if it was moved from its default.
        """
        then = flattened(Settings().model_dump(mode="json")) | self.training.requested
        settled = flattened(self.settings.model_dump(mode="json"))
        found = [
            f"{key} is {settled[key]} there but {value} here"
            for key, value in flattened(requested.model_dump(mode="json")).items()
            if value not in (then[key], settled[key])
        ]
        return found + ["the starting model is another"] * (started_from != self.training.started_from)

    def write(self, folder: Path) -> None:
        fields = self.model_dump(mode="json")
        write_text(folder / CARD_NAME, json.dumps(fields | {"seal": _seal(fields)}, indent=1))

    @classmethod
    def read(cls, folder: str | Path) -> Self:
        path = Path(folder) / CARD_NAME
        try:
            fields = json.loads(path.read_bytes())
            if fields["format_version"] > FORMAT_VERSION:
                raise ModelError(
                    f"{path} has model format {fields['format_version']}, and this version of rvae-mri "
                    f"reads formats up to {FORMAT_VERSION}. Upgrade rvae-mri."
                )
            if fields.get("seal") != _seal(fields):  # Format 1, or settings that were edited by hand.
                fields["fingerprint"] = _seal(fields)
            return cls.model_validate(from_format_1(fields) if fields["format_version"] == 1 else fields)
        except (FileNotFoundError, NotADirectoryError):
            raise ModelError(
                f"{folder} holds no {CARD_NAME}. Give the folder that `train` wrote, or OUT/model of a `run`."
            ) from None
        except ValidationError as error:
            first = error.errors()[0]
            cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        except (OSError, ValueError, KeyError, TypeError) as error:
            cause = f"{type(error).__name__}: {error}"
        raise ModelError(f"{path} is damaged ({cause}). Restore it from a copy, or train again.")


def from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """The same card in format 2. A setting whose default is not what format 1 did is added to `settings`."""
    settings, training = fields["settings"], fields["training"]
    derived = [note.split()[3] for note in training["notes"]]  # "From the scans: KEY = VALUE"
    derived += ["preparation.spacing_mm"] + ["objective.beta"] * bool(training["beta_search"])
    preparation = settings["preparation"]
    # Its keys are those of preparation, version 5.
    own = {"contrasts": preparation["contrasts"], "files": training["keys"], "prefix": (5, preparation)}
    training = training | {
        "requested": flattened(settings) | dict.fromkeys(derived, "auto") | {"preparation.contrasts": []},
        "sets": [own],
        "undertrained": settings["training"]["steps"] < 300 and not training["started_from"],
    }
    bias = "heads" if preparation["bias"] == "auto" else preparation["bias"]
    settings = settings | {
        "preparation": preparation | {"ragged": False, "guided": False, "bias": bias},
        "network": settings["network"] | {"anatomy": False},
    }
    return fields | {"format_version": 2, "settings": settings, "training": training}


def fingerprint(weights_sha256: str, settings: dict[str, Any]) -> str:
    return digest(weights_sha256, settings)


def _seal(fields: dict[str, Any]) -> str:
    """Of the file's own text, so that it does not change when the schema does."""
    return fingerprint(fields["weights_sha256"], fields["settings"])


def require_threshold(settings: Settings, threshold: float | None) -> None:
    if threshold is not None and settings.has_head and not 0 <= threshold < 1:
        raise SettingsError(f"The heatmap runs from 0 to 1, so the threshold cannot be {threshold:g}.")


def flattened(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings under their dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        flat |= {f"{name}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {name: value}
    return flat
