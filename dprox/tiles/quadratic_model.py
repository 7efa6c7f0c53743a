"""A penalised quadratic model on the lines of a tile, and what is computed of one coordinate.

With Z the centred and scaled columns and the intercept's, and H the rows' curvature, the model of
a move d from x is

    <gradient, d> + <Z d, H Z d> / 2 + penalty(x + d).

Only `Z d` and H are held in the working type, so float32 rounds the move and not x.
"""

from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.tiles.intrinsics import inlined_kernel, inner_kernel, kernel, ordered_inner_kernel
from dprox.tiles.risk_coupling import UNCOUPLED, RiskCoupling, subtract_coupling


class RowCurvature(NamedTuple):
    """For each row, H is a matrix over its margins. The arrays are margins x rows."""

    weight: Array  # the diagonal
    coupling: Array  # elsewhere H is `-coupling[k] * coupling[l]`; empty if that is zero
    risks: RiskCoupling = UNCOUPLED  # what a Cox model takes from H, across rows


class Model(NamedTuple):
    """For margin k, column j of Z is `(tile[lines[j]] - shift[j] - centre[k, j]) * factor[j]`.

    A column's weighted mean must be zero, unless its centre is. Arrays over the coordinates have
    one more entry than there are lines, for the intercept.
    """

    lines: Array
    shift: Array
    factor: Array
    centre: Array
    diagonal: Array  # margins x coordinates: Z's weighted squares; 0 if the loss ignores it
    gradient: Array  # margins x coordinates
    form: Array  # 4 x coordinates: the fields of a `CoordinateForm`
    unit: Array  # for each coordinate, what its KKT violation is measured against


@inner_kernel
def apply_curvature(curvature: RowCurvature, margins: Array, out: Array) -> None:
    """Put `H @ margins` into the first rows of `out`, which has one more for scratch."""
    (weight, coupling, risks), mixed = curvature, out[-1]
    for k in range(len(weight)):
        for i in range(len(mixed)):
            out[k, i] = weight[k, i] * margins[k, i]
    for k in range(len(coupling)):
        for i in range(len(mixed)):
            mixed[i] = coupling[k, i] * margins[k, i] + (mixed[i] if k else out.dtype.type(0))
    for k in range(len(coupling)):
        for i in range(len(mixed)):
            out[k, i] -= coupling[k, i] * (mixed[i] - coupling[k, i] * margins[k, i])
    subtract_coupling(risks, margins[0], out[0])


@ordered_inner_kernel
def best_value(x: float, gradient: float, diagonal: float, form: Array, j: int) -> float:
    """The minimiser along coordinate j."""
    l1, l2, lower, upper = form[0, j], form[1, j], form[2, j], form[3, j]
    if diagonal + l2 <= 0:
        return min(max(0.0 if l1 > 0 else x, lower), upper)
    linear = diagonal * x - gradient
    shrunk: float = np.copysign(max(abs(linear) - l1, 0.0), linear) / (diagonal + l2) + 0.0
    return min(max(shrunk, lower), upper)


@inlined_kernel
def moved_gradient(model: Model, k: int, j: int, product: float, total: float) -> float:
    """After a move d, given line j's product with `H Z d` and the total of that vector."""
    change = model.factor[j] * (product - model.centre[k, j] * total)
    gradient: float = model.gradient[k, j] + (change if model.diagonal[k, j] > 0 else 0.0)
    return gradient


@inlined_kernel
def violation_of(step: float, diagonal: float, form: Array, unit: Array, j: int) -> float:
    """The KKT violation of coordinate j, whose minimiser is this step away."""
    violation: float = abs(step) * (diagonal + form[1, j]) / unit[j]
    return violation


@kernel
def worst_violation(x: Array, gradient: Array, diagonal: Array, form: Array, unit: Array) -> float:
    """The largest KKT violation, in its `unit`. `diagonal` is one guess for all the margins."""
    worst = 0.0
    for k in range(len(x)):
        for j in range(x.shape[1]):
            step = best_value(x[k, j], gradient[k, j], diagonal[j], form, j) - x[k, j]
            worst = max(worst, violation_of(step, diagonal[j], form, unit, j))
    return worst


@inner_kernel
def total_of(values: Array) -> float:
    result = 0.0
    for i in range(len(values)):
        result += values[i]
    return result
