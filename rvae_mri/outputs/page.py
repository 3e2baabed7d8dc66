"""What the report shows of an output folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rvae_mri.inference.places import sides_known
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.outputs.records import SubjectRecord
from rvae_mri.report.content import Evaluation, Files, Model, Report, Row, Scores
from rvae_mri.report.document import write_report
from rvae_mri.report.figures import headline
from rvae_mri.report.tables import subject_row
from rvae_mri.study.review import Review


def write_page(
    folder: ResultFolder, records: Sequence[SubjectRecord], metrics: Any, reviews: Mapping[str, Review]
) -> None:
    run = folder.read_run()
    model = Model(
        fingerprint=run.model,
        threshold=run.threshold,
        settings=run.settings,
        template_fit=run.settings["preparation"].get("guided", False),
        versions=run.versions,
        training_subjects=run.training_subjects,
        steps=run.steps,
        losses=run.losses,
        notes=run.notes,
    )
    study = run.study or next((record.study_key for record in records if record.study_key), "")
    rows = [_row(folder, record, metrics) for record in records]
    evaluation = _evaluation(folder, metrics) if metrics else None
    write_report(folder.report_file, Report(study, rows, model, reviews, evaluation))


def _row(folder: ResultFolder, record: SubjectRecord, metrics: Any) -> Row:
    cells, scored = subject_row(record, metrics), bool(metrics) and record.subject in metrics["subjects"]
    return Row(
        subject=record.subject,
        status=record.status,
        message=cells["message"],
        flags=record.flags,
        notes=record.notes,
        numbers=cells,
        threshold=record.threshold,
        trained_on=record.trained_on,
        edited=record.edited,
        reference=record.reference,
        sides_known=sides_known(record.flags),
        files=_files(folder, record, scored=scored) if record.status == "ok" else Files(),
    )


def _files(folder: ResultFolder, record: SubjectRecord, *, scored: bool) -> Files:
    name = record.subject

    def link(path: Path) -> str:
        """A listed file that is gone keeps its link, so that the page can say so."""
        return path.relative_to(folder.root).as_posix() if path.name in record.files or path.exists() else ""

    edited = folder.subject_folder(name) / record.correction.file
    return Files(
        scan=record.scan_path,
        mask=link(edited if record.edited else folder.map_file(name, "mask")),
        scan_layers=link(folder.layer_file(name, "scan")),
        lesion_layers=link(folder.layer_file(name, "lesions")),
        truth_layer=link(folder.layer_file(name, "truth")) if scored else "",
        correction_layer=link(folder.layer_file(name, "correction")) if record.edited else "",
        preview=link(folder.preview_file(name, truth=scored)) or link(folder.preview_file(name)),
    )


def _evaluation(folder: ResultFolder, metrics: Any) -> Evaluation:
    held_out = metrics["held_out"]
    return Evaluation(
        everyone=Scores(metrics["subject_count"], headline(metrics)),
        held_out=Scores(held_out["subject_count"], headline(held_out)) if held_out else None,
        trained_on_count=len(metrics["trained_on"]),
        left_out_count=len(metrics["failed"]) + len(metrics["not_scored"]),
        hd95_undefined_count=metrics["hd95_undefined_count"],
        has_intervals=bool(metrics["intervals"]["subject_dice"]),
        baseline_cubes={contrast: found["cube_voxels"] for contrast, found in metrics["baselines"].items()},
        notes=metrics["notes"],
        curves_png=folder.roc_file.read_bytes() if folder.roc_file.exists() else b"",
    )
