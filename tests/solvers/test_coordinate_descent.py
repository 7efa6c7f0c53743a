import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from dprox.penalties import L1, ElasticNet
from dprox.solvers.certificate import duality_gap
from dprox.solvers.inner.cholesky import Cholesky
from dprox.solvers.inner.coordinate import Accuracy, descend
from dprox.solvers.inner.quadratic import Quadratic
from dprox.solvers.smooth import Evaluation


@given(st.integers(0, 99))
def test_a_factor_that_follows_a_changing_support_solves_as_a_fresh_one(seed):
    random = np.random.default_rng(seed)
    A = random.normal(size=(400, 260))
    hessian, ridge, support = A.T @ A, random.random(260), np.arange(260) < 150
    factor = Cholesky(hessian)
    for _ in range(6):
        support ^= random.random(260) < 0.03
        right = random.normal(size=260)
        assert factor.cover(support, ridge)
        held = np.flatnonzero(~support[factor.members])
        found = np.zeros(260)
        forward = factor.forward(right[factor.members])
        found[factor.members] = factor.minimiser(forward, held, np.zeros(len(held)))
        system = (hessian + np.diag(ridge))[np.ix_(support, support)]
        assert_allclose(found[support], np.linalg.solve(system, right[support]), atol=1e-10)
        assert not found[~support].any()


@pytest.mark.parametrize(
    "penalty", [L1(0.01), L1(0.01, positive=True), ElasticNet(0.01, 0.9)], ids=repr
)
@pytest.mark.parametrize("n_rows", [30, 200])
def test_nearly_collinear_columns_take_few_epochs(penalty, n_rows):
    random = np.random.default_rng(0)
    A = 0.05 * random.normal(size=(n_rows, 80)) + random.normal(size=(n_rows, 1))
    b = A @ random.normal(size=80) * 3
    centre = Evaluation(np.zeros((80, 1)), b @ b / 2, -(A.T @ b)[:, None])
    model = Quadratic(centre, Cholesky(A.T @ A))
    point, epochs = descend(model, penalty.coordinate_form(80), centre, Accuracy(1, 1e-8), 10_000)
    x = cp.Variable(80, nonneg=penalty.positive)
    ridge = (1 - penalty.l1_ratio) * cp.sum_squares(x) / 2
    objective = cp.sum_squares(A @ x - b) / 2 + 0.01 * (penalty.l1_ratio * cp.norm1(x) + ridge)
    optimum = cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
    assert point.value + penalty.value(point.x) == pytest.approx(optimum, rel=1e-6)
    assert epochs < 1_500


def test_an_unbalanced_intercept_is_not_taken_for_convergence():
    labels = np.array([1.0, 1, 1, 0])

    def at(intercept):
        chance = 1 / (1 + np.exp(-intercept))
        value = np.mean(np.logaddexp(0, intercept) - labels * intercept)
        return Evaluation(np.array([intercept]), value, np.array([chance - 0.75]))

    free, best = L1(100.0, factors=[0.0]), np.log(3)
    anchors = [at(best - 0.1), at(best + 0.1)]
    assert duality_gap(at(0.0), free) is None
    assert duality_gap(at(0.0), free, anchors=anchors) >= at(0.0).value - at(best).value > 0.13
    assert duality_gap(at(best + 1e-9), free, anchors=anchors) < 1e-9
