"""The main job: train, detect, evaluate where there are masks, and report."""

from collections.abc import Sequence
from pathlib import Path

from rvae_mri.errors import ModelError, SettingsError
from rvae_mri.model_card import ModelCard
from rvae_mri.outputs.destination import CACHE, exclusive, sweep
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.progress import Progress, silent
from rvae_mri.study import Study, load_study
from rvae_mri.workflows.detect import (
    claim_results,
    detect_into,
    load_atlas,
    make_job,
    plan_all,
    withdraw_stale,
)
from rvae_mri.workflows.options import Machine, Outputs, Recipe
from rvae_mri.workflows.outcome import Outcome
from rvae_mri.workflows.ranks import is_writer
from rvae_mri.workflows.report import conclude
from rvae_mri.workflows.selection import select
from rvae_mri.workflows.train import train_into


def run(
    study: str | Path,
    out: str | Path,
    recipe: Recipe = Recipe(),
    outputs: Outputs = Outputs(),
    *,
    subjects: Sequence[str] = (),
    machine: Machine = Machine(),
    progress: Progress = silent,
) -> Outcome:
    """Do it all, or whatever an earlier call left undone or has since gone stale."""
    folder = ResultFolder(Path(out))
    model, machine = folder.root / "model", machine.caching_in(folder.root)
    cohort = load_study(study, contrasts=recipe.contrasts())
    chosen = select(cohort, subjects)
    load_atlas(outputs)  # A bad atlas should not come to light only after training.
    if not is_writer():
        train_into(chosen, model, recipe, machine, progress)
        return Outcome()
    claim_results(folder.root, cohort)
    with exclusive(folder.root, "run"):
        _require_same_cohort(folder, cohort, chosen)
        sweep(folder.root)
        sweep(folder.root / CACHE)
        # The earlier results stay on show until training ends, but not those of scans that have changed.
        if earlier := _earlier_model(model, cohort):
            job = make_job(Path(study), folder.root, earlier, outputs, machine)
            withdraw_stale(job, cohort, plan_all(job, chosen))
        train_into(chosen, model, recipe, machine, progress)
        job = make_job(Path(study), folder.root, ModelCard.read(model), outputs, machine)
        detected = detect_into(job, cohort, chosen, model, progress)
        _remove_others(folder, cohort, job.card)
        return conclude(cohort, folder, detected, machine.workers, progress)


def _require_same_cohort(folder: ResultFolder, study: Study, chosen: Study) -> None:
    """A run replaces the model and every result, which a few subjects or a new study must not do."""
    records = filter(None, map(folder.read_record, folder.subjects()))
    finished = {record.subject for record in records if record.status == "ok"}
    in_study = finished.intersection(subject.id for subject in study)
    if lost := sorted(in_study.difference(subject.id for subject in chosen) if in_study else finished):
        raise SettingsError(
            f"This run would replace the model in {folder.root} and delete the results of "
            f"{', '.join(lost[:3])}{' and more' if lost[3:] else ''}. Choose a new folder, "
            f"or add to this one with `detect --model {folder.root / 'model'}`."
        )


def _earlier_model(model: Path, study: Study) -> ModelCard | None:
    try:
        card = ModelCard.read(model)
    except ModelError:
        return None
    return card if card.settings.preparation.contrasts == study.contrasts else None


def _remove_others(folder: ResultFolder, study: Study, card: ModelCard) -> None:
    """The folder of a run shows one study and one model, and no shard will come to finish the rest."""
    ids = {subject.id for subject in study}
    for name in folder.subjects():
        record = folder.read_record(name)
        if record is None or name not in ids or record.model != card.fingerprint:
            sweep(folder.subject_folder(name))
            folder.remove(name)
