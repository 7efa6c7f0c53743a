"""A first ranking for wide data, where a sample of the rows is too small to fit.

At the origin, the gradient is mostly that of the few directions which many columns share. The first
pass also takes the gradient along some of them, so that their part can be removed.
"""

from contextlib import closing

import numpy as np

from dprox.arrays import Array
from dprox.solvers.path import tuning
from dprox.solvers.path.first_pass import FirstPass, first_pass
from dprox.solvers.path.null_model import NullModel, fit_null_model
from dprox.solvers.problem.data_smooth import DataSmooth
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.task import Task


def shared_directions(design: Design, task: Task, null_model: NullModel) -> Points | None:
    """The origin, and points near it along directions in which a sample of the rows varies most."""
    room = design.limits.points - len(null_model.anchors) - 2
    count = min(tuning.SHARED_DIRECTIONS // task.width, room)
    n_rows = min(design.limits.pilot_rows, tuning.DEFLATION_ROWS)
    drawn = design.sample(n_rows) if count > 0 else None
    if drawn is None:
        return None
    sample, _ = drawn
    columns = np.unique(
        np.linspace(0, design.shape[1] - 1, tuning.DEFLATION_COLUMNS).astype(np.intp)
    )
    columns = task.penalty.closure(np.union1d(columns, null_model.origin.columns))
    task = task.restrict(columns)
    with closing(sample):
        view = sample.keep(columns)
        problem = first_pass(view, task, fit_null_model(view, task), np.ones(1))[0].problem
        fold, smooth = problem.folds[0], DataSmooth(view, problem, 0)
        deviations = np.sqrt(np.append(fold.standardization.variance, 0.0))[:, None]
        inverse = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)

        def near(moves: Array) -> Array:
            sizes = np.abs(deviations * moves).sum(axis=(1, 2), keepdims=True)
            return fold.origin + moves * (fold.margin_scale / np.where(sizes > 0, sizes, 1.0))

        # One step of the power method, from random directions.
        random = np.random.default_rng(0).standard_normal((count, *fold.origin.shape))
        origin, *moved = smooth([fold.origin, *near(inverse * random)])
        moves = np.array([inverse**2 * (point.gradient - origin.gradient) for point in moved])
        points = smooth.models([fold.origin, *near(moves)])
    centre = null_model.origin[:1].on(columns)
    coefs = centre.coefs + points.coefs - points.coefs[0]
    intercepts = centre.intercepts + points.intercepts - points.intercepts[0]
    return Points(columns, coefs, intercepts, points.folds)


def deflated_gradient(taken: FirstPass, points: Points) -> Array:
    """The gradient after a Newton step within those directions."""
    standard, (first, *others) = taken.problem.folds[0].standardization, taken.gradients
    rows = np.append(points.columns, -1)
    own = standard.restrict(points.columns)
    xs = np.array([own.encode(points.within(points.columns), k) for k in range(len(points))])
    moves = (xs[1:] - xs[0]).reshape(len(others), -1)
    changes = np.array([(gradient[rows] - first[rows]).ravel() for gradient in others])
    if not np.isfinite(changes).all():
        return first
    lengths = np.linalg.lstsq(moves @ changes.T, -moves @ first[rows].ravel(), rcond=1e-10)[0]
    return first + sum(t * (gradient - first) for t, gradient in zip(lengths, others, strict=True))
