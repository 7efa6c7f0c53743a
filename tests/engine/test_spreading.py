"""Subproblems are solved on a cluster's workers, with the answers that threads give."""

import threading
import warnings
from collections import Counter
from contextlib import nullcontext

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import lasso_path
from threadpoolctl import threadpool_info, threadpool_limits

import dprox
from dprox import penalties
from dprox.engine import workers
from dprox.engine.execution.cluster.executor import ClusterExecutor
from dprox.engine.workers import REMOTE_FROM
from dprox.solvers.inner.column_path import ColumnPath
from dprox.solvers.inner.least_squares import LeastSquares
from dprox.solvers.inner.sampled_path import _SampledPath
from dprox.solvers.path.check import _Check

ALPHAS = np.geomspace(0.1, 0.02, 6)
SOLVERS = (ColumnPath, "solve"), (LeastSquares, "solve"), (_SampledPath, "after_pass")


def example(n_rows, n_columns, density=1.0, classes=False):
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, n_columns))
    X *= (random.random(X.shape) < density) / density**0.5
    y = X[:, :5].sum(axis=1) + random.standard_normal(n_rows)
    return X if density == 1 else sparse.csr_array(X), y > 0 if classes else y


class Calls:
    """What was solved on the driver, and what was sent to the cluster."""

    def __init__(self, monkeypatch):
        self.on_driver, self.items, self.shared = Counter(), [], {}
        monkeypatch.setattr(workers, "REMOTE_FROM", 0)
        for owner, name in (*SOLVERS, (_Check, "run")):
            monkeypatch.setattr(owner, name, self._counted(owner, getattr(owner, name)))
        cluster_map = ClusterExecutor.map

        def recorded(executor, function, items, shared, at_once):
            self.items.append(len(items))
            self.shared[shared[0].name] = shared[0]
            return cluster_map(executor, function, items, shared, at_once)

        monkeypatch.setattr(ClusterExecutor, "map", recorded)

    def _counted(self, owner, method):
        def counted(*arguments):
            self.on_driver[owner] += 1
            return method(*arguments)

        return counted


@pytest.fixture
def calls(monkeypatch):
    return Calls(monkeypatch)


@pytest.mark.parametrize(
    ("solver", "data", "loss"),
    [
        (LeastSquares, example(400, 30), "squared"),
        (ColumnPath, example(300, 500, density=0.1), "squared"),
        (_SampledPath, example(40_000, 6, classes=True), "logistic"),
    ],
    ids=["gram", "descent", "sample"],
)
def test_workers_solve_every_fold(solver, data, loss, calls, request, monkeypatch):
    monkeypatch.setattr("dprox.solvers.path.tuning.SMALL_BESIDE_PASS", 0)
    model = dprox.GeneralizedLinearModelCV(loss=loss, alphas=ALPHAS, cv=3, tol=1e-9)
    with pytest.warns(UserWarning, match="still falling") if loss == "logistic" else nullcontext():
        expected = model.fit(*data).coef_
        assert calls.on_driver.pop(solver) >= 4
        request.getfixturevalue("client")
        model.fit(*data)
    assert model.result_.converged
    np.testing.assert_allclose(model.coef_, expected, atol=1e-4)
    assert not calls.on_driver
    assert max(calls.items) == 4  # three splits, and the fit on all rows
    assert all(one.value is None for one in calls.shared.values())  # the workers are freed


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_workers_check_data_that_is_smaller_than_its_gradients(loss, calls, request):
    X, y = example(300, 4000, density=0.02, classes=loss == "logistic")
    weights = np.arange(300) % 3
    model = dprox.GeneralizedLinearModelCV(loss=loss, alphas=12, eps=0.3, cv=3, tol=1e-9)
    with warnings.catch_warnings(action="ignore"):  # that the grid is short
        expected = model.fit(X, y, sample_weight=weights).coef_
        assert calls.on_driver[_Check]
        calls.on_driver.clear()
        request.getfixturevalue("client")
        model.fit(X, y, sample_weight=weights)
    assert model.result_.converged
    assert not calls.on_driver[_Check]
    np.testing.assert_allclose(model.coef_, expected, atol=1e-4)
    assert expected.any()


def test_columns_are_sent_once_for_all_stages(client, calls):
    X, y = example(300, 500, density=0.1)
    dprox.LassoCV(alphas=20, cv=2).fit(X, y)
    (columns,) = calls.shared.values()
    assert len(calls.items) > 1
    assert X.data.nbytes <= columns.nbytes <= 2 * X.data.nbytes


def test_one_path_is_spread_as_chains_and_reports_every_alpha(client, calls):
    X, y = example(300, 500, density=0.1)
    records = []
    path = dprox.path(X, y, alphas=ALPHAS, tol=1e-10, fit_intercept=False, verbose=records.append)
    assert calls.items == [2]
    assert len(records) >= len(ALPHAS)
    expected = lasso_path(X.toarray(), y, alphas=ALPHAS, tol=1e-12, max_iter=10_000)[1].T
    np.testing.assert_allclose(sparse.csr_array(path.coefs).toarray(), expected, atol=1e-4)


def test_a_users_penalty_stays_on_the_driver(client, calls):
    class Own(penalties.L1):
        lock = threading.Lock()  # which no pickle takes

    X, y = example(400, 30)
    model = dprox.GeneralizedLinearModelCV(penalty=Own(), alphas=10, cv=3).fit(X, y)
    assert model.result_.converged
    assert not calls.items


def test_a_small_fit_stays_on_the_driver(client, calls, monkeypatch):
    monkeypatch.setattr(workers, "REMOTE_FROM", REMOTE_FROM)
    dprox.LassoCV(alphas=10, cv=3).fit(*example(400, 30))
    assert not calls.items


@pytest.mark.parametrize(("large_from", "threads"), [(20, 2), (1024, 1)])
def test_a_lone_large_solve_has_the_threads_of_blas(large_from, threads, monkeypatch):
    seen, solve = set(), LeastSquares.solve

    def watched(*arguments):
        seen.update(one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas")
        return solve(*arguments)

    monkeypatch.setattr(LeastSquares, "solve", watched)
    monkeypatch.setattr(workers, "LARGE_FACTOR", large_from)
    with threadpool_limits(2, "blas"):
        dprox.Lasso(0.05).fit(*example(400, 30))
    assert seen == {threads}


def test_ctrl_c_saves_what_the_workers_have_solved(client, calls, tmp_path):
    X, y = example(300, 500, density=0.1)
    records = []

    def interrupt(record):
        records.append(record)
        if len(records) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dprox.path(X, y, alphas=ALPHAS, checkpoint=tmp_path, verbose=interrupt)
    assert np.load(tmp_path / "checkpoint.npz")["done"].sum() == 3
    assert dprox.path(X, y, alphas=ALPHAS, checkpoint=tmp_path).result.converged
    assert calls.items == [2, 2]
