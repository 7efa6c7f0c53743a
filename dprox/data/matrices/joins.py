"""Several sources as one matrix: side by side, or one below another."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.sparse import hstack, issparse

from dprox.arrays import Array
from dprox.data.layout import BLOCK_BYTES, digest, tile_dtype
from dprox.data.matrices.dense import ArraySource
from dprox.data.matrices.sparse import SparseSource
from dprox.data.matrices.subsets import subset
from dprox.data.matrices.tiling import in_layout, unwrap, wrap
from dprox.data.source import Lines, Source
from dprox.errors import InputError
from dprox.tiles.base import Tile
from dprox.tiles.mixed import MixedTile
from dprox.tiles.packed import PackedTile

ROWS, COLUMNS = 0, 1  # the axis that a join makes longer


def join(sources: Sequence[Source], axis: int) -> Source:
    """The sources must agree in the other axis. The join is read as the largest of them is."""
    parts = [part for source in sources for part in parts_of(source, axis)]
    if len(parts) == 1:
        return parts[0]
    if len(sizes := {part.shape[1 - axis] for part in parts}) > 1:
        counted = ("columns", "rows")[axis]
        raise InputError(f"The sources cannot be joined: they have {sorted(sizes)} {counted}.")
    # Packed calls must stay packed, however few they are.
    leader = max(parts, key=lambda part: (part.tile_type.packed, not part.resident, part.nbytes))
    parts = [_read_like(part, leader) for part in parts]
    return (_MoreLines if leader.transposed == axis else _LongerLines)(parts, axis)


def parts_of(source: Source, axis: int) -> list[Source]:
    """What was joined along this axis to make the source, which may be the source alone."""
    return source.parts if isinstance(source, JoinedSource) and source.axis == axis else [source]


def _read_like(part: Source, leader: Source) -> Source:
    if part.transposed == leader.transposed:
        return part
    if not part.resident and part.nbytes > BLOCK_BYTES:
        raise InputError(
            "The sources cannot be joined: one is stored by rows and another by columns. "
            "Load the smaller one into memory, or store both alike."
        )
    lines = wrap(part.take(np.arange(part.bounds[-1]))).transposed().as_matrix()
    matrix = lines.T if leader.transposed else lines
    return SparseSource(matrix) if issparse(matrix) else ArraySource(matrix, leader.transposed)


class JoinedSource(Source):
    def __init__(self, parts: list[Source], axis: int) -> None:
        self.parts, self.axis, self.transposed = parts, axis, parts[0].transposed
        self._starts = np.cumsum([0, *(part.shape[axis] for part in parts)])
        length, (height, width) = int(self._starts[-1]), parts[0].shape
        self.shape = (height, length) if axis == COLUMNS else (length, width)
        self.dtype = tile_dtype(np.result_type(*(part.dtype for part in parts)))
        self.resident = all(part.resident for part in parts)
        self.remote = any(part.remote for part in parts)
        self.reoriented = any(part.reoriented for part in parts)
        self.quick_to_read = not self.resident and all(
            part.quick_to_read or part.resident for part in parts
        )
        self.granule = max(part.granule for part in parts)
        self.read_bytes = max(part.read_bytes for part in parts)
        as_sparse = sum(map(self._sparse_bytes, parts))
        as_dense = self.shape[0] * self.shape[1] * self.dtype.itemsize
        self.sparse = all(part.sparse for part in parts) or as_sparse < as_dense
        self.nbytes = as_sparse if self.sparse else as_dense

    def _sparse_bytes(self, part: Source) -> int:
        entries = part.shape[0] * part.shape[1]
        if part.sparse:
            entries = int(part.nbytes * part.growth) // (part.dtype.itemsize + 4)
        return entries * (self.dtype.itemsize + 4)

    def own_subset(self, rows: Array | None, columns: Array | None) -> Source | None:
        """Each part takes its own subset, which genotypes need for their means."""
        along, across = (columns, rows) if self.axis == COLUMNS else (rows, columns)
        if along is not None and (np.diff(np.searchsorted(self._starts, along, "right")) < 0).any():
            return None
        pieces = [(part, None) for part in self.parts] if along is None else self._shares(along)
        return join(
            [
                subset(part, across, own) if self.axis == COLUMNS else subset(part, own, across)
                for part, own in pieces
            ],
            self.axis,
        )

    def for_budget(self, memory: int) -> Source:
        parts = [part.for_budget(memory) for part in self.parts]
        changed = any(new is not old for new, old in zip(parts, self.parts, strict=True))
        alike = len({part.transposed for part in parts if not part.resident}) <= 1
        return join(parts, self.axis) if changed and alike else self

    def describe(self) -> dict[str, Any]:
        layouts = [part.describe() for part in self.parts]
        layout = layouts[0] | {f"joined_by_{('rows', 'columns')[self.axis]}": len(layouts)}
        for total in {"stored_bytes", "nonzeros"} & layout.keys():
            layout[total] = sum(each.get(total, 0) for each in layouts)
        return layout

    def fingerprint(self) -> str:
        return digest(self.axis, *(part.fingerprint() for part in self.parts))

    def _shares(self, positions: Array) -> list[tuple[Source, Any]]:
        """The parts that these positions lie in, each with its own, counted from its start."""
        owners = np.searchsorted(self._starts, positions, "right") - 1
        return [
            (self.parts[owner], positions[owners == owner] - self._starts[owner])
            for owner in np.unique(owners)
        ]


class _MoreLines(JoinedSource):
    """The lines of one part after those of another."""

    def __init__(self, parts: list[Source], axis: int) -> None:
        super().__init__(parts, axis)
        ends = [part.bounds[1:] + start for part, start in zip(parts, self._starts, strict=False)]
        self.bounds = np.concatenate([[0], *ends])
        self._tile_type = super().tile_type
        unpacked = [part for part in parts if not part.tile_type.packed]
        # Files of dosages beside files of calls are too many lines to carry as covariates are.
        if len(unpacked) < len(parts) and all(part.resident for part in unpacked):
            self._tile_type = MixedTile if unpacked else PackedTile
            self.dtype, self.sparse = np.dtype(np.float32), False
            self.nbytes = sum(part.nbytes for part in parts if part not in unpacked)
            self.nbytes += sum(4 * part.shape[0] * part.shape[1] for part in unpacked)

    @property
    def tile_type(self) -> type[Tile]:
        return self._tile_type

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Lines]:
        for part, first, last in self._spans(start, stop):
            for lines in part.tiles(first, last, size):
                yield unwrap(in_layout(wrap(lines), self))

    def take(self, lines: Array) -> Lines:
        shares = self._shares(lines) or [(self.parts[0], lines)]
        return unwrap(Tile.stack([in_layout(wrap(part.take(own)), self) for part, own in shares]))

    def prefetch(self, start: int, stop: int) -> None:
        for part, first, last in self._spans(start, stop):
            part.prefetch(first, last)

    def _spans(self, start: int, stop: int) -> Iterator[tuple[Source, int, int]]:
        for part, offset in zip(self.parts, self._starts.tolist(), strict=False):
            first, last = max(start - offset, 0), min(stop - offset, part.shape[self.axis])
            if first < last:
                yield part, first, last


class _LongerLines(JoinedSource):
    """Each line goes through all the parts."""

    def __init__(self, parts: list[Source], axis: int) -> None:
        super().__init__(parts, axis)
        self.bounds = max(parts, key=lambda part: (not part.resident, part.nbytes)).bounds
        self.read_bytes = sum(part.read_bytes for part in parts)

    def tiles(self, start: int, stop: int, size: int) -> Iterator[Lines]:
        """Each part is read once, in tiles that are cut where those of any other part end."""
        streams = [map(wrap, part.tiles(start, stop, size)) for part in self.parts]
        rests: list[Any] = [None] * len(streams)
        while start < stop:
            tiles = [rest or next(stream) for rest, stream in zip(rests, streams, strict=True)]
            count = min(tile.shape[0] for tile in tiles)
            yield self._side_by_side([tile.view(0, count) for tile in tiles])
            rests = [t.view(count, t.shape[0]) if t.shape[0] > count else None for t in tiles]
            start += count

    def take(self, lines: Array) -> Lines:
        return self._side_by_side([wrap(part.take(lines)) for part in self.parts])

    def prefetch(self, start: int, stop: int) -> None:
        for part in self.parts:
            part.prefetch(start, stop)

    def _side_by_side(self, tiles: list[Tile]) -> Lines:
        matrices = [in_layout(tile, self).as_matrix() for tile in tiles]
        joined = hstack(matrices, "csr") if self.sparse else np.hstack(matrices)
        return unwrap(in_layout(wrap(joined), self))
