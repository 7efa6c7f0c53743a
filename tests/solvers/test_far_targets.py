"""Robust losses with vast outliers, and with data far from zero."""

import numpy as np
import pytest
import zarr
from convex_oracle import LOSSES, PENALTIES, Oracle, make_problem
from numpy.testing import assert_allclose
from scipy.sparse import csc_array

from dprox import GeneralizedLinearModel, GeneralizedLinearModelCV, losses
from dprox.penalties import L1

ALPHA = 0.05
ROBUST = ["absolute", "quantile", "huber"]
MILD = 30.0  # beyond every margin, so that a larger outlier has the same solution


def fit(X, y, loss, penalty="l1", weights=None, offset=None, **options):
    model = GeneralizedLinearModel(ALPHA, loss=LOSSES[loss], penalty=PENALTIES[penalty], **options)
    return model.fit(X, y, sample_weight=weights, offset=offset)


def spoiled(y, size, count=1):
    return np.concatenate([np.resize([size, -size, size], count), y[count:]])


def assert_solves_the_mild_problem(model, X, y, loss, penalty="l1", tol=1e-5, **options):
    oracle = Oracle(X, y, LOSSES[loss], PENALTIES[penalty], ALPHA, **options)
    assert abs(oracle.error(model.coef_, model.intercept_)) < tol
    assert model.result_.converged and model.coef_.any()


@pytest.mark.parametrize("loss", ROBUST)
@pytest.mark.parametrize(
    ("size", "count", "penalty"),
    [(1e9, 1, "l1"), (1e36, 1, "group"), (-1e15, 12, "l1-factors"), (1e9, 3, "none")],
)
def test_the_size_of_an_outlier_does_not_matter(loss, size, count, penalty):
    X, y = make_problem(LOSSES[loss])
    model = fit(X, spoiled(y, size, count), loss, penalty)
    assert_solves_the_mild_problem(model, X, spoiled(y, np.sign(size) * MILD, count), loss, penalty)


@pytest.mark.parametrize("loss", ROBUST)
def test_the_result_tells_of_the_true_objective(loss):
    X, y = make_problem(LOSSES[loss])
    y = spoiled(y, 1e4) + 500
    model = fit(X, y, loss)
    result, oracle = model.result_, Oracle(X, y, LOSSES[loss], L1(), ALPHA)
    error = oracle.error(model.coef_, model.intercept_)
    assert result.objective == pytest.approx(oracle.optimum + error, rel=1e-12)
    assert error - 1e-5 <= model.dual_gap_ <= 1e-6 * result.null_objective
    null = Oracle(0 * X, y, LOSSES[loss], L1(), ALPHA).optimum
    assert result.null_objective == pytest.approx(null, rel=1e-3)


@pytest.mark.parametrize("loss", ROBUST)
@pytest.mark.parametrize("intercept", [False, True])
def test_outliers_with_weights_and_offsets(loss, intercept):
    X, y = make_problem(LOSSES[loss])
    options = {"weights": np.resize([2.0, 0.0, 1.0], len(y)), "offset": np.cos(np.arange(len(y)))}
    model = fit(X, spoiled(y, 1e12, 3), loss, fit_intercept=intercept, **options)
    mild = spoiled(y, MILD, 3)
    assert_solves_the_mild_problem(model, X, mild, loss, intercept=intercept, **options)


@pytest.mark.parametrize("loss", ROBUST)
@pytest.mark.parametrize("form", [np.asarray, csc_array])
def test_an_outlier_among_large_offsets(loss, form):
    X, y = make_problem(LOSSES[loss])
    offset = 1e6 * np.cos(np.arange(len(y)))
    model = fit(form(X), y + offset, loss, offset=spoiled(offset, -1e12))
    assert_solves_the_mild_problem(model, X, spoiled(y, MILD), loss)


@pytest.mark.parametrize(("loss", "solver"), [("huber", "fista"), ("absolute", "subgradient")])
def test_outliers_under_other_methods_on_a_cluster(client, tmp_path, loss, solver):
    X, y = make_problem(LOSSES[loss])
    stored = zarr.create_array(tmp_path, data=X, chunks=(20, X.shape[1]))
    model = fit(stored, spoiled(y, 1e9), loss, solver=solver, tol=0.05)
    assert_solves_the_mild_problem(model, X, spoiled(y, MILD), loss, tol=0.1)


@pytest.mark.parametrize("loss", ["absolute", "huber"])
@pytest.mark.parametrize("size", [1e9, 1e36])
def test_cross_validation_chooses_the_same_alpha_beside_an_outlier(loss, size):
    X, y = make_problem(LOSSES[loss])
    search = GeneralizedLinearModelCV(loss=loss, alphas=[1, 0.3, 0.1, 0.03, 0.01], cv=3)
    expected = search.fit(X, spoiled(y, MILD)).alpha_
    assert search.fit(X, spoiled(y, size)).alpha_ == expected < 0.3


@pytest.mark.parametrize("loss", ROBUST)
def test_far_targets_that_a_column_explains_are_fitted(loss):
    X, y = make_problem(LOSSES[loss])
    X[:, 4] = np.arange(len(y)) < 20
    y = y + 1e3 * X[:, 4]
    model = fit(X, y, loss)
    error = Oracle(X, y, LOSSES[loss], L1(), ALPHA).error(model.coef_, model.intercept_)
    assert error - 1e-5 <= model.dual_gap_ <= 1e-6 * model.result_.null_objective
    assert model.coef_[4] > 990


@pytest.mark.parametrize("loss", ROBUST)
@pytest.mark.parametrize("penalty", ["l1", "group"])
@pytest.mark.parametrize(("x_shift", "y_shift"), [(1e3, 1e6), (0, 1e9)])
def test_shifts_change_only_the_intercept(loss, penalty, x_shift, y_shift):
    X, y = make_problem(LOSSES[loss])
    model = fit(X + x_shift, y + y_shift, loss, penalty)
    model.intercept_ += x_shift * model.coef_.sum() - y_shift
    assert_solves_the_mild_problem(model, X, y, loss, penalty)


def test_a_warm_start_far_from_zero_is_kept():
    X, y = make_problem(losses.Huber())
    model = fit(X, y + 1e6, "huber", warm_start=True)
    coef, first = model.coef_, model.n_iter_
    assert model.fit(X, y + 1e6).n_iter_ == 1 < first
    assert_allclose(model.coef_, coef, atol=1e-6)


def test_each_task_has_its_own_fences():
    X, y = make_problem(losses.Huber())
    model = fit(X, np.column_stack([spoiled(y, 1e12), y + 1e6]), "huber", tol=1e-9)
    for coef, own in zip(model.coef_, (spoiled(y, MILD), y), strict=True):
        assert_allclose(coef, fit(X, own, "huber", tol=1e-9).coef_, atol=1e-4)


@pytest.mark.parametrize("scale", [1e5, 1e8])
def test_the_huber_loss_with_a_tiny_delta_gives_the_least_absolute_deviations(scale):
    X, y = make_problem(losses.Absolute())
    model = GeneralizedLinearModel(ALPHA, loss="huber", max_iter=200)
    model.fit(X, scale * spoiled(y, 1e9))
    model.coef_, model.intercept_ = model.coef_ / scale, model.intercept_ / scale
    assert_solves_the_mild_problem(model, X, spoiled(y, MILD), "absolute")
