"""Interpolation, shared sets and the homotopy save work. None may change an answer."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import dask.array as da
import numpy as np
import pytest
from designs import correlated, path_gaps, relative_gaps
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import ElasticNetCV, LogisticRegression, lars_path
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold

import dprox
from dprox.penalties import L1, GroupL1
from dprox.solvers.inner import fold_sets, homotopy
from dprox.solvers.inner.cholesky import Cholesky
from dprox.solvers.inner.quadratic import Quadratic
from dprox.solvers.path import check
from dprox.solvers.smooth import Evaluation

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def recorded(monkeypatch, owner, name):
    """The arguments and the result of every call from now on."""
    calls, function = [], getattr(owner, name)

    def recording(*arguments):
        calls.append((arguments, function(*arguments)))
        return calls[-1][1]

    monkeypatch.setattr(owner, name, recording)
    return calls


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, sparse.csc_array])
def test_a_long_path_is_checked_at_a_few_alphas(layout, monkeypatch):
    X, y = correlated(500, 3_000)
    cuts = recorded(monkeypatch, check, "segments")
    path = dprox.path(layout(X), y, eps=0.05)
    (_, goals, _, _), checked = max(cuts, key=lambda call: len(call[0][1]))
    assert len(goals) > 80
    assert len(checked) < len(goals) / 3
    assert path_gaps(X, y, path).max() <= 1e-6


@pytest.mark.parametrize("penalty", [L1(), L1(positive=True), GroupL1(np.arange(900) // 3)])
def test_the_bound_between_checked_alphas_holds_for_every_column(penalty, monkeypatch):
    X, y = correlated(200, 900, seed=3)
    X = X * np.random.default_rng(0).uniform(0.5, 2, 900) + 1
    cuts = recorded(monkeypatch, check, "segments")
    dprox.path(X, y, eps=0.1, penalty=penalty)
    (problem, goals, estimates, _), segments = max(cuts, key=lambda call: len(call[0][1]))
    points, centred = problem.points(goals, estimates), X - X.mean(axis=0)
    residuals = points.coefs[..., 0] @ X[:, points.columns].T + points.intercepts - y
    slopes = np.column_stack([residuals @ centred / len(y), np.zeros(len(goals))])[..., None]
    scores = {
        goal: problem.scores(goal.alpha, own) for goal, own in zip(goals, slopes, strict=True)
    }
    assert sum(len(segment.between) for segment in segments) > 40
    for before, segment in pairwise(segments):
        bound = np.maximum(scores[before.end], scores[segment.end])
        bound += segment.slack * check.sensitivities(problem, 0)
        assert all((scores[goal] <= bound + 1e-9).all() for goal in segment.between)


def test_columns_that_enter_and_leave_between_checked_alphas_are_found(monkeypatch):
    X, y = correlated(300, 3_000, support=30, correlation=0.95, seed=4)
    cut = check.segments
    monkeypatch.setattr(check, "segments", lambda *given: cut(*given[:3], np.array(1e3)))
    assert path_gaps(X, y, dprox.path(X, y, eps=0.01)).max() <= 1e-6


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, sparse.csc_array])
def test_folds_of_wide_data_give_scikit_learns_errors(layout, l1_ratio):
    X, y = correlated(150, 1_500, noise=2.0)
    X, weight = X.astype(np.float64), np.random.default_rng(0).integers(1, 4, 150)
    options = {"alphas": 14, "eps": 0.1, "cv": KFold(4), "l1_ratio": l1_ratio, "tol": 1e-10}
    ours = dprox.ElasticNetCV(**options).fit(layout(X), y, weight)
    theirs = ElasticNetCV(max_iter=100_000, **options).fit(X, y, weight)
    assert_allclose(ours.mse_path_, theirs.mse_path_, rtol=1e-4)


@pytest.mark.parametrize("n_columns", [640, 2_000])
def test_each_fold_of_wide_data_takes_the_gram_matrix_of_its_own_groups(n_columns, monkeypatch):
    X, y = correlated(120, n_columns, noise=2.0)
    X, folds, groups = X.astype(np.float64), np.arange(120) % 4, np.arange(n_columns) // 4
    sets = recorded(monkeypatch, fold_sets, "solve_on")
    options = {"penalty": GroupL1(groups), "alphas": 8, "eps": 0.1, "tol": 1e-9}
    model = dprox.GeneralizedLinearModelCV(cv=folds, **options).fit(X, y)
    assert sets
    assert max(len(columns) for (columns, *_), _ in sets) < n_columns
    for fold in range(4):
        train, options["alphas"] = folds != fold, model.curve_.alphas
        alone = dprox.path(X[train], y[train], **options)
        errors = (X[~train] @ alone.coefs.T + alone.intercepts - y[~train, None]) ** 2
        assert_allclose(model.curve_.errors[:, fold], errors.mean(axis=0), rtol=1e-4)
    slopes = X.T @ (y - model.predict(X)) / 120
    assert np.sqrt(np.bincount(groups, slopes**2)).max() == pytest.approx(2 * model.alpha_)


def test_folds_whose_groups_outgrow_one_gram_matrix_take_few_passes():
    random = np.random.default_rng(0)
    X = random.normal(size=(90, 900)) + 50
    signal = X[:, :12] @ random.normal(size=12)
    y = signal / signal.std() + 0.5 * random.normal(size=90)
    options = {"alphas": 8, "eps": 0.05, "cv": np.arange(90) % 4, "standardize": True}
    search = partial(dprox.GeneralizedLinearModelCV, penalty=GroupL1(np.arange(900) // 3))
    tight = search(memory="6MB", **options).fit(da.from_array(X, chunks=(30, 900)), y)
    assert tight.n_passes_ <= 60
    assert_allclose(tight.curve_.errors, search(**options).fit(X, y).curve_.errors, rtol=1e-3)


def test_l1_ratios_share_the_gram_matrix_of_all_columns():
    X, y = correlated(2_000, 40)
    options = {"alphas": 10, "eps": 0.01, "cv": KFold(3), "l1_ratio": [0.2, 0.6, 1], "tol": 1e-10}
    ours, theirs = dprox.ElasticNetCV(**options), ElasticNetCV(max_iter=100_000, **options)
    X, y = X.astype(np.float64), y + 3 * np.random.default_rng(0).normal(size=2_000)
    assert_allclose(ours.fit(X, y).mse_path_, theirs.fit(X, y).mse_path_, rtol=1e-6)
    assert ours.n_passes_ == 1


def test_logistic_folds_of_wide_data_give_scikit_learns_errors():
    X, signal = correlated(200, 1_500, noise=2.0)
    X, y, folds = X.astype(np.float64), signal > 0, KFold(3)
    ours = dprox.SparseLogisticRegressionCV(alphas=[0.1, 0.03], cv=folds, tol=1e-9).fit(X, y)
    for error, (train, test) in zip(ours.curve_.errors[-1], folds.split(X), strict=True):
        options = {"l1_ratio": 1, "solver": "liblinear", "intercept_scaling": 1e3, "tol": 1e-8}
        theirs = LogisticRegression(C=1 / (0.03 * len(train)), max_iter=10_000, **options)
        chances = theirs.fit(X[train], y[train]).predict_proba(X[test])
        assert error == pytest.approx(log_loss(y[test], chances), rel=2e-3)


def least_squares(A, b):
    centre = Evaluation(np.zeros((A.shape[1], 1)), b @ b / 2 / len(b), -(A.T @ b)[:, None] / len(b))
    return Quadratic(centre, Cholesky(A.T @ A / len(b)))


@given(st.integers(3, 60), st.integers(2, 150), st.integers(0, 99))
def test_the_homotopy_follows_least_angle_regression(n_rows, n_columns, seed):
    random = np.random.default_rng(seed)
    A = random.normal(size=(n_rows, n_columns)) * 10 ** random.uniform(-1, 1, n_columns)
    b = random.normal(size=n_rows)
    kinks, _, coefs = lars_path(A, b, method="lasso", max_iter=10_000)
    alphas = kinks[0] * np.geomspace(1.5, 1e-2, 9)
    expected = np.array([np.interp(-alphas, -kinks, coef) for coef in coefs]).T
    found = homotopy.follow(least_squares(A, b), L1().coordinate_form(n_columns), alphas)
    assert_allclose(found, expected, atol=1e-7 * np.abs(expected).max())


def test_the_homotopy_alone_reaches_a_support_as_large_as_the_rows():
    X, y = correlated(300, 900, support=30)
    A, b = X - X.mean(axis=0, dtype=np.float64), y - y.mean()
    A[:, 1], A[:, 2] = A[:, np.abs(b @ A).argmax()], 0.0
    alphas = np.abs(b @ A).max() / 300 * np.geomspace(1, 1e-4, 5)
    coefs = homotopy.follow(least_squares(A, b), L1().coordinate_form(900), alphas)
    assert np.count_nonzero(coefs[-1]) > 290
    assert relative_gaps(A, b, alphas, coefs, 0.0).max() <= 1e-9


@given(st.integers(0, 99))
def test_ties_among_few_valued_columns_still_end_certified(seed):
    random = np.random.default_rng(seed)
    X, y = random.integers(2, size=(8, 60)), random.integers(3, size=8) + np.arange(8) % 2 * 3.0
    assert path_gaps(X, y, dprox.path(X, y, alphas=15)).max() <= 1e-6


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_thousands_of_copies_of_the_columns_in_use_take_few_passes(layout):
    A, y = correlated(60, 8, support=5)
    X = layout(np.tile(A, 1_000))
    model = dprox.LassoCV(alphas=15, eps=0.05, cv=3, max_iter=500).fit(X, y)
    assert path_gaps(A, y, summed_over_copies(model.path_, 8)).max() <= 1e-6
    assert dprox.Lasso(0.1, max_iter=500).fit(X, y).n_passes_ < 30
    assert dprox.SparseLogisticRegression(0.03, max_iter=500).fit(X, y > 0).n_passes_ < 30


def summed_over_copies(path, n_columns):
    coefs = path.coefs.toarray().reshape(len(path.alphas), -1, n_columns).sum(axis=1)
    return replace(path, coefs=sparse.csr_array(coefs))


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_a_row_without_weight_may_exceed_the_range_of_float32(layout):
    X, y = correlated(200, 2_000)
    X, weight = X.astype(np.float64), 1.0 * (np.arange(200) != 7)
    X[7] = 1e60
    path = dprox.path(layout(X), y, alphas=30, eps=0.05, sample_weight=weight, max_iter=500)
    assert path_gaps(X[weight > 0], y[weight > 0], path).max() <= 1e-6


def test_anchors_that_no_machine_could_hold_are_refused_at_once():
    X, y = sparse.eye_array(20, 2_000_000, format="csr"), np.arange(20.0)
    with pytest.raises(dprox.errors.InputError, match="the driver needs 32"):
        dprox.Lasso(penalty_factor=np.arange(2_000_000) % 2).fit(X, y)


def test_a_penalty_of_no_strength_needs_no_anchors():
    X, y = correlated(20, 40_000)
    model = dprox.GeneralizedLinearModel(penalty=dprox.penalties.Ridge(0.0)).fit(X, y)
    assert_allclose(model.predict(X), y, atol=1e-3)
