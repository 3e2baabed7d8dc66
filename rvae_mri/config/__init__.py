"""Settings: one validated model, read from presets, files and overrides."""

from rvae_mri.config.evidence import DecisionSettings, EvidenceSettings
from rvae_mri.config.loading import PRESETS, fields, load_settings, override, parse_override
from rvae_mri.config.preparation import PreparationSettings
from rvae_mri.config.schema import (
    PLANES,
    LesionSettings,
    NetworkSettings,
    ObjectiveSettings,
    OutlierSettings,
    Settings,
    TrainingSettings,
)

__all__ = [
    "PLANES",
    "PRESETS",
    "DecisionSettings",
    "EvidenceSettings",
    "LesionSettings",
    "NetworkSettings",
    "ObjectiveSettings",
    "OutlierSettings",
    "PreparationSettings",
    "Settings",
    "TrainingSettings",
    "fields",
    "load_settings",
    "override",
    "parse_override",
]
