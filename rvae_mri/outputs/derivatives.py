"""The maps under the names of a BIDS derivatives data set."""

import json
import re
import shutil
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rvae_mri.files import atomic, write_text
from rvae_mri.outputs.destination import claim, sweep
from rvae_mri.outputs.folder import ResultFolder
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


def begin(out: Path, study: Study) -> None:
    claim(out, "derivatives", (_DESCRIPTION, ".bidsignore", RESULTS, "sub-*"), study)
    description = {
        "Name": "Lesion maps by rvae-mri",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "rvae-mri", "Version": version("rvae-mri")}],
        "DatasetLinks": {"raw": study.root.as_uri()},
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
        write_text(stem.with_suffix(".json"), json.dumps(sidecar | facts, indent=1))
        with atomic(stem.with_suffix(".nii.gz")) as partial:
            shutil.copyfile(folder.map_file(subject.id, name), partial)


def published(out: Path) -> list[str]:
    """The visits that have maps here. A mask's sidecar is the first file to be written."""
    ending = f"_{_MAPS['mask'][0]}.json"
    return sorted(path.name.removesuffix(ending) for path in out.glob(f"sub-*/**/*{ending}"))


def withdraw(out: Path, visit: str) -> None:
    for folder in out.joinpath(*visit.split("_")).glob("*/"):
        sweep(folder)
        for ending, _ in reversed(_MAPS.values()):
            for extension in ("nii.gz", "json"):
                for path in folder.glob(f"{visit}_{ending.format(suffix='*')}.{extension}"):
                    path.unlink(missing_ok=True)
        with suppress(OSError):  # Up to the first folder that holds anything else.
            for emptied in (folder, *folder.parents):
                emptied.rmdir()
