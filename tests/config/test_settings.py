from pathlib import Path

import pytest

from rvae_mri.config import PRESETS, fields, load_settings, parse_override
from rvae_mri.errors import SettingsError


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_survive_json(preset):
    settings = load_settings(preset)
    assert type(settings).model_validate_json(settings.model_dump_json()) == settings


def test_a_file_extends_a_preset_and_overrides_win(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_bytes('extends = "paper"\r\n[training]\r\nsteps = 7\r\nseed = 1\r\n'.encode("utf-8-sig"))
    settings = load_settings(file, {"seed": 2})
    assert (settings.network.kind, settings.training.steps, settings.training.seed) == ("larsen", 7, 2)


@pytest.mark.parametrize(
    ("text", "section", "name", "value"),
    [
        ("training.steps=12", "training", "steps", 12),
        ("beta = auto", "objective", "beta", "auto"),
        ("beta=1e-3", "objective", "beta", 0.001),
        ("contrasts=T2, flair", "preparation", "contrasts", ("flair", "t2")),
        ("spacing_mm=1,1,3", "preparation", "spacing_mm", (1, 1, 3)),
        ("planes=axial", "scoring", "planes", ("axial",)),
        ("outlier_weights=false", "lesions", "outlier_weights", False),
    ],
)
def test_overrides_as_typed(text, section, name, value):
    assert getattr(getattr(load_settings("cpu", dict([parse_override(text)])), section), name) == value


@pytest.mark.parametrize(
    ("preset", "changes", "message"),
    [
        ("cpu", {"training.stepz": 1}, "Did you mean training.steps"),
        ("cpu", {"steps": 0}, "training.steps = 0"),
        ("cpu", {"sigma": float("nan")}, "finite"),
        ("cpu", {"contrasts": "flair,ct"}, "unknown contrast ct"),
        ("cpu", {"median_voxels": [4, 3, 3]}, "odd"),
        ("cpu", {"network.kind": "larsen"}, "field_of_view"),
        ("cpu", {"grey_shares": (0.1, 0.1, 0.8)}, "above the one before"),
        ("paper", {"planes": "coronal"}, "axial slices only"),
        ("papr", {}, "neither a preset"),
    ],
)
def test_mistakes_are_named(preset, changes, message):
    with pytest.raises(SettingsError, match=message):
        load_settings(preset, changes)


def test_a_broken_file_is_named(tmp_path):
    (tmp_path / "x.toml").write_text("steps: 3")
    with pytest.raises(SettingsError, match=r"x\.toml.*line 1"):
        load_settings(tmp_path / "x.toml")


def test_the_manual_lists_every_setting():
    page = (Path(__file__).parents[2] / "docs" / "settings.md").read_text(encoding="utf-8")
    assert [key for key, field in fields() if field.description and f"| `{key}` |" not in page] == []


@pytest.mark.parametrize("in_file", ["width = 8", "[network]\nwidth = 8"])
@pytest.mark.parametrize("key", ["width", "network.width"])
def test_an_override_beats_a_file_however_each_spells_the_key(tmp_path, in_file, key):
    (file := tmp_path / "mine.toml").write_text(f'extends = "cpu"\n{in_file}\n')
    assert (load_settings(file).network.width, load_settings(file, {key: 16}).network.width) == (8, 16)
