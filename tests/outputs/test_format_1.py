"""The archive holds a synthetic study at 6 mm, and version 0.1.0's run on it, less the cache and the page."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import rvae_mri
from tests.workflows.support import cli, contents, maps, mask_file, paint, read_map, statuses, table, volumes

VOLUMES_ML = {"a": "25.92", "b": "21.384", "c": "20.088"}
TRAINED_WITH = [
    *("--steps=300", "--set=batch_size=4", "--set=width=4", "--set=patch_size=32"),
    *("--set=learning_rate=0.02", "--set=warmup_steps=0", "--config=cpu"),
    *(
        "--set=anatomy=false",
        "--set=ragged=false",
        "--set=guided=false",
        "--set=bias=heads",
        "--set=patches=12288",
    ),
]


@pytest.fixture(autouse=True)
def unpacked(tmp_path):
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")


@pytest.fixture
def study(tmp_path):
    return tmp_path / "study"


@pytest.mark.parametrize("command", ["report", "detect", "run"])
def test_it_opens_whole_and_nothing_is_deleted_or_made_again(study, out, network_runs, command):
    before, model = contents(out), contents(out / "model")
    words = {
        "report": [out],
        "detect": [study, out, "--model", out / "model"],
        "run": [study, out, *TRAINED_WITH],
    }
    for _ in range(2):
        cli(command, *words[command])
    assert volumes(out) == VOLUMES_ML and all(row["dice"] for row in table(out / "subjects.csv"))
    old = {name: key for name, key in maps(out).items() if not name.endswith("_zones.nii.gz")}
    assert before.keys() <= contents(out).keys() and old.items() <= before.items()
    assert (contents(out / "model"), network_runs) == (model, [])


def test_its_model_gives_the_same_maps(study, out, tmp_path, monkeypatch):
    for probe in ("_is_avx512_bf16_supported", "_is_amx_tile_supported"):  # The archive's maps are float32's.
        monkeypatch.setattr(f"torch.cpu.{probe}", lambda: False)
    rvae_mri.Detector.load(out / "model", "cpu").save(tmp_path / "format-2")
    for model in (out / "model", tmp_path / "format-2"):
        fresh = tmp_path / f"by-{model.name}"
        cli("detect", study, fresh, "--model", model)
        assert volumes(fresh) == VOLUMES_ML
        assert {row["trained_on"] for row in table(fresh / "subjects.csv")} == {"true"}
        for name in ("heatmap", "reconstruction", "region"):
            np.testing.assert_allclose(read_map(fresh, "a", name), read_map(out, "a", name), 1e-4, 1e-4)


def test_a_mask_edited_under_it_is_recognised(study, out):
    edit = paint(mask_file(out, "b"))
    cli("detect", study, out, "--model", out / "model", "--threshold", 0.2)
    assert {path.name: path.read_bytes() for path in out.glob("**/*edited*")} == {
        "b_mask_edited.nii.gz": edit
    }


def test_a_correction_counts_once_the_anatomy_is_there(study, out, network_runs):
    paint(mask_file(out, "b"))
    assert "Detect it again" in cli("report", out)
    assert volumes(out) == VOLUMES_ML and "b_preview.jpg" in (out / "report.html").read_text()
    cli("detect", study, out, "--model", out / "model")
    assert float(volumes(out)["b"]) == pytest.approx(float(VOLUMES_ML["b"]) + 8 * 0.216)
    assert "b_view-scan.js" in (out / "report.html").read_text() and network_runs == []


def test_its_threshold_is_remembered(study, out):
    run = json.loads((out / "run.json").read_text())
    (out / "run.json").write_text(json.dumps(run | {"threshold": 0.5}))  # As after `--threshold 0.3`.
    cli("detect", study, out, "--model", out / "model")
    assert json.loads((out / "run.json").read_text())["options"][0] == 0.3


def test_its_results_are_defended(study, out):
    before = contents(out)
    assert "training.steps is 300 there" in cli("run", study, out, status=2)
    for old, new in ("at", "ba", "cb", "tc"):
        (study / old).rename(study / new)
    assert "--overwrite" in cli("detect", study, out, "--model", out / "model", status=2)
    assert contents(out) == before and set(statuses(out).values()) == {"ok"}
