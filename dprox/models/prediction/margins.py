"""A model's margins on a dataset: all at once, or a batch of rows at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.data.layout import spans
from dprox.data.matrices.tiling import is_finite, wrap
from dprox.data.source import Dataset
from dprox.fit.request import Settings
from dprox.fit.session import Session

BATCH_ROWS = 2**16
_SESSION_PAYS_BYTES = 8 << 20
_TILE_VALUES = 1 << 16  # in float64 they stay in cache


class Margins(NamedTuple):
    """`values`, `y` and `weights` cover the rows that are `kept`: those with every feature."""

    values: Array
    y: Array | None
    weights: Array | None = None
    kept: Array | None = None
    copied: Sequence[Any] = ()  # columns of a raw table, as Arrow arrays with all the rows


def all_margins(dataset: Dataset, coef: Array, intercept: Array, memory: int | str | None) -> Array:
    """`X @ coef + intercept + offset`, as rows x width."""
    if (margins := _without_session(dataset, coef, intercept)) is not None:
        return margins
    with _session(dataset, memory) as session:
        return session.margins(coef, intercept)


def stream_margins(
    dataset: Dataset, coef: Array, intercept: Array, memory: int | str | None
) -> Iterator[Margins]:
    vectors = [dataset.vectors.get(role) for role in ("target", "weight")]
    with _session(dataset, memory) as session:
        for rows, margins in session.margin_batches(coef, intercept):
            stored = [None if v is None else np.asarray(v[rows]) for v in vectors]
            for start, stop in spans(0, len(margins), BATCH_ROWS):
                y, weights = (None if v is None else v[start:stop] for v in stored)
                yield Margins(margins[start:stop], y, weights)


def _session(dataset: Dataset, memory: int | str | None) -> Session:
    offsets = {role: vector for role, vector in dataset.vectors.items() if role == "offset"}
    return Session(Dataset(dataset.matrix, offsets), Settings(memory=memory))


def _without_session(dataset: Dataset, coef: Array, intercept: Array) -> Array | None:
    """Small data in memory is multiplied before threads or workers could be asked.

    None leaves it to a session, as it does a value that is not finite: the session names its place.
    """
    source, rows = dataset.matrix, dataset.matrix.shape[0]
    small = source.resident and source.nbytes < _SESSION_PAYS_BYTES
    if not small or source.transposed or "offset" in dataset.vectors:
        return None
    products = []
    size = BATCH_ROWS if source.sparse else _TILE_VALUES // len(coef) + 1
    for lines in source.tiles(0, rows, size):
        tile = wrap(lines).as_matrix()
        if not is_finite(tile):
            return None
        products.append(tile.astype(np.float64, copy=False) @ coef)
    return np.concatenate(products) + intercept
