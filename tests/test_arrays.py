import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from rvae_mri import arrays
from rvae_mri.errors import ModelError, SettingsError

TINY = {"hidden": (32,), "latent": 3, "steps": 250, "learning_rate": 0.01, "batch_size": 64, "device": "cpu"}
IS_OUTLIER = np.arange(400) < 40


@pytest.fixture(scope="module")
def table():
    """Rows near a line, and a tight cluster off it, which a plain VAE learns as readily as the line."""
    random = np.random.default_rng(0)
    rows = random.normal(size=(400, 1)) * np.ones(12) + 0.3 * random.normal(size=(400, 12))
    rows[IS_OUTLIER] = 3 * np.resize([1, -1], 12) + 0.3 * random.normal(size=(40, 12))
    return rows


@pytest.fixture(scope="module")
def robust(table):
    return arrays.fit(table, **TINY)


def test_the_automatic_beta_finds_outliers_that_a_vae_learns(table, robust):
    plain = arrays.fit(table, divergence="kl", **TINY)
    assert roc_auc_score(IS_OUTLIER, plain.outlier_scores(table)) < 0.8
    assert roc_auc_score(IS_OUTLIER, robust.outlier_scores(table)) > 0.99
    assert robust.settings.objective.beta == robust.search.beta > 0


def test_a_saved_model_keeps_its_scores_and_its_search(table, robust, tmp_path):
    robust.save(tmp_path / "model.safetensors")
    loaded = arrays.ArrayModel.load(tmp_path / "model.safetensors", "cpu")
    np.testing.assert_array_equal(loaded.outlier_scores(table), robust.outlier_scores(table))
    assert (loaded.search, loaded.settings) == (robust.search, robust.settings)


def test_a_cut_file_is_named_as_damaged(robust, tmp_path):
    robust.save(path := tmp_path / "model.safetensors")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ModelError, match="damaged"):
        arrays.ArrayModel.load(path)


def test_results_are_in_the_units_and_shape_of_the_data(table):
    options = TINY | {"beta": 0, "steps": 30, "precision": "float32"}
    other = (1e9 + 100 * table).reshape(-1, 3, 4)
    first, second = arrays.fit(table, **options), arrays.fit(other, **options)
    np.testing.assert_allclose(second.sample(5) - 1e9, 100 * first.sample(5).reshape(5, 3, 4), atol=0.1)
    restored = (second.reconstruct(other) - 1e9).reshape(-1, 12)
    np.testing.assert_allclose(restored, 100 * first.reconstruct(table), atol=0.1)
    np.testing.assert_allclose(
        second.log_likelihood(other), first.log_likelihood(table) - 12 * np.log(100), atol=0.1
    )


def test_validation_keeps_the_weights_from_before_overfitting(table):
    few, others = table[40:46], table[100:]
    options = TINY | {"beta": 0, "likelihood": "gaussian_learned"}
    last, best = arrays.fit(few, **options), arrays.fit(few, validation=others, **options)
    assert best.log_likelihood(others).mean() > last.log_likelihood(others).mean() + 10


@pytest.mark.parametrize(
    "likelihood",
    ["gaussian", "gaussian_learned", "gaussian_map", "student_t", "bernoulli", "continuous_bernoulli"],
)
def test_every_likelihood_learns_with_a_constant_feature(table, likelihood):
    data = np.column_stack([table > 0, np.ones(len(table))])
    model = arrays.fit(
        data,
        likelihood=likelihood,
        divergence="gamma",
        beta=0.01,
        **TINY | {"steps": 100, "prior_rate": 0.01},
    )
    assert np.abs(model.reconstruct(data) - data).mean() < 0.8 * np.abs(data.mean(0) - data).mean()


@pytest.mark.parametrize(
    ("data", "options", "reason"),
    [
        ([[1.0, np.nan]], {}, "1 values that are NaN"),
        ([1.0, 2.0], {}, r"shape \(2,\)"),
        ([["a", "b"]], {}, "array of numbers"),
        ([[0, 255]], {"likelihood": "bernoulli"}, "from 0 to 255"),
        ([[0, 1]], {"betta": 0.1}, "Did you mean objective.beta"),
        ([[0, 1]], {"slices": 3}, "not an option for arrays"),
        ([[0, 1]], {"latent": 0}, "Invalid latent"),
        ([[0, 1]], {"divergence": "kl", "beta": "auto"}, "no exponent"),
    ],
)
def test_bad_input_is_refused_with_the_reason(data, options, reason):
    with pytest.raises(SettingsError, match=reason):
        arrays.fit(data, **{"steps": 1} | options)


def test_samples_of_another_shape_are_refused(table, robust):
    with pytest.raises(SettingsError, match=r"\(12,\).*\(11,\)"):
        robust.outlier_scores(table[:, 1:])
