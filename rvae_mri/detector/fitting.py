"""From a study to a detector: check, measure the cohort, write the plan down, then train."""

from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from rvae_mri.config import Settings, override
from rvae_mri.detector import plan
from rvae_mri.detector.detector import Detector
from rvae_mri.detector.networks import build_predictor
from rvae_mri.detector.weights import checksum, serialise
from rvae_mri.files import digest
from rvae_mri.model_card import ModelCard, TrainingRecord
from rvae_mri.prepare import resolve_preparation
from rvae_mri.prepare.quality import cohort_profile
from rvae_mri.progress import Progress, log, silent, stage
from rvae_mri.scoring.heatmap import heatmap
from rvae_mri.scoring.threshold import residual_threshold
from rvae_mri.study import Study
from rvae_mri.training import distributed
from rvae_mri.training.beta import BetaSearch, Probe, choose_beta, probe
from rvae_mri.training.checkpoint import Checkpoint
from rvae_mri.training.cohort_task import CohortTask, SliceTask, plane_axes
from rvae_mri.training.devices import resolve_device
from rvae_mri.training.lesion_task import LesionTask
from rvae_mri.training.loop import History, fit
from rvae_mri.training.roster import Roster

CURVE_POINTS = 200
SEARCH_SHARE = 1 / 5
LIBRARIES = ("rvae-mri", "torch", "numpy", "nibabel")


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

    Subjects that cannot be used are left out, and listed in `detector.training.failed`.
    """
    place = resolve_device(device)
    if start_from:
        chosen = plan.fine_tuning_settings(settings, overrides or {}, start_from.settings, place)
    else:
        chosen = plan.starting_settings(settings, overrides or {}, place)
    subjects, held_out = plan.split_people(study, chosen.holdout, chosen.training.seed)
    chosen = chosen.model_copy(update={"preparation": resolve_preparation(study, chosen.preparation)})
    roster = Roster(
        subjects, chosen.preparation, cache=Path(cache) if cache else None, workers=workers, progress=progress
    )
    chosen, notes = plan.derive(chosen, roster)
    record = TrainingRecord(
        key="",
        subjects=tuple(subject.id for subject in roster.subjects),
        keys=tuple(roster.keys),
        people=tuple(sorted({subject.person for subject in roster.subjects})),
        held_out=tuple(subject.id for subject in held_out),
        failed=roster.failed,
        steps=(),
        losses=(),
        notes=tuple(notes),
        profile=cohort_profile(roster.profiles),
        started_from=start_from.fingerprint if start_from else None,
    )
    key = digest(
        version("rvae-mri"),
        chosen.model_dump(mode="json"),
        record.model_dump(mode="json", exclude={"profile"}),
    )
    if previous and previous.training.key == key:
        log.info("The model is current, so it is not trained again.")
        return previous
    for note in notes:
        log.info("%s", note)
    with distributed.process_group(), stage("training"):
        search = _search_beta(chosen, roster, place, start_from, progress)
        if search:
            chosen = override(chosen, {"objective.beta": search.beta})
        resumable = (
            Checkpoint(Path(checkpoint), digest(key, distributed.world_size())) if checkpoint else None
        )
        task, history = _fit(chosen, roster, place, start_from, progress, resumable)
        threshold = _threshold(task)
    curve = asdict(history.thinned(CURVE_POINTS))
    card = ModelCard(
        weights_sha256=checksum(serialise(task.predictor.network)),
        threshold=threshold,
        settings=chosen,
        versions={name: version(name) for name in LIBRARIES},
        training=TrainingRecord(
            **record.model_dump() | curve | {"key": key, "beta_search": search and asdict(search)}
        ),
    )
    return Detector(card, task.predictor, place)


def _fit(
    settings: Settings,
    roster: Roster,
    device: torch.device,
    start_from: Detector | None,
    progress: Progress,
    checkpoint: Checkpoint | None = None,
) -> tuple[CohortTask, History]:
    predictor = build_predictor(settings, device)
    if start_from:
        predictor.network.load_state_dict(start_from.predictor.network.state_dict())
    task = (SliceTask if settings.network.kind == "larsen" else LesionTask)(
        predictor, roster, settings, device
    )
    history = fit(
        predictor.network,
        task,
        settings.training,
        device=device,
        rounds=task.rounds,
        checkpoint=checkpoint,
        progress=progress,
    )
    return task, history


def _search_beta(
    settings: Settings, roster: Roster, device: torch.device, start_from: Detector | None, progress: Progress
) -> BetaSearch | None:
    if settings.objective.beta != "auto":
        return None
    steps = max(int(int(settings.training.steps) * SEARCH_SHARE), 1)

    def trial(beta: float) -> Probe:
        short = override(settings, {"objective.beta": beta, "training.steps": steps})
        task, _ = _fit(short, roster, device, start_from, progress)
        generator = torch.Generator(device).manual_seed(settings.training.seed)
        samples = torch.cat([task.draw(generator)[0] for _ in range(16)])
        return probe(task.predictor.network, task.objective, samples, settings.training.seed)

    return choose_beta(trial)


def _threshold(task: CohortTask) -> float:
    if task.predictor.has_head:
        return 0.4
    scores = []
    for images, brain in task.scans()[:8]:
        prediction = task.predictor(images, plane_axes(task.settings))
        scores.append(heatmap(images, brain, prediction, task.settings).cpu()[brain.cpu()])
    return residual_threshold(torch.cat(scores).numpy())
