"""Inputs that break other solvers."""

import numpy as np
import pytest
from model_oracles import Problem, assert_optimal, make_data
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

from dprox import ElasticNet, GeneralizedLinearModel, Lasso, LassoCV, SparseLogisticRegression
from dprox import GeneralizedLinearModelCV as GeneralizedCV
from dprox.solvers.outcome import Status

MODES = ["auto", "fista", "auto on a cluster"]
also_on_cluster = pytest.mark.parametrize("fit", MODES, indirect=True)
everywhere = pytest.mark.parametrize("fit", [*MODES, "fista on a cluster"], indirect=True)
both_losses = pytest.mark.parametrize("loss", ["squared", "logistic"])


def glm(loss, alpha=0.03, **options):
    return GeneralizedLinearModel(alpha, loss=loss, **options)


def assert_same_answer(problem, first, second):
    difference = abs(problem.objective_of(first) - problem.objective_of(second))
    assert np.any(first.coef_)
    assert difference <= first.dual_gap_ + second.dual_gap_ + 1e-12


@also_on_cluster
@both_losses
@pytest.mark.parametrize("shift", [1e6 * np.eye(8)[1], np.full(8, 1e3)], ids=["one", "all"])
def test_a_shift_moves_only_the_intercept(fit, loss, shift):
    X, y = make_data(loss)
    shifted = fit(glm(loss), X + shift, y)
    shifted.intercept_ = shifted.intercept_ + shifted.coef_ @ shift
    assert_optimal(shifted, Problem(X, y, 0.03, loss))


@also_on_cluster
@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_rescaled_data_gives_the_rescaled_model(fit, scale):
    X, y = make_data()
    plain = fit(Lasso(0.1), X, y)
    scaled = fit(Lasso(0.1 * scale**2), scale * X, scale * y)
    assert_allclose(scaled.coef_, plain.coef_, atol=1e-5)
    assert_allclose(scaled.intercept_ / scale, plain.intercept_, atol=1e-5)
    assert scaled.dual_gap_ <= 1e-6 * scale**2 * y.var() / 2


@both_losses
@pytest.mark.parametrize("standardize", [False, True])
def test_column_scales_over_eight_decades(fit, loss, standardize):
    X, y = make_data(loss)
    X *= np.geomspace(1e4, 1e-4, 8)
    model = fit(glm(loss, standardize=standardize), X, y)
    assert_optimal(model, Problem(X, y, 0.03, loss, standardize=standardize))


@also_on_cluster
@both_losses
@pytest.mark.parametrize("standardize", [False, True])
def test_constant_zero_and_duplicated_columns(fit, loss, standardize):
    X, y = make_data(loss)
    X[:, 4], X[:, 5], X[:, 6] = 0.1, 0, X[:, 0]
    model = fit(glm(loss, standardize=standardize), X, y)
    assert_optimal(model, Problem(X, y, 0.03, loss, standardize=standardize))
    assert not model.coef_.ravel()[[4, 5]].any()


def test_a_constant_column_stands_in_for_a_missing_intercept(fit):
    X, y = make_data()
    X[:, 4] = 2
    model = fit(Lasso(0.03, fit_intercept=False), X, y + 5)
    assert_optimal(model, Problem(X, y + 5, 0.03, fit_intercept=False))
    assert model.coef_[4] > 2


@also_on_cluster
@pytest.mark.parametrize("standardize", [False, True])
def test_a_column_that_is_zero_in_one_folds_training_rows(fit, standardize):
    X, y = make_data()
    folds = np.arange(len(y)) % 3
    X[folds != 0, 0] = 0
    model = fit(LassoCV(alphas=[0.05], cv=folds, standardize=standardize, tol=1e-10), X, y)
    coef, intercept = Problem(
        X[folds != 0, 1:], y[folds != 0], 0.05, standardize=standardize
    ).solve()
    errors = X[folds == 0, 1:] @ coef[0] + intercept - y[folds == 0]
    assert_allclose(model.mse_path_[0, 0], np.mean(errors**2), rtol=1e-4)


@also_on_cluster
@pytest.mark.parametrize("level", [0.0, 0.1, 7e8])
@pytest.mark.parametrize("model", [Lasso(0.1), Lasso(0), LassoCV(alphas=4)], ids=str)
def test_constant_target(fit, model, level):
    X, _ = make_data()
    fit(model, X, np.full(len(X), level))
    assert not model.coef_.any()
    assert model.intercept_ == level
    assert model.result_.converged


def test_constant_target_without_an_intercept(fit):
    X, y = make_data()[0] + 1, np.full(120, 3.0)
    model = fit(Lasso(0.1, fit_intercept=False), X, y)
    assert_optimal(model, Problem(X, y, 0.1, fit_intercept=False))
    assert model.coef_.any()


@everywhere
@both_losses
def test_without_an_intercept_nothing_is_centred(fit, loss):
    X, y = make_data(loss, p=3)
    model = fit(glm(loss, fit_intercept=False), X + 0.5, y)
    assert model.intercept_ == 0
    assert_optimal(model, Problem(X + 0.5, y, 0.03, loss, fit_intercept=False))


@pytest.mark.parametrize(
    ("fit", "standardize"),
    [("auto", False), ("auto", True), ("fista", True), ("auto on a cluster", False)],
    indirect=["fit"],
)
def test_millions_of_float32_rows_with_a_nearly_constant_column(fit, standardize):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2_000_000, 3), dtype=np.float32)
    X[:, 2] = 100 + 1e-3 * X[:, 2]
    y = X[:, 0] + 1e3 * (X[:, 2] - 100) + rng.standard_normal(len(X), dtype=np.float32)
    model = fit(Lasso(1e-4, standardize=standardize), X, y)
    problem = Problem(X, y.astype(np.float64), 1e-4, standardize=standardize)
    assert problem.lasso_gap(model.coef_, model.intercept_) <= 1e-6 * problem.y.var() / 2
    assert model.coef_[2] > 800


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


LAYOUTS = {
    "int64": lambda X: X.astype(np.int64),
    "int8": lambda X: X.astype(np.int8),
    "boolean": lambda X: X.astype(bool),
    "big-endian": lambda X: X.astype(">f8"),
    "read-only": read_only,
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_answer_and_is_not_changed(fit, layout):
    X, y = make_data()
    X = (X > 0).astype(np.float64)
    given = LAYOUTS[layout](X)
    model = fit(Lasso(0.03, standardize=True), given, y)
    problem = Problem(X, y, 0.03, standardize=True)
    assert problem.lasso_gap(model.coef_, model.intercept_) <= 1e-6 * y.var() / 2
    assert_allclose(model.predict(given), X @ model.coef_ + model.intercept_, atol=1e-12)
    assert_array_equal(given, X)


@pytest.mark.parametrize(
    ("fit", "layout"),
    [*(("auto", layout) for layout in LAYOUTS), ("fista", "int64"), ("fista", "Fortran")],
    indirect=["fit"],
)
def test_no_layout_is_copied_whole(fit, layout, traced_peak):
    X = np.random.default_rng(0).integers(2, size=(60_000, 400), dtype=np.int8)
    X = LAYOUTS[layout](X if layout in ("int8", "boolean") else X[:, :100].astype(np.float32))
    y = X[:, 0] + np.arange(len(X)) % 2
    model, peak = traced_peak(lambda: fit(Lasso(0.1, memory="16MB"), X, y))
    assert model.coef_[0] > 0
    assert peak < 16e6 < X.nbytes


@everywhere
@both_losses
def test_integer_and_zero_weights_repeat_and_drop_rows(fit, loss):
    X, y = make_data(loss, p=4)
    counts = np.arange(len(y)) % 4
    X[counts == 0] *= 1e6
    model = fit(glm(loss, standardize=True), X, y, sample_weight=counts)
    repeated = Problem(X.repeat(counts, axis=0), y.repeat(counts), 0.03, loss, standardize=True)
    assert_optimal(model, repeated)


@both_losses
def test_weighted_cross_validation_repeats_and_drops_rows(fit, loss):
    X, y = make_data(loss)
    counts, folds = np.arange(len(y)) % 4, np.arange(len(y)) % 3
    options = {"loss": loss, "alphas": 4, "eps": 0.05, "standardize": True, "tol": 1e-10}
    weighted = fit(GeneralizedCV(cv=folds, **options), X, y, sample_weight=counts)
    repeated = GeneralizedCV(cv=folds.repeat(counts), **options)
    repeated.fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.alphas_, repeated.alphas_, rtol=1e-9)
    assert_allclose(weighted.curve_.errors, repeated.curve_.errors, rtol=1e-5)


FACTORS = np.array([np.inf, 1, 0, 2, 0.5, 0, 1, 1])


@also_on_cluster
@pytest.mark.parametrize("loss", ["squared", "logistic", "multinomial"])
def test_free_and_excluded_columns(fit, loss):
    X, y = make_data(loss)
    model = fit(glm(loss, 0.1, penalty_factor=FACTORS), X, y)
    assert_optimal(model, Problem(X, y, 0.1, loss, factors=FACTORS))
    assert not model.coef_[..., 0].any()
    assert model.coef_[..., [2, 5]].all()


@also_on_cluster
@both_losses
def test_positive_coefficients(fit, loss):
    X, y = make_data(loss)
    model = fit(glm(loss, positive=True), X, y)
    assert_optimal(model, Problem(X, y, 0.03, loss, positive=True))
    assert model.coef_.min() == 0 < model.coef_.max()


def test_positive_free_columns(fit):
    X, y = make_data()
    model = fit(Lasso(0.1, positive=True, penalty_factor=np.roll(FACTORS, -1)), X, y)
    problem = Problem(X, y, 0.1, positive=True, factors=np.roll(FACTORS, -1))
    assert problem.objective_of(model) <= problem.objective(*problem.solve()) + 1e-6 * y.var()
    assert model.coef_.min() == 0


@both_losses
@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("factors", [None, FACTORS], ids=["plain", "factors"])
def test_the_largest_alpha_is_where_the_first_penalised_column_enters(fit, loss, positive, factors):
    X, y = make_data(loss)
    X[:, :2] *= -1  # the strongest column now pulls the forbidden way
    options = {"loss": loss, "positive": positive, "penalty_factor": factors, "tol": 1e-10}
    path = fit(GeneralizedCV(alphas=2, eps=0.99, cv=2, **options), X, y).path_
    penalised = slice(None) if factors is None else factors > 0
    assert_allclose(path.coef(0)[penalised], 0, atol=1e-6)
    assert np.abs(path.coef(1)[penalised]).max() > 1e-4


@also_on_cluster
def test_alpha_zero_is_least_squares(fit):
    X, y = make_data()
    model = fit(Lasso(0), X, y)
    assert_allclose(model.coef_, LinearRegression().fit(X, y).coef_, atol=1e-4)
    assert model.dual_gap_ is None
    assert model.result_.stationarity < 1e-4


def test_alpha_zero_is_maximum_likelihood(fit):
    X, y = make_data("logistic")
    expected = LogisticRegression(C=np.inf, tol=1e-10, solver="newton-cholesky").fit(X, y)
    assert_allclose(fit(SparseLogisticRegression(0), X, y).coef_, expected.coef_, atol=1e-3)


def test_alpha_zero_interpolates_wide_data(fit):
    X, y = make_data(n=10, p=30)
    assert_allclose(fit(Lasso(0), X, y).predict(X), y, atol=1e-3)


@also_on_cluster
def test_l1_ratio_zero_is_ridge(fit):
    X, y = make_data()
    model = fit(ElasticNet(0.1, l1_ratio=0, tol=1e-12), X, y)
    assert_allclose(model.coef_, Ridge(0.1 * len(y)).fit(X, y).coef_, atol=1e-5)


def test_l1_ratio_zero_gets_a_grid(fit):
    X, y = make_data()
    model = fit(LassoCV(l1_ratio=0, alphas=4, cv=3), X, y)
    assert_optimal(model, Problem(X, y, model.alpha_, l1_ratio=0))
    assert model.score(X, y) > 0.3


@everywhere
@both_losses
def test_alpha_above_the_largest(fit, loss):
    X, y = make_data(loss)
    model = fit(glm(loss, 1e3), X, y)
    assert not model.coef_.any()
    assert_optimal(model, Problem(X, y, 1e3, loss))


def test_a_zero_start_is_not_taken_for_the_intercept_only_model(fit):
    model = fit(SparseLogisticRegression(10), np.eye(4), np.array([1, 1, 1, 0]))
    assert model.result_.objective == pytest.approx(0.5623351, abs=1e-6)


@also_on_cluster
@pytest.mark.parametrize("shape", [(1, 4), (30, 1), (1, 1)], ids=str)
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_one_row_or_one_column(fit, shape, fit_intercept):
    X, y = make_data(n=shape[0], p=shape[1])
    model = fit(Lasso(0.01, fit_intercept=fit_intercept), X, y)
    assert_optimal(model, Problem(X, y, 0.01, fit_intercept=fit_intercept))


@also_on_cluster
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_poisson_with_a_feature_in_the_thousands(fit, fit_intercept):
    X, y = make_data("poisson", p=4)
    X[:, 0] = 5000 + 1000 * X[:, 0]
    model = fit(glm("poisson", fit_intercept=fit_intercept), X, y)
    assert_optimal(model, Problem(X, y, 0.03, "poisson", fit_intercept=fit_intercept))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_logistic_margins_of_a_thousand(fit):
    X, y = make_data("logistic")
    X[:2, 0] = 1e3 * (2 * y[:2] - 1)
    model = fit(SparseLogisticRegression(0.03), X, y)
    assert_optimal(model, Problem(X, y, 0.03, "logistic"))
    assert_array_equal(model.predict_proba(X[:2])[:, 1], y[:2])
    assert np.abs(model.decision_function(X[:2])).min() > 900


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize("scale", [-100, -1e3])
def test_a_warm_start_with_huge_margins(fit, loss, scale):
    X, y = make_data(loss)
    model = fit(glm(loss, warm_start=True), X, y)
    assert_optimal(fit(model, scale * X, y), Problem(scale * X, y, 0.03, loss))


@pytest.mark.parametrize(
    ("fit", "n_classes"),
    [*((mode, 3) for mode in MODES), ("auto", 2), ("fista", 2)],
    indirect=["fit"],
)
def test_separable_classes_without_a_penalty_never_converge(fit, n_classes):
    X, _ = make_data(n=30, p=3)
    with pytest.warns(ConvergenceWarning, match="separable"):
        model = fit(SparseLogisticRegression(0), X, X[:, :n_classes].argmax(axis=1))
    assert model.result_.status is Status.UNBOUNDED
    assert np.isfinite(model.coef_).all()


def test_classes_that_a_free_column_separates_never_converge(fit):
    X, _ = make_data(n=30, p=3)
    with pytest.warns(ConvergenceWarning, match="separable"):
        model = fit(SparseLogisticRegression(0.1, penalty_factor=[0, 1, 1]), X, X[:, 0] > 0)
    assert not model.result_.converged


@everywhere
@both_losses
def test_max_iter_is_reported_with_a_valid_gap(fit, loss):
    X, y = make_data(loss, n=40, p=60)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model = fit(glm(loss, 1e-3, max_iter=1), X, y)
    assert model.result_.status is Status.MAX_ITER
    problem = Problem(X, y, 1e-3, loss)
    assert problem.objective_of(model) - problem.objective(*problem.solve()) <= model.dual_gap_


@also_on_cluster
@both_losses
def test_a_feature_in_the_last_rows_of_a_sorted_table(fit, loss):
    X, y = make_data(loss, n=20_000, p=20)
    order = np.argsort(y, kind="stable")
    X, y = X[order], y[order]
    X[:, 19] = 0
    X[-20:, 19] = 100
    shuffle = np.random.default_rng(0).permutation(len(y))
    model = fit(glm(loss, 0.01), X, y)
    assert_same_answer(
        Problem(X, y, 0.01, loss), model, glm(loss, 0.01).fit(X[shuffle], y[shuffle])
    )
    assert model.coef_[..., 19] > 0
