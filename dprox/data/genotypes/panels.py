"""Genotypes as panels of variants, with each missing call taken as its variant's mean."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.data.source import Lines, Source
from dprox.tiles.packed import PackedTile
from dprox.tiles.packing import count_calls, pack

MISSING = -1


class GenotypeSource(Source):
    """Allele counts of any ploidy, from a transposed source of int8 calls.

    A tile is int8 if it has no missing call, and float32 otherwise.
    """

    transposed = True
    dtype = np.dtype(np.float32)

    def __init__(self, calls: Source) -> None:
        self.calls = calls  # `take` gives int8 counts with MISSING, from which models predict
        self.shape, self.bounds, self.granule = calls.shape, calls.bounds, calls.granule
        self.resident, self.remote, self.packed = calls.resident, calls.remote, calls.packed
        self.nbytes, self.read_bytes = calls.nbytes * self.dtype.itemsize, calls.read_bytes

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Lines]:
        buffer = np.empty((min(size, stop - start), self.shape[0]), self.dtype)
        for calls in self.calls.tiles(start, stop, size):
            yield _imputed(calls, buffer[: calls.shape[0]])

    def take(self, lines: Array) -> Lines:
        calls = self.calls.take(lines)
        return _imputed(calls, np.empty(calls.shape, self.dtype))

    def prefetch(self, start: int, stop: int) -> None:
        self.calls.prefetch(start, stop)

    def describe(self) -> dict[str, Any]:
        return {**self.calls.describe(), "missing_calls": "the variant's mean"}

    def fingerprint(self) -> str:
        return self.calls.fingerprint()


class PackedGenotypes(GenotypeSource):
    """Counts of at most two alleles, in tiles of two bits a call.

    `codes` reads each variant's bytes, if the calls are stored that way. Otherwise they are packed.
    """

    def __init__(self, calls: Source, codes: Source | None = None) -> None:
        super().__init__(calls)
        self._codes = codes
        samples, variants = self.shape
        self.nbytes = variants * (-(-samples // 4) + self.dtype.itemsize)

    @property
    def tile_type(self) -> type[PackedTile]:
        return PackedTile

    def tiles(self, start: int, stop: int, size: int) -> Iterator[PackedTile]:
        if self._codes is not None:
            return map(self._with_means, self._codes.tiles(start, stop, size))
        unpacked = self.calls.tiles(start, stop, max(size // 4, 1))  # as many bytes as were asked
        return map(self._with_means, map(pack, unpacked))

    def take(self, lines: Array) -> PackedTile:
        if self._codes is not None:
            return self._with_means(self._codes.take(lines))
        return self._with_means(pack(self.calls.take(lines)))

    def _with_means(self, codes: Array) -> PackedTile:
        samples = self.shape[0]
        alleles, missing = count_calls(codes, samples)
        return PackedTile(codes, samples, alleles / np.maximum(samples - missing, 1))


def variant_names(ids: Iterable[str], place: Callable[[int], str], alleles: Iterable[str]) -> Array:
    """Distinct names such as "rs3683945_A". A variant without an identifier goes by its `place`.

    The counted allele is part of the name, so a model cannot be applied to the other one.
    """
    names = [
        f"{place(at) if label in ('.', '') else label}_{allele}"
        for at, (label, allele) in enumerate(zip(ids, alleles, strict=True))
    ]
    if len(set(names)) < len(names):
        seen: Counter[str] = Counter()
        for at, name in enumerate(names):
            seen[name] += 1
            names[at] = name if seen[name] == 1 else f"{name}#{seen[name]}"
    return np.array(names, object)


def _imputed(calls: Array, out: Array) -> Array:
    if calls.min(initial=0) > MISSING:
        return calls
    _fill_with_means(calls, out)
    return out


@njit(cache=True, nogil=True)
def _fill_with_means(calls: Array, out: Array) -> None:
    for variant in range(len(calls)):
        line, filled = calls[variant], out[variant]
        total, absent = np.int32(0), np.int32(0)  # narrow sums keep the loop in vector registers
        for sample in range(len(line)):
            total = np.int32(total + line[sample])
            absent = np.int32(absent + (line[sample] == MISSING))
        mean = np.float32((int(total) - int(absent) * MISSING) / max(1, len(line) - int(absent)))
        for sample in range(len(line)):
            filled[sample] = mean if line[sample] == MISSING else np.float32(line[sample])
