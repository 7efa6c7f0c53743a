"""Every loss, penalty and method through the estimator, against CVXPY."""

from dataclasses import dataclass
from itertools import cycle

import numpy as np
import pytest
import zarr
from convex_oracle import KINKED_LOSSES, LOSSES, PENALTIES, Oracle, make_problem
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csc_array, csr_array
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import QuantileRegressor

from dprox import GeneralizedLinearModel, GeneralizedLinearModelCV, InputError, losses, steps
from dprox.penalties import L1, MCP, SCAD, Penalty, Ridge
from dprox.solvers import SGD, Fista, Subgradient

ALPHA = 0.05
STOCHASTIC = ["sgd", "adagrad", "rmsprop", "adam", "amsgrad", "svrg"]
WITHOUT_GAP = [PENALTIES["none"], PENALTIES["box-one-sided"]]


def fit(X, y, loss, penalty, **options):
    return GeneralizedLinearModel(loss=loss, penalty=penalty, **{"alpha": ALPHA} | options).fit(
        X, y
    )


def assert_certified(model, oracle, tol=1e-6):
    result, error = model.result_, oracle.error(model.coef_.T, model.intercept_)
    assert result.converged
    assert result.objective == pytest.approx(oracle.optimum + error, abs=1e-9)
    assert abs(error) <= tol * result.null_objective + Oracle.ACCURACY
    for record in result.history:
        if record.gap is not None:
            assert record.objective - oracle.optimum <= record.gap + Oracle.ACCURACY


@pytest.mark.parametrize("penalty", PENALTIES.values(), ids=PENALTIES)
@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_every_convex_pair_agrees_with_cvxpy(loss, penalty):
    X, y = make_problem(loss)
    model = fit(X, y, loss, penalty)
    assert_certified(model, Oracle(X, y, loss, penalty, ALPHA))
    assert (model.dual_gap_ is None) == (penalty in WITHOUT_GAP)
    assert model.coef_.any()


@pytest.mark.parametrize(("penalty", "loss"), list(zip(PENALTIES, cycle(LOSSES))))
def test_every_loss_and_every_penalty_on_a_cluster(client, tmp_path, penalty, loss):
    X, y = make_problem(LOSSES[loss])
    stored = zarr.create_array(tmp_path, data=X, chunks=(20, X.shape[1]))
    model = fit(stored, y, LOSSES[loss], PENALTIES[penalty], tol=1e-3)
    assert_certified(model, Oracle(X, y, LOSSES[loss], PENALTIES[penalty], ALPHA), 1e-3)


@pytest.mark.parametrize("loss", KINKED_LOSSES.values(), ids=KINKED_LOSSES)
@pytest.mark.parametrize("intercept", [False, True])
def test_kinked_losses_with_weights_offsets_and_sparse_data(loss, intercept):
    X, y = make_problem(loss)
    rng = np.random.default_rng(0)
    weights, offset = rng.integers(3, size=len(y)).astype(float), rng.normal(size=len(y))
    model = GeneralizedLinearModel(loss=loss, alpha=ALPHA, fit_intercept=intercept)
    model.fit(csr_array(X), y, sample_weight=weights, offset=offset)
    options = {"intercept": intercept, "weights": weights, "offset": offset}
    assert_certified(model, Oracle(X, y, loss, L1(), ALPHA, **options))


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
@pytest.mark.parametrize("alpha", [0, ALPHA])
def test_quantile_regression_agrees_with_scikit_learn_in_any_units(alpha, scale):
    X, y = make_problem(losses.Absolute(), n_rows=81)
    expected = QuantileRegressor(quantile=0.8, alpha=alpha).fit(X, y)
    model = fit(X * scale, y * scale, losses.Quantile(0.8), L1(), alpha=alpha * scale, tol=1e-9)
    assert_allclose(model.coef_, expected.coef_, atol=1e-5)


def test_smoothing_gains_digits_at_a_steady_cost():
    X, y = make_problem(losses.Hinge(), n_rows=300)
    rough, fine = (fit(X, y, "hinge", Ridge(), tol=tol).n_iter_ for tol in (1e-4, 1e-8))
    assert fine <= 3 * rough  # at O(1/sqrt k) it would be 1e8 times as many


def test_a_kinked_loss_on_wide_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 1100))
    y = X[:, 0] + rng.normal(size=30)
    model = fit(X, y, "absolute", Ridge(), max_iter=1000)
    assert_certified(model, Oracle(X, y, losses.Absolute(), Ridge(), ALPHA))


@pytest.mark.parametrize("loss", [losses.Absolute(), losses.Huber()], ids=str)
def test_an_intercept_that_may_lie_anywhere_between_two_clusters(loss):
    X, _ = make_problem(losses.Absolute())
    y = X[:, 0] + np.resize([-5, 5], len(X))
    assert_certified(fit(X, y, loss, L1()), Oracle(X, y, loss, L1(), ALPHA))


@pytest.mark.parametrize(("solver", "tol"), [("auto", 1e-6), ("subgradient", 1e-2)])
def test_the_hinge_loss_on_classes_of_equal_size(solver, tol):
    X, y = make_problem(losses.Absolute())
    y = 1.0 * (y > np.median(y))
    model = fit(X, y, "hinge", Ridge(), solver=solver)
    assert_certified(model, Oracle(X, y, losses.Hinge(), Ridge(), ALPHA), tol)


def test_a_kinked_loss_on_a_constant_target():
    X, _ = make_problem(losses.Absolute())
    model = fit(X, np.full(len(X), 3.0), "absolute", L1())
    assert not model.coef_.any()
    assert model.intercept_ == pytest.approx(3)


@pytest.mark.parametrize("loss", ["hinge", "quantile"])
def test_a_kinked_loss_is_cross_validated_from_an_empty_model(loss):
    X, y = make_problem(LOSSES[loss])
    model = GeneralizedLinearModelCV(loss=LOSSES[loss], alphas=4, eps=0.05, cv=2).fit(X, y)
    assert np.abs(model.path_.coef(0)).max() < 1e-3 < 0.01 < np.abs(model.path_.coef(1)).max()
    oracle = Oracle(X, y, LOSSES[loss], L1(), model.alpha_)
    assert oracle.error(model.coef_.T, model.intercept_) <= model.dual_gap_ + Oracle.ACCURACY


def test_smoothing_that_runs_out_of_iterations_keeps_a_true_gap():
    X, y = make_problem(losses.Absolute())
    with pytest.warns(ConvergenceWarning):
        model = fit(X, y, "absolute", L1(), max_iter=5)
    oracle = Oracle(X, y, losses.Absolute(), L1(), ALPHA)
    assert 0 < oracle.error(model.coef_, model.intercept_) <= model.dual_gap_
    assert model.n_iter_ == 5


@pytest.mark.parametrize("loss", KINKED_LOSSES.values(), ids=KINKED_LOSSES)
@pytest.mark.parametrize(
    "solver", ["subgradient", Subgradient(steps.Diminishing(0.3), average=True)], ids=str
)
@pytest.mark.parametrize("penalty", [L1(), Ridge()], ids=["l1", "ridge"])
def test_the_subgradient_method_is_certified(loss, solver, penalty):
    X, y = make_problem(loss)
    model = fit(X, y, loss, penalty, solver=solver)
    assert_certified(model, Oracle(X, y, loss, penalty, ALPHA), 1e-2)


@pytest.mark.parametrize(
    "solver", ["ista", "fista", Fista(step="power", restart="function")], ids=str
)
def test_proximal_methods_by_name_and_as_objects(solver):
    X, y = make_problem(losses.Logistic())
    model = fit(X, y, "logistic", L1(), solver=solver)
    assert_certified(model, Oracle(X, y, losses.Logistic(), L1(), ALPHA))


@pytest.mark.parametrize("solver", STOCHASTIC)
@pytest.mark.parametrize(
    ("loss", "penalty"), [("squared", "l1"), ("poisson", "group"), ("multinomial", "elastic-net")]
)
def test_stochastic_methods_are_certified_on_sorted_rows(solver, loss, penalty):
    X, y = make_problem(LOSSES[loss])
    X, y = X[y.argsort()], np.sort(y)
    model = fit(X, y, LOSSES[loss], PENALTIES[penalty], solver=solver)
    assert_certified(model, Oracle(X, y, LOSSES[loss], PENALTIES[penalty], ALPHA), 1e-3)


def test_stochastic_methods_follow_their_seed():
    X, y = make_problem(losses.Squared())
    first, again, other = (
        fit(X, y, "squared", L1(), solver="sgd", random_state=seed, tol=0.05).coef_
        for seed in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_stochastic_step_that_is_far_too_large_is_undone():
    X, y = make_problem(losses.Poisson())
    model = fit(X, y, "poisson", L1(), solver=SGD(step=1e4))
    assert_certified(model, Oracle(X, y, losses.Poisson(), L1(), ALPHA), 1e-3)


@pytest.mark.parametrize("solver", ["svrg", "subgradient"])
def test_other_methods_on_a_cluster(client, tmp_path, solver):
    X, y = make_problem(losses.Logistic())
    stored = zarr.create_array(tmp_path, data=X, chunks=(20, X.shape[1]))
    model = fit(stored, y, "logistic", Ridge(), solver=solver, tol=1e-2)
    assert_certified(model, Oracle(X, y, losses.Logistic(), Ridge(), ALPHA), 1e-2)


@pytest.mark.parametrize("penalty", [MCP(), SCAD()], ids=["mcp", "scad"])
@pytest.mark.parametrize("solver", ["auto", "fista"])
def test_tapered_penalties_find_the_unshrunk_fit_on_the_true_columns(penalty, solver):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 30))
    y = X[:, :3] @ [3, -2, 2] + 0.5 * rng.normal(size=200)
    model = fit(X, y, "squared", penalty, alpha=0.25, solver=solver)
    expected = np.linalg.lstsq(np.column_stack([X[:, :3], np.ones(200)]), y)[0]
    assert_allclose(model.coef_, np.pad(expected[:3], (0, 27)), atol=1e-4)
    assert model.dual_gap_ is None and model.result_.stationarity < 1e-6


@dataclass(frozen=True)
class OwnAbsolute(losses.Loss):
    smooth = False

    def value(self, target, margin):
        return np.abs(margin - target)

    def derivative(self, target, margin):
        return np.sign(margin - target)


class OwnL1(Penalty):
    def value(self, x):
        return np.abs(x).sum()

    def prox(self, v, step):
        return np.sign(v) * np.maximum(np.abs(v) - step, 0)


def test_a_penalty_known_by_value_and_prox_gets_the_right_grid():
    X, y = make_problem(losses.Squared())
    own, built_in = (
        GeneralizedLinearModelCV(penalty=penalty, alphas=5, cv=2, tol=1e-9).fit(X, y)
        for penalty in (OwnL1(), L1())
    )
    assert_allclose(own.alphas_, built_in.alphas_)
    assert_allclose(own.coef_, built_in.coef_, atol=1e-4)


def test_steps_that_the_penalty_caps_do_not_pass_for_convergence():
    X, y = make_problem(losses.Squared())
    with pytest.warns(ConvergenceWarning):
        fit(X * 1e-7, y, "squared", MCP(), alpha=1e-9, solver="fista", max_iter=20)
    model = fit(X * 1e-7, y, "squared", MCP(), alpha=1e-9, max_iter=50)  # descent has no such cap
    used = np.flatnonzero(model.coef_)
    expected = np.linalg.lstsq(np.column_stack([X[:, used], np.ones(len(y))]), y)[0]
    assert len(used) >= 4
    assert_allclose(model.coef_[used] * 1e-7, expected[:-1], atol=1e-4)


class PoissonLikelihood(losses.Loss):
    def value(self, target, margin):
        return np.exp(margin) - target * margin

    def derivative(self, target, margin):
        return np.exp(margin) - target


@pytest.mark.parametrize("solver", ["auto", "fista"])
def test_an_own_loss_that_goes_below_zero_is_refused(solver):
    X, y = make_problem(losses.Poisson())
    with pytest.raises(InputError, match="PoissonLikelihood is negative"):
        fit(X, 10 * y, PoissonLikelihood(), L1(), solver=solver)


def test_a_value_that_a_built_in_loss_would_ignore_is_refused():
    with pytest.raises(InputError, match="Steeper overrides value"):
        type("Steeper", (losses.Squared,), {"value": lambda self, y, m: (m - y) ** 2})


def test_an_own_kinked_loss_runs_with_the_subgradient_method():
    X, y = make_problem(losses.Absolute())
    model = fit(X, y, OwnAbsolute(), Ridge(), solver="subgradient")
    assert_certified(model, Oracle(X, y, losses.Absolute(), Ridge(), ALPHA), 1e-2)


@pytest.mark.parametrize(
    ("loss", "solver", "message"),
    [
        ("hinge", "fista", 'Hinge has a kink: use solver="auto" or solver="subgradient"'),
        ("quantile", SGD(), "SGD needs a smooth loss"),
        (OwnAbsolute(), "auto", 'use solver="subgradient", or give it a `smoothed` method'),
        ("squared", "newton", "one of auto, fista"),
        ("squared", steps.Adam(), "solver must be a Method"),
    ],
)
def test_bad_combinations_are_refused_with_the_remedy(loss, solver, message):
    with pytest.raises(InputError, match=message):
        fit(*make_problem(losses.Hinge()), loss, L1(), solver=solver)


def test_stochastic_methods_refuse_data_stored_by_columns():
    X = csc_array(np.random.default_rng(0).normal(size=(10, 50)))
    with pytest.raises(InputError, match="stored by columns"):
        fit(X, np.arange(10.0), "squared", L1(), solver="sgd")
