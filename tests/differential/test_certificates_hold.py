"""Every alpha and fold of seeded fits, before a judge that shares no arithmetic with dprox.

Set DPROX_TEST_SEEDS=20 to try twenty times as many problems.
"""

from fractions import Fraction

import numpy as np
import pytest
from judging import Fold, faults, solve
from long_double import EPS, LONG, minimize
from seeded_cases import CANCELLING, LOSSES, Case, all_cases, make_problem
from sklearn.linear_model import ElasticNet

pytestmark = pytest.mark.skipif(EPS > 1e-18, reason="long double is only float64 on this platform")


@pytest.mark.parametrize("case", all_cases(), ids=str)
def test_every_claim_holds(case, tmp_path):
    problem = make_problem(case)
    found = faults(case, problem, solve(case, problem, tmp_path))
    assert not found, "\n".join(found)


def kinds(case, problem, answer):
    return {fault.partition(":")[0] for fault in faults(case, problem, answer)}


@pytest.mark.parametrize("loss", ["logistic", "poisson", "huber"])
def test_the_judge_catches_the_gaps_of_a_loose_fit_scaled_down(loss, tmp_path):
    case = Case(loss=loss, shape="wide", tol="loose")
    problem = make_problem(case)
    answer = solve(case, problem, tmp_path)
    assert kinds(case, problem, answer) == set()
    # An honest gap is often a thousand times the true error, so a smaller cut would be no lie.
    planted = [claim._replace(gap=claim.gap / 1e5) for claim in answer.claims]
    assert kinds(case, problem, answer._replace(claims=planted)) == {"understated gap"}


def test_the_judge_catches_one_small_lie_about_one_fold(tmp_path):
    case = Case()
    problem = make_problem(case)
    answer = solve(case, problem, tmp_path)
    *others, last = answer.claims

    def caught(**changes):
        return kinds(case, problem, answer._replace(claims=[*others, last._replace(**changes)]))

    assert caught() == set()
    assert "understated gap" in caught(point=last.point * (1 + 1e-6), gap=1e-14)
    assert caught(objective=last.objective + 1e-5) == {"wrong objective"}
    assert caught(gap=1e-5) == {"converged too soon"}
    assert caught(converged=False) == {"false status"}
    answer.curve.errors[-1, -1] *= 1 + 1e-5
    assert caught() == {"wrong validation error"}


def test_the_reference_agrees_with_scikit_learn():
    case = Case(shape="wide", penalty="enet", weighted=True)
    problem = make_problem(case)
    fold, alpha = Fold(case, problem, 0), problem.alphas[-1]
    model = ElasticNet(alpha, l1_ratio=problem.l1_ratio, tol=1e-13, max_iter=100_000)
    model.fit(problem.X, problem.y, sample_weight=problem.weights)
    best = minimize(fold.objective(alpha), fold.null_point)
    np.testing.assert_allclose(best.astype(float), [*model.coef_, model.intercept_], atol=1e-8)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("data", ["code2147483647", "times", "scales"])
def test_the_reference_finds_the_same_minimum_from_any_start(data, loss):
    """A reference that stalled on these columns would let false certificates pass."""
    case = Case(data, loss)
    problem = make_problem(case)
    fold = Fold(case, problem, 0)
    objective = fold.objective(problem.alphas[-1])
    unpenalised = minimize(fold.objective(0), fold.null_point)
    first, second = (minimize(objective, start) for start in (fold.null_point, unpenalised))
    assert objective(first) < 0.99 * fold.null
    assert abs(objective(first) - objective(second)) <= 4 * objective.rounding(first) < 1e-8


@pytest.mark.parametrize("data", CANCELLING)
def test_the_slack_covers_the_rounding_of_long_double(data):
    case = Case(data)
    problem = make_problem(case)
    fold = Fold(case, problem, 0)
    point = minimize(fold.objective(problem.alphas[-1]), fold.null_point).astype(float)
    exact = np.vectorize(Fraction)
    residuals = exact(problem.X) @ exact(point[:-1]) + Fraction(point[-1]) - exact(problem.y)
    value = Fraction(*fold.rows.value(point.astype(LONG)).as_integer_ratio())
    error = value - residuals @ residuals / (2 * len(residuals))
    assert abs(float(error)) <= fold.rows.rounding(point.astype(LONG))
