"""Where cross-validation ends its path."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression, LogisticRegression

import dprox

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
