"""Turning scans as people have them into what the network takes."""

from rvae_mri.prepare.mni import TemplateTransform, to_template
from rvae_mri.prepare.pipeline import prepare, prepare_many, subject_key
from rvae_mri.prepare.prepared import Prepared
from rvae_mri.prepare.spacing import resolve_preparation

__all__ = [
    "Prepared",
    "TemplateTransform",
    "prepare",
    "prepare_many",
    "resolve_preparation",
    "subject_key",
    "to_template",
]
