"""Descent by blocks on a quadratic, and the anchors that level a certificate's plane."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dprox.penalties import MCP, SCAD, GroupL1
from dprox.solvers.anchors import Anchors
from dprox.solvers.inner.blocks import descend_blocks
from dprox.solvers.inner.cholesky import Cholesky
from dprox.solvers.inner.coordinate import Accuracy
from dprox.solvers.inner.quadratic import Quadratic
from dprox.solvers.smooth import Evaluation


def descended(A, b, penalty):
    centre = Evaluation(np.zeros((A.shape[1], b.shape[1])), np.vdot(b, b) / 2, -A.T @ b)
    model, form = Quadratic(centre, Cholesky(A.T @ A)), penalty.block_form(A.shape[1])
    return descend_blocks(model, form, centre, Accuracy(centre.value, 1e-9), 10_000)


@pytest.mark.parametrize("n_tasks", [1, 3])
@pytest.mark.parametrize("n_rows", [15, 100])
def test_collinear_groups_reach_the_optimum_in_few_epochs(n_rows, n_tasks):
    random = np.random.default_rng(0)
    A = (0.02 * random.normal(size=(n_rows, 24)) + random.normal(size=(n_rows, 1))) * 0.3
    A[:, 5], groups = 0.0, random.permutation(24) // 4
    b, weights = A @ random.normal(size=(24, n_tasks)) * 3, [0, 1, 1, 2, 1, np.inf]
    penalty = GroupL1(groups, 1e-3, weights)
    point, epochs = descended(A, b, penalty)
    x = cp.Variable((24, n_tasks))
    norms = sum(weights[g] * cp.norm(x[groups == g], "fro") for g in range(5))
    objective = cp.Minimize(cp.sum_squares(A @ x - b) / 2 + 1e-3 * norms)
    optimum = cp.Problem(objective, [x[groups == 5] == 0]).solve(solver="CLARABEL")
    assert point.value + penalty.value(point.x) == pytest.approx(optimum, abs=1e-7)
    assert epochs < 1_000


@settings(max_examples=40)
@given(st.integers(0, 999), st.sampled_from([MCP, SCAD]), st.sampled_from([0.2, 1.0, 5.0]))
def test_tapered_penalties_end_on_a_stationary_point_below_the_start(seed, kind, size):
    """With columns of size 0.2, the objective is not convex along any coordinate."""
    random = np.random.default_rng(seed)
    A = (random.normal(size=(30, 12)) + random.normal(size=(30, 1))) * size / 60**0.5
    b, penalty = random.normal(size=(30, 2)), kind(0.2 * size)
    point, _ = descended(A, b, penalty)
    x, gradient, strength = point.x, A.T @ (A @ point.x - b), penalty.strength
    slopes = np.maximum(strength - np.abs(x) / 3, 0)
    if kind is SCAD:
        slopes = np.clip((3.7 * strength - np.abs(x)) / 2.7, 0, strength)
    assert np.abs(gradient + slopes * np.sign(x))[x != 0].max(initial=0) <= 1e-7
    assert np.abs(gradient[x == 0]).max(initial=0) <= strength * (1 + 1e-7)
    assert point.value + penalty.value(x) <= np.vdot(b, b) / 2


@given(st.integers(0, 999), st.integers(1, 8))
def test_an_average_with_anchors_is_level_and_lies_below_the_function(seed, n_free):
    random = np.random.default_rng(seed)
    A, rows = random.normal(size=(60, 10)), np.arange(n_free)

    def at(x):  # its minimum is at zero
        return Evaluation(x, np.mean(np.exp(A @ x) - A @ x), A.T @ np.expm1(A @ x) / 60)

    steps = 0.02 * np.eye(10)[:n_free, :, None]
    anchors = Anchors.of([at(step) for step in (*steps, *-steps)])
    point = at(0.01 * random.normal(size=(10, 1)))
    height, slope, share = anchors.average(point, rows, point.gradient[rows])
    assert share > 0 and np.abs(slope[rows]).max() <= 1e-12
    for x in random.normal(size=(20, 10, 1)) * 0.02:
        assert height + np.vdot(slope, x) <= at(x).value
