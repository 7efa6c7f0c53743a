"""Converting files on the workers of a cluster, to the very store that one process would write.

The files are cut into runs. A first read of each gives its rows, levels and types. From them the
driver knows the encoding, and where each run starts. In a second read each task writes the chunks
that it fills, and other tasks join the pieces of those that span runs. Dask repeats lost tasks.
"""

import logging
import os
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import accumulate, chain, pairwise
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from scipy import sparse

from dprox.data.dask.client import active_client
from dprox.data.layout import spans
from dprox.data.remote.files import File, RemoteFile
from dprox.data.store.chunks import (
    CHUNK_BYTES,
    ArrayWriter,
    BatchWriter,
    Output,
    Position,
    RowBatch,
)
from dprox.data.store.writing import NewStore, new_store, write_store
from dprox.data.tables.converting.in_process import Schema, encode_all, finish_schema
from dprox.data.tables.converting.schema import TableSchema
from dprox.data.tables.converting.worker_tasks import (
    FileRun,
    NotShared,
    RunEncoder,
    RunReader,
    RunWriter,
    join_chunk,
    stamp_of,
)
from dprox.data.tables.finding.changes import Snapshot
from dprox.data.tables.readers.base import Table
from dprox.errors import ClusterError

logger = logging.getLogger(__name__)

RUN_BYTES = 256 * 2**20  # of files, which a lost task has to read again
_RUNS_PER_THREAD = 2


def convert_to_store(schema: Schema, location: str | os.PathLike[str]) -> Any:
    """On the workers of the active cluster if they can, and otherwise in this process."""
    if _client_for(schema) is not None:
        with falling_back(), new_store(location) as store:
            ClusterConversion(_client_for(schema), schema, store).write(store)
            return store.destination.location
    return encode_all(schema, partial(write_store, location))


def read_on_workers(schema: Schema) -> "ClusterConversion | None":
    """None if these tables are not for workers."""
    client = _client_for(schema)
    return None if client is None else ClusterConversion(client, schema)


@contextmanager
def falling_back() -> Iterator[None]:
    try:
        yield
    except NotShared as reason:
        logger.warning("Converting in this process, since %s.", str(reason).rstrip("."))


def workers_see(path: Path) -> bool:
    """True without a cluster. One that has no workers yet may start them anywhere."""
    if (client := active_client()) is None:
        return True
    answers = client.run(os.path.exists, str(path), on_error="return").values()
    return bool(answers) and all(answer is True for answer in answers)


def _client_for(schema: Schema) -> Any:
    """Frames are in this process, and one task would be no quicker than this process."""
    client, sources = active_client(), schema.sources
    if client is None or any(isinstance(source, Table) for source in sources):
        return None
    return client if len(sources) > 1 or len(_runs(schema, sources, 2)) > 1 else None


class ClusterConversion:
    """The result of the first read. `schema` has all the rows added, and the given one has none."""

    def __init__(self, client: Any, schema: Any, store: NewStore | None = None) -> None:
        self._client, self._threads = client, max(sum(client.nthreads().values()), 1)
        files = [each.absolute() if isinstance(each, Path) else each for each in schema.sources]
        self._snapshot = Snapshot(files)
        runs = _runs(schema, files, _RUNS_PER_THREAD * self._threads)
        stamps = [[*map(stamp_of, run.files)] for run in runs]
        self.schema, rows = schema.part(files), []
        labels: dict[str, dict[str, None]] = defaultdict(dict)
        reader = _delayed(RunReader(schema.part([]), runs, stamps))
        for found in self._results([reader.inspect(at, store) for at in range(len(runs))]):
            self.schema.merge(found.schema)
            rows.append(found.schema.rows)
            for name, seen in found.labels.items():
                labels[name] |= seen
            logger.info("Converting: read %s rows", f"{self.schema.rows:,}")
        finish_schema(self.schema)
        self.plan, self._labels = self.schema.plan(), {k: list(v) for k, v in labels.items()}
        self._encoder = RunEncoder(RunReader(self.schema.part([]), runs, stamps), self.plan, rows)
        self._filled = [run for run, count in enumerate(rows) if count]

    @property
    def nbytes(self) -> int:
        """Of the encoded table, if all rows are like the first ones."""
        return int(self._first.nbytes * self.schema.rows // self._first.X.shape[0])

    def batches(self, room: int) -> Iterator[RowBatch]:
        """The encoded rows. Workers encode them, if each can hold a run in that much `room`."""
        if self.nbytes * max(self._encoder.rows) // self.schema.rows > room:
            yield from map(self.plan.encode, self.schema.part(self.schema.sources).read())
        else:
            tasks = [*map(_delayed(self._encoder).listed, self._filled)]
            yield from chain.from_iterable(self._results(tasks, self._threads + 1))
        self._snapshot.check()

    def write_new(self, path: Path) -> None:
        with new_store(path) as store:
            self.write(store)

    def write(self, store: NewStore) -> None:
        first = RowBatch._make(None if part is None else part[:1] for part in self._first)
        entries, columns = self._measure() if sparse.issparse(first.X) else (None, None)
        rows = self._encoder.rows
        totals = (accumulate(each, initial=0) for each in (rows, entries or [0] * len(rows)))
        starts = [*map(Position, *totals)]
        with TemporaryDirectory(prefix="dprox-") as folder:
            at_end = Output(Path(folder), start=starts[-1], labels=self._labels)
            layout = BatchWriter(at_end, first, CHUNK_BYTES)
        if columns is not None:
            layout.matrix.columns = columns  # type: ignore[misc]
        store.make_folders(layout)
        writing = _delayed(
            RunWriter(self._encoder, store, first, starts, self._labels, CHUNK_BYTES)
        )
        written = {run: writing.write(run) for run in self._filled}
        # Only the lengths are results: the pieces are freed as they are joined.
        tasks = [_delayed(len)(pieces) for pieces in written.values()]
        for array in layout.arrays:
            for key, runs in _shared_chunks(array, starts).items():
                pieces = [written[run][key] for run in runs]
                tasks.append(
                    _delayed(join_chunk)(writing.store, key, array.stored_chunk_bytes, pieces)
                )
        for done, _ in enumerate(self._results(tasks), 1):
            logger.info("Converting: wrote %d%%", 100 * done // len(tasks))
        self._snapshot.check()
        store.commit(layout, self.plan.feature_names, self.plan.encoding)

    @cached_property
    def _first(self) -> RowBatch:
        """A file at a time, so that none is downloaded ahead."""
        parts = (self.schema.part([file]) for file in self.schema.sources)
        batches = (self.plan.encode(rows) for part in parts for rows in part.read())
        return next(batch for batch in batches if batch.X.shape[0])

    def _measure(self) -> tuple[list[int], int]:
        """Where a run of a sparse X starts is known only from a read with the final encoding."""
        encoder, runs = _delayed(self._encoder), range(len(self._encoder.rows))
        entries, columns = zip(*self._results([*map(encoder.measure, runs)]), strict=True)
        return list(entries), max(columns)

    def _results(self, tasks: list[Any], at_once: int | None = None) -> Iterator[Any]:
        """In order, so that the error which is raised does not depend on timing."""
        from distributed import KilledWorker

        futures, step = deque[Any](), at_once or len(tasks)
        try:
            for start in range(0, len(tasks) + step, step):
                futures += self._client.compute(tasks[start : start + step])
                while len(futures) > (step if start + step < len(tasks) else 0):
                    yield futures[0].result()
                    futures.popleft()
        except KilledWorker as error:
            raise ClusterError(
                "Several workers died while they converted the same files. "
                "If they ran out of memory, give them more, or fewer threads."
            ) from error
        finally:
            self._client.cancel(list(futures))


def _delayed(value: Any) -> Any:
    """A value that is sent to each worker once. Calls of it, or of its methods, are tasks."""
    import dask

    return dask.delayed(value, traverse=False)


def _runs(schema: Schema, files: Sequence[Any], count: int) -> list[FileRun]:
    """About `count` runs of equal size, or more if they would be large."""
    sizes = [
        (f.size or RUN_BYTES) if isinstance(f, RemoteFile) else f.stat().st_size for f in files
    ]
    step = min(-(-sum(sizes) // count), RUN_BYTES)
    runs: list[FileRun] = []
    start, last = 0, None
    for file, size in zip(files, sizes, strict=True):
        if ranges := _row_ranges(schema, file, step / size) if size > RUN_BYTES else []:
            runs += [FileRun([file], rows) for rows in ranges]
        elif start // step == last:
            runs[-1].files.append(file)
        else:
            runs.append(FileRun([file]))
        start, last = start + size, None if ranges else start // step
    return runs


def _row_ranges(schema: Schema, file: File, share: float) -> list[range]:
    """Of a Parquet file, each with about this share. A remote one would be downloaded for each."""
    from dprox.data.tables.readers.parquet import divisible_rows

    if not (isinstance(schema, TableSchema) and isinstance(file, Path)):
        return []
    rows, segment = divisible_rows(file), schema.segment_rows
    return [range(*span) for span in spans(0, rows, segment * ceil(share * rows / segment) or 1)]


def _shared_chunks(array: ArrayWriter, starts: list[Position]) -> dict[str, list[int]]:
    """The chunks that no one run fills, each with the runs that have a piece of it."""
    chunks, size = defaultdict(list), array.chunk_rows
    for run, (start, stop) in enumerate(pairwise(map(array.length, starts))):
        for top in {start - start % size, stop - 1 - (stop - 1) % size} if start < stop else ():
            if top < start or top + size > stop:
                chunks[array.key(top)].append(run)
    return chunks
