"""What the engine needs from stored data."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from scipy.sparse import csr_array

from dprox.arrays import Array
from dprox.data.layout import SMALL_BYTES, finer_bounds
from dprox.data.tables.encoding import Encoding
from dprox.tiles.base import Tile

if TYPE_CHECKING:
    from dprox.data.cells.annotations import Obs
    from dprox.data.genotypes.variants import Variants
    from dprox.data.samples.known import Samples

Matrix: TypeAlias = Array | csr_array
Lines: TypeAlias = Any  # a `Matrix` or a `Tile`: each source says which


class Source(ABC):
    """A matrix that is read a few lines at a time.

    A line is a row of the matrix or, if the source is `transposed`, a column. Lines are read as the
    rows of a `Tile`, or of a matrix that `tiling.wrap` makes one of: a C-contiguous array in native
    byte order (float32, float64 or integer), or a CSR array without duplicate entries. Sources are
    small when pickled, unless they are `resident`, and can be read from several threads.
    """

    shape: tuple[int, int]  # rows and columns, whether transposed or not
    dtype: np.dtype[Any]  # of the tiles
    bounds: Array  # increasing line numbers from 0 to the last: block i is bounds[i]:bounds[i + 1]
    nbytes: int  # of all tiles together
    transposed = False
    reoriented = False  # stored by columns, but read by rows
    sparse = False
    resident = False  # already in this process's memory, so not worth caching
    remote = False  # every read waits for a network
    quick_to_read = False  # far smaller as stored and quick to unpack, so not worth caching
    growth = 1.0  # how many times larger its tiles become when they are transposed
    granule = 1  # reading fewer consecutive lines than this costs as much
    read_bytes = 0  # the memory that one read needs besides its tile, as for decoding a chunk

    @property
    def tile_type(self) -> type[Tile]:
        # These load Numba, which a process that only converts tables should not have to hold.
        from dprox.tiles.dense import DenseTile
        from dprox.tiles.sparse import SparseTile

        return SparseTile if self.sparse else DenseTile

    @abstractmethod
    def tiles(self, start: int, stop: int, size: int) -> Iterator[Lines]:
        """Lines `start:stop`, at most `size` at a time. A tile may be overwritten by the next."""

    @abstractmethod
    def take(self, lines: Array) -> Lines:
        """A copy of these lines (sorted, distinct), reading no more than the format demands."""

    def own_subset(self, rows: Array | None, columns: Array | None) -> "Source | None":
        """What `subsets.subset` should give, if this source knows better than the general view."""
        return None

    def for_budget(self, memory: int) -> "Source":
        """The same matrix, read in the way that is quickest with this much memory."""
        return self

    def with_blocks_for(self, memory: int) -> "Source":
        """With smaller blocks for a small budget, if any run of rows is as quick to read alone."""
        direct = self.granule == 1 and not (self.transposed or self.reoriented or self.remote)
        if not direct or self.nbytes <= SMALL_BYTES:
            return self
        bounds = finer_bounds(self.bounds, self.nbytes, memory)
        if len(bounds) == len(self.bounds):
            return self
        finer = copy(self)
        finer.bounds = bounds
        return finer

    def prefetch(self, start: int, stop: int) -> None:  # noqa: B027
        """Say that these lines are read next. Returns at once, and holds no memory."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The layout, as JSON values, for people to read."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A digest that changes when the data does, taken without a pass over a store."""


class Vector(Protocol):
    """One value per row (several for multi-task targets): a NumPy, Zarr or Dask array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice, /) -> Any: ...


class Origin(NamedTuple):
    """What a dataset was opened from, so that a model can read that in its own encoding."""

    X: Any
    given: dict[str, Any]  # for each role, a column's name or the values
    missing: str | None


class CovariateColumns(NamedTuple):
    """What the last `n_columns` of a dataset encode. No penalty applies to them."""

    values: dict[str, Array]  # floats or text
    coding: list[tuple[str, list[str] | None]]  # each name and, for text, its levels
    n_columns: int
    features: "Dataset"  # has the other columns alone


@dataclass(frozen=True)
class Dataset:
    """A design matrix with the vectors that go with its rows.

    `vectors` may hold "target", "weight", "offset" and "part" (the row's fold, from 0).
    """

    matrix: Source
    vectors: dict[str, Vector]
    feature_names: Array | None = None
    encoding: dict[str, Any] | None = None  # how a raw table became these columns, as JSON values
    labelled: Array | None = None  # if the stored target has gaps: the rows that have one
    fold_labels: Vector | None = None  # as the user gave them, if they are opened with X
    frame_labels: list[Any] | None = None  # a data frame's column labels, which may be numbers
    folds: Vector | None = None  # each row's fold; `roles.only_trains` tells the labels of none
    groups: Vector | None = None  # rows with one label stay on one side of every split
    origin: Origin | None = None  # if it was made from a raw table
    given_weight: Vector | None = None  # if the target has gaps: the weights before they had zeros
    samples: "Samples | None" = None
    variants: "Variants | None" = None  # if the features are genotypes that have names
    ploidy: int | None = None  # if they are genotypes
    covariates: CovariateColumns | None = None
    obs: "Obs | None" = None  # AnnData's annotations of the rows
    normalized_over: Array | None = None  # if counts are log-normalised: the genes in the totals
    gene_shares: Array | None = None  # and about what part of all counts each of those has

    def __repr__(self) -> str:
        """The fields would fill a notebook with data, and show a URL's password."""
        labels = {"folds": self.folds, "groups": self.groups, "covariates": self.covariates}
        roles = [*self.vectors, *(role for role in labels if labels[role] is not None)]
        rows, columns = self.matrix.shape
        having = f", with {', '.join(roles)}" if roles else ""
        return f"<Dataset of {rows:,} rows and {columns:,} features{having}>"

    @property
    def sample_ids(self) -> Array | None:
        """For genotypes, each row's IID; for AnnData, the name of its cell."""
        if self.obs is not None:
            return self.obs.ids()
        return self.samples.ids[:, -1] if self.samples and self.samples.identified else None

    @property
    def has_event(self) -> bool:
        """Whether the target was named as a survival time and its event."""
        return bool((self.encoding or {}).get("event"))

    def with_vectors(self, vectors: dict[str, Any]) -> "Dataset":
        """These replace any that it has for the same roles. A row without a target stays out."""
        fields = {"part": "fold_labels", "folds": "folds", "groups": "groups"}
        changes = {fields[role]: vector for role, vector in vectors.items() if role in fields}
        own = self.vectors | {role: v for role, v in vectors.items() if role not in fields}
        if self.labelled is not None and "weight" in vectors:
            changes["given_weight"] = vectors["weight"]
            own["weight"] = np.where(self.labelled, vectors["weight"][:], 0)
        return replace(self, vectors=own, **changes)

    @property
    def column_labels(self) -> list[Any] | None:
        return self.frame_labels if self.feature_names is None else self.feature_names.tolist()

    def column_origins(self) -> list[list[str]]:
        """If the columns encode a table: the term of each, and its source column."""
        if (self.encoding or {}).get("kind") != "table":
            return []
        encoding = Encoding.from_json(self.encoding or {})
        return [encoding.terms, encoding.source_columns]
