"""Find lesions in brain MRI with no labels and no healthy controls.

Names are imported on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rvae_mri.config import Settings, load_settings
    from rvae_mri.detector import Detection, Detector, train
    from rvae_mri.errors import RvaeError
    from rvae_mri.study import Study, Subject, load_study
    from rvae_mri.workflows.detect import detect_cohort
    from rvae_mri.workflows.evaluate import evaluate_cohort
    from rvae_mri.workflows.options import Machine, Outputs, Recipe
    from rvae_mri.workflows.report import rebuild_report
    from rvae_mri.workflows.run import run
    from rvae_mri.workflows.train import train_model

_HOMES = {
    "config": ("Settings", "load_settings"),
    "detector": ("Detection", "Detector", "train"),
    "errors": ("RvaeError",),
    "study": ("Study", "Subject", "load_study"),
    "workflows.evaluate": ("evaluate_cohort",),
    "workflows.report": ("rebuild_report",),
    "workflows.detect": ("detect_cohort",),
    "workflows.options": ("Machine", "Outputs", "Recipe"),
    "workflows.run": ("run",),
    "workflows.train": ("train_model",),
}
__all__ = [
    "Detection", "Detector", "Machine", "Outputs", "Recipe", "RvaeError", "Settings", "Study", "Subject",
    "detect_cohort", "evaluate_cohort", "load_settings", "load_study", "rebuild_report", "run",
    "train", "train_model",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
