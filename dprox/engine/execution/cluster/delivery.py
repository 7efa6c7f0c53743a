"""Gets to each worker the parts of its blocks that it cannot read from a store."""

from collections.abc import Iterator
from typing import Any

import cloudpickle
import numpy as np
from dask.task_spec import TaskRef
from distributed import Client, futures_of

from dprox.data.dask.block_graphs import cut_graphs
from dprox.data.source import Dataset
from dprox.engine.execution.block_store import MATRIX, BlockStore, dask_parts
from dprox.engine.execution.blocks import expected_bytes
from dprox.engine.execution.cluster.connection import Connection
from dprox.engine.execution.cluster.pool import Member
from dprox.engine.execution.cluster.tasks import TaskBatch, pickled, release
from dprox.engine.execution.cluster.worker import visible_digest

BATCH_BYTES = 2**26  # in flight at once


class BlockDelivery:
    """Arrays in the driver's memory go out in slices; Dask arrays are computed on the workers."""

    def __init__(self, client: Client, dataset: Dataset) -> None:
        source = dataset.matrix
        self._client, self._source = client, source
        self._vectors = {} if source.transposed else dataset.vectors
        self._lazy = dask_parts(dataset)
        self._sliced = [name for name, vector in self._vectors.items() if _is_resident(vector)]
        self._sliced += [MATRIX] * source.resident
        self._graph = cut_graphs(self._lazy, source.bounds) if self._lazy else None
        self._persisted = {future.key: future for future in futures_of(list(self._lazy.values()))}
        self._holders: dict[int, Member] = {}
        self.borrows = True

    def setup(self) -> bytes:
        """All that a worker needs to open the fit; small, whatever the size of the data."""
        store = BlockStore(self._source)
        dataset = store.substituted(
            Dataset(self._source, self._vectors), {*self._lazy, *self._sliced}
        )
        return bytes(cloudpickle.dumps((dataset, store, visible_digest(dataset))))

    def persisted_on(self, members: list[Member], connection: Connection) -> dict[int, Member]:
        """For blocks that are made from persisted chunks, the member that has the first of them."""
        if self._graph is None or not self._persisted:
            return {}
        by_address = {member.address: member for member in members}
        holders = connection.holders(list(self._persisted.values()))
        return {
            block: by_address[address]
            for block, block_graph in enumerate(self._graph.block_graphs)
            for key in block_graph.main_inputs(MATRIX)[:1]
            for address in holders.get(key, ())
            if address in by_address
        }

    def withdraw(self, blocks: list[int]) -> None:
        for block in blocks:
            self._holders.pop(block, None)

    def deliver(self, shares: dict[Member, list[int]], connection: Connection, memory: int) -> None:
        """Hand each member the blocks of its share that it lacks."""
        if not (self._lazy or self._sliced):
            return
        lacking = [
            (block, member)
            for member, blocks in shares.items()
            for block in blocks
            if self._holders.get(block) is not member
        ]
        for group in self._groups(lacking, min(BATCH_BYTES, memory // 8)):
            self._send(group, connection)
            self._holders |= {block: member for block, member in group if not self._inputs(block)}
        self._compute([pair for pair in lacking if self._inputs(pair[0])], connection)

    def _groups(
        self, lacking: list[tuple[int, Member]], limit: int
    ) -> Iterator[list[tuple[int, Member]]]:
        group: list[tuple[int, Member]] = []
        nbytes = 0
        for block, member in lacking:
            if group and nbytes + self._sent_bytes(block) > limit:
                yield group
                group, nbytes = [], 0
            group.append((block, member))
            nbytes += self._sent_bytes(block)
        if group:
            yield group

    def _send(self, group: list[tuple[int, Member]], connection: Connection) -> None:
        contents: dict[Member, list[Any]] = {}
        for block, member in group:
            block_graph = self._graph.block_graphs[block] if self._graph else None
            contents.setdefault(member, []).append((block, self._slices(block), block_graph))
        sent = {one: connection.send(pickled(contents[one]), one.address) for one in contents}
        batch = TaskBatch(self._client)
        tasks = [batch.add(one.address, "receive", one.ref, sent[one]) for one in sent]
        futures = batch.submit(tasks)
        try:
            connection.gather(futures)
        finally:
            release(futures)

    def _compute(self, blocks: list[tuple[int, Member]], connection: Connection) -> None:
        """Compute the blocks that need the scheduler, all in one graph so that they share work."""
        if self._graph is None or not blocks:
            return
        local = (
            self.persisted_on([member for _, member in blocks], connection) if self.borrows else {}
        )
        batch = TaskBatch(self._client, self._graph.shared)
        tasks = [
            batch.add(one.address, "compute", one.ref, at, local.get(at) is one, *self._inputs(at))
            for at, one in blocks
        ]
        futures = batch.submit(tasks)
        try:
            connection.gather(futures)
            self._holders |= dict(blocks)
        finally:
            for (block, member), future in zip(blocks, futures, strict=True):
                if future.status == "finished":
                    self._holders[block] = member
            release(futures)

    def _inputs(self, block: int) -> list[TaskRef]:
        return list(map(TaskRef, self._graph.block_graphs[block].inputs)) if self._graph else []

    def _slices(self, block: int) -> dict[str, Any]:
        start, stop = self._source.bounds[block : block + 2].tolist()
        return {
            name: self._source.take(np.arange(start, stop))
            if name == MATRIX
            else self._vectors[name][start:stop]
            for name in self._sliced
        }

    def _sent_bytes(self, block: int) -> int:
        lines = int(self._source.bounds[block + 1] - self._source.bounds[block])
        in_graph = self._graph.block_graphs[block].data_bytes if self._graph else 0
        in_matrix = expected_bytes(self._source, lines) if self._source.resident else 0
        return in_graph + in_matrix + 8 * lines * len(self._sliced)


def _is_resident(vector: Any) -> bool:
    return isinstance(vector, np.ndarray) or getattr(vector, "resident", False)
