"""Genotypes as panels of variants, with each missing call taken as its variant's mean."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.data.layout import digest
from dprox.data.matrices.subsets import subset
from dprox.data.matrices.tiling import wrap
from dprox.data.source import Lines, Source
from dprox.errors import InputError
from dprox.tiles.base import Tile
from dprox.tiles.packed import PackedTile
from dprox.tiles.packing import count_calls, pack

MISSING = -1


class TrainingMeans(NamedTuple):
    """For each variant, a model's value for a missing call, or NaN if it has none; and a name."""

    means: Array
    labels: Array


class GenotypeSource(Source):
    """Allele counts of any ploidy, or dosages, as float32.

    `calls` is a transposed source in which a missing call is negative. Without `fill`, a variant's
    mean is that of the samples in this source, so a subset has its own.
    """

    transposed = True
    dtype = np.dtype(np.float32)

    def __init__(self, calls: Source, training: TrainingMeans | None = None) -> None:
        self.calls, self._training = calls, training
        self.shape, self.bounds, self.granule = calls.shape, calls.bounds, calls.granule
        self.resident, self.remote, self.quick_to_read = (
            calls.resident,
            calls.remote,
            calls.quick_to_read,
        )
        self.nbytes = self.shape[0] * self.shape[1] * self.dtype.itemsize
        self.read_bytes = calls.read_bytes

    def own_subset(self, rows: Array | None, columns: Array | None) -> Source:
        training = self._training
        if training is not None and columns is not None:
            training = TrainingMeans(training.means[columns], training.labels[columns])
        return type(self)(subset(self.calls, rows, columns), training)

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Lines]:
        for calls in self._calls(start, stop, size):
            first, start = start, start + calls.shape[0]
            yield self._filled(calls, self._values(calls, np.arange(first, start)))

    def take(self, lines: Array) -> Lines:
        calls = self._prepared(self.calls.take(lines))
        return self._filled(calls, self._values(calls, lines))

    def means(self, start: int, stop: int, size: int) -> Array:
        """Each of these variants' mean over the samples that have a call."""
        return np.concatenate([self._means(calls)[0] for calls in self._calls(start, stop, size)])

    def prefetch(self, start: int, stop: int) -> None:
        self.calls.prefetch(start, stop)

    def describe(self) -> dict[str, Any]:
        return {**self.calls.describe(), "missing_calls": "the variant's mean"}

    def fingerprint(self) -> str:
        stored = self.calls.fingerprint()
        return stored if self._training is None else digest(stored, self._training.means)

    def _values(self, calls: Any, lines: Array) -> Array:
        """What a missing call of each of these lines counts as."""
        means, missing = self._means(calls)
        if self._training is None:
            return means
        given = self._training.means[lines]
        for line in lines[np.isnan(given) & (missing > 0)]:
            raise InputError(
                f"Variant {self._training.labels[line]} has missing calls, and the model holds no "
                "training mean for it. Fit the model on a PLINK set or VCF Zarr, or fill the calls."
            )
        return np.where(np.isnan(given), means, given).astype(np.float32)

    def _means(self, calls: Any) -> tuple[Array, Array]:
        alleles, missing = self._counts(calls)
        return (alleles / np.maximum(self.shape[0] - missing, 1)).astype(np.float32), missing

    def _calls(self, start: int, stop: int, size: int) -> Iterator[Any]:
        return map(self._prepared, self.calls.tiles(start, stop, size))

    def _prepared(self, calls: Lines) -> Any:
        return wrap(calls).dense().values

    def _counts(self, calls: Any) -> tuple[Array, Array]:
        counts: tuple[Array, Array] = _count(calls)
        return counts

    def _filled(self, calls: Any, values: Array) -> Lines:
        return _fill_gaps(calls, values)


class PackedGenotypes(GenotypeSource):
    """Counts of at most two alleles, in tiles of two bits a call."""

    def __init__(self, calls: Source, training: TrainingMeans | None = None) -> None:
        super().__init__(calls, training)
        samples, variants = self.shape
        self.nbytes = variants * (-(-samples // 4) + self.dtype.itemsize)

    @property
    def tile_type(self) -> type[Tile]:
        return PackedTile

    def _calls(self, start: int, stop: int, size: int) -> Iterator[Any]:
        # Calls that are read unpacked take as many bytes as were asked for.
        return super()._calls(start, stop, size if self.calls.tile_type.packed else size // 4 or 1)

    def _prepared(self, calls: Lines) -> Any:
        return calls.codes if isinstance(calls, PackedTile) else pack(super()._prepared(calls))

    def _counts(self, calls: Any) -> tuple[Array, Array]:
        counts: tuple[Array, Array] = count_calls(calls, self.shape[0])
        return counts

    def _filled(self, calls: Any, values: Array) -> PackedTile:
        return PackedTile(calls, self.shape[0], values)


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _count(calls: Array) -> tuple[Array, Array]:
    alleles, missing = np.empty(len(calls)), np.empty(len(calls), np.int64)
    for variant in range(len(calls)):
        line, total, absent = calls[variant], 0.0, 0
        for sample in range(len(line)):
            total += 0.0 if line[sample] < 0 else line[sample]
            absent += line[sample] < 0
        alleles[variant], missing[variant] = total, absent
    return alleles, missing


@njit(cache=True, nogil=True)
def _fill_gaps(calls: Array, values: Array) -> Array:
    out = np.empty(calls.shape, np.float32)
    for variant in range(len(calls)):
        line, filled, value = calls[variant], out[variant], values[variant]
        for sample in range(len(line)):
            filled[sample] = value if line[sample] < 0 else np.float32(line[sample])
    return out
