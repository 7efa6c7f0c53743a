"""Worst-case bounds, on functions that come close to them, and the cost of an iteration."""

from itertools import islice

import numpy as np
import pytest
from convex_oracle import SMOOTH_LOSSES, make_problem, mean_loss

from dprox import minimize, steps
from dprox.penalties import L1, Zero
from dprox.plots.runs import fitted_slope
from dprox.solvers import Fista
from dprox.solvers.function import CountedFunction

# Equal weight at every scale of curvature up to L = 1 makes each method show its worst-case rate.
CURVATURES = np.logspace(-9, 0, 200)
START = np.full(200, 200**-0.5)  # at distance 1 from the optimum, zero
K = np.arange(1, 1001)


def bowl(x):
    return x @ (CURVATURES * x) / 2, CURVATURES * x


def errors(fun, x0, **options):
    result = minimize(fun, x0, tol=0, max_iter=len(K), **options)
    return np.array([record.objective for record in result.history[1:]])


def test_ista_is_one_over_k():
    found = errors(bowl, START, method="ista", step=1.0)
    assert (found <= 1 / (2 * K)).all()
    assert fitted_slope(K, found) == pytest.approx(-1, abs=0.05)


@pytest.mark.parametrize("momentum", ["beck_teboulle", "nesterov"])
@pytest.mark.parametrize(
    ("step", "least_step"), [(1.0, 1), ("power", 0.95), (steps.Backtracking(100.0), 0.5)]
)
def test_fista_without_restart_is_one_over_k_squared(momentum, step, least_step):
    found = errors(bowl, START, momentum=momentum, step=step, restart="none")
    assert (found <= 2 / (least_step * (K + 1) ** 2)).all()
    assert fitted_slope(K, found) == pytest.approx(-2, abs=0.1)


def cone(x):
    return np.abs(x).sum(), np.sign(x)


SPREAD = np.random.default_rng(0).uniform(-1, 1, 500)


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("k", [10, 100, 1000])
def test_subgradient_is_one_over_root_k(average, k):
    distance, slope = np.linalg.norm(SPREAD), np.sqrt(len(SPREAD))
    options = {"step": distance / (slope * np.sqrt(k)), "average": average, "max_iter": k}
    result = minimize(cone, SPREAD, method="subgradient", tol=0, **options)
    assert result.objective <= distance * slope / np.sqrt(k)


def test_diminishing_steps_shrink_the_error_like_one_over_root_k():
    found = errors(cone, SPREAD, method="subgradient", step=steps.Diminishing(0.5))
    assert fitted_slope(K, found) == pytest.approx(-0.5, abs=0.05)


class Counted(CountedFunction):
    def __init__(self, fun, quadratic):
        super().__init__(fun)
        self.quadratic, self.passes = quadratic, 0

    def __call__(self, points):
        self.passes += 1
        return super().__call__(points)


@pytest.mark.parametrize("loss", SMOOTH_LOSSES.values(), ids=SMOOTH_LOSSES)
def test_an_iteration_takes_about_one_pass(loss):
    X, y = make_problem(loss)
    fun, start = mean_loss(X + X[:, :1] * 2, y, loss)
    smooth = Counted(fun, loss.quadratic)
    assert len(list(islice(Fista().iterate(smooth, L1(0.01), start), 81))) == 81
    assert smooth.passes <= 1.25 * 80
    assert (smooth.calls == smooth.passes) == loss.quadratic


def test_a_quadratic_is_extrapolated_exactly():
    swept, extrapolated = (
        list(islice(Fista().iterate(Counted(bowl, quadratic), Zero(), START), 100))[-1]
        for quadratic in (False, True)
    )
    np.testing.assert_allclose(extrapolated.point.x, swept.point.x, atol=1e-9)


def test_scaling_removes_the_units_of_the_columns():
    states = Fista().iterate(Counted(bowl, True), Zero(), START, scaling=0.5 / CURVATURES)
    assert np.abs(list(islice(states, 15))[-1].point.x).max() < 1e-6
