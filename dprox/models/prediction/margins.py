"""`X @ coef + intercept + offset`, for every prediction and score. Runs on workers too.

Rows in memory go through `block_margins`, whether they are a small array, a batch of a table or a
chunk of a Dask array. It needs no threads and compiles nothing. Large or stored data takes a pass
of the engine, which has the margins that a fit uses.
"""

from collections.abc import Iterator, Sequence
from math import isnan
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array

from dprox.arrays import Array
from dprox.data.layout import spans
from dprox.data.matrices.coded import CodedMatrix
from dprox.data.matrices.tiling import is_finite, wrap
from dprox.data.source import Dataset, Matrix
from dprox.errors import InputError
from dprox.fit.request import Settings
from dprox.fit.session import Session

BATCH_ROWS = 2**16
# benchmarks/startup.py times predictions on both sides of this limit.
_SMALL_BYTES = 8 << 20  # less is multiplied before threads or workers could be asked
_BLOCK_VALUES = 1 << 16  # in float64 they stay in cache


class MarginBatch(NamedTuple):
    """`values`, `y` and `weights` cover the rows that are `kept`: those with every feature."""

    values: Array
    y: Array | None
    weights: Array | None = None
    kept: Array | None = None  # None is all rows
    copied: Sequence[Any] = ()  # columns of a raw table, as Arrow arrays with all the rows

    @property
    def mask(self) -> Array:
        """For each row of the batch, whether it is kept."""
        return np.ones(len(self.values), bool) if self.kept is None else self.kept


def block_margins(
    X: Matrix | CodedMatrix,
    coef: Array,
    intercept: Array | float = 0.0,
    offset: Array | None = None,
) -> Array:
    """Rows x width, for coefficients that are columns x width."""
    return add_offset(np.asarray(X @ coef) + intercept, offset)


def add_offset(margins: Array, offset: Array | None, row_numbers: Array | None = None) -> Array:
    """The offset has a value for each row, or one for each margin. `row_numbers` is for errors."""
    if offset is None:
        return margins
    check_offset_shape(offset.shape, margins.shape[1])
    offset = offset[:, None] if offset.ndim == 1 else offset
    try:
        offset = offset.astype(np.float64, copy=False)
    except (TypeError, ValueError):
        raise InputError("offset must hold numbers.") from None
    if not (finite := np.isfinite(offset).all(axis=1)).all():
        place = "" if row_numbers is None else f" at row {row_numbers[finite.argmin()]}"
        raise InputError(f"offset contains NaN or infinity{place}.")
    return margins + offset


def check_offset_shape(shape: tuple[int, ...], width: int) -> None:
    if shape[1:] not in ((), (1,), (width,)):
        raise InputError(f"offset has {shape[1]} columns, not {width}.")


def require_finite(
    X: Matrix, first_row: float, first_column: int = 0, names: Array | None = None
) -> None:
    """Refuse a block, as a fit would, with the place of its first NaN or infinity in the data.

    `first_row` is NaN after a Dask chunk of unknown length.
    """
    if is_finite(X):
        return
    entries = coo_array(X.astype(np.float64))
    bad = np.argmin(np.isfinite(entries.data))
    row, column = entries.row[bad], entries.col[bad] + first_column
    place = f"row {row} of one of its chunks" if isnan(first_row) else f"row {row + int(first_row)}"
    name = "" if names is None else f" ({str(names[column])!r})"
    kind = "NaN" if np.isnan(entries.data[bad]) else "infinity"
    raise InputError(f"X contains {kind} at {place}, column {column}{name}")


def dataset_margins(
    dataset: Dataset, coef: Array, intercept: Array, memory: int | str | None
) -> Iterator[MarginBatch]:
    """Consecutive batches, with the dataset's targets and weights."""
    source, vectors = dataset.matrix, [dataset.vectors.get(role) for role in ("target", "weight")]
    if source.resident and source.nbytes < _SMALL_BYTES and not source.transposed:
        blocks = _in_this_thread(dataset, coef, intercept)
    else:
        blocks = _in_a_pass(dataset, coef, intercept, memory)
    for rows, margins in blocks:
        stored = [None if v is None else np.asarray(v[rows]) for v in vectors]
        for start, stop in spans(0, len(margins), BATCH_ROWS):
            y, weights = (None if v is None else v[start:stop] for v in stored)
            yield MarginBatch(margins[start:stop], y, weights)


def only_offset(dataset: Dataset) -> dict[str, Any]:
    """Of its vectors, the one that margins depend on."""
    return {role: vector for role, vector in dataset.vectors.items() if role == "offset"}


def _in_this_thread(
    dataset: Dataset, coef: Array, intercept: Array
) -> Iterator[tuple[slice, Array]]:
    source, offsets = dataset.matrix, dataset.vectors.get("offset")
    size = BATCH_ROWS if source.sparse else _BLOCK_VALUES // len(coef) + 1
    for first, last in spans(0, source.shape[0], BATCH_ROWS):
        pieces, done = [], first
        for lines in source.tiles(first, last, size):
            require_finite(X := wrap(lines).as_matrix(), done, names=dataset.feature_names)
            pieces.append(block_margins(X, coef, intercept))
            done += X.shape[0]
        offset = None if offsets is None else np.asarray(offsets[first:last])
        yield slice(first, last), add_offset(np.concatenate(pieces), offset, np.arange(first, last))


def _in_a_pass(
    dataset: Dataset, coef: Array, intercept: Array, memory: int | str | None
) -> Iterator[tuple[slice, Array]]:
    if (offset := dataset.vectors.get("offset")) is not None:
        check_offset_shape(offset.shape, len(intercept))
    with Session(Dataset(dataset.matrix, only_offset(dataset)), Settings(memory=memory)) as session:
        yield from session.margin_batches(coef, intercept)
