"""A bound on the whole path rules out most sparse columns, where a pass holds few gradients."""

import numpy as np
import pytest
from designs import path_gaps
from scipy import sparse
from scipy.special import expit

import dprox
from dprox.solvers.path import check


@pytest.fixture(scope="module")
def words():
    random = np.random.default_rng(0)
    rows, columns = np.arange(6_000).repeat(30), (30_000 ** random.random(180_000)).astype(int)
    X = sparse.csr_array((random.normal(1, 1, 180_000), (rows, columns)), shape=(6_000, 30_000))
    signal = X[:, 5:45] @ random.normal(size=40)
    return X, (signal - signal.mean()) / signal.std() + 0.5 * random.normal(size=6_000)


def test_a_long_path_in_a_small_budget_is_proved_in_few_passes(words):
    path = dprox.path(*words, alphas=60, eps=0.05, memory="2MB")
    assert path.n_passes <= 14
    assert path_gaps(*words, path).max() <= 1e-6


def test_no_column_that_the_bound_rules_out_comes_near_its_threshold(words, monkeypatch):
    (X, y), in_doubt, ruled_out = words, check.columns_in_doubt, []
    y, weight = 1.0 * (y > 0), np.arange(6_000) % 3

    def compared(design, problem, estimates):
        mask = in_doubt(design, problem, estimates)
        points = problem.points(list(estimates), list(estimates.values()))
        chances = expit(X[:, points.columns] @ points.coefs[..., 0].T + points.intercepts.T)
        slopes = (chances - y[:, None]) * weight[:, None] / weight.sum()
        gradients = X.T @ slopes - np.outer(weight @ X / weight.sum(), slopes.sum(axis=0))
        scores = np.abs(gradients) / [goal.alpha for goal in estimates]
        ruled_out.append(scores[~mask].max(axis=1))
        return mask

    monkeypatch.setattr(check, "columns_in_doubt", compared)
    monkeypatch.setattr(check, "bound_saves_passes", lambda *given: True)
    dprox.path(X, y, 15, eps=0.1, loss="logistic", sample_weight=weight, memory="2MB")
    assert min(map(len, ruled_out)) > 25_000
    assert np.concatenate(ruled_out).max() < 0.85
