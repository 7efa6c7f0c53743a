"""A model's margins on a dataset: all at once, or a batch of rows at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.data.layout import spans
from dprox.data.source import Dataset
from dprox.engine.request import Settings
from dprox.engine.session import Session

BATCH_ROWS = 2**16


class Margins(NamedTuple):
    """`values`, `y` and `weights` cover the rows that are `kept`: those with every feature."""

    values: Array
    y: Array | None
    weights: Array | None = None
    kept: Array | None = None


def open_for_margins(dataset: Dataset, memory: int | str | None) -> Session:
    offsets = {role: vector for role, vector in dataset.vectors.items() if role == "offset"}
    return Session(Dataset(dataset.matrix, offsets), Settings(memory=memory))


def stream_margins(
    dataset: Dataset, coef: Array, intercept: Array, memory: int | str | None
) -> Iterator[Margins]:
    vectors = [dataset.vectors.get(role) for role in ("target", "weight")]
    with open_for_margins(dataset, memory) as session:
        for rows, margins in session.margin_batches(coef, intercept):
            stored = [None if v is None else np.asarray(v[rows]) for v in vectors]
            for start, stop in spans(0, len(margins), BATCH_ROWS):
                y, weights = (None if v is None else v[start:stop] for v in stored)
                yield Margins(margins[start:stop], y, weights)
