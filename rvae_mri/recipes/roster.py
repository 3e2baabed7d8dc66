"""Which subjects are in memory in each round, so that memory does not grow with the cohort."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from rvae_mri.config import PreparationSettings
from rvae_mri.errors import StudyError, SubjectError
from rvae_mri.prepare import Prepared, prepare_many
from rvae_mri.prepare.quality import Profile, contrast_profile
from rvae_mri.progress import Progress, silent
from rvae_mri.study import Subject

HOST_VOXELS = 32_000_000
"""About 30 brains at 1.5 mm, or 10 at 1 mm."""
GPU_BYTES_PER_VOXEL = 96  # four times what a resident voxel takes


class Roster:
    """Prepares every subject once, to learn its size and whether it is usable, then hands them out."""

    def __init__(
        self,
        subjects: Sequence[Subject],
        settings: PreparationSettings,
        *,
        cache: Path | None = None,
        workers: int | None = None,
        progress: Progress = silent,
    ):
        self._settings, self._cache, self._workers = settings, cache, workers
        self.subjects: list[Subject] = []
        self.keys: list[str] = []
        self.voxels: list[int] = []
        self.brain_voxels: list[int] = []
        self.profiles: list[Profile] = []
        self.failed: dict[str, str] = {}
        self._kept: dict[int, Prepared] = {}
        results = prepare_many(subjects, settings, cache=cache, workers=workers)
        for done, (subject, result) in enumerate(results, 1):
            if isinstance(result, SubjectError):
                self.failed[subject.id] = str(result)
            else:
                self._enrol(result)
            progress("Preparing", done, len(subjects))
        if not self.subjects:
            causes = "".join(f"\n{name}: {cause}" for name, cause in self.failed.items())
            raise StudyError(f"No subject can be used for training.{causes}")

    def groups(self, device: torch.device, seed: int) -> list[list[int]]:
        """Random groups of like size, each of which fits the device."""
        budget = HOST_VOXELS
        if device.type == "cuda":
            budget = torch.cuda.get_device_properties(device).total_memory // GPU_BYTES_PER_VOXEL
        count = min(math.ceil(sum(self.voxels) / budget), len(self.subjects))
        order = np.random.default_rng(seed).permutation(len(self.subjects))
        return [sorted(group.tolist()) for group in np.array_split(order, count)]

    def load(self, members: Sequence[int]) -> Iterator[Prepared]:
        kept, self._kept = {i: self._kept[i] for i in members if i in self._kept}, {}
        absent = [self.subjects[i] for i in members if i not in kept]
        fresh = prepare_many(absent, self._settings, cache=self._cache, workers=self._workers)
        for index in members:
            result = kept.pop(index) if index in kept else next(fresh)[1]
            if isinstance(result, SubjectError):
                raise StudyError(f"{self.subjects[index].id} could not be read again in training: {result}")
            if result.key != self.keys[index]:
                raise StudyError(
                    f"The scans of {self.subjects[index].id} changed during training. Run again."
                )
            yield result

    def _enrol(self, prepared: Prepared) -> None:
        self.voxels.append(prepared.brain.size)
        if sum(self.voxels) <= HOST_VOXELS:
            self._kept[len(self.subjects)] = prepared
        self.subjects.append(prepared.subject)
        self.keys.append(prepared.key)
        self.brain_voxels.append(int(np.count_nonzero(prepared.brain)))
        self.profiles.append(contrast_profile(prepared))
