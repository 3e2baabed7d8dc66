"""The maps under the names of a BIDS derivatives data set."""

import json
import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rvae_mri.files import atomic, file_digest, is_whole_gzip, set_aside, sweep, write_text
from rvae_mri.outputs.destination import claim
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.outputs.replacing import settle
from rvae_mri.study import Study, Subject

RESULTS = "rvae-mri"
VISIT = re.compile(r"sub-[a-zA-Z0-9+]+(?:_ses-[a-zA-Z0-9+]+)?")
_DESCRIPTION = "dataset_description.json"

# Each map's name and sidecar. BIDS has no suffix for an anomaly score, and `probseg` would misname it.
_MAPS: dict[str, tuple[str, dict[str, Any]]] = {
    "mask": ("label-L_desc-rvae_mask", {"Type": "Lesion", "Description": "The heatmap above Threshold."}),
    "region": ("desc-analysed_mask", {"Type": "ROI", "Description": "The voxels that were analysed."}),
    "heatmap": ("desc-rvae_heatmap", {"Description": "Higher is more lesion-like. Not a probability."}),
    "reconstruction": (
        "desc-reconstruction_{suffix}",
        {"SkullStripped": True, "Description": "The scan as the model thinks it would look without lesions."},
    ),
}


def claim_derivatives(out: Path, study: Study) -> None:
    claim(out, "derivatives", (_DESCRIPTION, ".bidsignore", RESULTS, "sub-*"), study)


def describe(out: Path, study: Study) -> None:
    description = {
        "Name": "Lesion maps by rvae-mri",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "rvae-mri", "Version": version("rvae-mri")}],
        "DatasetLinks": {"raw": quote(Path(os.path.relpath(study.root, out.resolve())).as_posix())},
    }
    write_text(out / _DESCRIPTION, json.dumps(description, indent=1))
    write_text(out / ".bidsignore", f"/{RESULTS}\n*_heatmap.*\n")


def publish(out: Path, subject: Subject, folder: ResultFolder) -> None:
    """Copy a finished subject's maps, beside where its reference scan lies in the source."""
    record = folder.read_record(subject.id)
    assert record is not None
    scan = subject.images[record.reference].path
    datatype = "dwi" if scan.parent.name == "dwi" else "anat"
    suffix = scan.name.partition(".")[0].rpartition("_")[2]
    source = "bids:raw:" + "/".join([*subject.id.split("_"), datatype, scan.name])
    facts = {"Sources": [source], "SpatialReference": source, "Threshold": record.threshold}
    for name, (ending, sidecar) in _MAPS.items():
        stem = out.joinpath(*subject.id.split("_"), datatype, f"{subject.id}_{ending.format(suffix=suffix)}")
        copy, original = stem.with_suffix(".nii.gz"), folder.map_file(subject.id, name)
        with atomic(copy) as partial, atomic(stem.with_suffix(".json")) as description:
            shutil.copyfile(original, partial)
            description.write_text(json.dumps(sidecar | facts | {"SHA256": file_digest(partial)}, indent=1))
            _keep_edit(copy, original)
            copy.unlink(missing_ok=True)


def keep_edits(out: Path, folder: ResultFolder, visits: Iterable[str]) -> None:
    """Move each copy that was edited to the subject's folder, as if the original had been."""
    for visit in visits:
        settle(folder, visit)
        for name, copy in _copies(out, visit):
            _keep_edit(copy, folder.map_file(visit, name))


def published(out: Path) -> list[str]:
    """The visits that have maps here. A mask's sidecar is the first file to be written."""
    ending = f"_{_MAPS['mask'][0]}.json"
    return sorted(path.name.removesuffix(ending) for path in out.glob(f"sub-*/**/[!.]*{ending}"))


def withdraw_orphans(out: Path, folder: ResultFolder) -> None:
    """Delete the copies of results that `--overwrite` has deleted."""
    for visit in published(out):
        record = folder.read_record(visit)
        for name, copy in _copies(out, visit) if not (record and record.finished) else ():
            _keep_edit(copy, folder.map_file(visit, name))
            sweep(copy.parent)
            copy.unlink(missing_ok=True)
            _sidecar(copy).unlink(missing_ok=True)
            with suppress(OSError):  # Up to the first folder that holds anything else.
                for emptied in copy.parents:
                    emptied.rmdir()


def _copies(out: Path, visit: str) -> list[tuple[str, Path]]:
    """Those with a sidecar, by the name of their map. The mask is last."""
    return [
        (name, sidecar.with_suffix(".nii.gz"))
        for name, (ending, _) in reversed(_MAPS.items())
        for sidecar in out.joinpath(*visit.split("_")).glob(f"*/{visit}_{ending.format(suffix='*')}.json")
    ]


def _keep_edit(copy: Path, original: Path) -> None:
    """Format 1 put no digest in the sidecar, so there a copy is ours if it equals its original."""
    if not copy.is_file():
        return
    facts = {}
    with suppress(FileNotFoundError, ValueError):
        facts = json.loads(_sidecar(copy).read_bytes())
    version = file_digest(copy)
    if version == facts.get("SHA256"):
        return
    if original.is_file() and version == file_digest(original):
        write_text(_sidecar(copy), json.dumps(facts | {"SHA256": version}, indent=1))
    elif is_whole_gzip(copy):
        original.parent.mkdir(parents=True, exist_ok=True)
        set_aside(copy, original)


def _sidecar(copy: Path) -> Path:
    return copy.with_name(copy.name.removesuffix(".nii.gz") + ".json")
