"""Training on a study, into a model folder."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from rvae_mri.config import Settings
from rvae_mri.errors import ModelError, SettingsError
from rvae_mri.model_card import ModelCard
from rvae_mri.outputs.destination import CACHE, prune_cache, require_writable
from rvae_mri.outputs.model_folder import CHECKPOINT, require_same_cohort, training_in
from rvae_mri.outputs.ownership import require_reachable
from rvae_mri.progress import Progress, log, silent, stage
from rvae_mri.study import Study, load_study
from rvae_mri.workflows.options import Machine, Outcome, Recipe, is_writer, select


def train_model(
    study: str | Path,
    model: str | Path,
    recipe: Recipe = Recipe(),
    *,
    subjects: Sequence[str] = (),
    overwrite: bool = False,
    machine: Machine = Machine(),
    progress: Progress = silent,
) -> Outcome:
    """Train and save. An interrupted run resumes, and a model that is current is not trained again.

    Model folders get passed on, so the prepared scans stay in one only while a training may yet resume.
    """
    model = Path(model)
    cohort = select(load_study(study, contrasts=recipe.contrasts()), subjects).decoded_once(model)
    asked, cache = recipe.requested(machine.device), machine.cache_for(model)
    if not is_writer():
        train_into(cohort, model, recipe, asked, machine, cache, progress)
        return Outcome()
    require_reachable(cohort)
    with holding(model, cohort, recipe, asked, overwrite=overwrite) as card:
        if card and not overwrite:
            require_same_cohort(model, card, cohort, machine.workers)
        keep_cache = machine.cache and cache.resolve().is_relative_to(model.resolve())
        try:
            failed = train_into(cohort, model, recipe, asked, machine, cache, progress)
        except KeyboardInterrupt:
            keep_cache = True
            raise
        finally:
            if not keep_cache:
                prune_cache(model / CACHE)
    warn_if_undertrained(ModelCard.read(model))
    return Outcome(tuple(subject.id for subject in cohort if subject.id not in failed), failed)


def holding(
    model: Path, study: Study, recipe: Recipe, asked: Settings, *, overwrite: bool
) -> AbstractContextManager[ModelCard | None]:
    if recipe.start_from and Path(recipe.start_from).resolve() == model.resolve():
        raise SettingsError(f"Fine-tuning would overwrite its starting model, {model}. Choose a new folder.")
    started_from = start.fingerprint if (start := recipe.start) else None
    return training_in(model, study, asked, started_from, overwrite=overwrite)


def train_into(
    study: Study,
    model: Path,
    recipe: Recipe,
    asked: Settings,
    machine: Machine,
    cache: Path,
    progress: Progress,
    *,
    skip: bool = False,
) -> dict[str, str]:
    """Return why subjects were left out. Under torchrun every rank trains, and the first one writes.

    The others wait here until the first holds the folder, and learn from it whether to `skip` training.
    """
    with stage("start-up"):
        import torch

        from rvae_mri.detector import Detector, train
        from rvae_mri.training.distributed import average, barrier, process_group

    if is_writer():
        require_writable(cache)
    with process_group():
        average([skipping := torch.tensor([float(skip)])])
        if skipping:
            return {}
        previous = None
        with suppress(ModelError):
            previous = Detector.load(model, "cpu")
        detector = train(
            study,
            asked,
            device=machine.device,
            cache=cache,
            workers=machine.workers,
            checkpoint=model / CHECKPOINT,
            start_from=Detector.load(recipe.start_from, "cpu") if recipe.start_from else None,
            previous=previous,
            progress=progress,
        )
        barrier()
    if is_writer():
        if not previous or detector.method is not previous.method:
            with stage("writing"):
                detector.save(model)
        (model / CHECKPOINT).unlink(missing_ok=True)
    return detector.training.failed


def warn_if_undertrained(card: ModelCard) -> None:
    if card.training.undertrained:
        steps = card.settings.training.steps
        log.warning("The model is undertrained: after %s steps it may miss any lesion. Train longer.", steps)
