"""VCF Zarr stores, whose `call_genotype` holds allele numbers by variant, sample and ploidy."""

from typing import Any

import numpy as np
import zarr

from dprox.arrays import Array
from dprox.compiling import njit
from dprox.data.genotypes.panels import MISSING, GenotypeSource, PackedGenotypes
from dprox.data.genotypes.variants import Variants
from dprox.data.layout import spans
from dprox.data.matrices.slabs import SlabSource
from dprox.data.samples.identifiers import MISSING_FIELDS
from dprox.data.samples.known import Samples
from dprox.data.samples.roles import with_trait
from dprox.data.source import Dataset
from dprox.data.vectors import with_target, with_trait_name
from dprox.data.zarr.conventions import mask_and_scale_of
from dprox.data.zarr.nodes import node_name
from dprox.data.zarr.stored import StoredArray, load
from dprox.errors import InputError

_NAMING = ("contig_id", "variant_contig", "variant_position", "variant_allele")
_NO_CALL, _PADDING = -1, -2  # the padding follows a call of lower ploidy
_PLINK_MISSING = -9


def is_vcf(node: Any) -> bool:
    return isinstance(node, zarr.Group) and "call_genotype" in node


def open_vcf(root: Any, target: str | None, zero_is_missing: bool | None) -> Dataset:
    """Counts of non-reference alleles. The target is a `sample_` array or a phenotype column."""
    calls = StoredArray(root["call_genotype"], raw=True)
    if len(calls.shape) != 3 or calls.dtype.kind != "i":
        raise InputError(f"{calls.name} should hold integers by variant, sample and ploidy")
    genotypes = PackedGenotypes if calls.shape[2] <= 2 else GenotypeSource
    variants, samples = _variants(root), None
    if "sample_id" in root:
        prefix = calls.name.removesuffix("/call_genotype").removesuffix(".zip").removesuffix(".vcz")
        samples = Samples(load(root["sample_id"]).astype(str)[:, None], prefix=prefix)
    names, ploidy = None if variants is None else variants.names(), max(calls.shape[2], 2)
    matrix = genotypes(CallSource(calls))
    dataset = Dataset(matrix, {}, names, samples=samples, variants=variants, ploidy=ploidy)
    if target is None:
        return dataset
    for name in (f"sample_{target}", target):
        if name.startswith("sample_") and ":" not in name and name in root:
            values, packing = load(root[name]), mask_and_scale_of(root[name], name)
            # This format has its own marks for missing values, so a zero is a zero.
            if packing is not None and not packing.zero_is_doubtful:
                values = packing.decode(values)
            dataset = with_target(dataset, values, _present(root, name, values), name)
            return with_trait_name(dataset, name.removeprefix("sample_"))
    if samples is None:
        raise InputError(f"{node_name(root)} has neither sample_{target} nor sample_id")
    return with_trait(dataset, target, None, zero_is_missing)


class CallSource(SlabSource):
    """If `by_ploidy`, a haploid call counts twice, as in PLINK, and mere padding is missing."""

    def __init__(self, calls: StoredArray, by_ploidy: bool = True) -> None:
        super().__init__(calls.shape[1::-1], np.dtype(np.int8), True, calls.chunks[0])
        self.stored, self.resident, self.remote = calls, calls.resident, calls.remote
        self._by_ploidy = by_ploidy

    def read(self, start: int, stop: int) -> Array:
        counts = np.empty((stop - start, self.shape[0]), np.int8)
        for first, last in spans(0, self.shape[0], self.stored.chunks[1]):
            _count_alleles(self.stored[start:stop, first:last], counts, first, self._by_ploidy)
        return counts

    def prefetch(self, start: int, stop: int) -> None:
        self.stored.prefetch((slice(start, stop),))

    def describe(self) -> dict[str, Any]:
        layout = self.stored.describe()
        return {**layout, "format": f"VCF {layout['format']}"}

    def fingerprint(self) -> str:
        return self.stored.fingerprint()


def _present(root: Any, name: str, values: Array) -> Array:
    """Which samples have a value, by the array's mask or else by the format's codes."""
    if values.ndim != 1:
        raise InputError(f"{name} should hold one value per sample, but has shape {values.shape}")
    if f"{name}_mask" in root:
        return ~load(root[f"{name}_mask"]).astype(bool) & (values == values)
    if values.dtype.kind == "U":
        return ~np.isin(np.strings.lower(values), MISSING_FIELDS)
    if values.dtype.kind != "i":
        return values == values
    coded = np.isin(values, (_NO_CALL, _PADDING, _PLINK_MISSING))
    signed = (values[~coded] < 0).any() or set(values.tolist()) == {-1, 1}
    if signed and np.isin(values, (_NO_CALL, _PADDING)).any():
        raise InputError(
            f"{name} holds -1 or -2, which VCF Zarr reserves for missing integers, but they may be "
            "values here. Store the trait as floats, with NaN where it is missing"
        )
    return ~coded | signed


def _variants(root: Any) -> Variants | None:
    if not all(name in root for name in _NAMING):
        return None
    contigs, numbers, positions, alleles = (load(root[at]) for at in _NAMING)
    ids = load(root["variant_id"]) if "variant_id" in root else np.full(len(positions), ".")
    counted = [",".join(filter(None, others)) or "." for others in alleles[:, 1:].tolist()]
    return Variants.of(ids, contigs[numbers], positions, counted, alleles[:, 0])


@njit(cache=True, nogil=True)
def _count_alleles(calls: Array, counts: Array, first: int, by_ploidy: bool) -> None:
    """A call with any unknown allele is missing."""
    variants, samples, ploidy = calls.shape
    for variant in range(variants):
        line = counts[variant, first : first + samples]
        alleles = np.ascontiguousarray(calls[variant]).ravel()
        if ploidy == 2 and by_ploidy:  # a fixed stride lets the compiler vectorise
            for sample in range(samples):
                one, other = alleles[2 * sample], alleles[2 * sample + 1]
                one, other = (
                    (other if one == _PADDING else one),
                    (one if other == _PADDING else other),
                )
                line[sample] = MISSING if (one < 0) | (other < 0) else (one > 0) + (other > 0)
            continue
        for sample in range(samples):
            count, called, unknown = 0, 0, False
            for allele in alleles[ploidy * sample : ploidy * (sample + 1)]:
                count, called = count + (allele > 0), called + (allele >= 0)
                unknown = unknown or allele == _NO_CALL
            if by_ploidy and called < 2:
                count, unknown = 2 * count, unknown or called == 0
            line[sample] = MISSING if unknown else count
