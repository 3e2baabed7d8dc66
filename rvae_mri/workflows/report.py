"""What describes the cohort as a whole, made again from the subjects' results."""

from pathlib import Path

from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.outputs.mni import write_frequency
from rvae_mri.outputs.summary import write_summary
from rvae_mri.workflows.options import Outcome


def rebuild_report(out: str | Path, *, workers: int | None = None) -> Outcome:
    """Write the tables, the report and, where there are MNI maps, the lesion-frequency map."""
    records = write_summary(out)
    write_frequency(ResultFolder(Path(out)), workers)
    return Outcome.of(records)
