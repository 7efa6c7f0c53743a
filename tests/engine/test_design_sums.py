"""Every sum that a design offers, against dense NumPy, for each layout of the same matrix."""

from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit

from dprox import losses
from dprox.data.opening import open_dataset
from dprox.engine.reductions.rows import hashed_parts
from dprox.fit.request import Folds, Settings
from dprox.fit.session import Session
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.requests import (
    ColumnMoments,
    FetchColumns,
    Gradients,
    GramMatrices,
    Hessian,
)

TRAINING = np.array([[1.0, 1, 1], [0, 1, 1], [1, 0, 1]])
LAYOUTS = [np.asarray, sparse.csr_array, sparse.csc_array]
cases = st.tuples(st.integers(3, 90), st.integers(2, 30), st.integers(0, 99))


@contextmanager
def opened(X, y, weight):
    with (
        Session(open_dataset(X, y, sample_weight=weight), Settings(memory="64KiB")) as session,
        session._design(1, None, None, Folds(TRAINING)) as design,
    ):
        yield design


def make(n_rows, n_columns, seed, n_points=1):
    random = np.random.default_rng(seed)
    X = random.normal(2, 1, (n_rows, n_columns)) * (random.random((n_rows, n_columns)) < 0.7)
    y, weight = 1.0 * (random.random(n_rows) < 0.5), random.random(n_rows) + 0.1
    columns = random.permutation(n_columns)[: random.integers(1, n_columns + 1)]
    coefs = random.normal(0, 0.3, (n_points, len(columns), 1))
    folds = np.sort(random.integers(3, size=n_points))
    return X, y, weight, Points(columns, coefs, random.normal(size=(n_points, 1)), folds)


def fold_weights(weight, fold):
    counted = weight * TRAINING[fold][hashed_parts(np.arange(len(weight)), 3, 0)]
    return counted / counted.sum()


def margins(X, points, k):
    return X[:, points.columns] @ points.coefs[k, :, 0] + points.intercepts[k, 0]


@pytest.mark.parametrize("layout", LAYOUTS)
@given(cases, st.sampled_from([1, 3, 12]), st.booleans())
def test_values_and_gradients(layout, case, n_points, logistic):
    X, y, weight, points = make(*case, n_points)
    with opened(layout(X), y, weight) as design:
        found = list(design.evaluate(losses.Logistic() if logistic else losses.Squared(), points))
    for k, sums in enumerate(found):
        z, w = margins(X, points, k), fold_weights(weight, points.folds[k])
        values = np.logaddexp(0, z) - y * z if logistic else (z - y) ** 2 / 2
        slopes = (expit(z) if logistic else z) - y
        assert_allclose(sums.value, w @ values)
        assert_allclose(sums.gradient[:, 0], X.T @ (w * slopes), atol=1e-12)
        assert_allclose(sums.intercept_gradient, w @ slopes, atol=1e-12)
        assert_allclose(
            [sums.residual_rms**2, sums.residual_norm16**16], [w @ slopes**2, w @ slopes**16]
        )


@given(cases, st.sampled_from([12, 120]))
def test_float32_gradients_stay_within_their_stated_error(case, n_points):
    X, y, weight, points = make(*case, n_points)
    X = X.astype(np.float32)
    with opened(X, y, weight) as design:
        found = list(design.evaluate_with(Gradients(losses.Squared(), points, rough=True))[0])
    for k, sums in enumerate(found):
        w = fold_weights(weight, points.folds[k])
        error = sums.gradient[:, 0] - X.T @ (w * (margins(X, points, k) - y))
        assert 0 < sums.rounding < 1e-2
        assert (np.abs(error) <= sums.rounding * np.sqrt(w @ X**2)).all()


@pytest.mark.parametrize("layout", LAYOUTS)
@given(cases, st.integers(0, 3))
def test_moments_gram_and_hessian(layout, case, known):
    X, y, weight, point = make(*case)
    parts, columns = hashed_parts(np.arange(len(y)), 3, 0), point.columns
    with opened(layout(X), y, weight) as design:
        moments, gram, hessian = design.sweep(
            ColumnMoments(),
            GramMatrices(columns, known, np.eye(3)),
            Hessian(losses.Logistic(), point, columns, 1),
        )
        shift = design.shift
        z = np.column_stack([np.ones(len(y)), y - design.target_shift, (X - shift)[:, columns]])
    for part in range(3):
        w = weight * (parts == part)
        assert_allclose(moments.first[part], w @ (X - shift), atol=1e-11)
        assert_allclose(moments.second[part], w @ (X - shift) ** 2, atol=1e-11)
        assert_allclose(gram[part], (z.T * w)[known:] @ z, atol=1e-11)
    chance, z = expit(margins(X, point, 0)), np.delete(z, 1, axis=1)
    bend = fold_weights(weight, point.folds[0]) * chance * (1 - chance)
    assert_allclose(hessian[0, 0], (z.T * bend) @ z, atol=1e-11)


def test_one_sweep_reads_the_rows_once_whatever_it_is_asked():
    X, y, weight, point = make(80, 20, 0)
    with opened(X, y, weight) as design:
        assert len(design.shift) == 20  # taken from a few rows, ahead of any pass
        before = design.executor.usage.lines_read
        design.sweep(
            Gradients(losses.Logistic(), point),
            ColumnMoments(),
            GramMatrices(point.columns, 0, np.eye(3)),
            Hessian(losses.Logistic(), point, point.columns, 1),
        )
        assert design.executor.usage.lines_read - before == 80


@pytest.mark.parametrize("layout", [*LAYOUTS, np.asfortranarray])
@pytest.mark.parametrize("n_columns", [5, 200, 1_400])
def test_fetched_columns_are_the_same_in_memory_and_in_scratch(layout, n_columns):
    X, y, weight, _ = make(90, 1_500, 1)
    columns = np.sort(np.random.default_rng(0).permutation(1_500)[:n_columns])
    with opened(layout(X), y, weight) as design:
        (tile,) = design.sweep(FetchColumns(columns))
    np.testing.assert_array_equal(tile.dense().values, X[:, columns].T)


@given(st.integers(2, 10), st.integers(0, 2**32))
def test_hashed_folds_are_balanced_and_follow_no_period(n_parts, seed):
    parts = hashed_parts(np.arange(300 * n_parts), n_parts, seed)
    assert (np.bincount(parts) == 300).all()
    assert len(set(parts[::n_parts])) == n_parts
