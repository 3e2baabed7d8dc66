"""The BIDS App's two levels. The usual output folder lies inside the derivatives data set."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rvae_mri.errors import StudyError
from rvae_mri.model_card import ModelCard, require_threshold
from rvae_mri.outputs import derivatives
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.outputs.ownership import require_reachable, survey
from rvae_mri.outputs.summary import settled_records
from rvae_mri.progress import Progress, silent
from rvae_mri.study import Study, load_study
from rvae_mri.workflows.detect import (
    detect_into,
    make_job,
    open_results,
    require_replaceable,
    suggest_fine_tuning,
)
from rvae_mri.workflows.evaluate import conclude
from rvae_mri.workflows.options import Machine, Outcome, Outputs, Recipe
from rvae_mri.workflows.run import update_model


def participant_level(
    bids: Path,
    out: Path,
    model: Path | Recipe = Recipe(),
    outputs: Outputs = Outputs(),
    *,
    labels: Sequence[str] = (),
    overwrite: bool = False,
    machine: Machine = Machine(),
    progress: Progress = silent,
) -> Outcome:
    """Detect in the labelled participants, or in all, with a saved model or with one trained here.

    Training takes the whole data set whatever the labels are, so the maps do not depend on how the work was
    split. Of several jobs on one `out`, the first trains and the others wait for its model.
    """
    recipe = model if isinstance(model, Recipe) else Recipe(start_from=model)
    folder = ResultFolder(out / derivatives.RESULTS)
    study = _load(bids, recipe.contrasts()).decoded_once(folder.root, outputs.contrasts)
    chosen = _labelled(study, labels)
    asked = recipe.requested(machine.device) if model is recipe else ModelCard.read(str(model)).settings
    require_threshold(asked, outputs.number)
    require_reachable(study)
    derivatives.claim_derivatives(out, study)
    found = open_results(folder, bids, study, chosen, outputs, overwrite=overwrite)
    if isinstance(model, Recipe):
        model = folder.model
        card = update_model(found, study, recipe, asked, machine, progress, overwrite=overwrite)
    else:
        card = ModelCard.read(model)
        if not overwrite:
            require_replaceable(found, card, chosen, machine, alone=not labels)
    derivatives.describe(out, study)
    derivatives.keep_edits(out, folder, [s.id for s in chosen] if labels else derivatives.published(out))
    job = make_job(found, study, card, outputs, machine, overwrite=overwrite)
    outcome = detect_into(job, chosen, model, machine, progress, alone=not labels)
    suggest_fine_tuning(folder, outcome, bids, model)
    for visit in outcome.done:
        derivatives.publish(out, study[visit], folder)
    derivatives.withdraw_orphans(out, folder)
    return outcome


def group_level(
    bids: Path,
    out: Path,
    *,
    masks: str | None = None,
    workers: int | None = None,
    progress: Progress = silent,
) -> Outcome:
    """Score the participants that are done, and write the cohort's tables and report."""
    folder = ResultFolder(out / derivatives.RESULTS)
    if not folder.run_file.exists():
        raise StudyError(f"{out} holds no results. Run the participant level first.")
    study = _load(bids, folder.read_run().settings["preparation"]["contrasts"], masks)
    require_reachable(study)
    if survey(folder, bids, study, study).rival:
        raise StudyError(f"{out} holds the results of another data set than {bids}.")
    derivatives.keep_edits(out, folder, derivatives.published(out))
    detected = Outcome.of(settled_records(folder))
    for subject in study:
        if subject.id in detected.done:  # A copy that was edited has just been moved away.
            derivatives.publish(out, subject, folder)
    return conclude(study, folder, detected, workers, progress)


def _load(bids: Path, contrasts: Sequence[str], masks: str | None = None) -> Study:
    study = load_study(bids, contrasts=contrasts, masks=masks)
    if others := [subject.id for subject in study if not derivatives.VISIT.fullmatch(subject.id)]:
        raise StudyError(
            f"{bids} is not a BIDS data set: it has the subject {others[0]}, where BIDS has sub-LABEL. "
            "`rvae-mri run` takes other layouts."
        )
    return study


def _labelled(study: Study, labels: Sequence[str]) -> Study:
    wanted = {f"sub-{label.removeprefix('sub-')}" for label in labels}
    if unknown := sorted(wanted.difference(subject.person for subject in study)):
        raise StudyError(f"{study.root} has no participant {', '.join(unknown)}.")
    return replace(study, subjects=tuple(s for s in study if not wanted or s.person in wanted))
