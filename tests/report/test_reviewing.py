"""The report in Chromium, from `file://`, by keys and clicks."""

import csv
import shlex
import shutil

import pytest
from PIL import Image

from rvae_mri.report.content import Files, Row
from rvae_mri.report.layers import write_lesions, write_outline, write_scan
from rvae_mri.study.cells import safe_cell
from rvae_mri.study.review import Review, read_reviews
from tests.report.pictured import head, report
from tests.workflows.support import cli, table

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(BROWSER is None, reason="Chromium is not installed")
ODD = "=é <img src=x onerror=\"document.title='run'\"> #?%41 $(x), {{7*7}}"


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=BROWSER, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


@pytest.fixture
def rows(tmp_path):
    """By doubt: ODD, which has pictures, then s10 and s9."""
    maps, stem = head(), f"subjects/{ODD}/{ODD}"
    names = [f"{stem}_{kind}.js" for kind in ("scan", "lesions", "truth", "correction")]
    write_scan(tmp_path / names[0], maps["scan"], maps["region"], maps["reconstruction"])
    write_lesions(tmp_path / names[1], maps, 0.5)
    write_outline(tmp_path / names[2], maps["truth"])
    write_outline(tmp_path / names[3], maps["mask"].holding(maps["kinds"].data == 1))
    files = Files(f"{ODD}/flair.nii", f"{stem}_mask.nii.gz", *names)
    return [
        Row("s9", flags=("thick slices (5 mm)",), numbers={"doubt": 0.1, "dice": 0.7}),
        Row("s10", flags=("thick slices (6 mm)", ODD), numbers={"doubt": 0.5, "dice": float("nan")}),
        Row(ODD, flags=("thick slices",), numbers={"doubt": 0.9, "dice": 0.2}, edited=True, files=files),
        Row("u", "failed", f"</script>{ODD}"),
    ]


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def saved(page, folder):
    with page.expect_download() as download:
        press(page, "s")
    download.value.save_as(folder / download.value.suggested_filename)
    return read_reviews(folder / "review.csv")


def outlines(page):
    """Where on the screen each outline that is drawn lies."""
    drawn = page.locator(".outline:not([d=''])").all()
    return {path.get_attribute("class").split()[1]: path.bounding_box() for path in drawn}


def test_from_opening_to_a_saved_file(page, rows, tmp_path):
    earlier = {"gone": Review("reject", "withdrew", {"rater": "AB"}), "s9": Review("accept", "-1.5")}
    page.goto(report(tmp_path, rows, reviews=earlier).as_uri())
    expect(page.locator("#subjects .review").nth(4)).to_have_text("accepted-1.5")
    press(page, "n", "r", "c")
    page.keyboard.type('@nurse: "a, r"')
    press(page, "Shift+Enter", "x")
    page.reload()
    expect(page.locator("#comment")).to_have_value('@nurse: "a, r"\nx')
    press(page, "n")
    expect(page.locator("#name")).to_have_text("s10")
    press(page, "r", "u", "a", "n")
    expect(page.locator("#viewer")).to_be_hidden()
    expect(page.locator("#subjects td.review").nth(2)).to_have_text("accepted")
    assert saved(page, tmp_path) == {
        ODD: Review("reject", '@nurse: "a, r"\nx', {"rater": ""}),
        "s10": Review("accept", "", {"rater": ""}),
        "s9": Review("accept", "-1.5", {"rater": ""}),
        "gone": earlier["gone"],
    }
    with (tmp_path / "review.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert cells > set(map(safe_cell, (ODD, '@nurse: "a, r"\nx', "-1.5")))
    assert page.title() == "Lesion report"


def test_decisions_made_on_an_output_folders_page_reach_its_tables(page, bench):
    for name, doubt in (("a", 0.2), ("b", 0.7)):
        bench.add(name, doubt=doubt)
    out = bench.folder.root
    cli("evaluate", bench.manifest(), out)
    page.goto(bench.folder.report_file.as_uri())
    press(page, "n")
    expect(page.locator(".outline.truth")).not_to_have_attribute("d", "")
    press(page, "r", "c")
    page.keyboard.type("motion, severe")
    press(page, "Enter", "n", "a")
    saved(page, out)
    cli("report", out)
    decided = [(row["review"], row["review_comment"]) for row in table(out / "subjects.csv")]
    assert decided == [("accept", ""), ("reject", "motion, severe")]
    page.evaluate("localStorage.clear()")
    page.reload()
    expect(page.locator("main .tally")).to_contain_text("1 rejected")


def test_slices_scroll_and_outlines_lie_where_the_lesions_are(page, rows, tmp_path):
    page.goto(report(tmp_path, rows).as_uri())
    page.locator("#subjects a", has_text="=é").click()
    expect(page.locator("#legend label")).to_have_count(5)
    drawn = outlines(page)
    assert drawn.keys() == {"brain", "bright", "dark", "correction"}
    assert drawn["bright"]["x"] < drawn["dark"]["x"]
    assert drawn["bright"]["y"] < drawn["dark"]["y"]
    press(page, "o")
    assert outlines(page) == {}
    page.screenshot(path=tmp_path / "lesion.png", clip=drawn["bright"])
    assert Image.open(tmp_path / "lesion.png").convert("L").resize((1, 1)).getpixel((0, 0)) > 200
    press(page, "o", "ArrowUp")
    assert outlines(page).keys() == {"brain", "bright", "correction"}
    press(page, "l")
    assert outlines(page).keys() == {"brain", "truth"}
    page.mouse.move(400, 300)
    page.mouse.wheel(0, 100)
    expect(page.locator(".outline.truth")).to_have_attribute("d", "")
    width = outlines(page)["brain"]["width"]
    press(page, "z", "3")
    assert outlines(page)["brain"]["width"] > 2.5 * width
    assert page.locator("#layer-heatmap [display=inline]").count() == 1
    assert page.locator("#layer-scan [display=inline]").count() == 0


def test_the_table_sorts_and_shows_a_shared_flag_once(page, rows, tmp_path):
    page.goto(report(tmp_path, rows).as_uri())
    ids = page.locator("#subjects a")
    expect(ids).to_have_text(["u", ODD, "s10", "s9"])
    assert page.locator("main").inner_text().count("thick slices") == 1
    assert "2 ok, 1 flagged, 1 failed" in page.locator("main").inner_text()
    for order in ([ODD, "s9", "u", "s10"], ["s9", ODD, "u", "s10"]):
        page.get_by_role("button", name="Dice").click()
        expect(ids).to_have_text(order)


def test_subjects_that_are_passed_over_come_round_again(page, rows, tmp_path):
    page.goto(report(tmp_path, rows).as_uri())
    for name in (ODD, "s10", "s9", ODD):
        press(page, "n")
        expect(page.locator("#name")).to_contain_text(name)


def test_decisions_stay_with_their_own_study_and_report(page, rows, tmp_path):
    page.goto(report(tmp_path, rows).as_uri())
    press(page, "n", "r")
    for folder, key, rejected in (
        (tmp_path / "b", "study", 0),
        (tmp_path, "other", 0),
        (tmp_path, "study", 1),
    ):
        page.goto("about:blank")
        page.goto(report(folder, rows, key).as_uri())
        expect(page.locator("main .tally")).to_contain_text(f"{rejected} rejected")


def test_the_later_of_the_file_and_the_browser_wins(page, rows, tmp_path):
    page.goto(report(tmp_path, rows).as_uri())
    press(page, "n", "a", "n", "a")
    first = saved(page, tmp_path)
    press(page, "r")
    saved(page, tmp_path / "downloads")
    press(page, "n", "a")
    report(tmp_path, rows, reviews=first | {ODD: Review("reject", "by hand"), "s9": Review("reject")})
    page.reload()
    expected = {ODD: Review("reject", "by hand"), "s10": Review("reject"), "s9": Review("accept")}
    assert saved(page, tmp_path) == expected


def test_a_browser_that_keeps_nothing_says_so_and_still_saves(page, rows, tmp_path):
    page.add_init_script("Storage.prototype.setItem = () => { throw new Error('full'); }")
    page.goto(report(tmp_path, rows).as_uri())
    press(page, "n", "a")
    expect(page.locator("#viewer .kept")).to_contain_text("keeps nothing")
    assert saved(page, tmp_path) == {ODD: Review("accept")}


def test_the_commands_name_the_files_whatever_they_are_called(page, rows, tmp_path):
    page.goto(report(tmp_path, rows).as_uri())
    press(page, "n")
    page.locator("#open summary").click()
    page.locator("#study").press_sequentially("-Ann's scans/")
    scan, mask = f"./-Ann's scans/{ODD}/flair.nii", rows[2].files.mask
    assert shlex.split(page.locator("#itksnap").inner_text()) == ["itksnap", "-g", scan, "-s", mask]
    assert shlex.split(page.locator("#fsleyes").inner_text())[:3] == ["fsleyes", scan, mask]


def test_without_the_subjects_folder_it_says_so_and_still_saves(page, rows, tmp_path):
    shutil.rmtree(tmp_path / "subjects")
    page.goto(report(tmp_path, rows).as_uri())
    press(page, "n")
    expect(page.locator("#absent")).to_contain_text("Keep the subjects folder beside this report")
    press(page, "ArrowUp", "o", "z", "a")
    assert saved(page, tmp_path) == {ODD: Review("accept")}


def test_a_scan_whose_lesions_cannot_be_read_does_not_pass_for_healthy(page, rows, tmp_path):
    (tmp_path / rows[2].files.lesion_layers).write_text("")
    page.goto(report(tmp_path, rows).as_uri())
    press(page, "n")
    expect(page.locator("#absent")).to_contain_text("Outlines are left out")


def test_a_subject_with_only_a_still_picture_shows_it(page, tmp_path):
    Image.new("RGB", (864, 688)).save(tmp_path / "a_preview.jpg")
    page.goto(report(tmp_path, [Row(n, files=Files(preview="a_preview.jpg")) for n in "ab"]).as_uri())
    for _ in "ab":
        press(page, "n")
        expect(page.locator("#still")).to_be_visible()
