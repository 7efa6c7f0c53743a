"""The interface that dense, sparse and packed tiles share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from dprox.arrays import Array
from dprox.tiles.operands import Columns, Vectors

Allocate = Callable[[tuple[int, ...], Any], Array]  # like `np.empty`
HEAD_ROWS = 5  # from which a rough centre is taken


class Tile(ABC):
    """A matrix whose rows are lines of a source: rows of X or, if it is transposed, columns.

    Sums are in float64 unless float32 is asked for. A total over many tiles is laid out as suits
    their class, so the class makes it (`zero_sums`, `zero_moments`). A layout need not have kernels
    for lines that are rows of X: by default those methods work on a dense copy.
    """

    sparse: ClassVar[bool] = False  # whether work and memory follow the number of nonzeros
    packed: ClassVar[bool] = False  # whether an entry takes less than a byte
    # The most that float32 sums change a product of `matmul` by, as a share of the total size of
    # its terms. It is 0 for a layout whose sums are always in float64.
    single_rounding: ClassVar[float] = 0.0

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The number of lines, and the length of each."""

    @property
    @abstractmethod
    def dtype(self) -> np.dtype[Any]:
        """A type that holds every entry."""

    @property
    @abstractmethod
    def arrays(self) -> tuple[Any, ...]:
        """What the kernels take: a NamedTuple of plain arrays, of one class for each layout."""

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays if isinstance(array, np.ndarray))

    @property
    def growth(self) -> float:
        """At most about how many times larger the transposed tile is."""
        return 1.0

    # Cutting and joining

    @abstractmethod
    def view(self, start: int, stop: int) -> Self:
        """These lines, sharing their memory with this tile."""

    @abstractmethod
    def take(self, lines: Array) -> Self:
        """A copy of these lines."""

    @classmethod
    @abstractmethod
    def concatenate(cls, tiles: Sequence[Self]) -> Self:
        """A copy of the lines of one tile after another."""

    @abstractmethod
    def transposed(self) -> "Tile":
        """A copy whose lines are the other axis."""

    @abstractmethod
    def dense(self) -> Any:
        """The same entries as a `DenseTile`, which is a copy unless this one is dense."""

    def copy(self) -> Self:
        return self.concatenate([self])

    def split(self, size: int, start: int = 0, stop: int | None = None) -> Iterator[Self]:
        """Views of the lines `start:stop`, at most `size` at a time."""
        stop = self.shape[0] if stop is None else stop
        return (self.view(first, min(first + size, stop)) for first in range(start, stop, size))

    @staticmethod
    def stack(tiles: Sequence["Tile"]) -> "Tile":
        """Tiles of one layout as one tile. A single tile is not copied."""
        return tiles[0] if len(tiles) == 1 else tiles[0].concatenate(tiles)

    @classmethod
    def collect(cls, tiles: Iterator[Self], shape: tuple[int, int], dtype: Any) -> list[Self]:
        """Copies of tiles that may overwrite each other, joined if that needs no second copy."""
        return [tile.copy() for tile in tiles]

    @abstractmethod
    def assemble(self, tiles: Iterator[Self], n_lines: int, allocate: Allocate) -> Self:
        """The lines of these tiles, which are like this one, in arrays that `allocate` makes."""

    def columns(self, chosen: Columns) -> "Tile":
        """A copy of these places in every line."""
        return self.dense().columns(chosen)

    def as_matrix(self) -> Any:
        """The entries as a NumPy array or a SciPy CSR array, which may share this tile's memory."""
        return self.dense().values

    # Products

    def matmul(self, vectors: Vectors | Array) -> Array:
        """`vectors @ tile.T`. Pass `Vectors` to prepare them only once for many tiles."""
        vectors = vectors if isinstance(vectors, Vectors) else Vectors(vectors)
        out = np.zeros((len(vectors), self.shape[0]))
        if len(vectors.nonzero):
            self._multiply(vectors, out)
        return out

    @abstractmethod
    def _multiply(self, vectors: Vectors, out: Array) -> None:
        """Put `vectors @ tile.T` into `out`, which holds zeros."""

    @abstractmethod
    def rmatmul(self, factors: Array, out: Array, single: bool = False) -> None:
        """`out += factors @ tile`, where `out` is vectors x length or comes from `zero_sums`."""

    @classmethod
    def zero_sums(cls, n_vectors: int, length: int, single: bool = False) -> Array:
        """The quickest total for `rmatmul` to add to. `each_sum` finds the vectors in it."""
        return np.zeros((n_vectors, length), np.float32 if single else np.float64)

    def add_least_squares(self, x: Vectors, residual: Array, weight: Array, out: Array) -> None:
        """For one vector, `residual += tile @ x` and then `out += (weight * residual) @ tile`."""
        residual += self.matmul(x)[0]
        # A row without weight may hold an overflow.
        self.rmatmul(np.where(weight > 0, weight * residual, 0.0)[None], out)

    # Statistics

    @abstractmethod
    def line_moments(self, weight: Array, part: Array, n_parts: int) -> Array:
        """For each line, a shift and then the sums of `add_moments`, as (1 + sums x parts) x lines.

        `weight` and `part` have an entry for each place in a line.
        """

    @classmethod
    def zero_moments(cls, n_parts: int, length: int) -> Array:
        """A total for `add_moments`, as sums x parts x columns."""
        return np.zeros((2, n_parts, length))

    def add_moments(self, weight: Array, part: Array, shift: Vectors, out: Array) -> None:
        """Add each part's weighted sums of every column less its shift, and of the square of that.

        `shift` is one vector. A sparse tile adds a third sum, of absolute values.
        """
        self.dense().add_moments(weight, part, shift, out)

    def add_gram(
        self,
        lead: Array,
        columns: Columns,
        shift: Array,
        groups: Sequence[tuple[Array, Array]],
        out: Array,
        single: bool = False,
    ) -> None:
        """Add weighted products of `z = [lead, tile[:, columns] - shift]` to a total.

        A group is some rows and the weights of all rows, and has its own matrix in `out`. That has
        a column for each column of z, and rows for the last ones. End with `complete_gram`.
        """
        self.dense().add_gram(lead, columns, shift, groups, out, single)

    @classmethod
    def complete_gram(cls, total: Array) -> Array:
        """The Gram matrices from the total of `add_gram`, which may be overwritten."""
        return total

    def rough_centre(self) -> Array:
        """Each column's median, which is one of its values, so that a constant vanishes exactly."""
        return self.dense().rough_centre()

    def column_counts(self) -> Array:
        """The number of entries that are stored in each column."""
        return np.full(self.shape[1], self.shape[0])

    def first_non_finite(self) -> tuple[int, int, float] | None:
        """The line, the place in it and the value of the first entry that is NaN or infinite."""
        return self.dense().first_non_finite()


def float32_rounding(n_terms: int) -> float:
    """For a sum of so many products, each of which is rounded a few times on its way there."""
    return (n_terms + 4) * 2.0**-24


def filled(outs: Sequence[Array], tiles: Iterator[Tile]) -> Sequence[Array]:
    """These arrays, which have an entry or a row for each line, set to the tiles' first ones."""
    done = 0
    for tile in tiles:
        for out, array in zip(outs, tile.arrays, strict=False):
            out[done : done + len(array)] = array
        done += tile.shape[0]
    return outs


def each_sum(sums: Array) -> list[Array]:
    """The vectors in a total from `zero_sums`, and perhaps some spare ones after them."""
    return list(sums) if sums.ndim == 2 else [lane for group in sums for lane in group.T]


def head_rows(weight: Array) -> Array:
    """A few rows with weight, well apart: a run of stray values must not become the centre."""
    rows = np.flatnonzero(weight)
    return rows[:: max(len(rows) // HEAD_ROWS, 1)][:HEAD_ROWS]
