import html
import json
import os
import re
import shutil
import subprocess

import pytest

from rvae_mri.workflows.evaluate import evaluate

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
OFFLINE = "--disable-quic --disable-background-networking --disable-component-update --disable-sync"
MARKUP = "<img src=x onerror=\"document.title='run'\">&amp;{{7*7}}"

# Appended to the page: uses it as a reader would, and leaves what it saw in the document.
READER = """<script>
const column = (n) => [...document.querySelector("#subjects tbody").rows].map((r) => r.cells[n].textContent);
const click = (name) => [...document.querySelectorAll("button")].find((b) => b.textContent == name).click();
const seen = { opened: column(0) };
click("True (ml)"); seen.ascending = column(0);
click("True (ml)"); seen.descending = column(0);
click("Subject"); seen.byName = column(0);
const links = [...document.querySelectorAll("#subjects a")];
seen.linked = links.map((a) => document.querySelector(a.hash + " h3").textContent);
for (const image of document.images) image.loading = "eager";
addEventListener("load", () => {
  seen.drawn = [...document.images].map((image) => image.naturalWidth > 0);
  seen.title = document.title;
  document.body.textContent = JSON.stringify(seen);
});
</script>"""


@pytest.fixture
def reported(bench):
    bench.add("s10", radius=2)
    bench.add("s9", radius=5)
    bench.add(MARKUP, radius=1)
    bench.add("t", radius=3, flags=(MARKUP,), notes=(MARKUP,))
    bench.fail("u", MARKUP)
    evaluate(bench.study, bench.folder.root)
    return bench


def test_the_page_refers_to_nothing_outside_itself(reported):
    targets = re.findall(r"""(?:src|href)=["']([^"']*)""", reported.page())
    assert len(targets) > 10
    assert all(target.startswith(("#", "data:")) for target in targets)
    assert MARKUP not in reported.page()


@pytest.mark.skipif(BROWSER is None, reason="Chromium is not installed")
def test_in_a_browser(reported, tmp_path):
    page = tmp_path / "page.html"
    page.write_text(reported.page() + READER, encoding="utf-8")
    command = [BROWSER, "--headless", "--disable-gpu", "--no-first-run", *OFFLINE.split()]
    command += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom)[1]))
    assert seen["opened"][:2] == ["u", "t"]
    assert seen["ascending"] == [MARKUP, "s10", "t", "s9", "u"]
    assert seen["descending"] == ["s9", "t", "s10", MARKUP, "u"]
    assert seen["byName"] == seen["linked"] == [MARKUP, "s9", "s10", "t", "u"]
    assert seen["drawn"] == [True] * 5
    assert seen["title"] == "Lesion report"
