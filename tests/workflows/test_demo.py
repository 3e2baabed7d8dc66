import json

from tests.workflows.support import cli, statuses


def test_the_demo_makes_a_cohort_and_scores_it(out, monkeypatch):
    monkeypatch.setattr("rvae_mri.workflows.demo.SUBJECTS", 2)
    monkeypatch.setattr("rvae_mri.workflows.demo.SPACING_MM", 5.0)
    monkeypatch.setattr("rvae_mri.workflows.demo.STEPS", 3)
    assert "AUPRC" in cli("demo", out)
    assert statuses(out) == {"1": "ok", "2": "ok"}
    assert json.loads((out / "run.json").read_text())["settings"]["training"]["steps"] == 3
    assert "Up to date already: 2 of 2" in cli("demo", out)
