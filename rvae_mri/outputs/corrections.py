"""The user's corrections of masks: which one counts, and whether it fits the scan.

`corrections.json` lists every version that was ever seen, in order, with the scan that it was made for.
It outlives a subject's results, as the corrections do.
"""

import json
import re
from pathlib import Path

import numpy as np

from rvae_mri.errors import RvaeError, SubjectError, without_folders
from rvae_mri.files import file_digest, write_text
from rvae_mri.geometry import Volume
from rvae_mri.outputs.folder import ResultFolder
from rvae_mri.outputs.records import Correction, SubjectRecord
from rvae_mri.resample import resample, upright
from rvae_mri.study import Source, read_volume

_NUMBERED = re.compile(r"_mask_edited(?:_(\d+))?\.nii(?:\.gz)?")
MOST_DRIFT = 0.1
"""In voxels. A viewer rounds the header that it saves."""


def latest_correction(folder: ResultFolder, record: SubjectRecord) -> Correction:
    """The one that was saved last. One that is new is noted as made for the record's scan."""
    present = {file_digest(path): path.name for path in _edited_masks(folder, record.subject)}
    if not present:
        return Correction()
    with folder.lock:
        ledger = _ledger(folder.corrections_file)
        seen = ledger.setdefault(record.subject, {})
        if new := [version for version in present if version not in seen]:
            seen |= dict.fromkeys(new, record.voxels_digest or record.reference_digest)
            write_text(folder.corrections_file, json.dumps(ledger, indent=1))
    version = next(version for version in reversed(seen) if version in present)
    found = Correction(present[version], version)
    if seen[version] in (record.voxels_digest, record.reference_digest):
        return found
    return found.refused("it was made for a scan that has since changed. Correct the new mask")


def read_correction(
    folder: ResultFolder, record: SubjectRecord, like: Volume
) -> tuple[Correction, Volume | None]:
    """The latest correction, and its mask if it can be used. Every label but 0 is lesion."""
    correction = latest_correction(folder, record)
    if not correction.in_force:
        return correction, None
    try:
        mask = read_volume(Source(folder.subject_folder(record.subject) / correction.file))
    except SubjectError as error:
        return correction.refused(without_folders(str(error)).removesuffix(".")), None
    if fault := _grid_fault(mask, like, record.reference):
        return correction.refused(fault), None
    return correction, like.holding(resample(mask.holding(mask.data > 0.5), like.grid, nearest=True))


def _grid_fault(mask: Volume, like: Volume, reference: str) -> str:
    """The axes may come in another order."""
    ours, theirs = upright(like).grid, upright(mask).grid
    if ours.shape != theirs.shape:
        found, wanted = ("×".join(map(str, volume.data.shape)) for volume in (mask, like))
        fault = f"it has {found} voxels, and the {reference} scan has {wanted}"
    elif (
        np.abs(np.linalg.solve(ours.affine, theirs.affine) - np.eye(4)) @ [*ours.shape, 1]
    ).max() > MOST_DRIFT:
        fault = f"its header places it elsewhere than the {reference} scan"
    else:
        return ""
    return f"{fault}. Draw it on that scan's grid"


def _edited_masks(folder: ResultFolder, subject: str) -> list[Path]:
    """In the order in which they were set aside."""
    found = [
        (int(match[1] or 1), path)
        for path in folder.subject_folder(subject).glob("*_mask_edited*")
        if (match := _NUMBERED.fullmatch(path.name.removeprefix(subject))) and path.is_file()
    ]
    return [path for _, path in sorted(found)]


def _ledger(path: Path) -> dict[str, dict[str, str]]:
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError:
        raise RvaeError(
            f"{path} is damaged. Restore it, or delete it if every correction is of the present scans."
        ) from None
