"""The options of an output folder, which hold until a command changes them."""

import csv
from collections import Counter
from pathlib import Path

from rvae_mri.files import atomic, digest
from rvae_mri.inference.atlas import Atlas, read_atlas
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.outputs.records import Options
from rvae_mri.study import Source, write_volume


def remembered_options(folder: ResultFolder) -> Options:
    """Format 1 did not store them, so there they are what most of the results were made with."""
    run = folder.find_run()
    if run is None or run.options:
        return run.options if run and run.options else Options()
    used = Counter(
        Options(
            None if record.threshold == run.threshold else record.threshold,
            "mni" if folder.template_files(record.subject)["mask"].exists() else "native",
            record.atlas,
        )
        for record in folder.records()
        if record.status == "ok"
    )
    return max(used, key=used.__getitem__, default=Options())


def load_atlas(path: Path) -> tuple[Atlas, str]:
    """The atlas, and a key that changes with its labels and names."""
    atlas = read_atlas(path)
    return atlas, digest(Source(path).digest(), atlas.names)


def remember_atlas(folder: ResultFolder, atlas: Atlas, key: str) -> None:
    """As a copy, since a path would name the user and would not survive a move."""
    labels = _atlas_file(folder, key)
    if labels.exists():
        return
    names = labels.with_name(f"{key[:12]}.tsv")
    with atomic(names) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="\t").writerows([("index", "name"), *atlas.names.items()])
    write_volume(labels, atlas.labels)


def recall_atlas(folder: ResultFolder, key: str) -> Atlas | None:
    return read_atlas(_atlas_file(folder, key)) if key and _atlas_file(folder, key).exists() else None


def _atlas_file(folder: ResultFolder, key: str) -> Path:
    return folder.root / "atlas" / f"{key[:12]}.nii.gz"
