"""The BIDS App's two levels. The usual output folder lies inside the derivatives data set."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rvae_mri.errors import StudyError
from rvae_mri.model_card import ModelCard
from rvae_mri.outputs import derivatives
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.progress import Progress, silent
from rvae_mri.study import Study, load_study
from rvae_mri.workflows.detect import claim_results, detect_into, load_atlas, make_job
from rvae_mri.workflows.options import Machine, Outputs, Recipe
from rvae_mri.workflows.outcome import Outcome
from rvae_mri.workflows.report import conclude
from rvae_mri.workflows.train import train_into


def participant_level(
    bids: Path,
    out: Path,
    model: Path | Recipe = Recipe(),
    outputs: Outputs = Outputs(),
    *,
    labels: Sequence[str] = (),
    machine: Machine = Machine(),
    progress: Progress = silent,
) -> Outcome:
    """Detect in the labelled participants, or in all, with a saved model or with one trained here.

    Training takes the whole data set whatever the labels are, so the maps do not depend on how the work was
    split. Of several jobs on one `out`, the first trains and the others wait for its model.
    """
    recipe = model if isinstance(model, Recipe) else Recipe(start_from=model)
    study = _load(bids, recipe.contrasts())
    chosen = _labelled(study, labels)
    load_atlas(outputs)
    folder = ResultFolder(out / derivatives.RESULTS)
    derivatives.begin(out, study)
    claim_results(folder.root, study)
    machine = machine.caching_in(folder.root)
    if isinstance(model, Recipe):
        model = folder.root / "model"
        train_into(study, model, recipe, machine, progress)
    job = make_job(bids, folder.root, ModelCard.read(model), outputs, machine)
    for visit in [subject.id for subject in chosen] if labels else derivatives.published(out):
        derivatives.withdraw(out, visit)
    outcome = detect_into(job, study, chosen, model, progress)
    for visit in outcome.done:
        derivatives.publish(out, study[visit], folder)
    return outcome


def group_level(bids: Path, out: Path, *, workers: int | None = None, progress: Progress = silent) -> Outcome:
    """Score the participants that are done, and write the cohort's tables and report."""
    folder = ResultFolder(out / derivatives.RESULTS)
    if not folder.run_file.exists():
        raise StudyError(f"{out} holds no results. Run the participant level first.")
    study = _load(bids, folder.read_run().settings["preparation"]["contrasts"])
    detected = Outcome.of(folder.records())
    for visit in set(derivatives.published(out)).difference(detected.done):
        derivatives.withdraw(out, visit)
    return conclude(study, folder, detected, workers, progress)


def _load(bids: Path, contrasts: Sequence[str]) -> Study:
    study = load_study(bids, contrasts=contrasts)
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
