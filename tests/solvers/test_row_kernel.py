"""Ridge fits on wide data, whose Newton steps come from a system in the rows."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold

import dprox
from dprox.solvers.inner.row_kernel import RowKernel
from dprox.tiles import descent


def wide(n_rows=40, n_columns=400, shared=3.0):
    """Columns with a few directions in common, on which descent crawls."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, n_columns)) + 2
    X += shared * random.normal(size=(n_rows, 3)) @ random.normal(size=(3, n_columns))
    return X, X[:, :5].sum(axis=1) / 5 + random.normal(size=n_rows)


@pytest.fixture
def calls(monkeypatch):
    """The names of the calls that make a kernel or descend."""
    made = []

    def record(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: made.append(name) or original(*given))

    record(RowKernel, "of")
    record(descent, "descend")
    return made


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("targets", [1, 3])
def test_least_squares_take_one_step(calls, intercept, targets):
    X, y = wide()
    y = y if targets == 1 else np.column_stack([y, X[:, 7], y**2])
    weight = np.append(0, np.random.default_rng(1).lognormal(size=len(X) - 1))
    model = dprox.GeneralizedLinearModel(0.1, l1_ratio=0, fit_intercept=intercept)
    model.fit(X, y, sample_weight=weight)
    oracle = Ridge(0.1 * weight.sum(), fit_intercept=intercept).fit(X, y, weight)
    assert (model.result_.converged, model.result_.n_iter, calls) == (True, 1, ["of"])
    np.testing.assert_allclose(model.coef_, oracle.coef_, atol=1e-8)
    np.testing.assert_allclose(model.intercept_, oracle.intercept_, atol=1e-7)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_factors_apply_to_standardised_columns_that_may_be_free_or_excluded(calls, form):
    X, y = wide()
    X[:, 1], X[:, 9] = 2 * X[:, 0], 4.0
    factors = np.random.default_rng(1).uniform(0.2, 5, X.shape[1])
    factors[:3], factors[3] = 0, np.inf
    penalty = dprox.penalties.Ridge(factors=factors)
    model = dprox.GeneralizedLinearModel(0.5, penalty=penalty, standardize=True).fit(form(X), y)
    used = np.delete(np.arange(X.shape[1]), [1, 3, 9])
    Z = (X[:, used] - X[:, used].mean(axis=0)) / X[:, used].std(axis=0)
    coef = np.linalg.solve(Z.T @ Z + np.diag(0.5 * len(y) * factors[used]), Z.T @ y)
    assert (model.result_.converged, model.result_.n_iter, calls) == (True, 1, ["of"])
    assert model.coef_[3] == model.coef_[9] == 0
    np.testing.assert_allclose(model.predict(X), Z @ coef + y.mean(), atol=1e-7)


@pytest.mark.parametrize("classes", [2, 3])
def test_log_losses_take_exact_newton_steps(calls, classes):
    X, y = wide()
    labels = y.argsort().argsort() % classes
    model = dprox.SparseLogisticRegression(0.1, l1_ratio=0, tol=1e-10).fit(X, labels)
    oracle = LogisticRegression(C=10 / len(y), solver="newton-cg", tol=1e-10).fit(X, labels)
    assert model.result_.converged
    assert model.result_.n_iter <= 10
    assert calls == ["of"]
    np.testing.assert_allclose(model.predict_proba(X), oracle.predict_proba(X), atol=1e-5)


def test_each_fold_makes_one_kernel_for_all_its_stages(calls):
    X, y = wide()
    model = dprox.GeneralizedLinearModelCV(l1_ratio=0, alphas=20, cv=KFold(3)).fit(X, y)
    assert calls.count("of") == 4
    assert calls.count("descend") <= 8
    oracle = Ridge(model.alpha_ * len(y)).fit(X, y)
    np.testing.assert_allclose(model.coef_, oracle.coef_, atol=1e-8)


def test_descent_keeps_a_path_that_it_finds_easy(calls):
    X, y = wide(400, 500, shared=0)
    path = dprox.path(X, y, np.geomspace(1000, 300, 4), l1_ratio=0)
    assert path.result.converged
    assert set(calls) == {"descend"}


@pytest.mark.parametrize("options", [{"positive": True}, {"memory": "1MB"}], ids=str)
def test_bounds_and_small_budgets_do_without_it(calls, options):
    X, y = wide(100, 200, shared=0)
    model = dprox.GeneralizedLinearModel(1.0, l1_ratio=0, tol=1e-10, **options).fit(X, y)
    oracle = Ridge(len(y), positive="positive" in options, tol=1e-10).fit(X, y)
    assert "of" not in calls
    np.testing.assert_allclose(model.coef_, oracle.coef_, atol=1e-4)


@pytest.mark.parametrize("alpha", [1e-6, 1e-8, 1e-12])
def test_a_tiny_alpha_interpolates(alpha):
    X, y = wide(20, 100)
    model = dprox.GeneralizedLinearModel(alpha, l1_ratio=0).fit(X, y)
    assert model.result_.converged
    np.testing.assert_allclose(model.predict(X), y, atol=1e-4)
