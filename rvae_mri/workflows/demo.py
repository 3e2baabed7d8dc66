"""A run on a small synthetic cohort."""

from dataclasses import replace
from pathlib import Path

from rvae_mri.model_card import require_threshold
from rvae_mri.outputs.destination import EVERYTHING, claim, claim_results
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.progress import Progress, log, silent
from rvae_mri.simulate.synthetic import write_cohort
from rvae_mri.workflows.options import Machine, Outcome, Outputs, Recipe
from rvae_mri.workflows.run import run

SUBJECTS = 8
SPACING_MM = 2.5
STEPS = 600


def demo(
    out: str | Path,
    recipe: Recipe = Recipe(),
    outputs: Outputs = Outputs(),
    *,
    overwrite: bool = False,
    machine: Machine = Machine(),
    progress: Progress = silent,
) -> Outcome:
    """Write the cohort to `out/study` and run on it, by default with the `cpu` preset cut short."""
    study = Path(out) / "study"
    recipe = replace(
        recipe,
        settings=recipe.settings or "cpu",
        overrides={"training.steps": STEPS, **(recipe.overrides or {})},
    )
    require_threshold(recipe.requested(machine.device), outputs.number)
    claim_results(ResultFolder(Path(out)))
    claim(study, "demo", EVERYTHING)
    log.info("Writing %d synthetic subjects with known lesions to %s.", SUBJECTS, study)
    write_cohort(study, subjects=SUBJECTS, spacing_mm=SPACING_MM, progress=progress)
    return run(study, out, recipe, outputs, overwrite=overwrite, machine=machine, progress=progress)
