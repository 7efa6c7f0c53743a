"""Which rows a sample takes, and which columns it can tell anything of."""

import numpy as np

from dprox.arrays import Array
from dprox.data.source import Source
from dprox.tiles.base import Tile

_PLACES = 128  # that a sample is drawn from, if the source can be read anywhere
_COMMON = 3  # entries in a sample


def sample_rows(source: Source, count: int) -> Array | None:
    """Runs of rows from all over the source; None if they would cost much of a pass."""
    total = source.shape[0]
    places = min(_PLACES, max(total // (32 * source.granule), 2), count)
    if not places or source.granule * places > total / 4:
        return None
    starts = (np.arange(places) + 0.5) * (total / places) // source.granule * source.granule
    rows = np.unique(starts.astype(np.intp)[:, None] + np.arange(count // places))
    return rows[rows < total]


def common_columns(sample: Tile) -> Array:
    return np.flatnonzero(sample.column_counts() >= _COMMON)
