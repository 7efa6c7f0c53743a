import numpy as np
import pytest
from numpy.testing import assert_allclose

from dprox import InputError, restarts, steps


def situation(**changes):
    return steps.Situation(4, 3.0, np.array([1.0, 1.0]), 2.0, 3.0)._replace(**changes)


@pytest.mark.parametrize(
    ("schedule", "now", "expected"),
    [
        (steps.Constant(0.3), situation(), 0.3),
        (steps.Diminishing(2.0), situation(), 1.0),
        (steps.Diminishing(2.0, power=1), situation(), 0.5),
        (steps.Polyak(optimum=1.0), situation(), 1.0),
        (steps.Polyak(optimum=1.0, safety=0.5), situation(), 0.5),
        (steps.Polyak(optimum=1.0, cap=0.2), situation(), 0.2),
        (steps.Polyak(margin=0.5), situation(value=2.0), 0.25),
        (steps.Staged(1, 0.1, 0.5, hold=4), situation(last_step=1), 1),
        (steps.Staged(1, 0.1, 0.5, hold=3), situation(last_step=1), 0.5),
        (steps.Staged(1, 0.1, 0.5, patience=3), situation(last_step=1, idle=2), 1),
        (steps.Staged(1, 0.1, 0.5, patience=3), situation(last_step=1, idle=3), 0.5),
        (steps.Staged(1, 0.1, 0.5), situation(last_step=0.15), 0.1),
        (steps.Plateau(patience=5), situation(last_step=1 / 8, idle=15), 1 / np.sqrt(65)),
        (steps.Plateau(patience=5), situation(last_step=1 / 8, idle=10), 3 / 8),
    ],
)
def test_schedule_gives_its_formula(schedule, now, expected):
    assert schedule.step(now) == pytest.approx(expected)


def test_nesterov_weights():
    t = 1.0
    for k in range(1, 10):
        t, weight = (after := steps.Nesterov().advance(t, 1.0)), (t - 1) / after
        assert weight == pytest.approx((k - 1) / (k + 2))


@pytest.mark.parametrize(
    ("rule", "gradient", "square"),
    [
        (steps.AdaGrad(), 1, 17),
        (steps.RMSProp(0.5), 1, 6),
        (steps.Adam(0.5, 0.5), 2, 6),
        (steps.AMSGrad(0.5, 0.5), 2, 16),
    ],
)
def test_adaptive_rules_after_gradients_four_and_one(rule, gradient, square):
    track = rule.tracker()
    track(np.array([4.0]))
    assert_allclose(track(np.array([1.0])), [[gradient], [square]])


@pytest.mark.parametrize(("calm", "due"), [(4, False), (5, True)])
def test_a_stall_is_five_small_changes(calm, due):
    objectives = [2.0, *(1 - 9e-5 * np.arange(calm + 1))]
    assert restarts.Stall().due(restarts.Progress(objectives, uphill=0.0)) == due


@pytest.mark.parametrize(
    "make",
    [
        lambda: steps.Polyak(margin=0),
        lambda: steps.Constant(-1),
        lambda: steps.Staged(large=0.1, small=1),
        lambda: steps.Backtracking(shrink=1),
        lambda: steps.LineSearch(trials=0),
        lambda: restarts.Stall(patience=0.5),
    ],
)
def test_bad_parameters_are_refused(make):
    with pytest.raises(InputError, match="must be"):
        make()
