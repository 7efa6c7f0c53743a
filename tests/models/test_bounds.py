"""Bounds on each coefficient, together with the elastic net."""

import cvxpy as cp
import numpy as np
import pytest
from convex_oracle import LOSSES, make_problem, row_losses
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import KFold

import dprox
from dprox import GeneralizedLinearModel, GeneralizedLinearModelCV, InputError
from dprox.penalties import L1, ElasticNet


@settings(max_examples=20)
@given(
    seed=st.integers(0, 2**16),
    name=st.sampled_from(["squared", "logistic", "multinomial", "absolute"]),
    ratio=st.sampled_from([1.0, 0.5, 0.0]),
    standardize=st.booleans(),
)
def test_gap_bounds_the_distance_from_cvxpy(seed, name, ratio, standardize):
    rng, loss = np.random.default_rng(seed), LOSSES[name]
    X, y = make_problem(loss, seed=seed)
    sizes = rng.choice([0, 0.05, 0.3, 1e12, np.inf], (2, 6))
    factors = rng.choice([0, 1, 1, 1, 2], 6)
    penalty = ElasticNet(1, ratio, factors, bounds=(-sizes[0], sizes[1]))
    model = GeneralizedLinearModel(0.03, loss=loss, penalty=penalty, standardize=standardize)
    found = np.atleast_2d(model.fit(X, y).coef_).T
    assert ((-sizes[0, :, None] <= found) & (found <= sizes[1, :, None])).all()

    coef, intercept = cp.Variable(found.shape), cp.Variable((1, found.shape[1]))
    scaled = np.diag(X.std(axis=0) ** standardize) @ coef
    terms = factors @ (ratio * cp.abs(scaled) + (1 - ratio) / 2 * cp.square(scaled))
    rows = row_losses(loss, y, X @ coef + np.ones((len(y), 1)) @ intercept)
    limits = [(2 * side - 1) * coef[j] <= sizes[side, j] for side, j in np.argwhere(sizes < 1)]
    objective = cp.sum(rows) / len(y) + 0.03 * cp.sum(terms)
    optimum = cp.Problem(cp.Minimize(objective), limits).solve(cp.CLARABEL)
    coef.value, intercept.value = found, np.reshape(model.intercept_, (1, -1))
    assert -2e-7 <= objective.value - optimum <= model.dual_gap_ + 2e-7 < 1e-5


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_an_upper_bound_of_zero_mirrors_positive_on_wide_data(layout, loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(150, 1500)) * (rng.random((150, 1500)) < 0.2)
    y = rng.poisson(np.exp(X[:, :12] @ rng.normal(size=12) / 2))
    options = {"alphas": 15, "eps": 0.1, "loss": loss, "tol": 1e-10}
    negative = dprox.path(layout(-X), y, penalty=L1(bounds=(None, 0)), **options)
    positive = dprox.path(layout(X), y, positive=True, **options)
    assert_allclose(-negative.coefs.toarray(), positive.coefs.toarray(), atol=1e-5)


@pytest.mark.parametrize(
    ("loss", "n_columns"), [("squared", 8), ("poisson", 8), ("squared", 500), ("poisson", 500)]
)
def test_each_fold_keeps_the_bounds_in_the_units_of_the_data(loss, n_columns):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(90, n_columns)) * np.linspace(1, 3, 90)[:, None]
    y = rng.poisson(np.exp(X[:, :3] @ [0.3, -0.3, 0.2]))
    options = {"loss": loss, "penalty": L1(bounds=(-0.1, 0.15)), "standardize": True, "tol": 1e-10}
    search = {"alphas": [0.4], "cv": KFold(3), "scoring": "neg_mean_absolute_error"}
    model = GeneralizedLinearModelCV(**search, **options).fit(X, y)
    for error, (train, test) in zip(model.curve_.errors[0], KFold(3).split(X), strict=True):
        own = GeneralizedLinearModel(0.4, **options).fit(X[train], y[train])
        assert error == pytest.approx(np.abs(own.predict(X[test]) - y[test]).mean(), rel=1e-5)


def test_bounds_are_saved_with_the_model(tmp_path):
    X, y = make_problem(LOSSES["squared"])
    penalty = L1(bounds=(None, np.linspace(0, 0.5, 6)))
    model = GeneralizedLinearModel(0.01, penalty=penalty).fit(X, y)
    model.save(tmp_path / "model")
    loaded = dprox.load(tmp_path / "model")
    assert loaded.penalty == penalty
    assert_array_equal(loaded.fit(X, y).coef_, model.coef_)


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        (1.0, "a pair"),
        ((0, [1, -1, 1]), "lower <= 0 <= upper.* in column 1"),
        (([0, 0], [1, 1, 1]), "2 lower and 3 upper"),
        ((np.nan, 1), "NaN"),
        ((0, [1, 1]), "2 entries, but the data has 3 columns"),
    ],
)
def test_bad_bounds_are_refused(bounds, message):
    with pytest.raises(InputError, match=message):
        L1(bounds=bounds).validate(3)
