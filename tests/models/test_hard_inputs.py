"""Each hard input beside an easy twin: the same optimum, in about as many passes or iterations."""

import numpy as np
import pytest
from convex_oracle import Oracle
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import dprox
from dprox import losses
from dprox.penalties import L1, MCP, SCAD, GroupL1, Ridge
from dprox.solvers.inner.curvature import Curvature
from dprox.solvers.outcome import Status

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def fit(X, y, loss, penalty=None, alpha=0.01):
    return dprox.GeneralizedLinearModel(alpha, loss=loss, penalty=penalty or L1()).fit(X, y)


def target(signal, loss, random):
    noisy = signal + random.logistic(size=len(signal))
    return 1.0 * (noisy > 0) if loss in ("logistic", "hinge") else noisy


def timed(loss, n_rows=400):
    """Times in seconds, the same standardised, three ordinary columns and a target."""
    random = np.random.default_rng(0)
    time, others = 1.6e9 + random.uniform(0, 1e8, n_rows), random.normal(size=(n_rows, 3))
    plain = (time - time.mean()) / time.std()
    return time, plain, others, target(plain + others[:, 0] + others[:, 2], loss, random)


@pytest.mark.parametrize("penalty", [L1(), GroupL1(range(7))], ids=["descent", "newton"])
def test_a_path_over_near_duplicates_takes_the_passes_of_one_without(penalty):
    random = np.random.default_rng(0)
    minutes, others = random.normal(180, 54, (1_000, 2)).round(1), random.normal(size=(1_000, 3))
    y = target((minutes.sum(axis=1) - 360) / 70 + others[:, 0], "logistic", random)
    X = np.c_[minutes, others, (0.17 * minutes).round(2)].astype("f4")  # and the charges for them
    easy, hard = (
        dprox.path(
            X[:, :k],
            y,
            12,
            loss="logistic",
            penalty=penalty.restrict(np.arange(k)),
            standardize=True,
        )
        for k in (5, 7)
    )
    assert hard.n_passes <= 1.5 * easy.n_passes
    assert hard.result.n_iter <= 2 * easy.result.n_iter
    scale = X.std(axis=0, dtype=float)
    oracle = Oracle(X / scale, y, losses.Logistic(), L1(), hard.alphas[-1])
    assert oracle.error(hard.coef(11) * scale, hard.intercepts[-1]) <= 1e-6


@pytest.mark.parametrize("unit", [1, 1e3, 1e9])
@pytest.mark.parametrize("loss", ["logistic", "huber", "quantile"])
def test_a_raw_time_fits_as_a_standardised_one_without_a_penalty(loss, unit):
    time, plain, others, y = timed(loss)
    easy = fit(np.c_[plain, others], y, loss, L1(factors=[0, 1, 1, 1]))
    hard = fit(np.c_[time * unit, others], y, loss)
    assert hard.result_.objective == pytest.approx(easy.result_.objective, abs=2e-6)
    assert hard.n_passes_ <= easy.n_passes_ + 5


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_raw_time_shares_a_group_with_an_ordinary_column(loss):
    time, plain, others, y = timed(loss)
    groups = GroupL1([0, 1, 2, 2], weights=[0, 2**0.5, 2**0.5])
    easy = fit(np.c_[plain, others], y, loss, groups)
    hard = fit(np.c_[time * 1e9, others], y, loss, GroupL1([0, 0, 1, 1]))
    assert hard.result_.objective == pytest.approx(easy.result_.objective, abs=2e-6)
    assert hard.n_passes_ <= easy.n_passes_ + 5


def test_a_raw_time_among_sparse_columns_needs_no_precise_solver():
    time, plain, others, y = timed("logistic", 1_000)
    words = sparse.random_array((1_000, 1_500), density=0.01, rng=np.random.default_rng(0))
    easy, hard = (
        fit(sparse.hstack([np.c_[first, others], words], "csr"), y, "logistic", L1(factors=f), 1e-3)
        for first, f in [(plain, np.arange(1_504) > 0), (time * 1e9, None)]
    )
    assert hard.result_.objective == pytest.approx(easy.result_.objective, abs=2e-6)
    assert hard.n_passes_ <= easy.n_passes_ + 3 and hard.n_iter_ <= 2 * easy.n_iter_


@pytest.mark.parametrize(
    ("loss", "penalty"),
    [("logistic", L1()), ("logistic", GroupL1([0, 0, 1, 1])), ("quantile", L1()), ("hinge", L1())],
)
def test_two_times_whose_difference_matters(loss, penalty):
    time, plain, others, y = timed(loss)
    hard = fit(np.c_[time, time + 1e3 * others[:, 2], others[:, :2]], y, loss, penalty)
    # The difference alone pays for its two coefficients, as far as the seventh digit.
    weights = [0, 2e-3, 1, 1] if penalty == L1() else [0, 2e-3, 2**0.5]
    twin = L1(factors=weights) if penalty == L1() else GroupL1([0, 1, 2, 2], weights=weights)
    easy = fit(np.c_[plain, others[:, 2], others[:, :2]], y, loss, twin)
    assert hard.result_.objective == pytest.approx(easy.result_.objective, abs=2e-6)
    assert hard.n_passes_ <= easy.n_passes_ + 10


def test_times_too_close_for_any_solver_are_named_soon():
    time, _, others, y = timed("quantile")
    with pytest.warns(ConvergenceWarning, match="columns 0, 1"):
        model = fit(np.c_[time, time + others[:, 2], others[:, :2]], y, "quantile")
    assert model.result_.status is Status.IMPRECISE and model.n_passes_ <= 400


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize(("loss", "n_free"), [("squared", 10), ("logistic", 10), ("squared", 200)])
def test_correlated_unpenalised_columns_fit_as_an_orthonormal_basis_does(loss, n_free, grouped):
    random = np.random.default_rng(0)
    age, others = random.uniform(20, 85, 600), random.normal(size=(600, 6))
    free = np.c_[age, age**2, np.eye(3)[np.arange(600) % 3]]
    free = np.c_[free, 0.05 * random.normal(size=(600, n_free - 5)) + others[:, :1]]
    basis = np.linalg.svd(free - free.mean(axis=0), full_matrices=False)[0][:, :-1] * 600**0.5
    y = target(age / 30 - 2 + others[:, :3].sum(axis=1), loss, random)

    def path(covariates):
        groups = np.r_[np.zeros(covariates.shape[1], int), 1, 1, 1, 2, 2, 2]
        penalty = GroupL1(groups, weights=[0, 1, 1]) if grouped else L1(factors=groups > 0)
        return dprox.path(np.c_[covariates, others], y, 4, loss=loss, penalty=penalty)

    easy, hard = path(basis), path(free)
    allowed = 1e-6 * easy.result.null_objective
    assert hard.result.objective == pytest.approx(easy.result.objective, abs=allowed)
    assert hard.n_passes <= easy.n_passes + 6
    assert hard.result.n_iter <= 400


def rare_indicator():
    """Column 0 marks two rows, which are both positive."""
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 5))
    y = target(X[:, 1] + X[:, 0], "logistic", random)
    return X, y, np.flatnonzero(y)[:2]


@pytest.mark.parametrize(
    "penalty", [L1(factors=[0, 1, 1, 1, 1]), GroupL1(range(5), 1, [0] + [1] * 4)]
)
def test_a_separating_column_is_named_at_once_and_the_others_reach_their_limits(penalty):
    X, y, marked = rare_indicator()
    X[:, 0] = np.isin(np.arange(300), marked)
    with pytest.warns(ConvergenceWarning, match="unbounded.*columns? 0\\."):
        model = fit(X, y, "logistic", penalty)
    rest = fit(np.delete(X, marked, 0)[:, 1:], np.delete(y, marked), "logistic", alpha=3 / 298)
    assert model.coef_.ravel()[1:] == pytest.approx(rest.coef_.ravel(), abs=1e-4)
    assert model.n_passes_ <= 10 and model.n_iter_ <= rest.n_iter_ + 3


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("code", [1e6, 1e9])
def test_a_code_in_two_rows_of_an_unpenalised_column_does_not_separate(code, sign):
    X, y, marked = rare_indicator()
    X[marked, 0] = sign * code
    model = fit(X, y, "logistic", L1(factors=[0, 1, 1, 1, 1]))
    # Those rows lose nothing or, by holding the coefficient at zero, next to nothing.
    factors = [0 if sign > 0 else np.inf, 1, 1, 1, 1]
    rest = fit(
        np.delete(X, marked, 0), np.delete(y, marked), "logistic", L1(factors=factors), 3 / 298
    )
    assert model.result_.objective == pytest.approx(rest.result_.objective * 298 / 300, abs=3e-6)
    assert model.n_passes_ <= 50


def test_an_outlying_row_with_the_wrong_label_leaves_the_gap_finite():
    random = np.random.default_rng(0)
    X = random.normal(size=(4_000, 3))
    y = target(3 * X[:, 0], "logistic", random)
    X[0, 0], y[0] = 100.0, 0.0  # its chance of that label rounds to zero
    model = fit(X, y, "logistic", Ridge(), 1e-3)
    expected = LogisticRegression(C=1 / 4, tol=1e-10).fit(X, y)
    assert model.coef_.ravel() == pytest.approx(expected.coef_.ravel(), abs=0.01)


def test_counts_over_nine_orders_of_magnitude():
    random = np.random.default_rng(0)
    X = random.normal(size=(500, 8))
    easy, hard = (random.poisson(np.exp(7 * k + 2 * k * X[:, :4].sum(axis=1))) for k in (0.1, 1))
    assert hard.max() > 1e8 and hard.min() == 0
    easy_path, path = (dprox.path(X, y, 10, loss="poisson") for y in (easy, hard))
    assert path.n_passes <= 2 * easy_path.n_passes
    assert path.result.n_iter <= 3 * easy_path.result.n_iter
    excess = np.exp(X @ path.coef(9) + path.intercepts[-1]) - hard
    slopes, used = excess @ X / 500 / path.alphas[-1], path.coef(9) != 0
    assert slopes[used] == pytest.approx(-np.sign(path.coef(9)[used]), abs=1e-3)
    assert np.abs(slopes).max() <= 1.001


@pytest.mark.parametrize("penalty", [MCP(), SCAD(), GroupL1(np.arange(20) // 4)], ids=type)
def test_cross_validation_with_other_penalties_takes_the_steps_of_the_lasso(penalty):
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 20)) + random.normal(size=(300, 1))
    y = target(X[:, :4] @ [1, -1, 1, -1], "logistic", random)
    easy, hard = (
        dprox.GeneralizedLinearModelCV(loss="logistic", penalty=p, alphas=8, eps=1e-3, cv=2).fit(
            X, y
        )
        for p in (L1(), penalty)
    )
    assert hard.n_iter_ <= 2 * easy.n_iter_ + 2
    assert hard.n_passes_ <= 6 * 8  # a few for each alpha, which all folds share


def test_a_hundred_classes_take_few_steps_and_no_hessian(monkeypatch):
    random = np.random.default_rng(0)
    X = random.normal(size=(1_500, 8))
    y = (X @ random.normal(size=(8, 100)) / 2 + random.gumbel(size=(1_500, 100))).argmax(axis=1)
    monkeypatch.delattr(Curvature, "request")
    model = dprox.SparseLogisticRegression(1e-3).fit(X, y)
    assert model.n_iter_ <= 15
    slopes = (model.predict_proba(X) - (y[:, None] == model.classes_)).T @ X / 1_500
    assert np.abs(slopes).max() <= 1.01e-3
    assert slopes[model.coef_ != 0] == pytest.approx(
        -1e-3 * np.sign(model.coef_[model.coef_ != 0]), rel=0.01
    )


def test_a_quantile_path_on_many_rows_smooths_only_its_first_alphas():
    random = np.random.default_rng(0)
    X = random.normal(size=(3_000, 6))
    y = X @ np.arange(6) + random.normal(size=3_000)
    path = dprox.path(X, y, np.geomspace(0.02, 0.002, 10), loss="quantile")
    assert path.n_passes <= 70
    assert path.result.objective == pytest.approx(
        fit(X, y, "quantile", alpha=0.002).result_.objective, abs=1e-5
    )
