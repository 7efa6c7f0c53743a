"""Paths on very tall data, which go by a sample of the rows: their passes, and their answers."""

import numpy as np
import pytest
from designs import Counted, correlated
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

import dprox
from dprox.data.store import write_store
from dprox.engine.by_rows import RowDesign
from dprox.engine.reductions.drawing import Draw
from dprox.engine.reductions.rows import Rows
from dprox.solvers.inner import sampled_path
from dprox.tiles.dense import DenseTile
from dprox.tiles.sparse import SparseTile

ROWS, COLUMNS, ALPHAS = 80_000, 8, 20
MEMORY = "12MB"


@pytest.fixture(scope="module")
def tall():
    X, signal = correlated(ROWS, COLUMNS, support=5, noise=0)
    random = np.random.default_rng(1)
    noisy = signal + random.logistic(size=ROWS)
    return X, {
        "logistic": noisy > 2,
        "poisson": random.poisson(np.exp(signal / 2)),
        "multinomial": np.digitize(noisy, [-1, 1]),
        "huber": signal + 0.5 * random.standard_t(3, ROWS),
        "gamma": random.gamma(2, np.exp(signal / 2)),
    }


@pytest.fixture
def sweeps(monkeypatch):
    """The points in each pass over all rows, whether or not a cache serves it."""
    counts, sweep = [], RowDesign.sweep

    def counting(design, *requests):
        if design.shape[0] == ROWS and design.shape[1] >= COLUMNS:
            counts.append(sum(len(getattr(request, "points", ())) for request in requests))
        return sweep(design, *requests)

    monkeypatch.setattr(RowDesign, "sweep", counting)
    return counts


def fit_path(X, y, loss="logistic", **options):
    return dprox.path(Counted(X), y, ALPHAS, loss=loss, memory=MEMORY, **options)


def logistic_excess(X, y, alpha, coef, intercept):
    """How much lower L-BFGS-B gets from this point, with each coefficient as a difference."""
    A = np.column_stack([X, -X, np.ones(len(X))]).astype(float, order="F")
    strengths = np.append(np.full(2 * len(coef), alpha), 0)

    def objective(z):
        margins = A @ z
        value = np.mean(np.logaddexp(0, margins) - y * margins) + strengths @ z
        return value, (expit(margins) - y) @ A / len(y) + strengths

    start = np.r_[np.maximum(coef, 0), np.maximum(-coef, 0), intercept]
    bounds, options = [(0, None)] * (len(start) - 1) + [(None, None)], {"ftol": 0, "maxiter": 12}
    best = minimize(objective, start, jac=True, bounds=bounds, options=options | {"gtol": 0})
    return objective(start)[0] - best.fun


@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial", "huber", "gamma"])
def test_a_path_takes_four_passes_and_agrees_with_newton_steps(tall, loss, sweeps, monkeypatch):
    X, y = tall[0], tall[1][loss]
    path = fit_path(X, y, loss)
    assert len(sweeps) <= 4
    monkeypatch.setattr(sampled_path, "_FEWEST_GOALS", np.inf)
    exact = dprox.GeneralizedLinearModel(path.alphas[-1], loss=loss, tol=1e-10).fit(X, y).result_
    assert -1e-10 <= path.result.objective - exact.objective <= path.gaps[-1]
    assert path.gaps.max() <= 1e-6 * path.result.null_objective


@pytest.mark.parametrize("loss", ["poisson", "multinomial", "huber"])
@pytest.mark.filterwarnings("ignore:The validation error is still falling")
def test_cross_validation_takes_five_passes_and_evaluates_few_goals_twice(tall, loss, sweeps):
    model = dprox.GeneralizedLinearModelCV(alphas=36, eps=0.08, cv=2, loss=loss, memory=MEMORY)
    model.fit(Counted(tall[0]), tall[1][loss])
    assert len(sweeps) <= 5
    assert sum(sweeps) <= 2.2 * 3 * 36


def test_a_store_larger_than_the_budget_is_read_four_times(tmp_path):
    X, signal = correlated(120_000, 24, support=6, noise=0)
    y = np.random.default_rng(2).random(len(X)) < expit(signal - 2)
    store = write_store(tmp_path / "X.zarr", [(X, y)])
    path = dprox.path(store, alphas=ALPHAS, loss="logistic", memory="10MB")
    assert path.n_passes <= 4
    point = path.coefs[[12]].toarray()[0], path.intercepts[12]
    assert logistic_excess(X, y, path.alphas[12], *point) <= path.gaps[12]


def rare_columns(X, y, random):
    X = X.copy()
    for column, count in enumerate([12, 60, 400]):
        X[:, column] = 0
        X[random.choice(ROWS, count, replace=False), column] = 1
    return X, y, {"standardize": True}


def sorted_rows(X, y, random):
    order = np.lexsort([X[:, 0], y])
    return X[order], y[order], {}


def heavy_weights(X, y, random):
    return X, y, {"sample_weight": random.lognormal(0, 2, ROWS) * (random.random(ROWS) < 0.7)}


def near_duplicates(X, y, random):
    return np.column_stack([X, X[:, :3] + 1e-4 * random.normal(size=(ROWS, 3))]).astype("f4"), y, {}


def groups(X, y, random):
    return X, y, {"penalty": dprox.penalties.GroupL1([[0, 1, 2], [3, 4], [5], [6, 7]])}


def unpenalised_columns(X, y, random):
    return X, y, {"penalty_factor": np.arange(COLUMNS) > 1}


@pytest.mark.parametrize(
    "change",
    [rare_columns, sorted_rows, heavy_weights, near_duplicates, groups, unpenalised_columns],
)
def test_awkward_data_takes_few_more_passes(tall, change, sweeps):
    X, y, options = change(tall[0], tall[1]["logistic"], np.random.default_rng(3))
    assert fit_path(X, y, **options).result.converged
    assert len(sweeps) <= 6


def test_sparse_rows_take_as_few(tall, sweeps, monkeypatch):
    monkeypatch.setattr("dprox.solvers.path.tuning.SMALL_BESIDE_PASS", 0)
    X = sparse.csr_array(np.where(np.abs(tall[0]) > 1, tall[0], 0))
    assert dprox.path(X, tall[1]["poisson"], ALPHAS, loss="poisson", memory="3MB").result.converged
    assert 3 <= len(sweeps) <= 5


def test_a_sample_that_misleads_costs_passes_but_not_the_answer(tall, monkeypatch):
    X, y = tall[0], tall[1]["logistic"]
    usual, sample = fit_path(X, y), Draw.sample

    def without_a_tail(draw, totals):
        tile, vectors = sample(draw, totals)
        kept = np.flatnonzero(np.abs(tile.values[:, 0]) < 0.3)
        return tile.take(kept), {name: vector[kept] for name, vector in vectors.items()}

    monkeypatch.setattr(Draw, "sample", without_a_tail)
    misled = fit_path(X, y)
    assert misled.result.converged
    assert abs(misled.result.objective - usual.result.objective) <= 1e-6


def test_a_cluster_takes_four_passes(tall, client, sweeps, tmp_path):
    store = write_store(tmp_path / "X.zarr", [(tall[0], tall[1]["logistic"])])
    assert dprox.path(store, alphas=ALPHAS, loss="logistic").result.converged
    assert 3 <= len(sweeps) <= 4


@pytest.mark.parametrize("layout", [DenseTile, lambda X: SparseTile(sparse.csr_array(X))])
def test_a_draw_holds_every_row_of_a_rare_column_and_estimates_the_weight(layout):
    random, n_rows, rate = np.random.default_rng(4), 20_000, 0.05
    X, weight = random.normal(size=(n_rows, 5)), random.uniform(0, 2, n_rows)
    X[:, 0], weight[:3] = np.arange(n_rows) < 3, 1
    draw = Draw(rate, 5, False)
    totals, numbers = draw.start(), np.arange(n_rows)
    draw.add(totals, layout(X), Rows(0, numbers[:, None], weight, 0 * numbers, None))
    tile, vectors = draw.sample(totals)
    drawn = vectors["target"][:, 0]
    np.testing.assert_array_equal(tile.dense().values, X[drawn])
    assert drawn[:3].tolist() == [0, 1, 2]
    assert 0.9 * rate < len(drawn) / n_rows < 1.4 * rate
    assert vectors["weight"].sum() == pytest.approx(weight.sum(), rel=0.1)
    assert (rate * vectors["weight"] <= weight[drawn] * (1 + 1e-15)).all()


def test_default_cross_validation_ends_where_the_sample_expects(tall, sweeps):
    model = dprox.SparseLogisticRegressionCV(cv=2).fit(Counted(tall[0]), tall[1]["logistic"])
    assert len(model.alphas_) < 80
    assert len(sweeps) <= 5
    assert max(sweeps) <= 3 * (len(model.alphas_) + 15)


def test_many_columns_from_disk_are_all_taken_if_the_sample_is_ample(tall, sweeps, monkeypatch):
    monkeypatch.setattr("dprox.engine.plan._FIRST_SET", 2)  # so that eight columns are many
    assert fit_path(tall[0], tall[1]["logistic"]).result.route.name == "row sample"
    assert len(sweeps) <= 4


def test_default_least_squares_from_disk_takes_one_stage():
    X, y = correlated(24_000, 600)
    source = Counted(X)
    dprox.LassoCV().fit(source, y)
    assert source.passes <= 4.15
