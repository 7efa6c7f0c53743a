"""Linear models on the data's own scale, as a pass takes them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dprox.arrays import Array


@dataclass(frozen=True)
class Points:
    """Linear models on the data's own scale, each fitted to one fold."""

    columns: Array  # the others have zero coefficients
    coefs: Array  # points x columns x width
    intercepts: Array  # points x width
    folds: Array

    def __len__(self) -> int:
        return len(self.folds)

    def __getitem__(self, which: Array | slice) -> "Points":
        return Points(self.columns, self.coefs[which], self.intercepts[which], self.folds[which])

    def trimmed(self) -> "Points":
        """The same models, listing only the columns that some of them use."""
        used = self.coefs.any(axis=(0, 2))
        return Points(self.columns[used], self.coefs[:, used], self.intercepts, self.folds)

    def on(self, columns: Array) -> "Points":
        """The same models listed on these columns; coefficients of others are dropped."""
        if np.array_equal(columns, self.columns):
            return self
        coefs = np.zeros((len(self), len(columns), self.intercepts.shape[1]))
        _, new, old = np.intersect1d(columns, self.columns, True, return_indices=True)
        coefs[:, new] = self.coefs[:, old]
        return Points(columns, coefs, self.intercepts, self.folds)

    def renumbered(self, columns: Array) -> "Points":
        """The same coefficients under other column numbers."""
        return Points(columns, self.coefs, self.intercepts, self.folds)

    def within(self, columns: Array) -> "Points":
        """The models as a view of these columns numbers them."""
        return self.on(columns).renumbered(np.arange(len(columns)))

    def batches(self, most: int) -> Iterator["Points"]:
        """The fewest runs of at most this many points, all about as long."""
        size = -(-len(self) // -(-len(self) // most))
        return (self[start : start + size] for start in range(0, len(self), size))

    @staticmethod
    def joined(*groups: "Points") -> "Points":
        """All these points, in order."""
        columns = np.unique(np.concatenate([group.columns for group in groups]))
        return Points(
            columns,
            np.concatenate([group.on(columns).coefs for group in groups]),
            np.concatenate([group.intercepts for group in groups]),
            np.concatenate([group.folds for group in groups]),
        )
