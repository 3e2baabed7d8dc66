import nibabel as nib
import numpy as np
import pytest

AFFINE = np.array([[2, 0, 0, -9], [0, 1.5, 0, -8], [0, 0, 3, -7], [0, 0, 0, 1.0]])


@pytest.fixture
def affine():
    return AFFINE.copy()


@pytest.fixture
def voxels():
    return np.random.default_rng(0).integers(1, 1000, (8, 10, 6)).astype(np.float32)


@pytest.fixture
def save(tmp_path):
    """Save an array as `name` below the test's folder."""

    def save(name, data, affine=AFFINE):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        nib.save(nib.Nifti1Image(data, affine), path)
        return path

    return save


@pytest.fixture
def layout(tmp_path):
    """Make a study folder of empty files, since discovery goes by names. `{a,b}` expands as in a shell."""

    def expand(pattern):
        before, brace, rest = pattern.partition("{")
        options, _, after = rest.partition("}")
        return (
            [name for one in options.split(",") for name in expand(before + one + after)]
            if brace
            else [before]
        )

    def layout(*patterns, root="study"):
        for name in (name for pattern in patterns for name in expand(pattern)):
            path = tmp_path / root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        return tmp_path / root

    return layout
