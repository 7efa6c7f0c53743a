"""Columns whose useful part is far below their size: the optimum, or an honest refusal."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import dprox
from dprox.penalties import GroupL1
from dprox.solvers.outcome import Status
from dprox.solvers.problem import problem as problem_module


def coded(code, n_columns=20, seed=0):
    """A tenth of the rows hold the same code in both columns that matter."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(2_000, n_columns))
    y = X[:, 0] - X[:, 1] + random.normal(size=2_000)
    X[random.choice(2_000, 200, replace=False), :2] = code
    return X, y


def objective(X, y, coef, intercept, alpha):
    residual = y - X.astype(np.longdouble) @ coef.astype(np.longdouble) - intercept
    return float(np.mean(residual**2) / 2 + alpha * np.abs(coef).sum())


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("code", [1e6, 99_999_999, 1e9])
def test_a_code_in_two_columns_costs_two_more_passes(code, layout):
    X, y = coded(code)
    model = dprox.Lasso(0.01).fit(layout(X), y)
    planted = objective(X, y, np.r_[1.0, -1.0, np.zeros(18)], 0.0, 0.01)
    found = objective(X, y, model.coef_, model.intercept_, 0.01)
    assert found <= planted
    assert found == pytest.approx(model.result_.objective, abs=1e-8)
    assert model.n_passes_ <= 3


def test_all_alphas_and_folds_share_the_precise_passes():
    X, y = coded(99_999_999)
    model = dprox.LassoCV(alphas=np.geomspace(1, 1e-3, 30)).fit(X, y)
    assert model.coef_[:2] == pytest.approx([1, -1], abs=0.1)
    assert model.n_passes_ <= 4


@pytest.mark.parametrize("options", [{"alpha": 0.0}, {"alpha": 0.01, "penalty_factor": [0, 0, 1]}])
def test_unpenalised_times_seconds_apart_give_the_durations_effect(options):
    random = np.random.default_rng(0)
    start, duration = 1.6e9 + random.uniform(0, 1e8, 3_000), random.exponential(2, 3_000)
    X = np.c_[start, start + duration, random.normal(size=3_000)]
    y = duration + 0.1 * random.normal(size=3_000)
    assert dprox.Lasso(**options).fit(X, y).coef_[:2] == pytest.approx([-1, 1], abs=0.01)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("unit", [1e3, 1e9])
def test_a_time_in_any_unit_converges(loss, unit):
    random = np.random.default_rng(0)
    time, other = 1.6e9 + random.uniform(0, 1e8, 1_000), random.normal(size=1_000)
    y = 1.0 * (other + (time - time.mean()) / time.std() + random.logistic(size=1_000) > 0)
    in_seconds, in_unit = (
        dprox.GeneralizedLinearModel(0.01, loss=loss).fit(np.c_[time * k, other], y)
        for k in (1, unit)
    )
    assert in_unit.result_.objective == pytest.approx(in_seconds.result_.objective, abs=2e-6)
    assert in_unit.n_passes_ <= 60


@pytest.mark.parametrize(
    "options", [{}, {"solver": "fista", "max_iter": 300}, {"penalty": GroupL1(np.arange(20) // 4)}]
)
def test_a_code_beyond_float64_is_not_called_converged_and_its_columns_are_named(options):
    X, y = coded(1e36)
    with pytest.warns(ConvergenceWarning, match="Look at columns 0, 1\\."):
        model = dprox.GeneralizedLinearModel(0.01, **options).fit(X, y)
    assert model.result_.status is Status.IMPRECISE
    assert model.result_.doubtful_columns == ["0", "1"]


@pytest.mark.parametrize("options", [{"standardize": True}, {"penalty_factor": [1, 0, 1]}])
@pytest.mark.parametrize("scale", [1e-160, 1e-200])
def test_a_variance_that_underflows_is_named(options, scale):
    pandas, random = pytest.importorskip("pandas"), np.random.default_rng(0)
    X = random.normal(size=(200, 3))
    frame = pandas.DataFrame(X * [1, scale, 1], columns=["a", "faint", "c"])
    with pytest.warns(ConvergenceWarning, match="Look at columns 'faint'"):
        model = dprox.Lasso(0.01, **options).fit(frame, X[:, 1])
    assert model.dual_gap_ >= model.result_.objective - 0.01


def test_a_penalised_column_that_faint_cannot_matter():
    X = np.random.default_rng(0).normal(size=(200, 3))
    assert dprox.Lasso(0.01).fit(X * [1, 1e-200, 1], X[:, 0] + X[:, 1]).result_.converged


def test_a_gap_below_zero_is_shown_and_not_called_converged(monkeypatch):
    gap = problem_module.duality_gap
    monkeypatch.setattr(problem_module, "duality_gap", lambda *a, **k: gap(*a, **k) - 1e-3)
    with pytest.warns(ConvergenceWarning, match="imprecise"):
        model = dprox.Lasso(0.01).fit(*coded(0.0))
    assert model.dual_gap_ < -9e-4


@pytest.mark.parametrize("alpha", [1e-5, 1e-8])
def test_a_fit_without_noise_is_also_close_to_its_own_objective(alpha):
    random = np.random.default_rng(0)
    X, truth = random.normal(size=(80, 160)), np.zeros((160, 2))
    truth[:8] = random.normal(size=(8, 2))
    model = dprox.GeneralizedLinearModel(alpha, penalty=GroupL1(range(160))).fit(X, X @ truth)
    assert np.flatnonzero(model.coef_.any(axis=0)).tolist() == list(range(8))
    assert model.dual_gap_ <= 1e-3 * model.result_.objective


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("solver", ["auto", "fista"])
@pytest.mark.parametrize("seed", range(4))
def test_a_coarse_poisson_path_over_vast_counts_matches_its_alphas_alone(seed, solver):
    random = np.random.default_rng(seed)
    X = random.standard_t(2, size=(60, 6))
    y = random.poisson(np.exp(np.clip(7 + 1.5 * X[:, 0] - X[:, 1], 0, 14)))
    options = {"loss": "poisson", "standardize": True, "solver": solver}
    path = dprox.path(X, y, 5, **options)
    alone = dprox.GeneralizedLinearModel(path.alphas[-1], **options).fit(X, y)
    assert abs(path.result.objective - alone.result_.objective) <= path.gaps[-1] + alone.dual_gap_


def timed(n_rows, n_columns, loss):
    """A start and an end time among other columns; the same with the duration; and a target."""
    random = np.random.default_rng(0)
    plain = random.normal(size=(n_rows, n_columns))
    y = plain[:, 1] + random.logistic(size=n_rows)
    start = 1.6e9 + random.uniform(0, 1e8, n_rows)
    X = np.c_[start, start + plain[:, 1], plain[:, 2:]]
    plain[:, 0], plain[:, 1] = (start - 1.6e9) / 1e8, X[:, 1] - start
    cuts = [-1, 1] if loss == "multinomial" else [0]
    return X, plain, y if loss in ("squared", "huber") else np.digitize(y, cuts)


@pytest.mark.parametrize("loss", ["logistic", "poisson", "huber", "multinomial"])
@pytest.mark.parametrize("options", [{"alpha": 0.0}, {"alpha": 0.01, "penalty_factor": [0, 0, 1]}])
def test_unpenalised_times_fit_as_their_duration_does_under_any_loss(loss, options):
    X, plain, y = timed(1_000, 3, loss)
    model = dprox.GeneralizedLinearModel(loss=loss, **options)
    expected = model.fit(plain, y).result_.objective
    assert model.fit(X, y).result_.objective == pytest.approx(expected, abs=1e-6)
    assert model.n_passes_ <= 50


@pytest.mark.parametrize(
    ("loss", "unit", "size"),
    [("logistic", 1e6, 1), ("logistic", 1e9, 2), ("squared", 1e9, 4), ("multinomial", 1e6, 2)],
)
def test_raw_times_under_a_group_penalty_fit_as_their_duration_does(loss, unit, size):
    X, plain, y = timed(600, 8, loss)
    X[:, :2] *= unit
    groups, options = np.arange(8) // size, {"alpha": 0.01, "loss": loss}
    found = dprox.GeneralizedLinearModel(penalty=GroupL1(groups), **options).fit(X, y)
    # The times' coefficients are too small to add to the penalty.
    others = 1 + groups[2:] - groups[2]
    free = GroupL1(np.r_[0, 0, others], weights=np.r_[0, np.full(others[-1], np.sqrt(size))])
    expected = dprox.GeneralizedLinearModel(penalty=free, **options).fit(plain, y)
    assert found.result_.converged
    assert found.result_.objective == pytest.approx(expected.result_.objective, abs=2e-6)
    assert found.n_passes_ <= 40


@pytest.mark.parametrize("loss", ["squared", "logistic", "multinomial"])
def test_raw_times_beside_an_unpenalised_group_of_all_a_categorys_levels(loss):
    X, plain, y = timed(600, 4, loss)
    X[:, :2] *= 1e6
    levels, groups = np.eye(3)[np.arange(600) % 3], [0, 0, 1, 1, 2, 2, 2]
    found, expected = (
        dprox.GeneralizedLinearModel(0.01, loss=loss, penalty=GroupL1(groups, 1, [weight, 1, 0]))
        for weight in (1, 0)
    )
    found.fit(np.c_[X, levels], y)
    expected.fit(np.c_[plain, levels], y)
    assert found.result_.converged
    assert found.result_.objective == pytest.approx(expected.result_.objective, abs=2e-6)
    assert np.abs(found.coef_).max() < 10


def test_a_group_path_on_raw_times_hours_apart_is_proved_and_leaves_groups_at_zero():
    X, plain, y = timed(600, 40, "logistic")
    X[:, :2] = 1e9 * np.c_[X[:, 0], X[:, 0] + 3_600 * plain[:, 1]]
    groups, weights, alphas = np.arange(40) // 2, np.r_[0.0, np.ones(18), np.inf], [0.05, 0.02]
    found = dprox.path(X, y, alphas, loss="logistic", penalty=GroupL1(groups, 1, [1, *weights[1:]]))
    expected = dprox.path(plain, y, alphas, loss="logistic", penalty=GroupL1(groups, 1, weights))
    assert found.objectives == pytest.approx(expected.objectives, abs=2e-6)
    assert 2 < expected.coefs[-1].count_nonzero() == found.coefs[-1].count_nonzero() < 38


def test_unpenalised_times_among_sparse_columns_fit_as_their_duration_does():
    X, plain, y = timed(1_000, 300, "squared")
    kept = np.random.default_rng(1).random(X.shape) < np.r_[1, 1, np.full(298, 0.02)]
    found, expected = (dprox.Lasso(0.0).fit(sparse.csr_array(A * kept), y) for A in (X, plain))
    assert found.result_.objective == pytest.approx(expected.result_.objective, abs=1e-6)


def test_too_many_columns_for_the_precise_solver_still_get_a_true_gap():
    X, plain, y = timed(1_200, 1_030, "logistic")
    model = dprox.SparseLogisticRegression(0.05, l1_ratio=0, memory="20MB", max_iter=22)
    with pytest.warns(ConvergenceWarning):
        result = model.fit(X, y).result_
    planted = np.logaddexp(0, (1 - 2 * y) * plain[:, 1] / 2).mean() + 0.05 / 4  # at -0.5 and 0.5
    assert result.objective - result.gap <= planted


@pytest.mark.parametrize("n_levels", [1, 3])
def test_a_free_level_that_separates_ends_the_fit_soon(n_levels):
    X, y = np.random.default_rng(0).normal(size=(300, 2)), np.arange(300) % 2
    levels = np.eye(3)[np.arange(300) % 3][:, :n_levels]
    model = dprox.SparseLogisticRegression(0.01, penalty_factor=[1, 1] + [0] * n_levels)
    with pytest.warns(ConvergenceWarning):
        model.fit(np.c_[X, levels], (y + (X[:, 0] > 0) > 0) * (1 - levels[:, 0]))
    assert model.result_.status is Status.UNBOUNDED
    assert model.n_passes_ <= 500


def test_unpenalised_times_too_close_for_a_proof_are_not_called_converged():
    X, plain, y = timed(400, 3, "logistic")
    X[:, 0] *= 1e3
    X[:, 1] = X[:, 0] + plain[:, 1]
    with pytest.warns(ConvergenceWarning, match="columns 0, 1"):
        dprox.SparseLogisticRegression(0.01, penalty_factor=[0, 0, 1]).fit(X, y)


@pytest.mark.parametrize("options", [{"alpha": 0.0, "solver": "fista"}, {"penalty": "mcp"}])
def test_a_small_gradient_proves_nothing_of_times_seconds_apart(options):
    random = np.random.default_rng(0)
    start, duration = 1.6e9 + random.uniform(0, 1e8, 500), random.exponential(2, 500)
    X = np.c_[random.normal(size=500), start, start + duration]
    model = dprox.GeneralizedLinearModel(**{"alpha": 0.01, "max_iter": 500} | options)
    with pytest.warns(ConvergenceWarning, match="Look at columns 1, 2\\."):
        model.fit(X, X[:, 0] + duration)


@pytest.mark.parametrize(
    "options", [{"alpha": 0.0, "solver": "fista"}, {"alpha": 1e-5, "penalty": "mcp"}]
)
def test_columns_that_are_dependent_by_design_are_no_cause_for_doubt(options):
    random = np.random.default_rng(0)
    X = np.c_[np.eye(3)[random.integers(3, size=300)], random.normal(size=300)]
    y = X @ [1, 2, 3, 1] + random.normal(size=300)
    assert dprox.GeneralizedLinearModel(**options).fit(X, y).result_.converged
