"""Descent by blocks of neighbouring variants, whose linkage makes single coordinates crawl.

A block's step minimises the model with the block's correlations in place of its Hessian. Gradients
are exact and a step must lower the true model, so the correlations need only be close. Epochs take
turns with two sets of blocks, each of which has the other's borders in its middles.
"""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.tiles.block_solver import RIDGE, BlockQuadratic, minimise_block
from dprox.tiles.correlations import correlate, sampled_places
from dprox.tiles.intrinsics import aligned_zeros, inner_kernel, ordered_inner_kernel
from dprox.tiles.lines import accumulate_each, dot_each
from dprox.tiles.packed_kernels import PackedArrays
from dprox.tiles.quadratic_model import Model, best_value, moved_gradient, total_of, violation_of

# Lines in a block. Larger ones save epochs, but their algebra grows with the square of the size
# while products grow with the rows (benchmarks/polygenic.py).
_SMALLEST, _LARGEST, _PER_ROOT_OF_ROWS = 16, 384, 1.5
_ENTRY_BYTES = 16  # a correlation and an entry of the factor, in both sets


class Neighbours(NamedTuple):
    """For each set of blocks, the fields of `BlockQuadratic`, with a row for each model line."""

    lines: Array
    correlation: Array
    upper: Array
    members: Array  # sets x blocks x (size + 1)
    vectors: Array  # 5 x size
    scratch: Array
    change: Array  # for each row of X


def neighbours_for(
    tile: Any, model: Model, weight: Array, room: float, last: Neighbours | None
) -> Neighbours | None:
    """Blocks in `room` bytes, if the model suits them. The `last` ones are used up."""
    if not (isinstance(tile, PackedArrays) and len(weight) == 1 and len(model.lines)):
        return None
    if last and last.change.dtype == weight.dtype and np.array_equal(last.lines, model.lines):
        return last
    count, n_rows = len(model.lines), weight.shape[1]
    wanted = min(_PER_ROOT_OF_ROWS * np.sqrt(n_rows), _LARGEST, room / _ENTRY_BYTES / count)
    size = max(int(wanted) // _SMALLEST, 1) * _SMALLEST
    n_sets = 1 + (count > size)
    most = min(int(room), _ENTRY_BYTES * size * len(tile.codes))
    correlation, upper = _matrices((2, n_sets, count, size), most, last)
    members = np.zeros((n_sets, count // size + 2, size + 1), np.int32)
    centre = model.shift + model.centre[0]
    places, diagonal = sampled_places(weight[0] > 0), model.diagonal[0, :-1]
    ridge = RIDGE + model.form[1, :-1] / np.where(diagonal > 0, diagonal, np.inf)
    for turn in range(n_sets):
        for first in range(-turn * size // 2, count, size):
            own = slice(max(first, 0), first + size)
            out = correlation[turn, own]
            _correlate(tile, model.lines[own], centre[own], places, out)
            out[np.diag_indices(len(out))] += ridge[own]
    scratch = np.empty((5, size)), np.empty((3, size), np.float32)
    change = aligned_zeros((n_rows,), weight.dtype)
    return Neighbours(model.lines, correlation, upper, members, *scratch, change)


def _matrices(shape: tuple[int, ...], most_bytes: int, last: Neighbours | None) -> Array:
    """In the memory of the last ones, which the caller still holds, or with room for later ones."""
    entries, storage = prod(shape), last and last.upper.base
    if not isinstance(storage, np.ndarray) or storage.size < entries:
        storage = np.empty(max(entries, most_bytes // 4), np.float32)
    return storage[:entries].reshape(shape)


def _correlate(
    tile: PackedArrays, lines: Array, centre: Array, places: tuple[Array, Array], out: Array
) -> None:
    """Dense lines, such as covariates, are taken to correlate only with each other."""
    is_dense = tile.dense_row[lines] >= 0 if len(tile.dense) else np.zeros(len(lines), bool)
    correlate(tile, lines, np.where(is_dense, 0.0, centre), *places, out)
    if is_dense.sum() > 1:
        values = tile.dense[tile.dense_row[lines[is_dense]]] - centre[is_dense, None]
        products = values @ values.T
        norms = np.sqrt(np.maximum(products.diagonal(), np.finfo(float).tiny))
        cosines = products / norms / norms[:, None]
        np.fill_diagonal(cosines, 1.0)
        out[np.ix_(*2 * [np.flatnonzero(is_dense)])] = cosines


@ordered_inner_kernel
def sweep_blocks(
    tile: Any,
    model: Model,
    blocks: Neighbours,
    epoch: int,
    weight: Array,
    x: Array,
    weighted: Array,
    move: Array,
    subgradient: Array,
    threshold: float,
) -> tuple[float, float, float]:
    """As `descent._sweep`, but it returns only the violation, the change and the constant."""
    turn, size = epoch % len(blocks.upper), blocks.upper.shape[2]
    form, diagonals = model.form, model.diagonal[0]
    worst = climb = constant = 0.0
    for number, start in enumerate(range(-turn * size // 2, len(model.lines), size)):
        first, last = max(start, 0), min(start + size, len(model.lines))
        scale, z = blocks.vectors[0, : last - first], blocks.vectors[1, : last - first]
        gradient, before = blocks.vectors[2, : last - first], blocks.vectors[3, : last - first]
        total, violation = total_of(weighted), 0.0
        if epoch or number:
            dot_each(tile, model.lines[first:last], model.shift[first:last], weighted, before)
        else:  # Nothing has moved yet, so `weighted` is zero.
            for at in range(len(before)):
                before[at] = 0.0
        for at, j in enumerate(range(first, last)):
            before[at] = moved_gradient(model, 0, j, before[at], total)
            best = best_value(x[j], before[at], diagonals[j], form, j)
            violation = max(violation, violation_of(best - x[j], diagonals[j], form, model.unit, j))
            scale[at], z[at] = np.sqrt(diagonals[j]), x[j] if diagonals[j] > 0 else best
            gradient[at] = before[at] + form[1, j] * x[j]
        worst = max(worst, violation)
        if violation > threshold:
            matrices = blocks.correlation[turn, first:last], blocks.upper[turn, first:last]
            members = blocks.members[turn, number]
            block = BlockQuadratic(
                matrices[0], scale, matrices[1], members, z, gradient, blocks.scratch, first
            )
            minimise_block(block, form, model.unit, threshold / 4)
            rise, shift = _step(tile, model, first, z, before, weight, x, weighted, blocks)
            climb, constant = climb + rise, constant + shift
        for at, j in enumerate(range(first, last)):
            move[j] = z[at] - x[j] if violation > threshold else 0.0
            x[j] = z[at] if violation > threshold else x[j]
            subgradient[j] = np.sign(x[j]) * form[0, j] + form[1, j] * x[j]
            if not (form[2, j] < x[j] < form[3, j] and x[j] != 0):
                subgradient[j] = form[1, j] * x[j] - gradient[at]
    return worst, climb, constant


@ordered_inner_kernel
def _step(
    tile: Any,
    model: Model,
    first: int,
    z: Array,
    gradient: Array,
    weight: Array,
    x: Array,
    weighted: Array,
    blocks: Neighbours,
) -> tuple[float, float]:
    """Add the step from x to z to `weighted`, after drawing z back if it overshoots.

    Returns the smooth part's change, and the constant that `weighted` leaves out.
    """
    change, factors, own = blocks.change, blocks.vectors[4, : len(z)], slice(first, first + len(z))
    for i in range(len(change)):
        change[i] = 0
    constant = slope = penalty_slope = ridge = 0.0
    for at, j in enumerate(range(first, first + len(z))):
        step, l1, l2 = z[at] - x[j], model.form[0, j], model.form[1, j]
        factors[at] = step * model.factor[j] if model.diagonal[0, j] > 0 else 0.0
        constant -= factors[at] * model.centre[0, j]
        slope, ridge = slope + step * gradient[at], ridge + l2 * step * step
        penalty_slope += l1 * (abs(z[at]) - abs(x[j])) + l2 * x[j] * step
    accumulate_each(tile, model.lines[own], model.shift[own], factors, change)
    curvature = _weighted_squares(weight, change, constant)
    fall, length = -(slope + penalty_slope), 1.0
    if not curvature + ridge <= 1.6 * fall:  # at twice, the whole step would gain nothing
        length = fall / (curvature + ridge) if fall > 0 else 0.0
        for at in range(len(z)):
            z[at] = x[first + at] + (length * (z[at] - x[first + at]) if length else 0.0)
    times = change.dtype.type(length)
    for i in range(len(change) if length else 0):
        weighted[i] += times * weight[i] * change[i]
    return (length * (slope + length * curvature / 2), length * constant) if length else (0.0, 0.0)


@inner_kernel
def _weighted_squares(weight: Array, values: Array, constant: float) -> float:
    result = 0.0
    for i in range(len(values)):
        result += weight[i] * (values[i] + constant) ** 2
    return result
