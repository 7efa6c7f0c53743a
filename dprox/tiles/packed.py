"""Tiles of genotype calls, two bits each, as PLINK's bed files hold them."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from dprox.arrays import Array
from dprox.tiles import packed_kernels as kernels
from dprox.tiles.base import Allocate, Tile, filled, head_rows
from dprox.tiles.dense import FEW_VECTORS, KERNEL_VECTORS, STRIP, DenseTile, row_medians
from dprox.tiles.operands import Columns, Vectors
from dprox.tiles.packed_kernels import PackedArrays
from dprox.tiles.packing import count_calls

# On 2,000 x 24,000 calls, the kernels take 5.5e9 float64 products a second. BLAS on unpacked
# patches takes 3.5e9 with 4 vectors, 6.5e9 with 8 and 12.5e9 with 32.
_FEW_VECTORS = 6
_PATCH_LINES, _PATCH_LENGTH = 128, 512  # A patch fits in the second level of cache.


class PackedTile(Tile):
    """Each line counts one variant's allele A1 in `length` samples.

    `codes` is a C-contiguous array of bytes, lines x ceil(length / 4), and `fill` holds the float32
    value of each line's missing calls.
    """

    packed = single_products = True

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
        kernels.unpack(self.arrays, 0, 0, values)
        return DenseTile(values)

    def columns(self, chosen: Columns) -> DenseTile:
        return DenseTile(self._gather(chosen.indices))

    def _multiply(self, vectors: Vectors, out: Array) -> None:
        if len(vectors.nonzero) == 1 and vectors.real is np.float64:
            k = int(vectors.nonzero[0])
            kernels.multiply_vector(self.arrays, vectors.padded[k], out[k])
            return
        fours = vectors.prepared(_in_fours)
        if len(vectors) <= (KERNEL_VECTORS if vectors.real is np.float32 else FEW_VECTORS):
            for k in range(0, len(vectors), 4):
                kernels.multiply_four(self.arrays, fours[k : k + 4], STRIP, out[k : k + 4])
            return
        for lines, places, patch in self._patches(vectors.real):
            out[:, lines] += fours[: len(vectors), places] @ patch.T

    def rmatmul(self, factors: Array, out: Array, single: bool = False) -> None:
        factors = factors.astype(np.float32 if single else np.float64, copy=False)
        few = np.count_nonzero(factors) <= _FEW_VECTORS * self.shape[0]
        if few and out.flags.c_contiguous and out.shape == (len(factors), self.length):
            for vector, sums in zip(factors, out, strict=True):
                kernels.add_transposed_vector(self.arrays, vector, sums)
            return
        for lines, places, patch in self._patches(factors.dtype):
            out[:, places] += factors[:, lines] @ patch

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

    def _patches(self, dtype: Any) -> Iterator[tuple[slice, slice, Array]]:
        """Unpacked rectangles for BLAS, each of which overwrites the last."""
        (n_lines, length), buffer = self.shape, np.empty(_PATCH_LINES * _PATCH_LENGTH, dtype)
        for place in range(0, length, _PATCH_LENGTH):
            for line in range(0, n_lines, _PATCH_LINES):
                height, width = (
                    min(_PATCH_LINES, n_lines - line),
                    min(_PATCH_LENGTH, length - place),
                )
                patch = buffer[: height * width].reshape(height, width)
                kernels.unpack(self.arrays, line, place // 16, patch)
                yield slice(line, line + height), slice(place, place + width), patch


def _in_fours(vectors: Vectors) -> Array:
    """The vectors in the type of their sums, and zeros to make their number a multiple of four."""
    fours = np.zeros((len(vectors) + -len(vectors) % 4, vectors.columns.width), vectors.real)
    fours[: len(vectors)] = vectors.padded
    return fours
