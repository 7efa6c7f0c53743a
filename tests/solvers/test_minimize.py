import numpy as np
import pytest
from convex_oracle import KINKED_LOSSES, PENALTIES, SMOOTH_LOSSES, Oracle, make_problem, mean_loss
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der

from dprox import InputError, check_gradient, check_prox, minimize, steps
from dprox.losses import Squared
from dprox.penalties import L1, MCP, SCAD, Box, Ridge
from dprox.solvers.outcome import Status

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
CENTRE = np.array([2.0, -0.3, 1.0])


def bowl(x):
    return (x - CENTRE) @ (x - CENTRE) / 2, x - CENTRE


def soft(v, step):
    return np.sign(v) * np.maximum(np.abs(v) - step, 0)


@pytest.fixture(scope="module")
def lasso():
    X, y = make_problem(Squared())
    X = X + 2 * X[:, :1]
    return *mean_loss(X, y, Squared()), Oracle(X, y, Squared(), L1(), 0.05, intercept=False)


@pytest.mark.parametrize("loss", SMOOTH_LOSSES.values(), ids=SMOOTH_LOSSES)
@pytest.mark.parametrize("name", ["l1", "elastic-net", "group", "simplex", "box-one-sided"])
def test_agrees_with_cvxpy_and_every_gap_is_a_bound(loss, name):
    X, y = make_problem(loss)
    oracle = Oracle(X, y, loss, PENALTIES[name], 0.05, intercept=False)
    result = minimize(*mean_loss(X, y, loss), PENALTIES[name].scaled(0.05), lower_bound=0)
    assert result.converged
    assert abs(oracle.error(result.x)) < 3e-6
    for record in result.history:
        assert (record.gap is None) == (name == "box-one-sided")
        assert record.objective - oracle.optimum <= (record.gap or np.inf) + Oracle.ACCURACY


@pytest.mark.parametrize("step", ["backtracking", "power", 0.02])
@pytest.mark.parametrize("momentum", ["beck_teboulle", "nesterov", "none", "off_near_optimum"])
def test_every_step_and_momentum_finds_the_optimum(lasso, step, momentum):
    fun, start, oracle = lasso
    result = minimize(fun, start, L1(0.05), step=step, momentum=momentum)
    assert oracle.error(result.x) < 1e-7


@pytest.mark.parametrize("restart", ["gradient", "function", "stall"])
def test_restarts_happen_and_reach_the_optimum(lasso, restart):
    fun, start, oracle = lasso
    result = minimize(fun, start, L1(0.05), restart=restart)
    assert oracle.error(result.x) < 1e-7
    assert any(record.restarted for record in result.history)


def test_restart_beats_plain_momentum_and_none(lasso):
    runs = [{}, {"restart": "none"}, {"method": "ista"}]
    restarted, *others = (minimize(*lasso[:2], L1(0.05), tol=1e-8, **run).n_iter for run in runs)
    assert 1.5 * restarted < min(others)


def test_momentum_switched_off_never_lets_the_objective_rise_again(lasso):
    result = minimize(*lasso[:2], L1(0.05), momentum=steps.OffNearOptimum(1e-4), restart="none")
    (switch,) = (record.iteration for record in result.history if record.restarted)
    assert (np.diff([record.objective for record in result.history[switch:]]) < 1e-15).all()


@pytest.mark.parametrize("stop", ["gap", "stationarity", "x", "objective"])
def test_a_tighter_stop_runs_longer(lasso, stop):
    fun, start, oracle = lasso
    loose, tight = (
        minimize(fun, start, L1(0.05), stop=stop, tol=tol, lower_bound=0) for tol in (1e-2, 1e-10)
    )
    assert loose.n_iter < tight.n_iter
    assert oracle.error(tight.x) < 1e-6


def test_callback_sees_each_iterate_and_can_stop(lasso):
    seen = []

    def callback(x, record):
        seen.append(x)
        return record.iteration == 3

    result = minimize(*lasso[:2], callback=callback)
    assert (result.status, len(seen)) == (Status.STOPPED, 4)
    assert_allclose(seen[-1], result.x)


def test_a_plain_prox_function_is_a_penalty():
    assert_allclose(minimize(bowl, [5, 5, 5], soft).x, [1, 0, 0], atol=1e-5)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_units_do_not_matter(scale):
    result = minimize(lambda x: [scale * part for part in bowl(x)], np.ones(3), L1(scale / 2))
    assert_allclose(result.x, [1.5, 0, 0.5], atol=1e-5)


@pytest.mark.parametrize("start", [-30.0, 50.0])
def test_an_exponential_from_far_away(start):
    result = minimize(lambda x: (np.exp(x).sum() - 1e3 * x.sum(), np.exp(x) - 1e3), [start])
    assert_allclose(result.x, np.log(1e3), atol=1e-3)


@pytest.mark.parametrize(("steep", "start"), [(1e7, 1.0), (100, 1e6), (1e4, 1e3)])
def test_a_steep_start_does_not_hide_a_gentle_slope(steep, start):
    def fun(x):
        return (steep * x[0] ** 2 + (x[1] - 1) ** 2) / 2, [steep * x[0], x[1] - 1]

    assert_allclose(minimize(fun, [start, 0], max_iter=20_000).x, [0, 1], atol=0.01)


def test_a_loose_lower_bound_does_not_loosen_the_stop():
    result = minimize(bowl, np.zeros(3), Ridge(1.0), lower_bound=-1e9)
    assert_allclose(result.x, CENTRE / 2, atol=1e-3)


def test_a_step_may_be_a_numpy_number():
    assert_allclose(minimize(bowl, np.zeros(3), step=np.float32(0.5)).x, CENTRE, atol=1e-5)


def test_stays_inside_the_functions_domain():
    result = minimize(lambda x: ((100 * x - np.log(x)).sum(), 100 - 1 / x), [5.0])
    assert_allclose(result.x, 0.01, rtol=1e-3)


def test_a_function_that_is_not_convex():
    result = minimize(lambda x: (rosen(x), rosen_der(x)), [-1.2, 1], tol=1e-9)
    assert_allclose(result.x, 1, atol=1e-5)


@pytest.mark.parametrize("penalty", [MCP(0.5), SCAD(0.5)])
def test_tapered_penalties_report_stationarity_and_spare_large_entries(penalty):
    result = minimize(bowl, np.zeros(3), penalty, lower_bound=0)
    assert result.gap is None and result.stationarity < 1e-5
    assert_allclose(result.x[:2], [2, 0], atol=1e-5)


@pytest.mark.parametrize(("start", "penalty"), [(CENTRE + 1e-16, None), (np.zeros(3), L1(9.0))])
def test_a_start_at_the_optimum_converges(start, penalty):
    assert_allclose(minimize(bowl, start, penalty).x, start)


def test_fun_may_reuse_its_buffer_and_write_to_x():
    def fun(x, buffer=np.empty(3)):  # noqa: B008
        x -= CENTRE
        return x @ x / 4, np.divide(x, 2, out=buffer)

    assert_allclose(minimize(fun, np.zeros(3)).x, CENTRE, atol=1e-5)


@pytest.mark.parametrize(
    ("fun", "options", "status"),
    [
        (bowl, {"step": 0.01, "max_iter": 3}, Status.MAX_ITER),
        (bowl, {"step": 30.0}, Status.NON_FINITE),
        (lambda x: (np.nan, x), {}, Status.NON_FINITE),
        (lambda x: (bowl(x)[0], -bowl(x)[1]), {}, Status.STALLED),
        (
            lambda x: (np.abs(x - CENTRE).max(), np.sign(x - CENTRE)),
            {"max_iter": 1},
            Status.MAX_ITER,
        ),
    ],
)
def test_failure_has_a_status_and_a_warning(fun, options, status):
    with pytest.warns(RuntimeWarning, match="did not converge"):
        result = minimize(fun, np.zeros(3), **options)
    assert result.status is status
    assert np.isfinite(result.x).all()


SCHEDULES = [
    0.01,
    steps.Diminishing(0.5),
    steps.Diminishing(5.0, power=1),
    steps.Polyak(),
    steps.Staged(0.5, 0.005),
    steps.Staged(0.5, 0.005, hold=20),
    steps.Plateau(0.5),
    steps.LineSearch(),
]


@pytest.fixture(scope="module", params=KINKED_LOSSES.values(), ids=KINKED_LOSSES)
def kinked(request):
    X, y = make_problem(request.param)
    oracle = Oracle(X, y, request.param, Ridge(), 0.1, intercept=False)
    return *mean_loss(X, y, request.param), oracle


@pytest.mark.parametrize("step", SCHEDULES, ids=str)
@pytest.mark.parametrize("average", [False, True])
def test_subgradient_schedules_are_certified(kinked, step, average):
    fun, start, oracle = kinked
    result = minimize(
        fun, start, Ridge(0.1), "subgradient", step=step, average=average, lower_bound=0
    )
    assert result.objective - oracle.optimum == pytest.approx(oracle.error(result.x))
    assert oracle.error(result.x) <= result.gap <= 0.01 * max(result.objective, 1)


def test_polyak_with_a_known_optimum_is_fast_on_a_sharp_function():
    def fun(x):
        return np.abs(x - CENTRE).sum(), np.sign(x - CENTRE)

    options = {"step": steps.Polyak(optimum=0), "stop": "gap", "lower_bound": 0, "tol": 1e-9}
    result = minimize(fun, np.zeros(3), method="subgradient", max_iter=100, **options)
    assert_allclose(result.x, CENTRE, atol=1e-8)


def test_line_search_is_bounded_at_a_kink():
    def fun(x):
        return np.abs(x).sum(), np.where(x < 0, -1.0, 1.0)

    step = steps.LineSearch(trials=3)
    assert minimize(fun, [0], None, "subgradient", step=step, tol=0, max_iter=1).n_evaluations == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fun": lambda x: 1.0}, "must return a pair"),
        ({"fun": lambda x: (1.0, x[:2])}, r"gradient has shape \(2,\)"),
        ({"x0": [np.nan]}, "x0 must be"),
        ({"method": "newton"}, "one of fista"),
        ({"method": "sgd"}, "solver= of an estimator"),
        ({"method": "subgradient", "restart": "stall"}, "no option 'restart'"),
        ({"step": steps.Polyak()}, "step must be a StepRule"),
        ({"stop": "gap"}, "needs lower_bound"),
        ({"stop": "gap", "lower_bound": 0, "penalty": Box(0)}, "no duality gap"),
        ({"stop": "soon"}, "stop must be"),
        ({"lower_bound": 1.0}, "below lower_bound"),
        ({"tol": -1}, "tol"),
        ({"penalty": L1(factors=[1])}, "1 entries"),
        ({"penalty": soft, "restart": "function"}, "subclass"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        minimize(**{"fun": bowl, "x0": np.zeros(3)} | arguments)


def test_check_gradient_names_the_wrong_entry():
    assert check_gradient(bowl, np.zeros(3)) < 1e-9
    with pytest.raises(InputError, match=r"at x\[1\] is 0.303, but differences give 0.3"):
        check_gradient(lambda x: (bowl(x)[0], bowl(x)[1] * [1, 1.01, 1]), np.zeros(3))


def test_check_gradient_of_many_entries():
    assert check_gradient(lambda x: (np.sin(x).sum(), np.cos(x)), np.arange(1000)) < 1e-5
    with pytest.raises(InputError, match="random direction"):
        check_gradient(lambda x: (np.sin(x).sum(), 1.01 * np.cos(x)), np.arange(1000))


@pytest.mark.parametrize(
    ("prox", "value"),
    [
        (lambda v, step: soft(v, 1.01 * step), L1().value),
        (lambda v, step: v * (np.abs(v) > step), L1().value),
        (lambda v, step: v / max(np.abs(v).max(), 1), Box(-1, 1).value),
        (lambda v, step: v, Box(-1, 1).value),
    ],
)
def test_check_prox_finds_a_wrong_prox(prox, value):
    assert check_prox(soft, CENTRE, 0.5, value=L1().value) < 1e-12
    with pytest.raises(InputError, match="the prox"):
        check_prox(prox, CENTRE, 0.5, value=value)
