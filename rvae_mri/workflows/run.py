"""The main job: train, detect, evaluate where there are masks, and report."""

from collections.abc import Sequence
from pathlib import Path

from rvae_mri.config import Settings
from rvae_mri.errors import OverwriteError
from rvae_mri.files import sweep
from rvae_mri.model_card import ModelCard, require_threshold
from rvae_mri.outputs.destination import exclusive, require_writable
from rvae_mri.outputs.detection import discard, stranded, withdraw_changed
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.outputs.model_folder import require_same_cohort
from rvae_mri.outputs.ownership import Survey, finished, some, survey
from rvae_mri.progress import Progress, log, silent
from rvae_mri.scoring.baseline import baseline_contrasts
from rvae_mri.study import Study, load_study
from rvae_mri.workflows.detect import detect_into, make_job, open_results
from rvae_mri.workflows.evaluate import conclude
from rvae_mri.workflows.options import Machine, Outcome, Outputs, Recipe, is_writer, select
from rvae_mri.workflows.train import holding, train_into


def run(
    study: str | Path,
    out: str | Path,
    recipe: Recipe = Recipe(),
    outputs: Outputs = Outputs(),
    *,
    subjects: Sequence[str] = (),
    masks: str | None = None,
    overwrite: bool = False,
    machine: Machine = Machine(),
    progress: Progress = silent,
) -> Outcome:
    """Do it all, or whatever an earlier call left undone or has since gone stale."""
    folder, path = ResultFolder(Path(out)), Path(study)
    cohort = load_study(study, contrasts=recipe.contrasts(), masks=masks)
    scored = baseline_contrasts(cohort.contrasts) if any(subject.lesion_mask for subject in cohort) else []
    cohort = cohort.decoded_once(folder.root, outputs.contrasts.union(scored))
    chosen, asked = select(cohort, subjects), recipe.requested(machine.device)
    require_threshold(asked, outputs.number)
    if not is_writer():
        train_into(chosen, folder.model, recipe, asked, machine, machine.cache_for(folder.root), progress)
        return Outcome()
    open_results(folder, path, cohort, chosen, outputs, overwrite=overwrite)
    with exclusive(folder.root, "run"):
        found = survey(folder, path, cohort, chosen)  # Again, for another run may have had its turn first.
        left_out = {name: found.own[name] for name in found.own.keys() - {subject.id for subject in chosen}}
        if finished(left_out) and not overwrite:
            raise OverwriteError(
                f"This run would replace the model in {folder.root}, and the results of "
                f"{some(finished(left_out))} would be lost; `detect --model {folder.model}` would keep them."
            )
        card = update_model(found, chosen, recipe, asked, machine, progress, overwrite=overwrite)
        sweep(folder.root)
        job = make_job(found, cohort, card, outputs, machine, overwrite=overwrite)
        detected = detect_into(job, chosen, folder.model, machine, progress)
        if overwrite:
            discard(job, found.other | left_out)
        return conclude(cohort, folder, detected, machine.workers, progress)


def update_model(
    found: Survey,
    study: Study,
    recipe: Recipe,
    asked: Settings,
    machine: Machine,
    progress: Progress,
    *,
    overwrite: bool,
) -> ModelCard:
    """Train the folder's own model, unless it is current, or has results that could not be made again."""
    folder, skip = found.folder, False
    cache = machine.cache_for(folder.root)
    if not overwrite:
        found.require_no_rival()
        found.require_alone()
        if not folder.model.exists():
            found.require_model(None)
    with holding(folder.model, study, recipe, asked, overwrite=overwrite) as card:
        if not overwrite:
            found.require_model(card)
        if card and not overwrite:
            if not finished(found.own):
                require_same_cohort(folder.model, card, study, machine.workers)
            require_writable(cache)
            if skip := bool(lost := stranded(found, study, card, cache, machine.workers)):
                log.info("The model is not trained again: the results of %s would be lost.", some(lost))
        if card:  # The earlier results stay on show until training ends, but not those of changed scans.
            withdraw_changed(found, study, card, machine.workers)
        train_into(study, folder.model, recipe, asked, machine, cache, progress, skip=skip)
        return ModelCard.read(folder.model)
