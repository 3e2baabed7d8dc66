import csv
from dataclasses import replace

import pytest

from rvae_mri.errors import StudyError
from rvae_mri.study import Source, load_study, write_manifest
from rvae_mri.study.cells import plain_cell, safe_cell

CLEAN = "subject,flair,t1,lesion_mask,Age\n007,a/f.nii,a/t.nii,a/m.nii,61\nRené,é b/f.nii,é b/t.nii,,\n"
SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "letter case": CLEAN.replace("subject,flair,t1,lesion_mask", "Subject,FLAIR,T1w,Lesion Mask"),
    "spaces": CLEAN.replace(",", " , "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
    "title": "Our study; March, 2024\n\n" + CLEAN,
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "units row": CLEAN.replace("Age\n", "Age\n,,,,years\n"),
    "short rows": CLEAN.replace(",,\n", "\n"),
    "NA": CLEAN.replace(",,\n", ",NA,\n"),
    "backslashes": CLEAN.replace("/", "\\"),
}


@pytest.fixture
def load(tmp_path, layout):
    layout("a/f.nii", "a.nii", "4d.nii", root=".")

    def load(text, encoding="utf-8"):
        (tmp_path / "study.csv").write_bytes(text.encode(encoding))
        return load_study(tmp_path / "study.csv")

    return load


def test_a_clean_manifest(load, tmp_path):
    study = load(CLEAN)
    assert [subject.id for subject in study] == ["007", "René"] and study.contrasts == ("flair", "t1")
    assert study["007"].images["t1"] == Source(tmp_path / "a/t.nii")
    assert study["007"].columns == {"Age": "61"} and study["René"].lesion_mask is None


@pytest.mark.parametrize("way", SAVED)
def test_any_ordinary_way_of_saving_gives_the_same_study(load, way):
    assert load(SAVED[way]) == load(CLEAN)


@pytest.mark.parametrize(
    ("kind", "delimiter", "encoding"),
    [("CSV", ",", "cp1252"), ("CSV", ";", "mac-roman"), ("Unicode Text", "\t", "utf-16")],
)
def test_excels_other_encodings_are_named(load, kind, delimiter, encoding):
    with pytest.raises(StudyError, match=f'not UTF-8.*"{kind}".*Save it as "CSV UTF-8"'):
        load(CLEAN.replace(",", delimiter).replace("\n", "\r\n"), encoding)


def test_excels_plain_csv_without_accents_gives_the_same_study(load):
    text = CLEAN.replace("é", "e")
    assert load(text.replace("\n", "\r\n"), "cp1252") == load(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("id,flair\n1,a.nii", "column subject.*'id,flair'"),
        ("subject,flair\n", "no subjects"),
        ("subject,flair\n1,\n", "No subject has a scan"),
        ("subject,t1,T1w\n1,a.nii,b.nii", "more than one column is t1"),
        ("subject,flair\n,a.nii\n2,b,c.nii", "(?s)line 2: the subject cell is empty.*line 3: 3 cells"),
        ("subject,flair\n1,disk/a.nii\n2,disk/b.nii", "None of the scans.*disk mounted"),
        ("subject,flair\np,a.nii\0", "NUL"),
        ("subject,flair\np,a.nii\nP,b.nii", "line 2 and line 3"),
        ('subject,flair\n1,"a.nii\n2,b.nii', "quote that is not closed"),
        ('subject,flair,note\n1,a.nii,"left\n2,b.nii,right', "quote that is not closed"),
    ],
)
def test_a_faulty_manifest_is_explained(load, text, message):
    with pytest.raises(StudyError, match=message):
        load(text)


def test_images_under_an_unknown_heading_are_pointed_out(load):
    assert "'truth' are not used" in load("subject,flair,truth\n1,a.nii,b.nii").notes[1]


@pytest.mark.parametrize("name", ["../x", "..", "/etc/x", "a\\b", "é" * 300])
def test_an_id_is_one_visible_path_component(load, tmp_path, name):
    (subject,) = load(f"subject,flair\n{name},a.nii")
    folder = tmp_path / subject.id / f"{subject.id}_reconstruction.nii.gz"
    folder.mkdir(parents=True)
    assert folder.resolve().parent.parent == tmp_path and not subject.id.startswith(".")
    assert "Renamed" in subject.notes[0]


@pytest.mark.parametrize("place", ["again.csv", "elsewhere/again.csv"])
def test_a_written_manifest_gives_the_same_study(load, tmp_path, place):
    study = load(
        "subject,flair,t1,lesion_mask,brain_mask,person,session,site,=note\n"
        "007,4d.nii#channel=0,4d.nii#channel=3,m.nii#ignore=2#ignore=5,b.nii,p,01,A,"
        '"two\nlines, ""quoted"""\n'
        "=1+1,-f.nii,dicom#series=4,,,p,02,,-3\n"
        "<b>x,a#1.nii,./NA,,,,,,@home\n"
    )
    assert study[0].images["t1"] == Source(tmp_path / "4d.nii", channel=3)
    assert study[0].lesion_mask.ignore == (2, 5) and study["=1+1"].images["t1"].series == 4
    write_manifest(study, tmp_path / place)
    assert load_study(tmp_path / place).subjects == study.subjects
    with (tmp_path / place).open(encoding="utf-8-sig", newline="") as file:
        assert [cell for row in csv.reader(file) for cell in row if cell.startswith(tuple("=+-@"))] == ["-3"]


def test_a_discovered_study_goes_back_in(layout, tmp_path):
    study = load_study(layout("site1/{007,=1+1}/ses-1/{pre/FLAIR,pre/T1,wmh}.nii", "site2/x/T1.nii"))
    write_manifest(study, tmp_path / "study.csv")
    again = load_study(tmp_path / "study.csv")
    assert again.contrasts == study.contrasts
    assert list(again) == [replace(subject, notes=()) for subject in study]


def test_an_undecided_contrast_is_not_dropped_on_the_way_back_in(layout, tmp_path):
    write_manifest(load_study(layout("p/{ax_flair,sag_flair,t1}.nii")), tmp_path / "study.csv")
    again = load_study(tmp_path / "study.csv")
    assert again.contrasts == ("flair", "t1") and "? for flair" in again[0].problems[0]


@pytest.mark.parametrize("text", ["=1+1", "+x", "-2+3", "@x", "\t=1", " =1", "'=1"])
def test_a_formula_stays_text(text):
    assert safe_cell(text) == f"'{text}" and plain_cell(safe_cell(text)) == text


@pytest.mark.parametrize("text", ["", "007", "-1.5", "-1e-05", "'t Hart", "a=b"])
def test_other_cells_are_left_alone(text):
    assert safe_cell(text) == plain_cell(text) == text
