"""A model with its preparation settings and threshold: train, detect, save, load."""

from rvae_mri.detector.detector import Detection, Detector
from rvae_mri.detector.fitting import train

__all__ = ["Detection", "Detector", "train"]
