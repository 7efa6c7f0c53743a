"""Tables in Zarr: a group of level `codes` and, if there are numeric columns, `numbers`."""

from typing import Any

import numpy as np

from dprox.data.layout import digest
from dprox.data.matrices.coded import CODED_LAYOUT, CodedMatrix
from dprox.data.matrices.coded_source import CodedRows, check_codes
from dprox.data.remote.urls import concurrently
from dprox.data.zarr.nodes import node_name
from dprox.data.zarr.stored import StoredArray, describe_together
from dprox.errors import InputError


def is_coded_group(node: Any) -> bool:
    return bool(node.attrs.get("encoding-type") == CODED_LAYOUT)


class CodedZarrSource(CodedRows):
    def __init__(self, group: Any, complete: bool) -> None:
        self._name = node_name(group)
        (rows, columns), sizes = group.attrs["shape"], tuple(group.attrs["sizes"])
        widths = {"codes": len(sizes), "numbers": columns - sum(sizes)}
        self._members = [self._open(group, n, (rows, w), complete) for n, w in widths.items() if w]
        self.resident, self.remote = self._members[0].resident, self._members[0].remote
        codes, *numbers = (np.empty((0, each.shape[1]), each.dtype) for each in self._members)
        first = CodedMatrix(numbers[0] if numbers else np.empty((0, 0), np.int8), codes, sizes)
        direct = all(each.local is not None and each.local.codec is None for each in self._members)
        granule = 1 if direct else min(max(each.chunks[0] for each in self._members), rows)
        super().__init__(rows, first, granule)
        row_bytes = sum(each.shape[1] * each.dtype.itemsize for each in self._members)
        self.read_bytes = 4 * granule * row_bytes

    def read(self, start: int, stop: int) -> CodedMatrix:
        read_all = concurrently if self.remote else map
        codes, *numbers = read_all(lambda member: member[start:stop], self._members)
        none = np.empty((stop - start, 0), np.int8)
        rows = CodedMatrix(numbers[0] if numbers else none, codes, self._sizes)
        check_codes(rows, self._name)
        return rows

    def prefetch(self, start: int, stop: int) -> None:
        for member in self._members:
            member.prefetch((slice(start, stop),))

    def describe(self) -> dict[str, Any]:
        return {**describe_together(self._members[::-1], self._name), **super().describe()}

    def fingerprint(self) -> str:
        return digest(self.shape, self._sizes, [member.fingerprint() for member in self._members])

    def _open(self, group: Any, name: str, shape: tuple[int, int], complete: bool) -> StoredArray:
        if name not in group or getattr(group[name], "shape", None) != shape:
            raise InputError(f"{self._name} is damaged: it has no `{name}` of shape {shape}")
        return StoredArray(group[name], complete, raw=True)
