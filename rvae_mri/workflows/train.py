"""Training on a study, into a model folder."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from rvae_mri.errors import ModelError, SettingsError
from rvae_mri.model_card import CARD_NAME
from rvae_mri.outputs.destination import CACHE, claim, exclusive, require_writable, sweep
from rvae_mri.progress import Progress, silent, stage
from rvae_mri.study import Study, load_study
from rvae_mri.workflows.options import Machine, Recipe
from rvae_mri.workflows.outcome import Outcome
from rvae_mri.workflows.ranks import is_writer

CHECKPOINT = "checkpoint.safetensors"
MODEL_OUTPUTS = (CARD_NAME, "weights-*.safetensors", CHECKPOINT, CACHE)


def train_model(
    study: str | Path,
    model: str | Path,
    recipe: Recipe = Recipe(),
    *,
    subjects: Sequence[str] = (),
    machine: Machine = Machine(),
    progress: Progress = silent,
) -> Outcome:
    """Train and save. An interrupted run resumes, and a model that is current is not trained again.

    Model folders get passed around, so the prepared scans stay in one only until training ends.
    """
    model = Path(model)
    cohort = load_study(study, contrasts=recipe.contrasts(), subjects=subjects)
    failed = train_into(cohort, model, recipe, machine.caching_in(model), progress)
    if not is_writer():
        return Outcome()
    if machine.cache is None or not Path(machine.cache).resolve().is_relative_to(model.resolve()):
        shutil.rmtree(model / CACHE, ignore_errors=True)
    return Outcome(tuple(subject.id for subject in cohort if subject.id not in failed), failed)


def train_into(
    study: Study, model: Path, recipe: Recipe, machine: Machine, progress: Progress
) -> dict[str, str]:
    """Under torchrun every rank trains, and the first one writes."""
    if recipe.start_from and Path(recipe.start_from).resolve() == model.resolve():
        raise SettingsError(f"Fine-tuning would overwrite its starting model, {model}. Choose a new folder.")
    with ExitStack() as stack:
        if is_writer():
            claim(model, "model", MODEL_OUTPUTS, study)
            stack.enter_context(exclusive(model, "training"))
            sweep(model)
            if machine.cache:
                require_writable(machine.cache)
        return _train(study, model, recipe, machine, progress)


def _train(study: Study, model: Path, recipe: Recipe, machine: Machine, progress: Progress) -> dict[str, str]:
    with stage("start-up"):
        from rvae_mri.detector import Detector, train
        from rvae_mri.training.distributed import barrier, process_group

    with process_group():
        barrier()  # No rank touches the folder before the first has claimed it.
        previous = None
        with suppress(ModelError):
            previous = Detector.load(model, machine.device)
        detector = train(
            study,
            recipe.settings,
            overrides=recipe.overrides,
            device=machine.device,
            cache=machine.cache,
            workers=machine.workers,
            checkpoint=model / CHECKPOINT,
            start_from=Detector.load(recipe.start_from, machine.device) if recipe.start_from else None,
            previous=previous,
            progress=progress,
        )
        barrier()
    if is_writer():
        if not previous or detector.predictor is not previous.predictor:
            with stage("writing"):
                detector.save(model)
        (model / CHECKPOINT).unlink(missing_ok=True)
    return detector.training.failed
