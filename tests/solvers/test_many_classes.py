"""What keeps a fit of many classes on sparse data small and quick."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special

import dprox
from dprox.data.matrices.sparse import SparseSource
from dprox.engine.execution.executors import Capacity
from dprox.engine.plan import Plan
from dprox.losses import Multinomial
from dprox.penalties import L1
from dprox.solvers.anchors import Anchors, InterceptAnchors
from dprox.solvers.path import first_pass
from dprox.solvers.path.route import Solver, choose_solver
from dprox.solvers.problem.task import Task
from dprox.tiles.base import each_sum
from dprox.tiles.sparse import SparseTile
from dprox.tiles.sparse_products import line_products


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(1, 35), st.sampled_from([1, 7, 5000]))
def test_line_products_match_scipy(seed, n_vectors, length):
    random = np.random.default_rng(seed)
    matrix = sparse.random_array((9, length), density=0.3, format="csr", rng=random, dtype="f4")
    lines = random.permutation(9)[: random.integers(10)]
    shift, vectors = random.normal(size=len(lines)), random.normal(size=(n_vectors, length))
    chosen = matrix[lines].toarray()
    expected = vectors @ np.where(chosen != 0, chosen - shift[:, None], 0).T
    found = line_products(SparseTile(matrix).arrays, lines, shift, vectors)
    np.testing.assert_allclose(found, expected, atol=1e-10)


def test_a_turned_tile_adds_to_its_total():
    random = np.random.default_rng(0)
    matrix = sparse.random_array((80, 11), density=0.4, format="csr", rng=random, dtype="f4")
    factors, total = random.normal(size=(53, 80)), SparseTile.zero_sums(53, 11)
    for _ in range(2):
        SparseTile(matrix).rmatmul(factors, total)
    np.testing.assert_allclose(each_sum(total)[:53], 2 * factors @ matrix.toarray(), atol=1e-12)


@pytest.mark.parametrize("with_offset", [False, True])
def test_anchors_are_tangents_and_share_a_slope_only_without_offsets(monkeypatch, with_offset):
    random = np.random.default_rng(0)
    X, y = random.normal(3, 1, (90, 5)), random.integers(4, size=90)
    offset, seen = with_offset * random.normal(size=(90, 4)), []

    def sloping(design, problem, number, places):
        seen.append((problem.folds[number], places))
        return problem.folds[number]

    monkeypatch.setattr(first_pass, "_sloping", sloping)
    dprox.SparseLogisticRegression(0.05).fit(X, y, offset=offset if with_offset else None)
    fold, places = seen[0]
    assert isinstance(fold.anchors, InterceptAnchors) != with_offset
    columns, slopes = np.column_stack([X - X.mean(axis=0), np.ones(90)]), []
    for plane, intercept in zip(fold.anchors, places.intercepts, strict=True):
        logs = special.log_softmax(intercept + offset, axis=1)
        slopes.append(columns.T @ (np.exp(logs) - np.eye(4)[y]) / 90)
        np.testing.assert_allclose(plane.gradient, slopes[-1], atol=1e-12)
        assert plane.value + slopes[-1][-1] @ intercept == pytest.approx(-logs[range(90), y].mean())
    rows, point = np.array([1, 3, -1]), fold.anchors[0]
    point = point._replace(x=point.x[rows], gradient=point.gradient[rows])
    mixed = fold.anchors.restrict(rows).average(point, np.array([2]), point.gradient[-1:])
    plain = Anchors.of(list(fold.anchors)).restrict(rows)
    for own, other in zip(
        mixed, plain.average(point, np.array([2]), point.gradient[-1:]), strict=True
    ):
        np.testing.assert_allclose(own, other, atol=1e-12)
    assert mixed[2] > 0


def test_few_sparse_columns_of_many_classes_take_no_hessian():
    limits = Plan.of(SparseSource(sparse.eye_array(2000)), Capacity(1, 2, 2 * 10**9)).limits
    limits = limits._replace(cheap_passes=False, density=0.06)
    task = Task(Multinomial(), L1(), 12, True, True, 1e-6, 100)
    assert choose_solver((100_000, 256), limits, task, 4e7, 600, 5) is Solver.DESCENT
