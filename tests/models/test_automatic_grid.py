"""Where cross-validation ends its path."""

import numpy as np
import pytest
import zarr
from scipy import sparse
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss

import dprox
from dprox.solvers.path import outlook

pytestmark = pytest.mark.filterwarnings("error")


def linear(seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(600, 10))
    return X, X @ random.normal(size=10) + random.normal(size=600)


@pytest.mark.parametrize("l1_ratio", [0.0, 0.5, [0.1, 0.9]])
@pytest.mark.parametrize("unit", [1e-5, 1.0, 1e5, 1e9])
def test_the_targets_unit_does_not_matter_under_a_ridge_term(l1_ratio, unit):
    X, y = linear()
    model = dprox.ElasticNetCV(l1_ratio=l1_ratio, alphas=30).fit(X, unit * y)
    assert model.score(X, unit * y) > LinearRegression().fit(X, y).score(X, y) - 0.005


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("scale", [1e3, 1e9])
@pytest.mark.parametrize("matters", [True, False])
def test_the_path_crosses_the_level_stretch_after_a_large_column(layout, scale, matters):
    X, y = linear()
    large = X[:, 0] if matters else np.random.default_rng(1).normal(size=600)
    wider = np.c_[scale * large, X[:, 1 if matters else 0 :]]
    model = dprox.LassoCV(alphas=30).fit(layout(wider), y)
    assert model.score(wider, y) > LinearRegression().fit(X, y).score(X, y) - 0.005
    np.testing.assert_allclose(np.diff(np.log(model.alphas_)), np.log(1e-3) / 29)
    assert model.path_.coefs.shape[0] == len(model.alphas_) == len(model.mse_path_)


@pytest.mark.parametrize("loss", ["squared", "logistic", "hinge"])
def test_a_model_that_bounds_keep_empty_ends_with_its_grid(loss):
    X, y = linear()
    X, y = np.abs(X), -np.abs(y) if loss == "squared" else y > 2
    options = {"positive": True, "fit_intercept": False, "alphas": 20}
    model = dprox.GeneralizedLinearModelCV(loss=loss, **options).fit(X, y)
    assert model.result_.converged
    assert not model.coef_.any()
    assert len(model.alphas_) <= 20


def test_a_model_that_bounds_keep_at_its_free_column_ends_with_its_grid():
    X, y = linear(2)
    options = {"bounds": (0, [np.inf, 0, 0, 0]), "penalty_factor": [0, 1, 1, 1], "alphas": 20}
    model = dprox.GeneralizedLinearModelCV(loss="hinge", fit_intercept=False, **options)
    model.fit(X[:, :4], y + X[:, 0] > 0)
    assert model.result_.converged
    assert len(model.alphas_) <= 20


def test_a_score_that_is_level_along_the_whole_grid_does_not_end_the_path():
    random = np.random.default_rng(3)
    X = random.normal(size=(120, 40))
    y = 0.7 * X[:, :8].sum(axis=1) + random.logistic(size=120) > 2
    options = {"l1_ratio": 0, "alphas": 30, "scoring": "balanced_accuracy"}
    model = dprox.GeneralizedLinearModelCV(loss="logistic", **options).fit(X / 100, y)
    assert model.curve_.mean.min() < 0.3  # the larger class alone gives 0.5


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("seed", [2, 7])
def test_small_columns_enter_on_too_few_rows_for_a_score_test(l1_ratio, seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(4120, 40))
    y = 0.8 * X[:, :8].sum(axis=1) + random.logistic(size=4120) > 0
    X[:, 0] *= 1e4
    model = dprox.GeneralizedLinearModelCV(loss="logistic", l1_ratio=l1_ratio, alphas=30)
    model.fit(X[:120], y[:120])
    assert log_loss(y[120:], model.predict_proba(X[120:])) < 0.6  # 0.68 with column 0 alone


def test_a_classifier_crosses_it_too():
    X, y = linear()
    expected = LogisticRegression(C=1e3).fit(X, y > 0).score(X, y > 0)
    X[:, 0] *= 1e6
    assert (
        dprox.SparseLogisticRegressionCV(alphas=20).fit(X, y > 0).score(X, y > 0) > expected - 0.02
    )


@pytest.mark.parametrize("target", ["linear", "noise", "constant"])
def test_ordinary_data_takes_one_pass_and_at_most_a_hundred_alphas(target):
    X, y = linear()
    y = {"linear": y, "noise": linear(1)[1], "constant": 0 * y + 2}[target]
    model, whole = dprox.LassoCV().fit(X, y), dprox.LassoCV(stop_early=False).fit(X, y)
    assert (len(whole.alphas_), whole.n_passes_, model.n_passes_) == (100, 1, 1)
    assert len(model.alphas_) <= 100
    assert model.curve_.mean.min() <= 1.001 * whole.curve_.mean.min()


def test_a_target_without_noise_ends_its_path():
    X, _ = linear()
    model = dprox.LassoCV(alphas=20).fit(X, X[:, 0] - X[:, 1])
    assert len(model.alphas_) <= 60
    assert model.coef_[:2] == pytest.approx([1, -1], abs=1e-4)


@pytest.mark.parametrize("grid", [{"eps": 1e-3}, {"alphas": np.geomspace(1e9, 1e3, 30)}])
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5])
def test_a_fixed_grid_that_ends_too_soon_is_kept_and_warned_of(grid, l1_ratio):
    X, y = linear()
    with pytest.warns(UserWarning, match="still falling at the last alpha") as caught:
        model = dprox.ElasticNetCV(l1_ratio=l1_ratio, **grid).fit(X, 1e5 * y)
    assert len(model.alphas_) == len(grid.get("alphas", range(100)))
    assert caught[0].filename == __file__


def test_a_fixed_grid_that_is_long_enough_is_not_warned_of():
    assert len(dprox.LassoCV(eps=1e-3).fit(*linear()).alphas_) == 100


def wide(seed=0, loss="squared"):
    random = np.random.default_rng(seed)
    X = random.binomial(2, 0.3, (240, 600)).astype(float)
    y = X[:, :8].sum(axis=1) + 1.5 * random.normal(size=240)
    return X, y if loss == "squared" else y > np.median(y)


ONE_SPLIT = [(np.arange(180), np.arange(180, 240))]


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("squared", {}),
        ("squared", {"cv": ONE_SPLIT}),
        ("squared", {"solver": "fista", "cv": 2, "tol": 1e-4}),
        ("squared", {"memory": "1MB", "cv": 3}),
        ("logistic", {"cv": 3}),
    ],
    ids=["five folds", "one split", "fista", "small budget", "logistic"],
)
def test_the_path_ends_soon_after_the_alpha_that_a_longer_grid_chooses(loss, options):
    X, y = wide(loss=loss)
    model = dprox.GeneralizedLinearModelCV(loss=loss, alphas=60, **options).fit(X, y)
    longer = model.alphas_[0] * np.geomspace(1, 1e-3, 60)[:32]
    whole = dprox.GeneralizedLinearModelCV(loss=loss, alphas=longer, **options).fit(X, y)
    assert model.alpha_ == pytest.approx(whole.alpha_)
    assert model.curve_.best + 3 <= len(model.alphas_) <= model.curve_.best + 8
    errors = whole.curve_.errors[: len(model.alphas_)]
    np.testing.assert_allclose(model.curve_.errors, errors, rtol=2e-2)


def test_the_end_does_not_depend_on_the_route():
    X, y = wide(1)
    options = [(X, None), (np.asfortranarray(X), "1MB"), (sparse.csr_array(X), None)]
    assert len({len(dprox.LassoCV(memory=m).fit(own, y).alphas_) for own, m in options}) == 1


def test_splits_beyond_the_first_batch_count_for_the_end():
    X, y = (part[:70] for part in linear(3))
    model = dprox.LassoCV(alphas=30, cv=np.arange(70)).fit(X, y)
    whole = dprox.LassoCV(alphas=30, cv=np.arange(70), stop_early=False).fit(X, y)
    assert model.curve_.errors.shape[1] == 70
    assert model.curve_.mean.min() <= 1.002 * whole.curve_.mean.min()


def test_the_path_crosses_the_level_stretch_between_a_strong_column_and_many_weak_ones():
    random = np.random.default_rng(0)
    X = random.normal(size=(30_000, 200))
    y = 30 * X[:, 0] + 0.02 * X[:, 1:].sum(axis=1) + random.normal(size=len(X))
    model = dprox.LassoCV().fit(X, y)
    assert model.curve_.mean.min() < 1.02  # the strong column alone leaves 1.08


@pytest.mark.parametrize("solver", ["auto", "fista"])
def test_max_features_ends_a_path_before_the_first_alpha_with_more(solver):
    X, y = wide()
    whole = dprox.path(X, y, alphas=30, eps=0.1)
    short = dprox.path(X, y, alphas=30, eps=0.1, max_features=12, solver=solver)
    assert len(short.alphas) == np.argmax(np.diff(whole.coefs.indptr) > 12) > 3


def test_max_features_bounds_the_model_that_cross_validation_chooses():
    X, y = wide()
    model = dprox.LassoCV(max_features=6).fit(X, y)
    assert 4 <= np.count_nonzero(model.coef_) <= np.diff(model.path_.coefs.indptr).max() <= 6
    with pytest.raises(ValueError, match="more than max_features=6"):
        dprox.Lasso(0.05, max_features=6).fit(X, y)


@pytest.mark.parametrize("memory", [None, "200kB"])
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_the_path_crosses_the_level_stretch_before_correlated_columns_part(loss, memory):
    random = np.random.default_rng(0)
    x = random.uniform(1, 2, (3000, 4))
    X, margins = np.hstack([x, x**2, x**3]), 10 * (x[:, 0] - 1.5) ** 2
    y = margins + random.normal(size=3000) if loss == "squared" else random.poisson(np.exp(margins))
    options = {"loss": loss, "alphas": 30, "cv": 3}
    model = dprox.GeneralizedLinearModelCV(memory=memory, **options).fit(X, y)
    whole = dprox.GeneralizedLinearModelCV(eps=1e-7, stop_early=True, **options).fit(X, y)
    assert model.curve_.mean.min() < 1.01 * whole.curve_.mean.min() < 0.8 * whole.curve_.mean[0]


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_two_columns_part_among_too_many_for_one_hessian(layout, monkeypatch):
    monkeypatch.setattr(outlook, "_MOST_COEFFICIENTS", 100)
    random = np.random.default_rng(0)
    X, difference = random.normal(size=(3000, 400)), random.normal(size=3000)
    X[:, 300] = X[:, 7] + 0.01 * difference
    y = X[:, 0] + difference + random.normal(size=3000)
    model = dprox.LassoCV(alphas=30, cv=3).fit(layout(X), y)
    assert model.curve_.mean.min() < 1.4  # it is 2 without the difference


def test_two_columns_part_in_data_of_a_few_large_chunks(monkeypatch):
    monkeypatch.setattr(outlook, "_MOST_COEFFICIENTS", 20)
    random = np.random.default_rng(0)
    X, difference = random.normal(size=(3000, 60)), random.normal(size=3000)
    X[:, 50] = X[:, 7] + 0.01 * difference
    y = X[:, 0] + difference + random.normal(size=3000) > 0
    chunked = zarr.create_array({}, data=X, chunks=(1000, 60))
    model = dprox.SparseLogisticRegressionCV(alphas=20, cv=3).fit(chunked, y)
    best = LogisticRegression(C=1e9, solver="newton-cholesky").fit(X, y)
    assert model.score(X, y) > best.score(X, y) - 0.01


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize("slight", [0, 1e-9])
def test_two_columns_part_whatever_rows_without_weight_hold(layout, slight, monkeypatch):
    monkeypatch.setattr(outlook, "_MOST_COEFFICIENTS", 20)
    X, y = sparse_with_hidden_difference()
    weight = np.where(np.arange(len(y)) % 7 < 5, 1, slight)
    X[weight < 1, 50] = 1
    model = dprox.SparseLogisticRegressionCV(alphas=20, cv=3).fit(layout(X), y, weight)
    best = LogisticRegression(C=1e9, solver="newton-cholesky").fit(X, y, weight)
    assert model.coef_[0, 50] == pytest.approx(best.coef_[0, 50], rel=0.2)


def test_two_columns_part_in_sparse_data_that_is_read_by_columns(monkeypatch):
    monkeypatch.setattr(outlook, "_MOST_COEFFICIENTS", 20)
    X, y = sparse_with_hidden_difference()
    model = dprox.SparseLogisticRegressionCV(alphas=20, cv=3).fit(sparse.csc_array(X), y)
    best = LogisticRegression(C=1e9, solver="newton-cholesky").fit(X, y)
    assert model.coef_[0, 50] == pytest.approx(best.coef_[0, 50], rel=0.2)


def sparse_with_hidden_difference():
    random = np.random.default_rng(0)
    X, difference = random.normal(size=(3000, 60)), random.normal(size=3000)
    X *= random.random(X.shape) < 0.1
    difference *= 3 * (X[:, 7] != 0)
    X[:, 50] = X[:, 7] + 0.01 * difference
    return X, X[:, 0] + difference + random.normal(size=3000) > 0


def test_rounding_selects_no_group_at_the_first_alpha():
    random = np.random.default_rng(0)
    X, penalty = random.normal(size=(100, 1500)), dprox.penalties.GroupL1(np.arange(1500) // 5)
    for first in range(8):
        y = X[:, first : first + 5].sum(axis=1) + random.normal(size=100)
        assert not dprox.path(X, y, 12, eps=0.5, penalty=penalty).coef(0).any()


def test_a_grid_is_extended_without_another_pass_and_resumes_there(tmp_path):
    X, y = linear()
    model = dprox.ElasticNetCV(alphas=30, checkpoint=tmp_path).fit(X, 1e5 * y)
    assert len(model.alphas_) > 40
    assert model.n_passes_ == 1
    assert [file.name for file in tmp_path.iterdir()] == ["checkpoint.npz"]
    again = dprox.ElasticNetCV(alphas=30, checkpoint=tmp_path).fit(X, 1e5 * y)
    np.testing.assert_array_equal(again.alphas_, model.alphas_)


@pytest.mark.parametrize(("loss", "level"), [("squared", 0.0), ("huber", 1e6)])
def test_scores_that_are_taken_stage_by_stage_are_those_of_a_fixed_grid(loss, level):
    X, y = linear()
    X[:, 0] *= 1e4
    options = {"loss": loss, "scoring": "neg_mean_absolute_error", "cv": 2}
    model = dprox.GeneralizedLinearModelCV(alphas=20, **options).fit(X, y + level)
    fixed = dprox.GeneralizedLinearModelCV(alphas=model.alphas_, **options).fit(X, y + level)
    assert len(model.alphas_) > 30
    assert model.curve_.mean.min() < 0.85  # the noise alone leaves 0.8
    np.testing.assert_allclose(model.curve_.errors, fixed.curve_.errors, rtol=1e-2)


def test_later_batches_of_splits_may_call_for_a_longer_path():
    """The first split trains on a few rows, so its own best alpha is far too large."""
    X, y = wide()
    few, most = (np.arange(12), np.arange(120, 240)), (np.arange(200), np.arange(200, 240))
    model = dprox.LassoCV(alphas=60, cv=[few] * 40 + [most] * 40).fit(X[:, :40], y)
    whole = dprox.LassoCV(alphas=60, cv=[few] * 40 + [most] * 40, eps=1e-3).fit(X[:, :40], y)
    assert model.curve_.mean.min() <= 1.002 * whole.curve_.mean.min()
