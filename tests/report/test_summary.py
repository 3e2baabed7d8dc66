import shutil
from concurrent.futures import ThreadPoolExecutor

import nibabel
import pytest

from rvae_mri.errors import RvaeError
from rvae_mri.outputs.records import Stamp, SubjectRecord
from rvae_mri.outputs.replacing import remove
from rvae_mri.outputs.summary import write_summary


def test_tables_agree_with_the_mask(bench):
    bench.add("007", flags=("thick slices",), columns={"age": "-3", "status": "patient"})
    bench.fail("gone", "No FLAIR.")
    write_summary(bench.folder.root)
    (ok, failed), lesions = bench.rows(), bench.rows("lesions.csv")
    volume_ml = nibabel.load(bench.folder.map_file("007", "mask")).get_fdata().sum() * 0.288
    assert float(ok["lesion_volume_ml"]) == pytest.approx(volume_ml)
    assert sum(float(lesion["volume_ml"]) for lesion in lesions) == pytest.approx(volume_ml)
    assert int(ok["lesion_count"]) == len(lesions)
    assert (lesions[0]["subject"], lesions[0]["side"]) == ("007", "right")
    assert float(lesions[0]["x_mm"]) == pytest.approx(-36, abs=4)
    assert [ok[name] for name in ("status", "manifest_status", "age")] == ["ok", "patient", "-3"]
    assert [failed[name] for name in ("status", "message", "lesion_volume_ml")] == ["failed", "No FLAIR.", ""]


def test_a_flag_that_all_share_is_a_note_unless_it_is_on_the_model(bench):
    bench.add("a", flags=("thick slices (5 mm)", "undertrained model"))
    bench.add("b", flags=("thick slices (6 mm)", "poor registration (t1)", "undertrained model"))
    write_summary(bench.folder.root)
    assert [row["flags"] for row in bench.rows()] == [
        "undertrained model",
        "poor registration (t1); undertrained model",
    ]
    assert "thick slices (5 mm)" in bench.rows()[0]["notes"]


@pytest.mark.parametrize("flag", ["orientation unknown (flair)", "orientation doubtful"])
def test_a_scan_that_does_not_tell_left_from_right_has_no_sides(bench, flag):
    bench.add("a", flags=(flag,))
    write_summary(bench.folder.root)
    assert {row["side"] for name in ("lesions.csv", "regions.csv") for row in bench.rows(name)} == {""}
    assert '"sided":false' in bench.page()


def test_formulas_stay_text(bench):
    bench.add("=1+1", columns={"@head": "+SUM(A1)"})
    write_summary(bench.folder.root)
    assert (bench.rows()[0]["subject"], bench.rows()[0]["'@head"]) == ("'=1+1", "'+SUM(A1)")
    assert bench.rows("lesions.csv")[0]["subject"] == "'=1+1"


def test_a_path_that_is_not_utf8_can_be_named_in_a_message(bench):
    bench.fail("a", "M\udcfcller.nii is empty.")
    write_summary(bench.folder.root)
    assert bench.rows()[0]["message"] == "M?ller.nii is empty."


STALE = {
    "another model": lambda b: b.folder.write_run(b.run.model_copy(update={"model": "second"})),
    "no record": lambda b: b.folder.record_file("a").unlink(),
    "cut record": lambda b: b.folder.record_file("a").write_text('{"subject": "a", "sta'),
    "lost map": lambda b: b.folder.map_file("a", "heatmap").unlink(),
}


@pytest.mark.parametrize("how", STALE)
def test_a_stale_or_partial_result_is_a_failed_row(bench, how):
    bench.add("a")
    STALE[how](bench)
    write_summary(bench.folder.root)
    assert [(row["status"], row["lesion_count"]) for row in bench.rows()] == [("failed", "")]
    assert bench.rows("lesions.csv") == []
    assert "a_view-scan.js" not in bench.page()


def test_a_moved_folder_needs_nothing_else(bench):
    bench.add("a").images["flair"].path.unlink()
    moved = shutil.move(bench.folder.root, bench.root / "elsewhere")
    write_summary(moved)
    page = (moved / "report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("a_view-scan.js", "9.8.7", "larsen", "20 central axial slices"))


@pytest.mark.parametrize(("threshold", "words"), [(0.3, "chosen without labels"), (0.5, "set by the user")])
def test_the_methods_say_where_the_threshold_came_from(bench, threshold, words):
    bench.add("a", threshold=threshold)
    write_summary(bench.folder.root)
    assert words in bench.page()


def test_writers_side_by_side_lose_nothing(bench):
    def shard(index):
        bench.fail(f"s{index}", "No FLAIR.")
        write_summary(bench.folder.root)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(shard, range(6)))
    assert len(bench.rows()) == 6


def test_removing_a_subject_keeps_the_users_files(bench):
    bench.add("a")
    files = {path.name: Stamp.of(path) for path in bench.folder.subject_folder("a").glob("*[sz]")}
    bench.folder.write_record(bench.folder.read_record("a").changed(files=files))
    mine = bench.folder.subject_folder("a") / "a_mask_edited.nii.gz"
    mine.touch()
    remove(bench.folder, "a")
    assert list(mine.parent.iterdir()) == [mine]
    assert write_summary(bench.folder.root) == []


def test_a_record_reads_back_equal(bench):
    bench.add("a", measures={"brain_ml": 1 / 3})
    record = bench.folder.read_record("a")
    assert isinstance(record, SubjectRecord) and record.lesions
    bench.folder.write_record(record)
    assert bench.folder.records() == [record]


def test_a_folder_that_is_not_ours_is_refused(tmp_path):
    with pytest.raises(RvaeError, match="Give the output folder"):
        write_summary(tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("widths", "filtered"), [([1, 1, 1], False), ([3, 3, 1], True)])
def test_the_methods_claim_a_filter_only_if_there_was_one(bench, widths, filtered):
    run = bench.folder.read_run()
    settings = run.settings | {"scoring": {"median_voxels": widths}}
    bench.folder.write_run(run.model_copy(update={"settings": settings}))
    bench.add("a")
    write_summary(bench.folder.root)
    assert ("median filter" in bench.folder.report_file.read_text()) == filtered


@pytest.mark.parametrize("kind", ["multiscale", "larsen"])
def test_the_methods_call_only_the_multiscale_filter_separable(bench, kind):
    run = bench.folder.read_run()
    settings = run.settings | {"network": {"kind": kind}, "scoring": {"median_voxels": [3, 3, 1]}}
    bench.folder.write_run(run.model_copy(update={"settings": settings}))
    bench.add("a")
    write_summary(bench.folder.root)
    text = bench.folder.report_file.read_text()
    assert "median filter" in text and ("separable" in text) == (kind == "multiscale")
