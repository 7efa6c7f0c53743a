"""Tiles of genotype calls, two bits each, as PLINK's bed files hold them."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from dprox.arrays import Array
from dprox.tiles import packed_kernels as kernels
from dprox.tiles.base import Allocate, Tile, filled, float32_rounding, head_rows
from dprox.tiles.dense import DenseTile, row_medians
from dprox.tiles.intrinsics import LANES, aligned_zeros
from dprox.tiles.operands import Columns, Vectors
from dprox.tiles.packed_kernels import PackedArrays
from dprox.tiles.packing import count_calls


class PackedTile(Tile):
    """Each line counts one variant's allele A1 in `length` samples.

    `codes` is a C-contiguous array of bytes, lines x ceil(length / 4), and `fill` holds the float32
    value of each line's missing calls.
    """

    packed = True
    # A strip is added up in at least so many lanes, whatever processor a worker has.
    single_rounding = float32_rounding(kernels.STRIP // LANES)

    def __init__(self, codes: Array, length: int, fill: Array) -> None:
        if codes.shape != (len(fill), -(-length // 4)):
            raise ValueError(f"{codes.shape} bytes do not hold {len(fill)} x {length} calls")
        self.codes = np.ascontiguousarray(codes, np.uint8)
        self.length = length
        self.fill = np.ascontiguousarray(fill, np.float32)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), self.length

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.fill.dtype

    @property
    def arrays(self) -> PackedArrays:
        return PackedArrays(self.codes, self.fill)

    def view(self, start: int, stop: int) -> Self:
        return type(self)(self.codes[start:stop], self.length, self.fill[start:stop])

    def take(self, lines: Array) -> Self:
        return type(self)(self.codes[lines], self.length, self.fill[lines])

    @classmethod
    def concatenate(cls, tiles: Sequence[Self]) -> Self:
        codes, fill = map(np.concatenate, zip(*(tile.arrays[:2] for tile in tiles), strict=True))
        return cls(codes, tiles[0].length, fill)

    def assemble(self, tiles: Iterator[Self], n_lines: int, allocate: Allocate) -> Self:
        outs = [allocate((n_lines, *array.shape[1:]), array.dtype) for array in self.arrays[:2]]
        codes, fill = filled(outs, tiles)
        return type(self)(codes, self.length, fill)

    def transposed(self) -> DenseTile:
        """It holds int8 values if no call is missing."""
        unpacked = self.dense()
        if not count_calls(self.codes, self.length)[1].any():
            unpacked = DenseTile(unpacked.values.astype(np.int8))
        return unpacked.transposed()

    def dense(self) -> DenseTile:
        values = np.empty(self.shape, self.dtype)
        kernels.unpack(self.arrays, values)
        return DenseTile(values)

    def columns(self, chosen: Columns) -> DenseTile:
        return DenseTile(self._gather(chosen.indices))

    def _multiply(self, vectors: Vectors, out: Array) -> None:
        fours = vectors.prepared(_in_fours)
        if len(vectors.nonzero) > 2:
            kernels.multiply_fours(self.arrays, fours, self.length, out)
            return
        for k in vectors.nonzero:
            kernels.multiply_vector(self.arrays, fours[k, : self.length], out[k])

    def rmatmul(self, factors: Array, out: Array, single: bool = False) -> None:
        for vector, sums in zip(np.ascontiguousarray(factors, np.float64), out, strict=False):
            own = np.ascontiguousarray(sums)
            kernels.add_transposed_vector(self.arrays, vector, own)
            if own is not sums:
                sums[:] = own

    def line_moments(self, weight: Array, part: Array, n_parts: int) -> Array:
        out = np.zeros((1 + 2 * n_parts, self.shape[0]))
        out[0] = row_medians(self._gather(head_rows(weight)))
        for label in range(n_parts):
            own = np.where(part == label, weight, np.float64(0))
            kernels.line_moments(self.arrays, own, out[0], *out[1 + label :: n_parts])
        return out

    def first_non_finite(self) -> tuple[int, int, float] | None:
        return None if np.isfinite(self.fill).all() else super().first_non_finite()

    def _gather(self, places: Array) -> Array:
        picked = np.empty((self.shape[0], len(places)), self.dtype)
        kernels.gather(self.arrays, places, picked)
        return picked


def _in_fours(vectors: Vectors) -> Array:
    """The vectors in the type of their sums, with zeros to make their number a multiple of four.

    Each starts where a line of cache does.
    """
    count, length = vectors.padded.shape
    fours = aligned_zeros((count + -count % 4, length + -length % 16), vectors.real)
    fours[:count, :length] = vectors.padded
    return fours
