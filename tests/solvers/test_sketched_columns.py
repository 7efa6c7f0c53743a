"""Newton steps on a sketch of the rows, judged by what SciPy can still gain."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import expit, log_softmax, softmax

import dprox
from dprox.data.matrices.coded import CodedMatrix
from dprox.data.matrices.coded_source import CodedSource
from dprox.engine import workers
from dprox.solvers.inner import sketch, sketched
from dprox.solvers.outcome import Status

ROWS, SIZES = 16_000, (3, 25, 250)


@pytest.fixture(autouse=True)
def steps(monkeypatch):
    """Lets the solver take few rows, and counts the points that it evaluates."""
    monkeypatch.setattr(sketch, "_FEWEST_ROWS", 0)
    evaluated, at = [], sketched._SketchedPath._at
    monkeypatch.setattr(
        sketched._SketchedPath, "_at", lambda *given: evaluated.append(1) or at(*given)
    )
    return evaluated


@pytest.fixture(scope="module")
def table():
    """Skewed levels, one column nested in another, and two numbers that are nearly the same."""
    random = np.random.default_rng(0)
    codes = (np.add(SIZES, 1) ** random.random((ROWS, 3))).astype(np.uint8)
    codes[:, 1] = codes[:, 2] % 25 + 1
    numbers = random.normal(size=(ROWS, 1)) + [5, 0] + 0.02 * random.normal(size=(ROWS, 2))
    matrix = CodedMatrix(numbers.astype(np.float32), codes, SIZES)
    X = matrix.toarray().astype(float)
    margins = X @ (random.normal(0, 0.6, X.shape[1]) * (random.random(X.shape[1]) < 0.3))
    return CodedSource(matrix), X, margins - margins.mean()


def logistic(y):
    return lambda m: (
        np.logaddexp(0, m).mean() - y @ m[:, 0] / ROWS,
        (expit(m) - y[:, None]) / ROWS,
    )


def gain(X, loss, coef, intercept, alpha, most_negative=None):
    """How far L-BFGS-B lowers the objective from this model, with each coefficient as u - v."""
    X, coef = csr_array(X), np.atleast_2d(coef).T
    size = coef.size

    def objective(z):
        u, v, level = np.split(z, [size, 2 * size])
        value, slopes = loss(X @ (u - v).reshape(coef.shape) + level)
        gradient = (X.T @ slopes).ravel()
        parts = alpha + gradient, alpha - gradient, slopes.sum(axis=0)
        return value + alpha * (u + v).sum(), np.concatenate(parts)

    start = np.concatenate([coef.clip(0), (-coef).clip(0), intercept], axis=None)
    bounds = [(0, None)] * size + [(0, most_negative)] * size + [(None, None)] * coef.shape[1]
    options = {"ftol": 0, "gtol": 0, "maxfun": 50}
    found = minimize(objective, start, jac=True, bounds=bounds, options=options)
    return objective(start)[0] - found.fun


def test_a_logistic_path_takes_few_steps(table, steps):
    source, X, margins = table
    y = np.random.default_rng(1).random(ROWS) < expit(margins - 1)
    path = dprox.path(source, y, alphas=40, eps=2e-3, loss="logistic")
    coefs = path.coefs.toarray()
    for k in (10, 25, 39):
        assert gain(X, logistic(y), coefs[k], path.intercepts[k], path.alphas[k]) < 1e-7
    assert gain(X, logistic(y), coefs[38], path.intercepts[38], path.alphas[39]) > 1e-6
    assert 40 <= len(steps) < 8 * 40


def test_poisson_with_weights_an_offset_and_signs(table, steps):
    source, X, margins = table
    random = np.random.default_rng(2)
    offset, weight = random.normal(size=ROWS), random.exponential(size=ROWS) ** 2
    y = random.poisson(np.exp(2 * margins + offset))
    model = dprox.GeneralizedLinearModel(2e-4, loss="poisson", positive=True, tol=1e-9)
    model.fit(source, y, sample_weight=weight, offset=offset)

    def poisson(margins):
        whole, share = margins[:, 0] + offset, weight / weight.sum()
        return share @ (np.exp(whole) - y * whole), (share * (np.exp(whole) - y))[:, None]

    assert model.coef_.min() == 0
    assert gain(X, poisson, model.coef_, model.intercept_, 2e-4, 0) <= model.dual_gap_
    assert 0 < len(steps) < 100


def test_three_classes(table, steps):
    source, X, margins = table
    noise = np.random.default_rng(3).gumbel(size=(ROWS, 3))
    y = (np.outer(margins, [-1, 0, 1]) + noise).argmax(axis=1)
    model, chosen = dprox.SparseLogisticRegression(2e-4).fit(source, y), np.eye(3)[y]

    def multinomial(margins):
        return -np.vdot(chosen, log_softmax(margins, 1)) / ROWS, (
            softmax(margins, 1) - chosen
        ) / ROWS

    assert gain(X, multinomial, model.coef_, model.intercept_, 2e-4) <= model.dual_gap_
    assert 0 < len(steps) < 60


def test_folds_give_the_errors_of_their_own_fits(table, steps):
    source, X, margins = table
    y = np.random.default_rng(4).random(ROWS) < expit(margins)
    folds, options = np.arange(ROWS) % 3, {"standardize": True, "tol": 1e-9}
    model = dprox.GeneralizedLinearModelCV(loss="logistic", alphas=[5e-3], cv=folds, **options)
    model.fit(source, y)
    assert steps
    alone = dprox.SparseLogisticRegression(5e-3, **options).fit(X[folds > 0], y[folds > 0])
    held_out = alone.decision_function(X[folds == 0]) * np.where(y[folds == 0], 1, -1)
    expected = np.logaddexp(0, -held_out).mean()
    assert model.curve_.errors[0, 0] == pytest.approx(expected, rel=1e-5)


def test_least_squares_in_a_budget_without_room_for_a_gram_matrix(table, steps):
    source, X, margins = table
    y = margins + np.random.default_rng(5).normal(size=ROWS)
    model = dprox.ElasticNet(1e-5, memory="2MB", tol=1e-8).fit(source, y)

    exact = dprox.ElasticNet(1e-5, tol=1e-10).fit(X, y)

    def objective(fit):
        penalty = np.abs(fit.coef_).sum() / 2 + fit.coef_ @ fit.coef_ / 4
        return np.mean((X @ fit.coef_ + fit.intercept_ - y) ** 2) / 2 + 1e-5 * penalty

    assert objective(model) - objective(exact) <= model.dual_gap_ <= 1e-8 * y.var() / 2
    assert 0 < len(steps) < 200


def test_separable_classes_go_on_with_the_true_hessian(table, steps, monkeypatch):
    monkeypatch.setattr(sketched, "_MANY_STEPS", 10)
    source, X, margins = table
    model = dprox.SparseLogisticRegression(1e-5).fit(source, margins > 0)
    assert model.result_.status is Status.CONVERGED
    assert gain(X, logistic(margins > 0), model.coef_, model.intercept_, 1e-5) <= model.dual_gap_
    assert 10 <= len(steps) < 60


def test_spare_lanes_begin_the_next_goals_of_a_fold(table, steps, monkeypatch):
    source, _, margins = table
    y = np.random.default_rng(6).random(ROWS) < expit(margins)
    options = {"loss": "logistic", "alphas": np.geomspace(2e-4, 1e-4, 12), "cv": 4}
    batches, joined = [], sketched.Points.joined
    monkeypatch.setattr(
        sketched.Points, "joined", lambda *own: batches.append(len(own)) or joined(*own)
    )
    model = dprox.GeneralizedLinearModelCV(**options).fit(source, y)
    assert model.result_.converged
    assert max(batches) == 8  # for five folds
    assert len(batches) < len(steps) / 5


def test_workers_take_the_steps(table, client, monkeypatch):
    source, X, margins = table
    y = np.random.default_rng(4).random(ROWS) < expit(margins)
    takers, take = [], workers.Cluster.map
    monkeypatch.setattr(workers, "REMOTE_FROM", 0)
    monkeypatch.setattr(
        workers.Cluster, "map", lambda *given: takers.append(given[1].__name__) or take(*given)
    )
    model = dprox.SparseLogisticRegressionCV(alphas=[5e-3], cv=2).fit(source, y)
    assert "step" in takers
    assert gain(X, logistic(y), model.coef_, model.intercept_, 5e-3) < 1e-6
