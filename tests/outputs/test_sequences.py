"""Random sequences of commands, edits, kills, missing disks and full disks."""

import json
import random
import signal

import pytest

from rvae_mri.files import file_digest
from tests.workflows.support import (
    TINY_OPTIONS,
    contents,
    mask_file,
    paint,
    plain_copy,
    read_map,
    run_with_fault,
    table,
    write_list,
)

STEPS = 16
VOXEL_ML = 0.064


class Lab:
    """A user, and what must hold whatever they do."""

    def __init__(self, seed, study, second, out, cohort, processes):
        self.random, self.processes, self.cohort = random.Random(seed), processes, cohort
        self.study, self.second, self.out = study, second, out
        self.manifest = write_list(study.with_name("list.csv"), study)
        (out / "review.csv").write_text("subject,decision\na,reject")
        self.edits, self.history = set(), []

    def step(self):
        if self.random.random() < 0.4:
            action = self.random.choice([self.edit] * 3 + [self.damage, self.hide, self.hide, self.add])
            self.history.append((action.__name__, subject := self.random.choice("abc")))
            action(subject)
        else:
            self.command()

    def edit(self, subject):
        mask = mask_file(self.out, subject)
        if mask.exists() and mask.stat().st_size:
            self.edits.discard(file_digest(mask))  # The user's own doing.
            paint(mask, corner=len(self.history))
            self.edits.add(file_digest(mask))

    def damage(self, subject):
        mask = mask_file(self.out, subject)
        if mask.exists() and file_digest(mask) not in self.edits:
            mask.write_bytes(b"")

    def hide(self, subject):
        """Unmount a subject's folder, or for `c` the whole disk. Mount whatever was not."""
        if away := list(self.study.parent.glob("**/.away-*")):
            away[0].rename(away[0].with_name(away[0].name.removeprefix(".away-")))
        else:
            folder = self.study if subject == "c" else self.study / subject
            folder.rename(folder.with_name(f".away-{folder.name}"))

    def add(self, _):
        if self.study.exists() and not (self.study / "d").exists():
            write_list(self.manifest, plain_copy(self.cohort, self.study, "d", start=3))

    def command(self):
        words, fault = self._words(), self.random.choice([None, "kill", "full"])
        count = self.random.randrange(1, 25)
        self.history.append((words, fault, count))
        theirs, heatmaps, model = self._users_files(), self._heatmaps(), self._model()
        process = self.processes.Process(target=run_with_fault, args=(words, fault, count))
        process.start()
        process.join()
        assert process.exitcode in (0, 1, 2, -signal.SIGKILL), self.history
        assert theirs.items() <= self._users_files().items(), self.history
        assert self.edits <= set(contents(self.out, "subjects/*/*mask*").values()), self.history
        assert set(contents(self.out, "**/*edited*", empty=True).values()) <= self.edits, self.history
        if "--overwrite" not in words:
            assert heatmaps.keys() <= self._heatmaps().keys(), self.history
            made_by = {s: (m, h) for s, (m, h) in heatmaps.items() if m == model == self._model()}
            assert made_by.items() <= self._heatmaps().items(), self.history
        self._check_tables(settled=process.exitcode in (0, 1))

    def _words(self):
        study = self.random.choice([self.manifest] * 5 + [self.second])
        detect = ["detect", study, self.out, "--model", self.out / "model"]
        words = self.random.choice([detect, detect, ["run", study, self.out, *TINY_OPTIONS], None])
        if words is None:
            return self.random.choice([["report", self.out], ["evaluate", study, self.out]])
        options = [[], ["--threshold", self.random.choice([0.2, 0.3, "auto"])], ["--subjects", "a"]]
        overwrite = ["--overwrite"] * (self.random.random() < 0.15)
        return [*words, *self.random.choice(options[:2] + options), *overwrite]

    def _users_files(self):
        files = contents(self.out.parent).items()
        return {
            name: key for name, key in files if "edited" in name or "review.csv" in name or name[:4] != "out/"
        }

    def _model(self):
        return json.loads((self.out / "model/model.json").read_text())["fingerprint"]

    def _heatmaps(self):
        """By subject, the model and the heatmap: the successor's where one is whole."""
        found = {}
        for path in [*self.out.glob("subjects/*/*_result.json"), *self.out.glob("subjects/*/.next/*.json")]:
            record = json.loads(path.read_text())
            name = f"{record['subject']}_heatmap.nii.gz"
            places = [path.with_name(name), self.out / "subjects" / record["subject"] / name]
            if there := [place for place in places if place.exists()]:
                found[record["subject"]] = (record["model"], file_digest(there[0]))
        return found

    def _check_tables(self, *, settled):
        assert (self.out / "subjects.csv").exists() or not settled, self.history
        rows = table(self.out / "subjects.csv") if (self.out / "subjects.csv").exists() else []
        rows = [row for row in rows if row["status"] == "ok"]
        assert len({row["threshold"] for row in rows}) <= 1, self.history
        for row in rows:
            mask = read_map(self.out, row["subject"], "heatmap") > float(row["threshold"])
            volume_ml = float(row.get("automatic_volume_ml", row["lesion_volume_ml"]))
            assert volume_ml == pytest.approx(mask.sum() * VOXEL_ML), self.history
            assert not settled or (read_map(self.out, row["subject"], "mask") == mask).all(), self.history


@pytest.mark.parametrize("seed", range(3))
def test_no_sequence_loses_work_or_leaves_a_wrong_table(seed, cohort, study, second, done, processes):
    lab = Lab(seed, study, second, done, cohort, processes)
    for _ in range(STEPS):
        lab.step()
