import json

import numpy as np
import pytest
import torch

from rvae_mri import Detector
from rvae_mri.errors import ModelError
from tests.detector.pinned import FORMAT_1


@pytest.fixture
def folder(detector, tmp_path):
    detector.save(tmp_path)
    return tmp_path


def edit(folder, change):
    card = json.loads((folder / "model.json").read_text())
    change(card)
    (folder / "model.json").write_text(json.dumps(card))


def test_a_saved_model_gives_the_same_maps(detector, folder, study):
    loaded = Detector.load(str(folder), "cpu")
    assert loaded.card.model_dump(mode="json") == detector.card.model_dump(mode="json")
    expected = detector.detect(study[0]).volumes
    assert expected["mask"].data.any() and loaded.method.network.usual.any()
    for name, volume in loaded.detect(study[0]).volumes.items():
        assert np.array_equal(volume.data, expected[name].data)
    assert sorted(file.suffix for file in folder.iterdir()) == [".json", ".safetensors"]


def test_saving_over_a_model_leaves_only_the_new_one(folder, quickly):
    (folder / "notes.txt").write_text("mine")
    other = quickly(seed=1)
    other.save(folder)
    assert Detector.load(folder, "cpu").fingerprint == other.fingerprint
    assert len(list(folder.iterdir())) == 3


def test_a_model_of_format_1_opens_and_predicts_what_it_did():
    released = Detector.load(FORMAT_1, "cpu")
    images = 1 + 0.5 * torch.arange(3 * 8 * 9 * 10.0).sin().view(3, 8, 9, 10)
    healthy, lesion = released.method.predictor(images, [0, 1, 2])
    assert healthy[:, 4, 4, 4].tolist() == pytest.approx([0.95806, 1.10761, 1.06474], abs=1e-4)
    assert (lesion[0, 4, 4, 4].item(), released.threshold) == pytest.approx((0.06529, 0.3), abs=1e-4)


def weights(folder):
    return next(folder.glob("*.safetensors"))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda f: edit(f, lambda card: card.update(format_version=99, settings=None)), "format 99.*Upgrade"),
        (lambda f: edit(f, lambda card: card.pop("threshold")), "damaged.*threshold"),
        (lambda f: edit(f, lambda card: card["settings"]["network"].update(width=9)), "do not describe"),
        (lambda f: edit(f, lambda card: card["settings"].pop("scoring")), "damaged.*auto"),
        (lambda f: (f / "model.json").write_text('{"format_ver'), "damaged"),
        (lambda f: (f / "model.json").write_text("[]"), "damaged"),
        (lambda f: (f / "model.json").unlink(), "holds no model.json"),
        (lambda f: weights(f).unlink(), "whole folder"),
        (lambda f: weights(f).write_bytes(weights(f).read_bytes()[:-1] + b"x"), "checksum"),
    ],
)
def test_a_newer_or_damaged_model_is_explained(folder, harm, message):
    harm(folder)
    with pytest.raises(ModelError, match=message):
        Detector.load(folder, "cpu")
