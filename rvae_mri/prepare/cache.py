"""Prepared subjects on disk, one file each, named by their key.

An entry is an uncompressed `.npz`: quick to read, with a checksum on every array and no pickle.
"""

import json
import math
from pathlib import Path
from typing import Literal

import numpy as np
from nibabel.nifti1 import Nifti1Header

from rvae_mri.config import PreparationSettings
from rvae_mri.files import atomic
from rvae_mri.geometry import Array, Grid, Volume
from rvae_mri.prepare.anatomy import Anatomy
from rvae_mri.prepare.prepared import Prepared
from rvae_mri.progress import log
from rvae_mri.study import Subject


def store(folder: Path, prepared: Prepared) -> None:
    facts = {
        "key": prepared.key,
        "settings": prepared.settings.model_dump(mode="json"),
        "contrasts": prepared.contrasts,
        "input_shape": prepared.region.data.shape,
        "scales": prepared.scales,
        "motions": {name: motion.tolist() for name, motion in prepared.motions.items()},
        "flags": prepared.flags,
        "notes": prepared.notes,
        "measures": prepared.measures,
    }
    with atomic(_entry(folder, prepared.key)) as partial:
        np.savez(
            partial,
            facts=json.dumps(facts),
            images=prepared.images,
            brain=_pack(prepared.brain, "C"),
            bias=prepared.bias,
            affine=prepared.grid.affine,
            matrix=prepared.anatomy.matrix,
            warp=prepared.anatomy.warp,
            warp_affine=prepared.anatomy.affine,
            region=_pack(prepared.region.data, "F"),
            input_affine=prepared.region.affine,
            header=np.frombuffer(prepared.region.header.binaryblock, np.uint8),
        )


def fetch(folder: Path, subject: Subject, key: str) -> Prepared | None:
    """The entry for `key`, or None if it is absent or damaged."""
    try:
        with _entry(folder, key).open("rb") as file, np.load(file) as archive:
            prepared = _restore(subject, dict(archive))
    except FileNotFoundError:
        return None
    except Exception as error:  # Damage surfaces as a dozen types, from zipfile, NumPy and their parsers.
        log.info("%s: preparing again, because the cached copy cannot be read (%s)", subject.id, error)
        return None
    return prepared if prepared.key == key else None


def _entry(folder: Path, key: str) -> Path:
    return folder / f"{key}.npz"


def _restore(subject: Subject, arrays: dict[str, Array]) -> Prepared:
    facts = json.loads(arrays["facts"].item())
    shape = arrays["images"].shape[1:]
    header = Nifti1Header(arrays["header"].tobytes(), check=False)
    return Prepared(
        subject=subject,
        key=facts["key"],
        settings=PreparationSettings.model_validate(facts["settings"]),
        contrasts=tuple(facts["contrasts"]),
        images=arrays["images"],
        brain=_unpack(arrays["brain"], shape, "C"),
        grid=Grid(shape, arrays["affine"]),
        anatomy=Anatomy(arrays["matrix"], arrays["warp"], arrays["warp_affine"]),
        region=Volume(_unpack(arrays["region"], facts["input_shape"], "F"), arrays["input_affine"], header),
        scales=tuple(facts["scales"]),
        bias=arrays["bias"],
        motions={name: np.array(motion) for name, motion in facts["motions"].items()},
        flags=tuple(facts["flags"]),
        notes=tuple(facts["notes"]),
        measures=facts["measures"],
    )


def _pack(mask: Array, order: Literal["C", "F"]) -> Array:
    return np.packbits(mask.ravel(order))


def _unpack(bits: Array, shape: tuple[int, ...], order: Literal["C", "F"]) -> Array:
    return np.unpackbits(bits, count=math.prod(shape)).view(bool).reshape(shape, order=order)
