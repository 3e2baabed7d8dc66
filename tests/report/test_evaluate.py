import json
from dataclasses import replace
from unittest.mock import Mock

import nibabel
import numpy as np
import pytest
from sklearn import metrics as sklearn

from rvae_mri.errors import RvaeError, StudyError
from rvae_mri.geometry import Volume
from rvae_mri.outputs.summary import write_summary
from rvae_mri.scoring.baseline import baseline_steps
from rvae_mri.study import Source, read_lesion_mask, read_volume, write_volume
from rvae_mri.workflows.evaluate import evaluate


@pytest.fixture
def pair(bench):
    bench.add("a", trained_on=True)
    bench.add("b", radius=4, trained_on=False)
    return bench


def run(bench):
    """The metrics as the file holds them, which must be strict JSON."""
    returned = evaluate(bench.study, bench.folder.root)
    assert json.loads(bench.folder.metrics_file.read_text(), parse_constant=pytest.fail) == returned
    return returned


def load(path):
    return nibabel.load(path).get_fdata()


def rewrite(path, change):
    volume = read_volume(Source(path))
    write_volume(path, volume.holding(change(volume.data)))


def test_figures_match_sklearn_on_the_exported_maps(pair):
    truth, heat, dices = [], [], []
    for subject in pair.study:
        region = load(pair.folder.map_file(subject.id, "region")) > 0
        truth.append(load(subject.lesion_mask.path)[region])
        heat.append(load(pair.folder.map_file(subject.id, "heatmap"))[region])
        dices.append(sklearn.f1_score(truth[-1], load(pair.folder.map_file(subject.id, "mask"))[region]))
    metrics, pooled = run(pair), (np.concatenate(truth), np.concatenate(heat))
    assert metrics["voxel_auroc"] == pytest.approx(sklearn.roc_auc_score(*pooled), abs=1e-4)
    assert metrics["voxel_auprc"] == pytest.approx(sklearn.average_precision_score(*pooled), abs=1e-4)
    assert metrics["subject_dice"] == pytest.approx(np.mean(dices))
    assert [float(row["dice"]) for row in pair.rows()] == pytest.approx(dices)
    assert (metrics["trained_on"], metrics["held_out"]["subject_dice"]) == (["a"], pytest.approx(dices[1]))
    assert 0.5 < metrics["baselines"]["flair"]["voxel_auprc"] < 1
    assert pair.folder.roc_file.read_bytes().startswith(b"\x89PNG")


def test_a_large_cohort_gets_the_baseline_that_some_of_it_chose(bench, monkeypatch):
    for name in "abcdef":
        bench.add(name)
    everyone = run(bench)
    monkeypatch.setattr("rvae_mri.workflows.jobs.CHOOSING_SUBJECTS", 2)
    filtering = Mock(wraps=baseline_steps)
    monkeypatch.setattr("rvae_mri.scoring.subject.baseline_steps", filtering)
    found = run(bench)
    assert [len(call.args[3]) for call in filtering.call_args_list] == [2, 2, 1, 1, 1, 1]
    chosen, expected = found["baselines"]["flair"], everyone["baselines"]["flair"]
    assert chosen["cube_voxels"] == expected["cube_voxels"]
    assert chosen["voxel_auprc"] == pytest.approx(expected["voxel_auprc"], abs=0.003)
    assert list(found["subjects"].items()) == list(everyone["subjects"].items())


def test_a_folder_of_nothing_but_maps_is_scored(pair):
    expected = run(pair)["voxel_auprc"]
    for path in pair.folder.root.rglob("*.*"):
        if not path.name.endswith(".nii.gz"):
            path.unlink()
    metrics = run(pair)
    assert (metrics["voxel_auprc"], metrics["held_out"]) == (expected, None)


def test_another_tools_map_on_the_wrong_grid_is_not_scored(pair):
    pair.folder.run_file.unlink()
    rewrite(pair.folder.map_file("b", "mask"), lambda data: data[1:])
    assert "not on the heatmap's grid" in run(pair)["failed"]["b"]


FAULTS = {
    "1_lesion.nii": lambda b: b.subjects[1].lesion_mask.path.write_bytes(b"junk"),
    "changed since detection": lambda b: rewrite(b.subjects[1].images["flair"].path, np.flip),
    "NaN or infinite": lambda b: rewrite(b.folder.map_file("b", "heatmap"), lambda data: data * np.nan),
    "no voxel was analysed": lambda b: rewrite(b.folder.map_file("b", "region"), np.zeros_like),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_file_fails_that_subjects_scoring_alone(pair, cause):
    FAULTS[cause](pair)
    metrics = run(pair)
    assert list(metrics["subjects"]) == ["a"]
    assert cause in metrics["failed"]["b"]
    row = pair.rows()[1]
    assert (row["status"], row["dice"]) == ("ok", "")
    assert cause in row["message"]


def test_subjects_without_a_mask_or_a_current_result_are_named(pair):
    pair.subjects.append(replace(pair.add("c"), id="d"))
    pair.subjects[2] = replace(pair.subjects[2], lesion_mask=None)
    pair.folder.record_file("b").unlink()
    metrics = run(pair)
    assert (list(metrics["subjects"]), list(metrics["not_scored"])) == (["a"], ["b", "c", "d"])
    assert "3 subjects could not be scored" in pair.page()


def test_a_cohort_without_lesions_has_undefined_voxel_metrics(bench):
    bench.add("healthy", radius=0)
    metrics = run(bench)
    assert [metrics[name] for name in ("voxel_auroc", "voxel_auprc", "best_dice")] == [None] * 3
    assert "undefined" in bench.page()


def test_lesion_outside_the_region_gets_a_note(pair):
    rewrite(pair.folder.map_file("b", "region"), lambda data: data * (np.arange(12) < 6))
    assert "outside the analysed voxels" in run(pair)["notes"][0]


def test_a_baseline_is_given_only_if_it_covers_every_subject(pair):
    pair.subjects = [replace(s, images=s.images | {"dwi": s.images["flair"]}) for s in pair.subjects]
    assert list(run(pair)["baselines"]) == ["flair", "dwi"]
    pair.subjects[1].images["dwi"] = Source(pair.root / "absent.nii")
    metrics = run(pair)
    assert (list(metrics["baselines"]), metrics["subject_count"]) == (["flair"], 2)
    assert "no DWI baseline" in metrics["notes"][0]


@pytest.mark.parametrize("drawn_on_dwi", [True, False])
def test_a_mask_moves_with_the_contrast_that_it_was_drawn_on(bench, drawn_on_dwi):
    motion = nibabel.affines.from_matvec(np.eye(3), [12, -6, 0])
    subject = bench.add("a", motions={"dwi": motion.tolist()})
    expected = run(bench)
    subject.images["dwi"] = Source(bench.root / "dwi.nii")
    copies = [(subject.images["flair"], subject.images["dwi"])] + [(subject.lesion_mask,) * 2] * drawn_on_dwi
    for source, target in copies:
        volume = read_volume(source)
        write_volume(target.path, Volume(volume.data, np.linalg.solve(motion, volume.affine)))
    metrics = run(bench)
    assert metrics["subjects"] == expected["subjects"]
    assert metrics["baselines"]["dwi"]["voxel_auprc"] == expected["baselines"]["flair"]["voxel_auprc"]


def test_old_metrics_do_not_outlive_a_failed_evaluation(pair):
    run(pair)
    for subject in pair.study:
        subject.lesion_mask.path.write_bytes(b"")
    with pytest.raises(StudyError, match="No subject could be scored"):
        run(pair)
    assert not {"metrics.json", "roc.png", "a_view-truth.js"} & {p.name for p in pair.root.rglob("*")}
    assert "AUPRC" not in pair.page()


def test_metrics_of_other_results_are_dropped(pair):
    run(pair)
    old = pair.folder.metrics_file.read_bytes()
    pair.add("c")
    assert not pair.folder.metrics_file.exists()
    pair.folder.metrics_file.write_bytes(old)
    write_summary(pair.folder.root)
    assert "dice" not in pair.rows()[0]
    assert not pair.folder.metrics_file.exists()


def test_the_wrong_folder_is_refused_and_left_alone(pair):
    with pytest.raises(RvaeError, match="has no result for any subject"):
        evaluate(pair.study, pair.root / "typo")
    assert not (pair.root / "typo").exists()


def test_an_unforeseen_error_costs_one_subject_its_score(pair, monkeypatch):
    def read(source, grid):
        if source == pair.study["a"].lesion_mask:
            raise MemoryError("too large")
        return read_lesion_mask(source, grid)

    monkeypatch.setattr("rvae_mri.scoring.subject.read_lesion_mask", read)
    metrics = run(pair)
    assert (metrics["failed"], list(metrics["subjects"])) == ({"a": "MemoryError: too large"}, ["b"])
