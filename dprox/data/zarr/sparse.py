"""Sparse matrices in Zarr."""

from typing import Any

from dprox.data.matrices.stored_sparse import StoredSparseSource, member_nodes
from dprox.data.zarr.nodes import node_name
from dprox.data.zarr.stored import StoredArray, describe_together


class SparseZarrSource(StoredSparseSource):
    """If the group is `complete`, dprox wrote it: no chunk is absent and no entry repeats."""

    def __init__(self, group: Any, complete: bool) -> None:
        name = node_name(group)
        members = [StoredArray(node, complete) for node in member_nodes(group, name)]
        super().__init__(group.attrs, members, name, complete)
        self.resident, self.remote = self._data.resident, self._data.remote

    def prefetch(self, start: int, stop: int) -> None:
        if self._indptr.local is not None:
            ends = (int(self._indptr[line : line + 1][0]) for line in (start, stop))
            entries = (slice(*ends),)
            self._data.prefetch(entries)
            self._indices.prefetch(entries)

    def describe(self) -> dict[str, Any]:
        return {**describe_together(self._members, self._name), **super().describe()}

    @staticmethod
    def _granule_of(member: StoredArray) -> int:
        direct = member.local is not None and member.local.codec is None
        return 1 if direct else int(member.chunks[0])
