"""A primal-dual interior-point method for a sum of kinks, with Mehrotra's predictor and corrector.

Each kink has a dual variable: its slope, between `left` and `right`. The argument of the kink is
split as `above - below`, and at the optimum each part is zero or has its slope at that end.

Mehrotra (1992), "On the implementation of a primal-dual interior point method".
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from dprox.arrays import Array

_MOST_STEPS = 60
_LEAST_GAP = 0.01  # at the start, relative to the objective's scale
_TO_THE_EDGE = 0.995
_DAMPING = 1e-14  # of the diagonal: makes a singular system, as of duplicated columns, solvable
_RESOLVED = 1e-11  # the least share of a column's square that a Gram matrix keeps enough of
_REFINED = 1e-6  # and the share below which one solve leaves too much of the gradient
_SIDES = np.array([[1.0], [-1.0]])
_Solve = Callable[[Array, Array], tuple[Array, Array]]


@dataclass(frozen=True)
class Program:
    """`linear @ x + ridge @ x^2 / 2 + sum(max(left * r, right * r))`.

    There `r = [matrix @ x, x[axes]] - at`: the kinks of the rows, then those of single coordinates.
    """

    matrix: Array
    axes: Array
    at: Array
    left: Array
    right: Array
    linear: Array
    ridge: Array
    sizes: Array  # of a large move along each coordinate

    def apply(self, x: Array) -> Array:
        return np.concatenate([self.matrix @ x, x[self.axes]])

    def gradient(self, x: Array, slopes: Array) -> Array:
        rows, own = np.split(slopes, [len(self.matrix)])
        return self.linear + self.ridge * x + rows @ self.matrix + self.along_axes(own)

    def along_axes(self, values: Array) -> Array:
        return np.bincount(self.axes, values, len(self.linear))

    def solver(self, scaling: Array, diagonal: Array) -> _Solve | None:
        """For `diagonal * dx + matrix.T @ du = rhs` and `scaling * du = matrix @ dx + residual`.

        It factors the smaller of two equivalent systems, and is None if rounding prevents that.
        """
        return (self._by_columns if len(scaling) >= len(diagonal) else self._by_rows)(
            scaling, diagonal
        )

    def _by_columns(self, scaling: Array, diagonal: Array) -> _Solve | None:
        gram = _gram(self.matrix.T, 1 / scaling)
        squares = np.diagonal(gram) + diagonal
        factor = _cholesky(gram, diagonal)
        least = 0.0 if factor is None else (np.diagonal(factor) ** 2 / squares).min()
        if least < _RESOLVED:
            # The Gram matrix has lost the difference between some columns, which QR keeps.
            roots = np.diag(np.sqrt(diagonal + _DAMPING**2 * squares))
            weighted = np.vstack([self.matrix / np.sqrt(scaling)[:, None], roots])
            factor = np.asarray(np.linalg.qr(weighted, mode="r"))

        def solve(rhs: Array, residual: Array) -> tuple[Array, Array]:
            dx = dpotrs(factor, rhs - (residual / scaling) @ self.matrix)[0]
            du = (self.matrix @ dx + residual) / scaling
            for _ in range(2 * (least < _REFINED)):  # iterative refinement
                correction = dpotrs(factor, rhs - diagonal * dx - du @ self.matrix)[0]
                dx, du = dx + correction, du + self.matrix @ correction / scaling
            return dx, du

        return solve

    def _by_rows(self, scaling: Array, diagonal: Array) -> _Solve | None:
        steady, kernel, varying = self._steady
        diagonal = np.where(steady, self.ridge, diagonal)
        factor = _cholesky(kernel + _gram(varying, 1 / diagonal[~steady]), scaling)

        def solve(rhs: Array, residual: Array) -> tuple[Array, Array]:
            du = dpotrs(factor, self.matrix @ (rhs / diagonal) + residual)[0]
            return (rhs - du @ self.matrix) / diagonal, du

        return None if factor is None else solve

    @cached_property
    def _steady(self) -> tuple[Array, Array, Array]:
        """The columns with a ridge term alone, their constant share of a system, and the others."""
        steady = self.ridge > 0
        steady[self.axes] = False
        if np.count_nonzero(steady) > 0.9 * len(steady):  # then not worth a copy of their own
            kernel = _gram(self.matrix, steady / np.where(steady, self.ridge, 1.0))
        else:
            kernel = _gram(self.matrix.compress(steady, axis=1), 1 / self.ridge[steady])
        return steady, kernel, self.matrix.compress(~steady, axis=1)


class Iterate(NamedTuple):
    x: Array
    room: Array  # from each slope down to `left`, and up to `right`
    parts: Array  # `below` and `above`

    def moved(self, move: "Iterate", length: float) -> "Iterate":
        return Iterate(*(now + length * change for now, change in zip(self, move, strict=True)))

    def longest(self, move: "Iterate") -> float:
        """The longest step, up to 1, that keeps the room and the parts positive."""
        steepest = min((move.room / self.room).min(), (move.parts / self.parts).min())
        return _TO_THE_EDGE / max(-steepest, _TO_THE_EDGE)

    @property
    def gap(self) -> float:
        return float(np.vdot(self.room, self.parts))


class Optimum(NamedTuple):
    x: Array
    shares: Array  # how far each slope lies from `left` to `right`
    steps: int


def solve(program: Program, x: Array, scale: float, tol: float, max_steps: int) -> Optimum:
    """The best iterate. It stops at an error of `tol * scale`, where `scale` is the objective's."""
    now = best = _centred(program, x, scale)
    least, steps = np.inf, 0
    while True:
        gradient = program.gradient(now.x, program.left + now.room[0])
        residual = program.apply(now.x) - program.at + now.parts[0] - now.parts[1]
        error = now.gap + np.abs(gradient) @ program.sizes + np.abs(residual) @ now.room.sum(axis=0)
        if error < least:
            best, least = now, error
        lost = not error < 100 * least or now.gap < 1e-6 * least  # to rounding, or to infinity
        if lost or error <= tol * scale or steps >= min(max_steps, _MOST_STEPS):
            break
        if (following := _step(program, now, gradient, residual)) is None:
            break
        now, steps = following, steps + 1
    return Optimum(best.x, best.room[0] / best.room.sum(axis=0), steps)


def _centred(program: Program, x: Array, scale: float) -> Iterate:
    """Slopes halfway, and parts whose products with their room are much alike."""
    past, half = program.apply(x) - program.at, (program.right - program.left) / 2
    level = (half @ np.abs(past) + _LEAST_GAP * scale) / len(past)
    return Iterate(x, np.array([half, half]), np.maximum(-_SIDES * past, 0) + level / half)


def _step(program: Program, now: Iterate, gradient: Array, residual: Array) -> Iterate | None:
    n_rows, level = len(program.matrix), now.gap / now.room.size
    ratios = now.parts / now.room
    scaling = ratios.sum(axis=0)
    # The last term holds a coordinate without any kink, and fades with the gap.
    curvature = program.along_axes(1 / scaling[n_rows:]) + level / program.sizes**2
    if (system := program.solver(scaling[:n_rows], program.ridge + curvature)) is None:
        return None

    def towards(products: Array | float) -> Iterate:
        """The Newton step to a point at which `room * parts` has these values."""
        wanted = products / now.room - now.parts
        shifted = residual + wanted[0] - wanted[1]
        rhs = -gradient - program.along_axes(shifted[n_rows:] / scaling[n_rows:])
        dx, du = system(rhs, shifted[:n_rows])
        room = _SIDES * np.concatenate(
            [du, (dx[program.axes] + shifted[n_rows:]) / scaling[n_rows:]]
        )
        return Iterate(dx, room, wanted - ratios * room)

    guess = towards(0.0)
    fall = now.moved(guess, now.longest(guess)).gap / now.gap
    move = towards(fall**3 * level - guess.room * guess.parts)
    return now.moved(move, now.longest(move))


def _gram(matrix: Array, weights: Array) -> Array:
    weighted = matrix * np.sqrt(weights)
    return weighted @ weighted.T


def _cholesky(symmetric: Array, diagonal: Array) -> Array | None:
    own = np.einsum("ii->i", symmetric)
    own += diagonal + _DAMPING * own
    factor, failed = dpotrf(symmetric.T, overwrite_a=True, clean=False)
    return None if failed else factor
