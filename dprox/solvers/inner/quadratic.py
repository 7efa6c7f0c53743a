"""A quadratic that the driver holds whole: a working set's Gram matrix, or a Newton model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.solvers.inner.cholesky import Cholesky
from dprox.solvers.smooth import Evaluation

# A descent measures violations against L1 weights, but against no less than this share of the
# gradient that would take away the objective. A raw timestamp's rounding would drown all others.
LEAST_UNIT = 1e-5


@dataclass(frozen=True)
class Quadratic:
    """The `Smooth` with this value and gradient at `centre`, and the factor's Hessian.

    The Hessian couples all entries of x, in C order, or else applies to each column of x alone.
    """

    centre: Evaluation
    factor: Cholesky
    quadratic = True

    @property
    def hessian(self) -> Array:
        return self.factor.hessian

    def __call__(self, points: Sequence[Array]) -> list[Evaluation]:
        return [self.at(x, self.gradient(x)) for x in points]

    def gradient(self, x: Array) -> Array:
        moves, gradients = self.as_vectors(x - self.centre.x), self.as_vectors(self.centre.gradient)
        for k in range(len(moves)):
            add_product(self.hessian, moves[k], gradients[k])
        return self.from_vectors(gradients)

    def at(self, x: Array, gradient: Array) -> Evaluation:
        """The value follows from the gradient."""
        rise = np.vdot(self.centre.gradient + gradient, x - self.centre.x) / 2
        return Evaluation(x, self.centre.value + float(rise), gradient)

    def at_each(self, vectors: Array) -> list[Evaluation]:
        """At many points of one column, given as rows."""
        moves, slope = vectors - self.centre.x.T, self.centre.gradient.T
        gradients = slope + moves @ self.hessian
        values = self.centre.value + ((slope + gradients) * moves).sum(axis=1) / 2
        return list(map(Evaluation, vectors[..., None], values.tolist(), gradients[..., None]))

    def as_vectors(self, x: Array) -> Array:
        """A copy whose rows are the vectors that the Hessian applies to."""
        return x.reshape(len(self.hessian), -1).T.copy()

    def from_vectors(self, vectors: Array) -> Array:
        return vectors.T.reshape(self.centre.x.shape)


@njit(cache=True, nogil=True, fastmath={"contract"})
def add_product(symmetric: Array, vector: Array, out: Array) -> None:
    """`out += symmetric @ vector`, at a cost that follows the vector's non-zeros."""
    for j in range(len(vector)):
        if vector[j] != 0:
            row, factor = symmetric[j], vector[j]
            for i in range(len(out)):
                out[i] += factor * row[i]
