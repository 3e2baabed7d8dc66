"""Detecting lesions in a cohort with a saved model."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rvae_mri.errors import SettingsError
from rvae_mri.model_card import ModelCard
from rvae_mri.outputs.destination import claim_results, prune_cache, require_writable
from rvae_mri.outputs.detection import GONE, discard, made_otherwise, stranded, update_results
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.outputs.groups import write_frequency
from rvae_mri.outputs.ownership import Survey, finished, require_reachable, some, survey
from rvae_mri.outputs.records import request_key
from rvae_mri.outputs.remembered import load_atlas, recall_atlas, remembered_options
from rvae_mri.outputs.summary import write_summary
from rvae_mri.outputs.updating import Job
from rvae_mri.progress import Progress, log, silent
from rvae_mri.report.content import UNLIKE_COHORT
from rvae_mri.study import Study, load_study
from rvae_mri.study.review import read_reviews
from rvae_mri.workflows.options import Machine, Outcome, Outputs, is_writer, select
from rvae_mri.workflows.train import warn_if_undertrained


def detect_cohort(
    study: str | Path,
    out: str | Path,
    model: str | Path,
    outputs: Outputs = Outputs(),
    *,
    subjects: Sequence[str] = (),
    shard: str | None = None,
    overwrite: bool = False,
    machine: Machine = Machine(),
    progress: Progress = silent,
) -> Outcome:
    """Write the maps, tables and report. Shards ("I/N") may write to one `out` at the same time."""
    if not is_writer():
        return Outcome()
    card, folder = ModelCard.read(model), ResultFolder(Path(out))
    card.threshold_for(outputs.number)
    cohort = load_study(study, contrasts=card.settings.preparation.contrasts)
    cohort = cohort.decoded_once(folder.root, outputs.contrasts)
    chosen = select(cohort, subjects, shard)
    found = open_results(folder, Path(study), cohort, chosen, outputs, overwrite=overwrite)
    if not overwrite:
        require_replaceable(found, card, chosen, machine, alone=shard is None)
    job = make_job(found, cohort, card, outputs, machine, overwrite=overwrite)
    outcome = detect_into(job, chosen, Path(model), machine, progress, alone=shard is None)
    write_summary(out, machine.workers)
    suggest_fine_tuning(folder, outcome, Path(study), Path(model))
    if shard is None:  # It reads every subject's maps, so `report` does it once for all the shards.
        write_frequency(folder, machine.workers)
    return outcome


def suggest_fine_tuning(folder: ResultFolder, outcome: Outcome, study: Path, model: Path) -> None:
    """Not for swapped contrasts, or for the model's own subjects, which more training would not mend."""
    unlike = [
        record.subject
        for record in map(folder.read_record, outcome.done)
        if record and not record.trained_on
        if any(UNLIKE_COHORT in flag and "swapped" not in flag for flag in record.flags)
    ]
    if unlike:
        words = ["rvae-mri", "run", str(study), f"{folder.root.resolve()}-tuned", "--from", str(model)]
        message = "The scans of %s are %s, so lesions may be missed. To fine-tune the model on them:\n  %s"
        log.warning(message, some(unlike), UNLIKE_COHORT, shlex.join(words))


def open_results(
    folder: ResultFolder, path: Path, study: Study, chosen: Study, outputs: Outputs, *, overwrite: bool
) -> Survey:
    """Claim the folder for the study, unless that is out of reach or another's results are in its way."""
    if outputs.atlas_file:  # A bad atlas should not come to light only after training.
        load_atlas(outputs.atlas_file)
    if "t1" in outputs.spaces and "t1" not in study.contrasts:
        raise SettingsError(
            f"--space t1 needs a T1 among the contrasts, which are {', '.join(study.contrasts)}."
        )
    read_reviews(folder.review_file)
    require_reachable(study)
    claim_results(folder, study)
    found = survey(folder, path, study, chosen)
    if not overwrite:
        found.require_no_rival()
    return found


def require_replaceable(
    found: Survey, card: ModelCard, chosen: Study, machine: Machine, *, alone: bool
) -> None:
    """Another model's results give way only to those of the same training on a grown or mended cohort."""
    shown = found.on_show().values()
    if all(record.model == card.fingerprint for record in shown):
        return
    scans = card.training.sets[0].voxels
    grown = any(record.trained_on and record.voxels_digest in scans for record in shown)
    found.require_model(card, succeeds=grown)
    others = set() if alone else found.own.keys() - {subject.id for subject in chosen}
    lost = stranded(found, chosen, card, machine.cache_for(found.folder.root), machine.workers)
    found.require_model(card, succeeds=others.issuperset(lost))


def make_job(
    found: Survey, study: Study, card: ModelCard, outputs: Outputs, machine: Machine, *, overwrite: bool
) -> Job:
    """Options that are not given are the folder's, but for a threshold on the scale of an unlike model."""
    folder = found.folder
    run, options = folder.find_run(), remembered_options(folder)
    unlike = overwrite and run and run.model != card.fingerprint and run.request != request_key(card)
    if unlike or outputs.threshold is not None:
        options = options._replace(threshold=outputs.number)
    elif options.threshold is not None:
        log.info(
            "The threshold stays at %g, as before. `--threshold auto` is the model's.", options.threshold
        )
    atlas, key = None, ""
    if outputs.atlas_file:
        atlas, key = load_atlas(outputs.atlas_file)
    elif outputs.atlas is None:
        atlas, key = recall_atlas(folder, options.atlas), options.atlas
    options = options._replace(space=",".join(outputs.spaces) or options.space, atlas=key)
    card.threshold_for(options.threshold)
    return Job(study, found, card, machine.cache_for(folder.root), options, atlas, overwrite)


def detect_into(
    job: Job, chosen: Study, model: Path, machine: Machine, progress: Progress, *, alone: bool = True
) -> Outcome:
    """`alone` says that no other job is at work on the rest of the study."""
    warn_if_undertrained(job.card)
    if machine.cache:
        require_writable(Path(machine.cache))
    subjects = [*chosen, *(made_otherwise(job, list(chosen)) if alone else ())]
    try:
        outcome = Outcome.of(update_results(job, subjects, model, machine.device, machine.workers, progress))
    except OSError:
        with suppress(Exception):  # The tables should show how far it got, if the disk takes them.
            write_summary(job.folder.root)
        raise
    gone = {} if job.overwrite else finished(job.survey.gone)
    discard(
        job, {name: old for name, old in (job.survey.gone | job.survey.rival).items() if name not in gone}
    )
    if alone and machine.cache is None:
        records = [record for record in job.folder.records() if record.status == "ok"]
        if all(record.prepared for record in records):  # Format 1 does not say which entries are in use.
            prune_cache(job.folder.cache, {record.prepared for record in records})
    whole = len(chosen) == len(job.study)
    return replace(outcome, failed=outcome.failed | dict.fromkeys(gone if whole else (), GONE))
