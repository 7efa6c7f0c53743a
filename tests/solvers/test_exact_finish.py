"""Losses with a kink are finished on the rows near it. The oracles are HiGHS and CVXPY."""

import numpy as np
import pytest
import zarr
from convex_oracle import LOSSES, PENALTIES, Oracle, make_problem
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csc_array, csr_array
from sklearn.linear_model import QuantileRegressor

import dprox
from dprox import GeneralizedLinearModel, losses


def assert_optimal(model, X, y):
    oracle = Oracle(X, y, model.loss, model.penalty, model.alpha)
    error = oracle.error(model.coef_, model.intercept_)
    assert error <= model.dual_gap_ + Oracle.ACCURACY
    assert model.dual_gap_ <= 1e-6 * model.result_.null_objective


@pytest.mark.parametrize(
    ("loss", "penalty"), [("absolute", "l1"), ("quantile", "box"), ("hinge", "ridge")]
)
def test_tall_data_takes_few_passes(loss, penalty):
    X, y = make_problem(LOSSES[loss], n_rows=5000)
    model = GeneralizedLinearModel(0.01, loss=LOSSES[loss], penalty=PENALTIES[penalty]).fit(X, y)
    assert_optimal(model, X, y)
    assert model.n_passes_ <= 30


def test_near_rows_are_fetched_from_a_cluster(client, tmp_path):
    X, y = make_problem(losses.Absolute(), n_rows=3000)
    stored = zarr.create_array(tmp_path, data=X.astype(np.float32), chunks=(700, X.shape[1]))
    model = GeneralizedLinearModel(0.01, loss=losses.Absolute(), penalty=PENALTIES["l1"])
    assert_optimal(model.fit(stored, y), stored[:].astype(float), y)
    assert model.dual_gap_ < 1e-8


@pytest.mark.parametrize("form", [np.asarray, csr_array, csc_array])
def test_a_wide_path_has_the_zeros_of_the_linear_program(form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 400))
    y = X[:, :3] @ [2, -1, 1] + rng.normal(size=60)
    path = dprox.path(form(X), y, [0.1, 0.03, 0.01], loss=losses.Quantile(0.7))
    for index, alpha in enumerate(path.alphas):
        expected = QuantileRegressor(quantile=0.7, alpha=alpha).fit(X, y).coef_
        assert_allclose(path.coef(index), expected, atol=1e-5)
        assert_array_equal(path.coef(index) != 0, np.abs(expected) > 1e-9)
    assert path.n_passes <= 1 + 5 * len(path.alphas)


@pytest.mark.parametrize("n_rows", [200, 4000])
@pytest.mark.parametrize("loss", ["absolute", "hinge"])
def test_ties_and_duplicated_columns(loss, n_rows):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(n_rows, 4)).astype(float)[:, [0, 0, 1, 2, 3]]
    y = X[:, 0] + X[:, 2] + (rng.random(n_rows) < 0.2)
    y = 1.0 * (y > 1) if loss == "hinge" else y
    model = GeneralizedLinearModel(0.01, loss=LOSSES[loss], penalty=PENALTIES["l1"]).fit(X, y)
    assert_optimal(model, X, y)


def test_a_budget_too_small_for_the_rows_leaves_it_to_smoothing():
    X, y = make_problem(losses.Absolute(), n_rows=3000)
    roomy, tight = (
        GeneralizedLinearModel(0.01, loss=losses.Absolute(), penalty=PENALTIES["l1"], memory=memory)
        for memory in (None, "1MB")
    )
    assert_optimal(tight.fit(X, y), X, y)
    assert roomy.fit(X, y).n_passes_ < tight.n_passes_


@pytest.mark.parametrize("loss", ["quantile", "hinge"])
def test_a_path_keeps_its_plane_and_takes_about_a_pass_for_each_alpha(loss):
    X, y = make_problem(LOSSES[loss], n_rows=3000)
    alphas = np.geomspace(0.02, 0.005, 20)
    path = dprox.path(X, y, alphas, loss=LOSSES[loss], penalty=PENALTIES["l1"])
    oracle = Oracle(X, y, LOSSES[loss], PENALTIES["l1"], alphas[-1])
    assert path.result.converged
    assert oracle.error(path.coef(19), path.intercepts[19]) <= Oracle.ACCURACY + 1e-7
    assert path.n_passes <= 30 + len(alphas)  # the first alpha is a fit from scratch
