"""Genotypes as a fitted model reads them: a missing call is the mean of the training samples."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import numpy as np

from dprox.arrays import Array
from dprox.data.genotypes.panels import GenotypeSource, TrainingMeans
from dprox.data.matrices.joins import COLUMNS, join, parts_of
from dprox.data.matrices.subsets import subset
from dprox.data.source import Dataset, Source

_TILE_BYTES = 1 << 20
_THREADS = 4  # Counting is quick, so a few threads keep up with any disk.


def variant_means(matrix: Source, columns: Array) -> Array:
    """What a missing call counts as in these sorted columns; NaN if one holds no genotypes."""
    means = np.full(len(columns), np.nan, np.float32)

    def read(block: tuple[GenotypeSource, int, int, int]) -> None:
        part, offset, start, stop = block
        size = max(_TILE_BYTES * part.shape[1] // part.nbytes, 1)
        means[offset + start : offset + stop] = part.means(start, stop, size)

    blocks = [
        (part, own.start, *span)
        for part, own in _parts(matrix, columns)
        if isinstance(part, GenotypeSource)
        for span in pairwise(part.bounds.tolist())
    ]
    with ThreadPoolExecutor(_THREADS) as threads:
        list(threads.map(read, blocks))
    return means


def with_training_means(dataset: Dataset, columns: Array, means: Array) -> Dataset:
    """Only these sorted columns, each with its mean, or with NaN if the model knows none."""
    names = None if dataset.feature_names is None else dataset.feature_names[columns]
    labels = columns if names is None else names
    parts = [
        type(part)(part.calls, TrainingMeans(means[own], labels[own]))
        if isinstance(part, GenotypeSource)
        else part
        for part, own in _parts(dataset.matrix, columns)
    ]
    return replace(dataset, matrix=join(parts, COLUMNS), feature_names=names, variants=None)


def has_genotypes(matrix: Source) -> bool:
    return any(isinstance(part, GenotypeSource) for part in parts_of(matrix, COLUMNS))


def in_first_coding(dataset: Dataset) -> Dataset:
    """The genotypes as release 0.1 read them, for the models that it wrote.

    A haploid call in VCF Zarr counted once, and PLINK variants at negative positions were kept.
    """
    from dprox.data.genotypes.plink import open_set
    from dprox.data.genotypes.vcf import CallSource

    matrix, samples = dataset.matrix, dataset.samples
    if not isinstance(matrix, GenotypeSource):
        return dataset
    if isinstance(calls := matrix.calls, CallSource):
        return replace(dataset, matrix=GenotypeSource(CallSource(calls.stored, by_ploidy=False)))
    if (layout := matrix.describe())["format"] != "PLINK bed" or samples is None:
        return dataset
    whole = open_set(layout["location"], keep_excluded=True)
    matrix = subset(whole.matrix, rows=samples.rows)
    return replace(dataset, matrix=matrix, feature_names=whole.feature_names, variants=None)


def _parts(matrix: Source, columns: Array) -> Iterator[tuple[Source, slice]]:
    """The subset of each part that has any of the columns, and which of them those are."""
    start = 0
    for part in parts_of(matrix, COLUMNS):
        first, last = np.searchsorted(columns, [start, start + part.shape[1]]).tolist()
        if first < last:
            own = None if last - first == part.shape[1] else columns[first:last] - start
            yield subset(part, columns=own), slice(first, last)
        start += part.shape[1]
