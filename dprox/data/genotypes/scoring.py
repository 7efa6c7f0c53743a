"""Genotypes as a fitted model reads them: a missing call is the mean of the training samples."""

from dataclasses import replace

import numpy as np

from dprox.arrays import Array
from dprox.data.genotypes.panels import MISSING, GenotypeSource
from dprox.data.genotypes.subsets import LineSubset
from dprox.data.layout import spans
from dprox.data.source import Dataset
from dprox.errors import InputError

_BATCH_CALLS = 1 << 20


def variant_means(source: GenotypeSource, variants: Array) -> Array:
    """What a missing call counts as in a fit on this source; NaN for all but these `variants`."""
    samples, count = source.shape
    means = np.full(count, np.nan, np.float32)
    for start, stop in spans(0, len(variants), max(source.granule, _BATCH_CALLS // samples)):
        some = variants[start:stop]
        for variant, calls in zip(some, source.calls.take(some), strict=True):
            called = calls[calls != MISSING]
            means[variant] = called.sum() / max(1, len(called))
    return means


def with_training_means(dataset: Dataset, variants: Array, means: Array) -> Dataset:
    """Only these `variants`, each with its mean, or with NaN if the model knows none."""
    assert isinstance(dataset.matrix, GenotypeSource)
    names = None if dataset.feature_names is None else dataset.feature_names[variants]
    labels = variants if names is None else names
    matrix = _FilledCalls(dataset.matrix, variants, means, labels)
    return replace(dataset, matrix=matrix, feature_names=names)


def in_first_coding(dataset: Dataset) -> Dataset:
    """The genotypes as release 0.1 read them, for the models that it wrote.

    A haploid call in VCF Zarr counted once, and PLINK variants at negative positions were kept.
    """
    from dprox.data.genotypes.plink import BedSource, open_variants
    from dprox.data.genotypes.vcf import CallSource

    assert isinstance(dataset.matrix, GenotypeSource)
    calls = dataset.matrix.calls
    if isinstance(calls, CallSource):
        return replace(dataset, matrix=GenotypeSource(CallSource(calls.stored, by_ploidy=False)))
    assert isinstance(calls, BedSource)
    whole = open_variants(calls.path.removesuffix(".bed"), calls.shape[0], keep_excluded=True)
    return replace(dataset, matrix=whole.matrix, feature_names=whole.feature_names)


class _FilledCalls(LineSubset):
    def __init__(
        self, source: GenotypeSource, variants: Array, means: Array, labels: Array
    ) -> None:
        super().__init__(source.calls, variants)
        self._means, self._labels = means.astype(np.float32), labels
        self.dtype = self._means.dtype
        self.nbytes *= self.dtype.itemsize

    def _finish(self, values: Array, lines: Array) -> Array:
        missing, means = values == MISSING, self._means[lines]
        for line in lines[np.isnan(means) & missing.any(axis=1)]:
            raise InputError(
                f"Variant {self._labels[line]} has missing calls, and the model holds no training "
                "mean for it. Fit the model on a PLINK set or VCF Zarr, or fill the calls."
            )
        return np.where(missing, means[:, None], values)
