import pytest

from rvae_mri.report.content import Evaluation, Files, Model, Row, Scores, shared_flags
from rvae_mri.report.document import NUMBERS
from rvae_mri.study.review import Review
from tests.report.pictured import report


def test_the_page_of_2000_subjects_is_under_5_mb(tmp_path):
    def row(name):
        paths = [f"subjects/{name}/{name}_{kind}.nii.gz" for kind in ["correction"] * 7]
        flags = ("thick slices (flair 5.0 mm, t1 5.0 mm, t2 5.0 mm)", "poor registration (t2)")
        notes = ("The brain was extracted from flair, which is not skull-stripped.",)
        numbers = dict.fromkeys(NUMBERS, 100 / 3)
        return Row(name, flags=flags, notes=notes, numbers=numbers, files=Files(*paths))

    rows = [row(f"hospital-north_sub-{number:05}_ses-followup") for number in range(2000)]
    reviews = {row.subject: Review("reject", "Too much motion in the FLAIR.") for row in rows}
    size = report(tmp_path, rows, reviews=reviews).stat().st_size
    assert 1e6 < size < 5e6


def test_a_flag_is_shared_whatever_its_details_but_not_by_one_subject():
    assert shared_flags([["thick (5 mm)", "odd"], ["thick (6 mm)"]]) == ["thick"]
    assert shared_flags([["thick (5 mm)"]]) == shared_flags([["thick"], []]) == []


@pytest.mark.parametrize("path", ["/home/ann/flair.nii", "C:/Users/ann/flair.nii"])
def test_an_absolute_path_is_refused(path):
    with pytest.raises(ValueError, match="absolute"):
        Files(scan=path)


def test_the_methods_name_each_step_that_was_taken(tmp_path):
    text = report(tmp_path, [Row("a", threshold=0.5)]).read_text()
    for words in (
        "brain extraction",
        "rigid registration",
        "A bias field",
        "ICBM152",
        "lesion probability",
        "fixed threshold",
    ):
        assert words in text
    text = report(tmp_path, [Row("a", threshold=0.2)], template_fit=False).read_text()
    assert "ICBM152" not in text
    assert "0.2, a threshold set by the user" in text


def test_the_evaluation_and_the_loss_curve_are_in_the_page(tmp_path):
    scores = Scores(3, [["", "rvae-mri"], ["Voxel AUPRC", "0.812"]])
    evaluation = Evaluation(scores, Scores(1, scores.table), left_out_count=1, curves_png=b"png")
    model = Model("f00", 0.5, {}, False, steps=(10, 20, 30), losses=(5.0, 2.0, -1.0))
    text = report(tmp_path, [Row("a")], evaluation=evaluation, model=model).read_text()
    assert text.count("<td>0.812</td>") == text.count("data:image/png") == 2
    assert "1 subject could not be scored" in text
