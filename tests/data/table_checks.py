"""What the tests of table files share."""

import numpy as np

from dprox.data.matrices.tiling import wrap
from dprox.data.store.reading import open_store


class Converted:
    def __init__(self, store):
        dataset = open_store(store)
        self.source, self.encoding = dataset.matrix, dataset.encoding
        rows = self.source.take(np.arange(self.source.shape[0]))
        self.X = wrap(rows).dense().values
        self.y = dataset.vectors["target"][:]
        self.weights = dataset.vectors["weight"][:] if "weight" in dataset.vectors else None
        self.names = None if dataset.feature_names is None else dataset.feature_names.tolist()


def column(values):
    return "x,y\n" + "".join(f'"{value}",{row}\n' for row, value in enumerate(values))
