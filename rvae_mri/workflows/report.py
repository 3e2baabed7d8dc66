"""What describes the cohort as a whole, made from the subjects' results."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rvae_mri.errors import RvaeError
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.outputs.mni import write_frequency
from rvae_mri.outputs.summary import write_summary
from rvae_mri.progress import Progress, log, silent
from rvae_mri.study import Study, load_study
from rvae_mri.workflows.evaluate import evaluate
from rvae_mri.workflows.outcome import Outcome


def rebuild_report(out: str | Path, *, workers: int | None = None) -> Outcome:
    """Write the tables, the report and, where there are MNI maps, the lesion-frequency map."""
    records = write_summary(out)
    write_frequency(ResultFolder(Path(out)), workers)
    return Outcome.of(records)


def evaluate_cohort(
    study: str | Path,
    out: str | Path,
    *,
    subjects: Sequence[str] = (),
    workers: int | None = None,
    progress: Progress = silent,
) -> Outcome:
    """Score the maps in `out`. A subject that has a true mask and gets no score has failed."""
    folder = ResultFolder(Path(out))
    contrasts = folder.read_run().settings["preparation"]["contrasts"] if folder.run_file.exists() else ()
    cohort = load_study(study, contrasts=contrasts, subjects=subjects)
    metrics = evaluate(cohort, out, workers=workers, progress=progress)
    unscored = {name: why for name, why in metrics["not_scored"].items() if cohort[name].lesion_mask}
    return Outcome(tuple(metrics["subjects"]), unscored | metrics["failed"], metrics)


def conclude(
    study: Study, folder: ResultFolder, detected: Outcome, workers: int | None, progress: Progress
) -> Outcome:
    """Score what has masks, and write the cohort's files. A mask that cannot be scored costs no maps."""
    write_frequency(folder, workers)
    masked = [subject.id for subject in study if subject.lesion_mask and subject.id in detected.done]
    if not masked:
        log.info("There are no lesion masks to score against.")
        folder.clear_metrics()
        write_summary(folder.root)
        return detected
    try:
        metrics = evaluate(study, folder.root, workers=workers, progress=progress)
    except RvaeError as error:
        log.warning("%s", error)
        return replace(detected, unscored=dict.fromkeys(masked, "Its lesion mask cannot be used."))
    return replace(detected, unscored=metrics["failed"], metrics=metrics)
