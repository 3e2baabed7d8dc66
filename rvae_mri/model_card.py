"""The JSON half of a model folder. Reading it needs no torch."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from rvae_mri.config import Settings
from rvae_mri.errors import ModelError, SettingsError
from rvae_mri.files import digest, write_text

FORMAT_VERSION = 1
CARD_NAME = "model.json"


class TrainingRecord(BaseModel):
    """What a model was trained on, and how that went."""

    model_config = ConfigDict(frozen=True)

    key: str = Field(description="Changes with the scans, the settings and the starting model.")
    subjects: tuple[str, ...]
    keys: tuple[str, ...] = Field(description="The preparation key of each subject.")
    people: tuple[str, ...]
    held_out: tuple[str, ...]
    failed: dict[str, str]
    steps: tuple[int, ...]
    losses: tuple[float, ...]
    notes: tuple[str, ...] = Field(description="What was derived from the scans.")
    profile: Any = Field(description="How the contrasts look in this cohort.")
    beta_search: dict[str, Any] | None = None
    started_from: str | None = Field(None, description="The fingerprint of the model that was fine-tuned.")


class ModelCard(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format_version: int = FORMAT_VERSION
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

    @property
    def fingerprint(self) -> str:
        """Changes whenever the heatmaps could."""
        return digest(self.weights_sha256, self.settings.model_dump(mode="json"))

    def cut(self, threshold: float | None) -> float:
        """The threshold to use: the one asked for, or else the model's own."""
        if threshold is not None and self.settings.has_head and not 0 <= threshold < 1:
            raise SettingsError(
                f"This model's heatmap runs from 0 to 1, so it cannot be cut at {threshold:g}."
            )
        return self.threshold if threshold is None else threshold

    def write(self, folder: Path) -> None:
        write_text(folder / CARD_NAME, self.model_dump_json(indent=1))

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
            return cls.model_validate(fields)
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
