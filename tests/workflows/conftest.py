import functools
import hashlib
import multiprocessing
import pickle
import shutil

import pytest

from tests.workflows.support import TINY_OPTIONS, cli, plain_copy, table


@functools.cache  # Several test folders import the fixture, and each would otherwise make a run of its own.
def _finished(cohort):
    home = cohort.with_name("finished")
    cli("run", plain_copy(cohort, home / "study"), home / "out", *TINY_OPTIONS)
    # With empty masks, most comparisons of results would hold whatever the code did.
    assert all(float(row["dice"]) > 0.2 for row in table(home / "out/subjects.csv"))
    return home


_FITS = {}


@pytest.fixture(autouse=True)
def shared_fits(monkeypatch):
    """The template is fitted once to the same voxels: it is the slow part of each test, and has its own."""
    from rvae_mri.prepare import template_fit

    original = template_fit.fit_template

    def remembered(*arguments):
        key = hashlib.sha256(pickle.dumps(arguments)).digest()
        if key not in _FITS:
            _FITS[key] = pickle.dumps(original(*arguments))
        return pickle.loads(_FITS[key])

    monkeypatch.setattr(template_fit, "fit_template", remembered)


@pytest.fixture
def finished(cohort):
    """A folder with the subjects a, b and c in `study` and a run on them in `out`. It is shared."""
    return _finished(cohort)


@pytest.fixture
def model(finished):
    return finished / "out" / "model"


@pytest.fixture
def study(finished, tmp_path):
    """A copy of the finished run's study, to change."""
    return shutil.copytree(finished / "study", tmp_path / "study")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def done(finished, study, out):
    """A copy of the finished run's output, which has met its study's copy, to change."""
    shutil.copytree(finished / "out", out)
    cli("detect", study, out, "--model", out / "model")
    return out


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["rvae_mri.workflows.run", "rvae_mri.detector", "torch._dynamo"])
    return context


@pytest.fixture
def network_runs(monkeypatch):
    """The ids of the subjects that the network is run on."""
    from rvae_mri.detector import Detector

    seen, original = [], Detector.detect_prepared

    def watched(self, prepared, **options):
        seen.append(prepared.subject.id)
        return original(self, prepared, **options)

    monkeypatch.setattr(Detector, "detect_prepared", watched)
    return seen
