"""The solver on cached columns, against scikit-learn and the optimality conditions in NumPy."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from column_problems import packed, path_goals, set_up
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.linear_model import ElasticNet, LogisticRegression

from dprox import losses, penalties
from dprox.solvers.inner import column_model
from dprox.solvers.inner.column_hessian import ColumnHessian
from dprox.solvers.inner.columns import split_path
from dprox.solvers.outcome import Status
from dprox.solvers.problem.goals import Goal
from dprox.tiles import descent
from dprox.tiles.dense import DenseTile
from dprox.tiles.sparse import SparseTile

LAYOUTS = ["dense", "sparse", "packed"]
LOSSES = {
    "squared": losses.Squared(),
    "logistic": losses.Logistic(),
    "poisson": losses.Poisson(),
    "huber": losses.Huber(0.3),
    "multinomial": losses.Multinomial(),
}


def example(layout, loss="squared", n_rows=203, n_columns=90, tasks=1):
    """A tile of linked allele counts, the same as a float64 matrix of rows, and a target."""
    random = np.random.default_rng(0)
    calls = random.binomial(2, random.uniform(0.02, 0.4, (n_columns, 1)), (n_columns, n_rows))
    for j in range(1, n_columns):
        calls[j] = np.where(random.random(n_rows) < 0.6, calls[j - 1], calls[j])
    calls[random.random(calls.shape) < 0.02] = -1
    calls[3], calls[4] = 2, 0
    tile = packed(calls)
    values = tile.as_matrix()
    tile = {"packed": tile, "dense": DenseTile(values), "sparse": SparseTile(csr_array(values))}[
        layout
    ]
    X = values.T.astype(float)
    signal = X @ (random.standard_normal((n_columns, 3)) * (random.random((n_columns, 1)) < 0.2))
    signal = (signal - signal.mean(axis=0)) / signal.std(axis=0)
    target = {
        "logistic": random.random(n_rows) < expit(3 * signal[:, 0] - 1),
        "poisson": random.poisson(np.exp(0.7 * signal[:, 0])),
        "multinomial": np.argmax(2 * signal + random.gumbel(size=signal.shape), axis=1),
    }.get(loss, 5 + signal[:, :tasks] + random.standard_normal((n_rows, tasks)) / 2)
    return tile, X, target


def model(problem, goal, found):
    """The coefficients and the intercept on the data's scale."""
    points = problem.points([goal], [found]).on(np.arange(problem.n_columns))
    return points.coefs[0], points.intercepts[0]


def assert_optimal(solver, problem, X, solved, error=1e-4):
    """Each solution is a fixed point of a proximal gradient step, and reports true sums."""
    for goal, found in solved.items():
        assert found.status is Status.CONVERGED and found.certificate.converged
        frame, x = problem.folds[goal.fold].standardization, found.padded(problem.n_columns)
        Z = (X - frame.mean) / frame.scale
        margins = Z @ x[:-1] + x[-1] + (0 if solver.offset is None else solver.offset)
        values, slopes = problem.loss.value_and_derivative(solver.target, margins)
        weight = solver.weight * solver.shares[goal.fold][solver.part]
        gradient = np.vstack([Z.T @ (weight[:, None] * slopes), weight @ slopes * frame.mean.any()])
        penalty = problem.penalty_at(goal.alpha)
        assert_allclose(penalty.prox(x - gradient, 1.0), x, atol=error)
        assert_allclose(found.gradient[:-1], gradient[found.columns], atol=1e-11)
        assert_allclose(found.value, weight @ values.sum(axis=1))
        assert_allclose(found.part_losses, np.bincount(solver.part, solver.weight * values.sum(1)))
        if (scores := penalty.entry_strength(-gradient)) is not None:
            assert set(np.flatnonzero(scores > 0.901)) <= set(found.columns)
            assert set(found.columns) <= {*np.flatnonzero(scores > 0.899), *found.support}


@pytest.fixture
def epochs(monkeypatch):
    """The epochs of each run of coordinate descent."""
    counts, descend = [], descent.descend

    def counted(*given):
        counts.append(descend(*given))
        return counts[-1]

    monkeypatch.setattr(descent, "descend", counted)
    return counts


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
def test_least_squares_agrees_with_scikit_learn(layout, l1_ratio):
    tile, X, y = example(layout)
    penalty = penalties.ElasticNet(l1_ratio=l1_ratio)
    solver, problem = set_up(tile, y, losses.Squared(), penalty, tol=1e-11)
    for goal, found in solver.solve(problem, path_goals(solver, problem, 5, 0.01), {}).items():
        peer = ElasticNet(goal.alpha, l1_ratio=l1_ratio, tol=1e-13, max_iter=10**5).fit(X, y[:, 0])
        coef, intercept = model(problem, goal, found)
        assert_allclose(coef[:, 0], peer.coef_, atol=2e-5)
        assert_allclose(intercept, peer.intercept_, atol=2e-5)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_classes_agree_with_scikit_learn(loss):
    tile, X, y = example("sparse", loss, n_columns=30)
    width, goal = 1 + 2 * LOSSES[loss].coupled, Goal(0, 0.02)
    penalty = penalties.ElasticNet(l1_ratio=0.8)
    solver, problem = set_up(tile, y, LOSSES[loss], penalty, width=width, tol=1e-11)
    options = {"penalty": "elasticnet", "l1_ratio": 0.8, "solver": "saga", "random_state": 0}
    peer = LogisticRegression(C=1 / (0.02 * len(y)), tol=1e-8, max_iter=10**5, **options).fit(X, y)
    coef, _ = model(problem, goal, solver.solve(problem, [goal], {})[goal])
    assert_allclose(coef, peer.coef_.T, atol=1e-4)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("loss", LOSSES)
def test_folds_with_weights_offsets_and_scaling(layout, loss):
    tile, X, y = example(layout, loss, tasks=2)
    random, width = (
        np.random.default_rng(1),
        {"multinomial": 3, "squared": 2, "huber": 2}.get(loss, 1),
    )
    solver, problem = set_up(
        tile,
        y,
        LOSSES[loss],
        penalties.L1(),
        width=width,
        weight=random.integers(3, size=len(y)) / 2,
        offset=random.standard_normal((len(y), width)) / 4,
        n_parts=3,
        standardize=True,
        threads=2,
    )
    goals = path_goals(solver, problem, 6, 0.05)
    solved = solver.solve(problem, goals, {})
    assert list(solved) == goals
    assert_optimal(solver, problem, X, solved)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize(
    "penalty",
    [
        penalties.L1(factors=np.r_[0, 0, np.inf, np.linspace(0.5, 2, 37)]),
        penalties.ElasticNet(positive=True),
        penalties.Ridge(),
        penalties.Box(np.r_[np.full(20, -0.1), np.full(20, 0.05)], 0.2),
    ],
    ids=["factors", "positive", "ridge", "box"],
)
def test_penalties(penalty, loss, intercept):
    tile, X, y = example("sparse", loss, n_columns=40)
    solver, problem = set_up(tile, y, LOSSES[loss], penalty, intercept=intercept, tol=1e-10)
    problem = replace(problem, folds=[replace(fold, anchors=()) for fold in problem.folds])
    assert_optimal(solver, problem, X, solver.solve(problem, [Goal(0, 0.1), Goal(0, 0.01)], {}))


@pytest.mark.parametrize("layout", [DenseTile, lambda lines: SparseTile(csr_array(lines))])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize(("scale", "shift"), [(1e-30, 0), (1e30, 0), (1, 1e7)])
def test_units_and_origins_of_the_columns_do_not_matter(layout, loss, scale, shift):
    _, X, y = example("dense", loss)
    fits = []
    for lines in (X.T.copy(), X.T.copy() * scale + shift):
        solver, problem = set_up(layout(lines), y, LOSSES[loss], penalties.L1(), standardize=True)
        (found,) = solver.solve(problem, [Goal(0, 0.02)], {}).values()
        assert found.status is Status.CONVERGED
        fits.append(found.padded(90))
    assert_allclose(*fits, atol=1e-4)


def test_small_integers_in_a_memory_map_survive_pickling(tmp_path):
    _, X, y = example("dense")
    np.save(tmp_path / "lines.npy", X.T.astype(np.int8, order="C"))
    tile = DenseTile(np.load(tmp_path / "lines.npy", mmap_mode="r"))
    solver, problem = set_up(tile, y, losses.Squared(), penalties.L1())
    solved = solver.solve(problem, [Goal(0, 0.02)], {})
    assert_optimal(solver, problem, np.floor(X), solved)
    assert_array_equal(pickle.loads(pickle.dumps(solver)).tile.values, tile.values)


@pytest.mark.parametrize(
    ("loss", "ceiling"), [("squared", 600), ("logistic", 650), ("multinomial", 650)]
)
def test_epochs_along_a_path(loss, ceiling, epochs):
    tile, X, y = example("packed", loss, n_rows=600, n_columns=1200)
    width = 1 + 2 * LOSSES[loss].coupled
    solver, problem = set_up(tile, y, LOSSES[loss], penalties.L1(), width=width)
    goals = path_goals(solver, problem, 30, 0.05)
    solved = solver.solve(problem, goals, {})
    assert_optimal(solver, problem, X, solved)
    assert len(solved[goals[-1]].support) > 200
    assert sum(epochs) <= ceiling
    epochs.clear()
    again = solver.solve(problem, goals, solved)
    assert sum(epochs) <= len(goals)
    assert all(again[goal].iterations > solved[goal].iterations for goal in goals)


def test_epochs_on_columns_with_common_factors(epochs):
    """Coordinate descent in a fixed order crawls on these."""
    random = np.random.default_rng(0)
    X = random.standard_normal((600, 300)) + random.standard_normal((600, 2)) @ random.random(
        (2, 300)
    )
    y = X @ random.standard_normal(300) + random.standard_normal(600)
    solver, problem = set_up(DenseTile(X.T.copy()), y, losses.Squared(), penalties.L1())
    solved = solver.solve(problem, [Goal(0, 0.05)], {})
    assert_optimal(solver, problem, X, solved)
    assert sum(epochs) <= 150


@pytest.mark.parametrize("loss", ["squared", "logistic", "multinomial"])
def test_a_matrix_grows_with_the_support_and_serves_several_alphas(loss, epochs, monkeypatch):
    made = []
    monkeypatch.setattr(column_model.ModelSolver, "_epochs_worth_a_matrix", lambda *_: 0)
    monkeypatch.setattr(column_model, "_STEP", 0)
    monkeypatch.setattr(column_model, "_KEEP", 50)
    monkeypatch.setattr(
        column_model, "ColumnHessian", lambda *given: made.append(1) or ColumnHessian(*given)
    )
    tile, X, y = example("dense", loss)
    width = 1 + 2 * LOSSES[loss].coupled
    solver, problem = set_up(tile, y, LOSSES[loss], penalties.L1(), width=width)
    goals = path_goals(solver, problem, 30, 0.05)
    assert_optimal(solver, problem, X, solver.solve(problem, goals, {}))
    assert not epochs and len(made) <= (1 if loss == "squared" else 10)


@pytest.mark.parametrize(
    ("length", "count", "started", "lengths"),
    [
        (100, 1, False, [100]),
        (100, 2, False, [66, 34]),
        (7, 2, False, [7]),
        (7, 2, True, [3, 4]),
        (2, 4, True, [1, 1]),
        (1, 4, True, [1]),
    ],
)
def test_a_path_is_split_where_a_segment_repays_its_start(length, count, started, lengths):
    path = [Goal(0, 0.9**k) for k in range(length)]
    segments = split_path(path, dict.fromkeys(path * started), count, 8)
    assert [len(own) for own in segments] == lengths
    assert [goal for own in segments for goal in own] == path


def test_an_error_in_one_thread_reaches_the_caller():
    tile, _, y = example("packed")
    solver, problem = set_up(tile, y, losses.Squared(), penalties.L1(), threads=2)
    with pytest.raises(ZeroDivisionError):
        solver.solve(
            replace(problem, note=lambda *_: 1 / 0), path_goals(solver, problem, 9, 0.1), {}
        )


def test_the_iteration_limit_is_reported():
    tile, _, y = example("packed", "logistic")
    solver, problem = set_up(tile, y, losses.Logistic(), penalties.L1(), max_iter=2)
    (found,) = solver.solve(problem, [Goal(0, 0.002)], {}).values()
    assert (found.status, found.iterations) == (Status.MAX_ITER, 2)
    assert found.certificate.gap > problem.allowed_gap(problem.folds[0])


def test_separable_classes_without_a_penalty_are_unbounded():
    tile, X, _ = example("packed")
    solver, problem = set_up(tile.view(0, 8), X[:, 0] > 0, losses.Logistic(), penalties.L1())
    (found,) = solver.solve(problem, [Goal(0, 0.0)], {}).values()
    assert found.status is Status.UNBOUNDED


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_no_columns_leave_the_intercept(loss):
    tile, _, y = example("packed", loss)
    solver, problem = set_up(tile, y, LOSSES[loss], penalties.L1())
    solver, problem = replace(solver, tile=tile.view(0, 0)), problem.restrict(np.arange(0))
    (found,) = solver.solve(problem, [Goal(0, 0.1)], {}).values()
    assert found.status is Status.CONVERGED
    assert_allclose(LOSSES[loss].mean(found.x[-1]), y.mean())
