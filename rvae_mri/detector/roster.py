"""The subjects that can be trained on, handed out one at a time so that memory does not grow with them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from rvae_mri.config import PreparationSettings
from rvae_mri.errors import StudyError, SubjectError
from rvae_mri.parallel import default_workers, each_subject, parallel_map
from rvae_mri.prepare import Prepared, prepare
from rvae_mri.prepare.quality import Profile, contrast_profile
from rvae_mri.progress import Progress, counted, silent
from rvae_mri.study import Subject
from rvae_mri.training import distributed

KEPT_VOXELS = 32_000_000
"""Prepared scans that stay in memory when there is no cache: about 30 brains at 1.5 mm, or 10 at 1 mm."""
MOST_ON_A_GPU = 2  # more subjects at once would only fill the card's memory


class Roster:
    """Prepares every subject once, to learn whether it is usable."""

    def __init__(
        self,
        subjects: Sequence[Subject],
        settings: PreparationSettings,
        *,
        cache: Path | None = None,
        device: str = "cpu",
        workers: int | None = None,
        progress: Progress = silent,
    ):
        self._settings, self._cache, self._device = settings, cache, device
        self._workers = workers or default_workers()
        self.subjects: list[Subject] = []
        self.keys: list[str] = []
        self.profiles: list[Profile] = []
        self.failed: dict[str, str] = {}
        self._kept: dict[int, Prepared] = {}
        attempt = partial(prepare, settings=settings, cache=cache, device=device)
        if cache and (ranks := distributed.world_size()) > 1:  # each fills its share of the cache
            share = subjects[distributed.rank() :: ranks]
            deque(each_subject(attempt, share, workers, torch_items=len(share)), 0)
            distributed.barrier()
        results = each_subject(attempt, subjects, workers, torch_items=len(subjects))
        for subject, result in counted(results, "Preparing", len(subjects), progress):
            if isinstance(result, SubjectError):
                self.failed[subject.id] = str(result)
            else:
                self._enrol(result)
        if not self.subjects:
            causes = "".join(f"\n{name}: {cause}" for name, cause in self.failed.items())
            raise StudyError(f"No subject can be used for training.{causes}")

    def sample(self, count: int, seed: int) -> list[int]:
        """Up to `count` members, each as likely as any other."""
        return sorted(np.random.default_rng(seed).permutation(len(self.subjects))[:count].tolist())

    def map[Result](self, function: Callable[[Prepared], Result], members: Sequence[int]) -> Iterator[Result]:
        """In order, and in parallel."""

        def apply(member: int) -> Result:
            return function(self._kept.get(member) or self._prepare_again(member))

        workers = self._workers if self._device == "cpu" else min(self._workers, MOST_ON_A_GPU)
        return parallel_map(apply, members, workers, torch_items=len(members))

    def _prepare_again(self, member: int) -> Prepared:
        subject = self.subjects[member]
        try:
            prepared = prepare(subject, self._settings, self._cache, self._device)
        except SubjectError as error:
            raise StudyError(f"{subject.id} could not be read again in training: {error}") from None
        if prepared.key != self.keys[member]:
            raise StudyError(f"The scans of {subject.id} changed during training. Run again.")
        return prepared

    def _enrol(self, prepared: Prepared) -> None:
        if not self._cache and sum(kept.brain.size for kept in self._kept.values()) < KEPT_VOXELS:
            self._kept[len(self.subjects)] = prepared
        self.subjects.append(prepared.subject)
        self.keys.append(prepared.key)
        self.profiles.append(contrast_profile(prepared))
