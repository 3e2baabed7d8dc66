import re
from pathlib import Path

from rvae_mri.config import override
from rvae_mri.detector import plan

PAGE = Path(__file__).parents[2] / "docs" / "python.md"


def test_the_examples_run(cohort, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    original = plan.make_plan
    monkeypatch.setattr(
        plan,
        "make_plan",
        lambda study, asked, **options: original(study, override(asked, {"steps": 2}), **options),
    )
    Path("study").symlink_to(cohort)
    names = {}
    for block in re.findall(
        r"^```python\n(.*?)^```", PAGE.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    ):
        exec(block, names)
    assert names["outcome"].done == ("1", "2", "3", "4")
    assert Path("heatmap.nii.gz").exists()
    assert Path("strict/metrics.json").exists()
