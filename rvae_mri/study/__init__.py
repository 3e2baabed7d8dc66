"""Finding a study's subjects, and reading and writing their images."""

from rvae_mri.study.check import SubjectCheck, check_study
from rvae_mri.study.images import read_grid, read_volume, to_image, write_volume
from rvae_mri.study.loading import load_study
from rvae_mri.study.manifest import write_manifest
from rvae_mri.study.masks import read_lesion_mask
from rvae_mri.study.source import Source
from rvae_mri.study.subjects import Study, Subject

__all__ = [
    "Source",
    "Study",
    "Subject",
    "SubjectCheck",
    "check_study",
    "load_study",
    "read_grid",
    "read_lesion_mask",
    "read_volume",
    "to_image",
    "write_manifest",
    "write_volume",
]
