"""The cohort's tables and report, made from the output folder alone."""

from pathlib import Path

from rvae_mri.outputs.destination import exclusive, require_writable
from rvae_mri.outputs.folder import ResultFolder, SubjectRecord
from rvae_mri.progress import stage
from rvae_mri.report.page import write_page
from rvae_mri.report.tables import lesion_table, subject_table, write_table


def write_summary(out: str | Path) -> list[SubjectRecord]:
    """Write `subjects.csv`, `lesions.csv` and `report.html`, and return the records that they show.

    Shards take turns, and each reads the records only once it has its turn, so the last leaves nothing out.
    """
    folder = ResultFolder(Path(out))
    folder.read_run()
    require_writable(folder.root)
    with exclusive(folder.root, "summary"), stage("report"):
        records = folder.records()
        metrics = folder.read_metrics(records)
        if metrics is None:
            folder.clear_metrics()
        write_table(folder.subjects_table, subject_table(records, metrics))
        write_table(folder.lesions_table, lesion_table(records))
        write_page(folder, records, metrics)
    return records
