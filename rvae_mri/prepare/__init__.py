"""Turning scans as people have them into what the network takes."""

from rvae_mri.prepare.anatomy import Anatomy
from rvae_mri.prepare.pipeline import prepare, subject_key
from rvae_mri.prepare.prepared import Prepared
from rvae_mri.prepare.spacing import resolve_preparation

__all__ = ["Anatomy", "Prepared", "prepare", "resolve_preparation", "subject_key"]
