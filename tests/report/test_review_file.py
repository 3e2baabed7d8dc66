import pytest

from rvae_mri.errors import StudyError
from rvae_mri.study.review import Review, read_reviews, unmatched_note


@pytest.mark.parametrize(
    "text",
    [
        "subject,decision,comment\n007,accept,\nb,reject,=é\n",
        "\ufeffsep=;\r\nSubject; Decision ;Comments;\r\n007;Accepted\r\n;;\r\nb ; REJECT;'=é;\r\n",
        "comment\tdecision\tsubject\n\taccept\t007\n\treject\tb\n=é\t\tb\n2 in all\t\t\n",
    ],
)
def test_ordinary_files_read_alike(tmp_path, text):
    (tmp_path / "review.csv").write_bytes(text.encode())
    assert read_reviews(tmp_path / "review.csv") == {"007": Review("accept"), "b": Review("reject", "=é")}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"subject,decision\na,maybe\n,reject\n", r"(?s)line 2: .*'maybe'.*line 3: the subject cell"),
        (b"subject,decision\na,accept\na,reject\n", "both accepted and rejected"),
        (b'subject,decision,comment\na,accept,"oh\nb,reject,\n', "line 2, has a quote"),
        (b"subject,decision,comment\na,accept,one,two\n", "4 cells under 3"),
        (b"subject,verdict\na,reject\n", "no header row"),
        (b"subject,decision,Decision\n", "more than one column"),
        (b"subject,decision\n\xe9,reject\n", "not UTF-8"),
    ],
)
def test_a_faulty_file_gets_its_cause(tmp_path, content, cause):
    (tmp_path / "review.csv").write_bytes(content)
    with pytest.raises(StudyError, match=cause):
        read_reviews(tmp_path / "review.csv")


def test_no_file_is_no_decisions_but_a_dead_link_is_an_error(tmp_path):
    assert read_reviews(tmp_path / "review.csv") == {}
    (tmp_path / "review.csv").symlink_to(tmp_path / "gone")
    with pytest.raises(StudyError, match="cannot be read"):
        read_reviews(tmp_path / "review.csv")


def test_rows_that_match_no_subject_are_named():
    assert unmatched_note({"007": Review("reject")}, ["007", "b"]) == ""
    assert "nearest id to 7 is 007" in unmatched_note({"7": Review("reject")}, ["007", "b"])
