"""Problems on cached columns, set up with NumPy alone."""

import numpy as np

from dprox.engine import workers
from dprox.solvers.inner.columns import LocalColumns
from dprox.solvers.problem.design import Moments
from dprox.solvers.problem.fold import Fold
from dprox.solvers.problem.goals import Goal
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.standardization import Standardization
from dprox.solvers.smooth import Evaluation
from dprox.tiles.packed import PackedTile


class Threads(workers.Threads):
    def suited_to(self, load):
        return self


def packed(calls):
    """A tile of lines of allele counts, where -1 is a missing call that counts as the mean."""
    codes = np.array([3, 2, 0, 1], np.uint8)[np.pad(calls, ((0, 0), (0, -calls.shape[1] % 4)))]
    codes = codes[:, ::4] | codes[:, 1::4] << 2 | codes[:, 2::4] << 4 | codes[:, 3::4] << 6
    fill = np.maximum(calls, 0).sum(axis=1) / np.maximum((calls >= 0).sum(axis=1), 1)
    return PackedTile(codes, calls.shape[1], fill.astype(np.float32))


def set_up(
    tile,
    target,
    loss,
    penalty,
    *,
    width=1,
    weight=None,
    offset=None,
    n_parts=1,
    intercept=True,
    standardize=False,
    tol=1e-6,
    max_iter=10_000,
    threads=1,
):
    """The solver and the problem. Several parts give one fold without each."""
    n_columns, n_rows = tile.shape
    target = target.reshape(n_rows, -1).astype(float)
    weight = np.ones(n_rows) if weight is None else weight
    part = (np.arange(n_rows) % n_parts).astype(np.int32)
    trains = 1 - np.eye(n_parts) if n_parts > 1 else np.ones((1, 1))
    shares = trains / (trains @ np.bincount(part, weight))[:, None]
    sums = tile.line_moments(weight, part, n_parts)
    moments = Moments(sums[0], *sums[1:].reshape(-1, n_parts, n_columns))
    varies, folds = intercept and not loss.quadratic, []
    for own in shares:
        frame, rows = (
            Standardization.of(moments, own, intercept, standardize, varies),
            weight * own[part],
        )

        def at(intercepts, rows=rows):
            margins = np.zeros((n_rows, width)) + intercepts + (0 if offset is None else offset)
            values, slopes = loss.value_and_derivative(target, margins)
            return rows @ values.sum(axis=1), rows * slopes.T, np.sqrt(rows @ slopes**2).mean()

        origin = np.zeros((n_columns + 1, width))
        for _ in range(60 * intercept):
            slope = at(origin[-1])[1].sum(axis=1)
            bend = (at(origin[-1] + 1e-5)[1].sum(axis=1) - slope) / 1e-5
            origin[-1] -= slope / (0.5 if loss.coupled else np.maximum(bend, 0.2))
        null, _, spread = at(origin[-1])
        anchors = []
        for step in [*np.eye(width), *-np.eye(width)] if varies else []:
            x = origin.copy()
            x[-1] += 0.2 * null / spread * step
            value, slopes, _ = at(x[-1])
            gradient = gradient_at(tile, frame, slopes)
            anchors.append(Evaluation(np.zeros_like(x), value - np.vdot(gradient, x), gradient))
        folds.append(Fold(frame, origin, null, spread, anchors=tuple(anchors), whole_null=null))
    solver = LocalColumns(tile, target, weight, part, offset, shares, Threads(threads), threads)
    return solver, Problem(loss, penalty, folds, tol, max_iter)


def gradient_at(tile, frame, slopes):
    totals = slopes.sum(axis=1)
    columns = (tile.matmul(slopes).T - np.outer(frame.mean, totals)) / frame.scale[:, None]
    return np.vstack([columns * (frame.variance > 0)[:, None], totals * frame.intercept_varies])


def path_goals(solver, problem, count, ratio):
    """From about the alpha at which the first column enters, down to `ratio` times that."""
    fold = problem.folds[0]
    margins = np.zeros((len(solver.weight), problem.width)) + fold.origin[-1]
    slopes = problem.loss.derivative(solver.target, margins).T * solver.weight / solver.weight.sum()
    alphas = np.abs(gradient_at(solver.tile, fold.standardization, slopes)[:-1]).max()
    alphas *= np.geomspace(1, ratio, count)
    return [Goal(index, alpha) for index in range(len(problem.folds)) for alpha in alphas.tolist()]
