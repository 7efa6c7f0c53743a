"""Which samples `keep` means, and which features `extract` and `maf` do."""

import logging
import os
from functools import reduce
from typing import Any

import numpy as np

from dprox.arrays import Array
from dprox.data.genotypes.scoring import variant_means
from dprox.data.samples.identifiers import ID_NAMES, number, row_of_each
from dprox.data.samples.roles import look_up
from dprox.data.samples.tables import has_value, read_fields
from dprox.data.source import Dataset
from dprox.errors import InputError
from dprox.messages import listing

logger = logging.getLogger(__name__)

_VARIANT_HEADERS = ("id", "snp", "rsid", "variant")
_FREQUENCY_ROUNDING = 2e-7  # of a mean in float32, so that a frequency at the threshold is kept


class AllOf(tuple[Any, ...]):
    """Several values of `keep`, all of which a sample must meet."""


def kept_rows(dataset: Dataset, keep: Any) -> Array:
    """A file of identifiers, "[FILE:]COLUMN=VALUE", or identifiers, row numbers or a mask."""
    samples, count = dataset.samples, dataset.matrix.shape[0]
    assert samples is not None
    if isinstance(keep, AllOf):
        if not len(rows := reduce(np.intersect1d, (kept_rows(dataset, each) for each in keep))):
            raise InputError(f"No sample is kept by all of {', '.join(keep)}.")
        return rows
    if isinstance(keep, str) and "=" in keep and not os.path.isfile(keep):
        return _meeting(dataset, keep)
    in_file = isinstance(keep, str | os.PathLike)
    if not in_file and (positions := _positions(keep, count, "keep")) is not None:
        return positions
    if not samples.identified:
        raise InputError(
            "X has no sample identifiers, so keep takes FILE:COLUMN=VALUE, a mask or row numbers."
        )
    if in_file:
        source = os.path.expanduser(keep)
        ids = _listed_samples(read_fields(source).astype(str), samples.ids)
    else:
        source, ids = "keep", np.array(list(keep) if isinstance(keep, set) else keep, str)
    if not len(ids):
        raise InputError(f"{source} lists no samples.")
    ids = np.unique(ids.reshape(len(ids), -1), axis=0)
    rows = np.flatnonzero(row_of_each(ids, samples.ids, source, distinct=False) >= 0)
    logger.info("Kept %s of %s samples; %s lists %s", *_counts(rows, count, source, ids))
    return rows


def extracted_columns(dataset: Dataset, extract: Any) -> Array:
    """A file of names, or names, column numbers or a mask. Variants go by their identifiers too."""
    count = dataset.matrix.shape[1]
    if isinstance(extract, str | os.PathLike):
        source = os.path.expanduser(extract)
        wanted = _listed_names(read_fields(source))
    elif (positions := _positions(extract, count, "extract")) is not None:
        return positions
    else:
        source, wanted = "extract", set(map(str, extract))
    if dataset.feature_names is None:
        raise InputError("X has no column names, so extract takes a mask or column numbers.")
    wanted.discard(".")
    found = np.zeros(count, bool)
    for names in [dataset.feature_names, *([dataset.variants.ids] if dataset.variants else [])]:
        found |= np.fromiter(map(wanted.__contains__, names.tolist()), bool, count)
    if not found.any():
        raise InputError(f"{source} lists none of the data's columns, such as {names[0]!r}.")
    columns = np.flatnonzero(found)
    logger.info("Kept %s of %s columns; %s lists %s", *_counts(columns, count, source, wanted))
    return columns


def common_variants(dataset: Dataset, maf: Any, columns: Array | None) -> Array:
    """Of these columns, those whose minor allele has at least this frequency. It reads them."""
    if not 0 <= maf <= 0.5:
        raise InputError(f"maf is a minor allele frequency from 0 to 0.5, not {maf!r}.")
    if dataset.ploidy is None:
        raise InputError("maf is for genotypes: a PLINK set or VCF Zarr.")
    columns = np.arange(dataset.matrix.shape[1]) if columns is None else columns
    frequency = variant_means(dataset.matrix, columns).astype(np.float64) / dataset.ploidy
    slack = _FREQUENCY_ROUNDING * frequency
    common: Array = columns[np.minimum(frequency, 1 - frequency) + slack >= maf]
    if not len(common):
        raise InputError(f"No variant has a minor allele frequency of {maf} or more.")
    message = "Kept %s of %s variants with a minor allele frequency of %s or more"
    logger.info(message, f"{len(common):,}", f"{len(columns):,}", maf)
    return common


def _counts(kept: Array, count: int, source: str, listed: Any) -> tuple[str, ...]:
    return f"{len(kept):,}", f"{count:,}", source, f"{len(listed):,}"


def _positions(chosen: Any, count: int, option: str) -> Array | None:
    """In the data's order, from a mask or numbers; None for names."""
    values = np.asarray(list(chosen) if isinstance(chosen, set | range) else chosen)
    if values.size and values.dtype.kind not in "biu":
        return None
    try:
        positions = np.unique(np.arange(count)[values if values.size else slice(0)])
    except IndexError as error:
        raise InputError(f"{option} does not fit X: {error}. Identifiers are strings.") from None
    if not len(positions):
        raise InputError(f"{option} leaves nothing of X.")
    return positions


def _meeting(dataset: Dataset, condition: str) -> Array:
    if dataset.obs is not None and condition.partition("=")[0] in dataset.obs.names:
        return dataset.obs.matching(condition)
    column, _, wanted = condition.rpartition("=")
    fields = look_up(dataset, column)
    levels, codes = np.unique(fields.text, return_inverse=True)
    known, chosen = [_plain(level) for level in levels.tolist()], []
    for value in wanted.split(","):
        if _plain(value) not in known:
            some = listing(levels[has_value(levels)].tolist(), 20)
            raise InputError(f"No sample has {value!r} in {fields.name}, which has {some}.")
        chosen += [at for at, level in enumerate(known) if level == _plain(value)]
    return np.flatnonzero(np.isin(codes, chosen))


def _plain(field: str) -> float | str:
    return field.casefold() if (value := number(field)) is None else value


def _listed_samples(fields: Array, samples: Array) -> Array:
    """As PLINK reads them: IID alone or after FID, unless a header says otherwise."""
    fields = np.strings.strip(fields)
    header = [name.lstrip("#").lower() for name in fields[0].tolist()]
    if own := [at for at, name in enumerate(header) if name in ID_NAMES]:
        family = [header.index("fid")] if "fid" in header else []
        return fields[1:, family + own[:1]]
    in_first, in_last = (np.isin(fields[:, :2][:, at], samples[:, -1]).sum() for at in (0, -1))
    return fields[:, :1] if in_first > in_last else fields[:, :2]


def _listed_names(fields: Array) -> set[str]:
    """The column that a header calls ID; or else every field, as PLINK takes them."""
    header = [name.strip().lstrip("#").lower() for name in fields[0].tolist()]
    own = [at for at, name in enumerate(header) if name in _VARIANT_HEADERS]
    return set(map(str.strip, (fields[1:, own[0]] if own else fields.ravel()).tolist()))
