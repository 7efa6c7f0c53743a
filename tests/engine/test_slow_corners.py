"""Inputs that `benchmarks/corners.py` found to cost many times what their neighbours do."""

import numpy as np
from designs import Counted, correlated
from sklearn.linear_model import Lasso

import dprox
from dprox.engine.workers import Threads
from dprox.solvers.inner.gram import Gram
from dprox.solvers.inner.kept import KeptColumns


def test_a_path_on_rows_too_few_for_a_small_sample_takes_few_passes():
    X, signal = correlated(6_000, 30, support=5, noise=0)
    y = signal + np.random.default_rng(1).logistic(size=len(X)) > 0
    path = dprox.path(Counted(X), y, 30, loss="logistic")
    assert path.result.converged
    assert path.n_passes <= 10


def test_many_folds_of_wide_data_hold_no_large_gram_matrix_each(monkeypatch):
    X, y = correlated(100, 1_500, support=10, noise=1)
    entries, solve = [0], Gram.solve

    def counting(gram, *arguments):
        entries.append(gram.parts.matrices.size)
        return solve(gram, *arguments)

    monkeypatch.setattr(Gram, "solve", counting)
    model = dprox.LassoCV(alphas=6, eps=0.03, cv=20).fit(X, y)
    assert max(entries) < 1.1e6
    oracle = Lasso(model.alpha_, tol=1e-10, max_iter=10**5).fit(X.astype(float), y)
    np.testing.assert_allclose(model.coef_, oracle.coef_, atol=2e-3)


def test_max_features_spares_the_rest_of_a_path_from_disk(monkeypatch):
    X, signal = correlated(20_000, 20, support=12, noise=0)
    y = 3 * signal + np.random.default_rng(1).logistic(size=len(X)) > 0
    solved, solve = set(), KeptColumns.solve

    def counting(columns, problem, goals, starts):
        solved.update(goals)
        return solve(columns, problem, goals, starts)

    monkeypatch.setattr(KeptColumns, "solve", counting)
    path = dprox.path(Counted(X), y, loss="logistic", max_features=4)
    assert len(path.alphas) < len(solved) <= len(path.alphas) + 20
    assert path.n_passes <= 6


def test_rows_too_few_for_any_sample_are_read_twice_if_they_fit_in_memory():
    X, signal = correlated(1_500, 60, support=5, noise=0)
    y = signal + np.random.default_rng(1).logistic(size=len(X)) > 0
    model = dprox.SparseLogisticRegressionCV(alphas=10, eps=0.03).fit(Counted(X), y)
    assert model.result_.converged
    assert model.n_passes_ <= 2


def test_newton_steps_ask_for_blas_threads_by_their_support(monkeypatch):
    X, y = correlated(300, 200, support=3)
    sizes, factoring = [], Threads.factoring

    def counting(workers, size):
        sizes.append(size)
        return factoring(workers, size)

    monkeypatch.setattr(Threads, "factoring", counting)
    penalty = dprox.penalties.GroupL1(np.arange(200) // 5)
    dprox.path(X, y > 0, 3, eps=0.4, loss="logistic", penalty=penalty)
    assert 0 < max(sizes) < 100
