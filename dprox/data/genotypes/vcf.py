"""VCF Zarr stores, whose `call_genotype` holds allele numbers by variant, sample and ploidy."""

from typing import Any

import numpy as np
import zarr
from numba import njit

from dprox.arrays import Array
from dprox.data.genotypes.panels import MISSING, GenotypeSource, variant_names
from dprox.data.genotypes.phenotypes import with_table_trait
from dprox.data.layout import spans
from dprox.data.slabs import SlabSource
from dprox.data.source import Dataset
from dprox.data.vectors import with_target
from dprox.data.zarr.stored import StoredArray, load
from dprox.errors import InputError

_NAMING = ("variant_id", "contig_id", "variant_contig", "variant_position", "variant_allele")
_NO_CALL = -1  # -2 pads a call of lower ploidy


def is_vcf(node: Any) -> bool:
    return isinstance(node, zarr.Group) and "call_genotype" in node


def open_vcf(root: Any, target: str | None) -> Dataset:
    """Counts of non-reference alleles. The target is a `sample_` array or a phenotype column."""
    calls = StoredArray(root["call_genotype"])
    if len(calls.shape) != 3 or calls.dtype.kind != "i":
        raise InputError(f"{calls.name} should hold integers by variant, sample and ploidy")
    dataset = Dataset(GenotypeSource(CallSource(calls)), {}, _names(root))
    if target is None:
        return dataset
    for name in (f"sample_{target}", target):
        if name.startswith("sample_") and ":" not in name and name in root:
            values = load(root[name])
            return with_target(dataset, values, values == values, name)
    prefix = calls.name.removesuffix("/call_genotype").removesuffix(".zip")
    samples = load(root["sample_id"])[:, None]
    return with_table_trait(dataset, target, prefix.removesuffix(".vcz"), samples)


class CallSource(SlabSource):
    def __init__(self, calls: StoredArray) -> None:
        super().__init__(calls.shape[1::-1], np.dtype(np.int8), True, calls.chunks[0])
        self._calls, self.resident, self.remote = calls, calls.resident, calls.remote

    def read(self, start: int, stop: int) -> Array:
        counts = np.empty((stop - start, self.shape[0]), np.int8)
        for first, last in spans(0, self.shape[0], self._calls.chunks[1]):
            _count_alleles(self._calls[start:stop, first:last], counts, first)
        return counts

    def prefetch(self, start: int, stop: int) -> None:
        self._calls.prefetch((slice(start, stop),))

    def describe(self) -> dict[str, Any]:
        layout = self._calls.describe()
        return {**layout, "format": f"VCF {layout['format']}"}

    def fingerprint(self) -> str:
        return self._calls.fingerprint()


def _names(root: Any) -> Array | None:
    if not all(name in root for name in _NAMING):
        return None
    ids, contigs, numbers, positions, alleles = (load(root[at]) for at in _NAMING)
    counted = [",".join(filter(None, others)) or "." for others in alleles[:, 1:].tolist()]
    return variant_names(
        ids.tolist(), lambda at: f"{contigs[numbers[at]]}:{positions[at]}", counted
    )


@njit(cache=True, nogil=True)
def _count_alleles(calls: Array, counts: Array, first: int) -> None:
    """A call with any unknown allele is missing."""
    variants, samples, ploidy = calls.shape
    for variant in range(variants):
        line = counts[variant, first : first + samples]
        alleles = np.ascontiguousarray(calls[variant]).ravel()
        if ploidy == 2:  # a fixed stride lets the compiler vectorise
            for sample in range(samples):
                one, other = alleles[2 * sample], alleles[2 * sample + 1]
                unknown = (one == _NO_CALL) | (other == _NO_CALL)
                line[sample] = MISSING if unknown else (one > 0) + (other > 0)
            continue
        for sample in range(samples):
            count, unknown = 0, False
            for allele in alleles[ploidy * sample : ploidy * (sample + 1)]:
                count, unknown = count + (allele > 0), unknown or allele == _NO_CALL
            line[sample] = MISSING if unknown else count
