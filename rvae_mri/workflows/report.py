"""What describes the cohort as a whole, made again from the subjects' results."""

from pathlib import Path

from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.outputs.groups import remember_split, write_frequency
from rvae_mri.outputs.summary import write_summary
from rvae_mri.study.review import read_reviews
from rvae_mri.workflows.options import Outcome


def rebuild_report(out: str | Path, *, split: str | None = None, workers: int | None = None) -> Outcome:
    """Bring in corrections and decisions, and write the tables, the report and any frequency maps.

    `split` is a manifest's column to split those by, or "none". The folder remembers it.
    """
    folder = ResultFolder(Path(out))
    if split is not None:
        read_reviews(folder.review_file)  # A fault in it must come to light before anything is replaced.
        remember_split(folder, split)
    records = write_summary(out, workers)
    write_frequency(folder, workers)
    return Outcome.of(records)
