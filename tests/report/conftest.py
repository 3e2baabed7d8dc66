import csv

import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy import ndimage

from rvae_mri.config import load_settings
from rvae_mri.geometry import Volume
from rvae_mri.inference.places import Places
from rvae_mri.outputs.folder import ResultFolder, RunRecord, SubjectRecord
from rvae_mri.outputs.following import Basis, follow_mask
from rvae_mri.prepare import Anatomy
from rvae_mri.report.layers import write_scan
from rvae_mri.study import Source, Study, Subject, write_manifest, write_volume

THRESHOLD = 0.3


class Bench:
    """A tiny study and an output folder for it, with smoothed FLAIR in the place of a model."""

    def __init__(self, root):
        self.root, self.subjects, self.folder = root, [], ResultFolder(root / "out")
        self.run = RunRecord(
            model="first",
            threshold=THRESHOLD,
            settings=load_settings("paper", {"contrasts": "flair"}).model_dump(mode="json"),
            versions={"rvae-mri": "9.8.7"},
            training_subjects=2,
            steps=(10, 20, 30),
            losses=(5.0, 2.0, -1.0),
        )
        self.folder.write_run(self.run)

    @property
    def study(self):
        return Study(self.root, ("flair",), tuple(self.subjects))

    def add(self, name, radius=3, **fields):
        rng = np.random.default_rng(len(self.subjects))
        x, y, z = np.indices((20, 24, 12))
        brain = ((x - 9.5) / 8) ** 2 + ((y - 11.5) / 10) ** 2 + ((z - 5.5) / 5) ** 2 < 1
        truth = (x - 6) ** 2 + (y - 10) ** 2 + (z - 6) ** 2 < radius**2
        data = (rng.normal(100, 40, brain.shape) + 70 * truth) * brain
        scan = Volume(data.astype(np.float32), np.diag([-6.0, 6, 8, 1]))
        flair, lesion = (Source(self.root / f"{len(self.subjects)}_{k}.nii") for k in ("flair", "lesion"))
        write_volume(flair.path, scan)
        write_volume(lesion.path, scan.holding(truth & brain))
        self.subjects.append(Subject(name, {"flair": flair}, lesion))
        heat = (ndimage.gaussian_filter(scan.data, 0.7) / 100 - 1).clip(0) * brain
        arrays = {"heatmap": heat, "mask": heat > THRESHOLD, "region": brain, "reconstruction": 100.0 * brain}
        maps = {kind: scan.holding(array) for kind, array in arrays.items()}
        for kind, volume in maps.items():
            write_volume(self.folder.map_file(name, kind), volume)
        write_scan(self.folder.layer_file(name, "scan"), scan, maps["region"])
        known = {"reference": "flair", "reference_digest": flair.digest(), "threshold": THRESHOLD}
        record = SubjectRecord(subject=name, status="ok", model="first", **known | fields)
        anatomy = Anatomy(from_matvec(np.eye(3), [57, -69, -44]), np.zeros((3, 2, 2, 2)), np.eye(4))
        places = Places(anatomy, scan.holding(np.full(brain.shape, 2, np.uint8)))
        maps |= {kind: scan.holding(arrays[kind].astype(np.uint8)) for kind in ("mask", "region")}
        record = follow_mask(
            self.folder, self.folder.subject_folder(name), record, Basis(maps, places, None, None)
        )
        self.folder.write_record(record)
        return self.subjects[-1]

    def manifest(self):
        write_manifest(self.study, self.root / "list.csv")
        return self.root / "list.csv"

    def fail(self, name, message):
        self.folder.write_record(SubjectRecord(subject=name, status="failed", model="first", message=message))

    def rows(self, table="subjects.csv"):
        with (self.folder.root / table).open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    def page(self):
        return self.folder.report_file.read_text(encoding="utf-8")


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)
