"""Run under torchrun, this file trains and writes whom its rank prepared, and the model's fingerprint."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch


def test_ranks_share_out_the_preparation_and_agree_on_the_model(cohort, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    subprocess.run([*launcher, "--nproc-per-node=2", __file__, cohort, tmp_path], check=True)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert (first["prepared"], second["prepared"]) == (["1", "3"], ["2"])
    assert first["model"] == second["model"]


if __name__ == "__main__":
    import rvae_mri
    from rvae_mri.prepare import pipeline

    study, out = rvae_mri.load_study(sys.argv[1])[:3], Path(sys.argv[2])
    with patch.object(pipeline, "store", wraps=pipeline.store) as store:
        tiny = {"width": 4, "batch_size": 2, "patch_size": 32, "steps": 2}
        detector = rvae_mri.train(study, "cpu", overrides=tiny, device="cpu", cache=out / "cache")
    prepared = sorted(call.args[1].subject.id for call in store.call_args_list)
    result = {"prepared": prepared, "model": detector.fingerprint}
    (out / f"{os.environ['RANK']}.json").write_text(json.dumps(result))
