"""Everything that follows from a subject's mask: the correction where there is one, else the automatic.

None of it needs the network, the study or torch, so `report` can bring a correction in.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rvae_mri.errors import SubjectError
from rvae_mri.geometry import Volume, picked
from rvae_mri.inference.atlas import Atlas
from rvae_mri.inference.lesions import measure_load
from rvae_mri.inference.mask import lesion_kinds
from rvae_mri.inference.places import Places, sides_known
from rvae_mri.outputs import spaces
from rvae_mri.outputs.corrections import latest_correction, read_correction
from rvae_mri.outputs.folder import MAPS, ResultFolder
from rvae_mri.outputs.records import Correction, Stamp, SubjectRecord
from rvae_mri.outputs.remembered import recall_atlas
from rvae_mri.outputs.replacing import commit, staging
from rvae_mri.parallel import each_subject
from rvae_mri.progress import stage
from rvae_mri.report import layers
from rvae_mri.study import Source, read_volume


@dataclass(frozen=True)
class Basis:
    """What a mask is measured and moved with. `maps` hold the automatic mask."""

    maps: Mapping[str, Volume]
    places: Places
    atlas: Atlas | None
    t1: Volume | None  # where the record's spaces ask for it, and the subject has one


def follow_mask(folder: ResultFolder, staged: Path, record: SubjectRecord, basis: Basis) -> SubjectRecord:
    """Write to `staged`, with the record's threshold and spaces."""
    automatic, stem = basis.maps["mask"], staged / record.subject
    correction, corrected = read_correction(folder, record, automatic)
    maps = {**basis.maps, "mask": corrected or automatic}
    kinds = lesion_kinds(maps["mask"], _polarity(maps))
    maps |= {"kinds": kinds} if "polarity" in maps else {}
    with stage("writing"):
        if "mni" in record.spaces:
            spaces.write_in_template(stem, record, maps, basis.places.anatomy)
        if basis.t1:
            spaces.write_on_t1(stem, record, maps, basis.places.anatomy, basis.t1)
        if record.space != "native":
            spaces.write_motions(stem, record)
    with stage("report"):
        load = measure_load(
            kinds, maps["heatmap"], basis.places, basis.atlas, sided=sides_known(record.flags)
        )
        assert record.threshold is not None
        layers.write_lesions(
            staged / folder.layer_file(record.subject, "lesions").name, basis.maps, record.threshold
        )
        if corrected:
            layers.write_outline(staged / folder.layer_file(record.subject, "correction").name, corrected)
    record = record.changed(
        correction=correction,
        automatic_ml=int(np.count_nonzero(automatic.data)) * automatic.grid.voxel_ml,
        **load._asdict(),
    )
    return record if "polarity" in maps else record.without_kinds()


def read_maps(folder: ResultFolder, record: SubjectRecord) -> dict[str, Volume]:
    """Those that `follow_mask` takes."""
    paths = {name: folder.map_file(record.subject, name) for name, row in MAPS.items() if row.in_basis}
    with stage("reading"):
        maps = {name: read_volume(Source(path)) for name, path in paths.items() if path.name in record.files}
    return maps | {name: v.holding(v.data.astype(np.uint8)) for name, v in maps.items() if MAPS[name].labels}


def lasting_files(folder: ResultFolder, record: SubjectRecord) -> dict[str, Stamp]:
    """The files that `follow_mask` does not write, where they are whole."""
    subject = record.subject
    paths = [folder.map_file(subject, name) for name in MAPS]
    paths += [folder.places_file(subject), folder.layer_file(subject, "scan"), folder.preview_file(subject)]
    return {path.name: record.files[path.name] for path in paths if record.vouches_for(path)}


def apply_corrections(
    folder: ResultFolder, records: list[SubjectRecord], workers: int | None
) -> tuple[list[SubjectRecord], dict[str, Correction]]:
    """Bring in those that were saved, changed or deleted since.

    Return the records as they then are, and the corrections that must wait for `detect`.
    """
    latest = {
        record.subject: latest_correction(folder, record) for record in records if record.status == "ok"
    }
    stale = [r for r in records if r.subject in latest and latest[r.subject].key != r.correction.key]
    results = each_subject(lambda record: _apply(folder, record), stale, workers)
    waiting = {
        record.subject: latest[record.subject].refused(str(error).removesuffix("."))
        for record, error in results
        if error
    }
    return folder.records() if stale else records, waiting


def _apply(folder: ResultFolder, record: SubjectRecord) -> None:
    subject, kept = record.subject, lasting_files(folder, record)
    on_t1 = [folder.map_file(subject, name) for name in spaces.T1_MAPS]
    has_t1, atlas = on_t1[0].name in record.files, recall_atlas(folder, record.atlas)
    needed = [path for name in MAPS if (path := folder.map_file(subject, name)).name in record.files]
    lacking = {path.name for path in (*needed, folder.places_file(subject))} - kept.keys()
    if lacking or (has_t1 and not all(map(record.vouches_for, on_t1))) or (record.atlas and not atlas):
        raise SubjectError("the subject's results are from 0.1.0, or damaged. Detect it again")
    t1 = spaces.recall_t1(folder, record) if has_t1 else None
    basis = Basis(read_maps(folder, record), Places.load(folder.places_file(subject)), atlas, t1)
    with staging(folder.root) as staged:  # Not in the subject's folder, which a shard at work may sweep.
        corrected = follow_mask(folder, staged, record.changed(files=kept), basis)
        with folder.lock:
            if folder.read_record(subject) == record:
                commit(folder, staged, corrected)


def _polarity(maps: Mapping[str, Volume]) -> Volume:
    """Where a correction leaves the analysed voxels, it is of the kind that most of the rest is."""
    mask, polarity = maps["mask"], maps.get("polarity", maps["region"])
    counts = np.bincount(picked(polarity.data, mask.data > 0), minlength=2)
    if not counts[0]:
        return polarity
    return polarity.holding(np.where(polarity.data > 0, polarity.data, np.uint8(1 + counts[1:].argmax())))
