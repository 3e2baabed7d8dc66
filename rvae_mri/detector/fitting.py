"""From a study to a detector: check, measure the cohort, write the plan down, then train."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rvae_mri.config import Settings, override
from rvae_mri.detector import plan
from rvae_mri.detector.calibration import calibrate
from rvae_mri.detector.detector import Detector
from rvae_mri.detector.learning import CohortTask, search_beta
from rvae_mri.detector.roster import Roster
from rvae_mri.detector.weights import checksum, serialise
from rvae_mri.files import digest
from rvae_mri.model_card import ModelCard, TrainingRecord, fingerprint, flattened
from rvae_mri.prepare.quality import cohort_profile
from rvae_mri.progress import Progress, log, silent, stage
from rvae_mri.recipes import METHODS, Method
from rvae_mri.study import Study, Subject
from rvae_mri.study.identity import files_digest, training_set
from rvae_mri.training import distributed
from rvae_mri.training.checkpoint import Checkpoint
from rvae_mri.training.devices import resolve_device

CURVE_POINTS = 200
LIBRARIES = ("rvae-mri", "torch", "numpy", "nibabel")


@distributed.process_group()
def train(
    study: Study,
    settings: Settings | str | Path | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    device: str = "auto",
    cache: str | Path | None = None,
    workers: int | None = None,
    checkpoint: str | Path | None = None,
    start_from: Detector | None = None,
    previous: Detector | None = None,
    method: type[Method[Any, Any]] | None = None,
    progress: Progress = silent,
) -> Detector:
    """Train on the study's scans, lesions and all. Lesion masks are never read.

    Args:
        settings: A preset's name, a TOML file or `Settings`. By default `default` on a GPU, `cpu` without
            one, and the starting model's when fine-tuning.
        overrides: Single settings, such as `{"training.steps": 500}`.
        cache: A folder for prepared scans. Without one, nothing is written.
        checkpoint: A file from which an interrupted call resumes.
        start_from: A model to fine-tune.
        previous: Returned as it is, if it was trained on these scans with these settings.
        method: A variant of the method that the settings name, for experiments.

    Subjects that cannot be used are left out, and listed in `detector.training.failed`.
    """
    place = resolve_device(device)
    asked = plan.requested(settings, overrides or {}, start_from.settings if start_from else None, place)
    planned = plan.make_plan(study, asked, fine_tuning=start_from is not None)
    folder = Path(cache) if cache else None
    chosen, scans, notes = planned.settings, planned.settings.preparation, planned.notes
    roster = Roster(
        planned.subjects, scans, cache=folder, device=str(place), workers=workers, progress=progress
    )
    ids = _ids(study, roster, planned.held_out)
    if previous and _is_current(previous.card, asked, start_from, roster):
        log.info("The model is current, so it is not trained again.")
        return _with_ids(previous, ids)
    own = training_set(roster.subjects, scans.contrasts, workers)
    record = TrainingRecord(
        requested=flattened(asked.model_dump(mode="json")),
        sets=(own, *(start_from.training.sets if start_from else ())),
        undertrained=plan.is_undertrained(chosen) and (not start_from or start_from.training.undertrained),
        steps=(),
        losses=(),
        notes=notes,
        profile=cohort_profile(roster.profiles),
        started_from=start_from.fingerprint if start_from else None,
        **ids,
    )
    for note in notes:
        log.info("%s", note)

    def build(settings: Settings) -> Method[Any, Any]:
        built = (method or METHODS[settings.network.kind])(settings, place)
        if start_from:
            built.network.load_state_dict(start_from.method.network.state_dict())
        return built

    with stage("training"):
        inputs = (roster.keys, chosen.model_dump(mode="json"), record.started_from)
        key = digest(version("rvae-mri"), inputs, distributed.world_size())
        resumable = Checkpoint(Path(checkpoint), key) if checkpoint else None
        return _learn(chosen, record, roster, build, resumable, progress)


def _ids(study: Study, roster: Roster, held_out: Sequence[Subject]) -> dict[str, Any]:
    """The part of the record that is never saved."""
    return {
        "subjects": tuple(subject.id for subject in roster.subjects),
        "people": tuple(sorted({subject.person for subject in roster.subjects})),
        "held_out": tuple(subject.id for subject in held_out),
        "failed": {name: cause.replace(f"{study.root}{os.sep}", "") for name, cause in roster.failed.items()},
    }


def _is_current(card: ModelCard, asked: Settings, start_from: Detector | None, roster: Roster) -> bool:
    """No scan is new, and none is lacking but those of subjects that fail, which may be out of reach."""
    own = card.training.sets[0]
    if card.differences(asked, start_from.fingerprint if start_from else None):
        return False
    contrasts = asked.preparation.contrasts or {name for s in roster.subjects for name in s.images}
    files = Counter(files_digest(subject, own.contrasts, own.prefix) for subject in roster.subjects)
    lacking = len(own.files) - files.total()
    return (
        set(contrasts) == set(own.contrasts) and files <= Counter(own.files) and lacking <= len(roster.failed)
    )


def _with_ids(detector: Detector, ids: dict[str, Any]) -> Detector:
    record = detector.training.model_copy(update=ids)
    if record == detector.training:
        return detector
    return replace(detector, card=detector.card.model_copy(update={"training": record}))


def _learn(
    settings: Settings,
    record: TrainingRecord,
    roster: Roster,
    build: Callable[[Settings], Method[Any, Any]],
    checkpoint: Checkpoint | None,
    progress: Progress,
) -> Detector:
    learnt: dict[str, Any] = {}
    if settings.objective.beta == "auto":
        search = search_beta(settings, build, roster)
        settings, learnt["beta_search"] = override(settings, {"beta": search.beta}), asdict(search)
    method = build(settings)
    history = CohortTask.of(method, roster, progress).fit(checkpoint, progress)
    weights = checksum(serialise(method.network))
    card = ModelCard(
        fingerprint=fingerprint(weights, settings.model_dump(mode="json")),
        weights_sha256=weights,
        threshold=method.threshold
        or calibrate(method.maps, roster, settings.has_head, settings.training.seed),
        settings=settings,
        versions={name: version(name) for name in LIBRARIES},
        training=TrainingRecord(**dict(record) | learnt | asdict(history.thinned(CURVE_POINTS))),
    )
    log.info("Threshold: %.3g", card.threshold)
    return Detector(card, method)
