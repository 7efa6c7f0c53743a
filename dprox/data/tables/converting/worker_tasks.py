"""What a worker does in a conversion. A task that is run again writes the same bytes."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dprox.data.remote.files import File, RemoteFile, details
from dprox.data.store.chunks import BatchWriter, Position, RowBatch
from dprox.data.store.writing import NewStore
from dprox.data.tables.finding.changes import changed_file
from dprox.data.tables.rows import TableRows
from dprox.data.tables.vocabulary import TextColumn
from dprox.errors import ClusterError, InputError

_TEXT_VECTORS = {"y": "target", "folds": "folds"}


class NotShared(ClusterError):
    """A worker does not see a file or a store as the driver does."""


class FileRun(NamedTuple):
    """What one task reads: some consecutive files, or a range of the rows of one."""

    files: list[File]
    rows: range | None = None


class RunSummary(NamedTuple):
    """What the first read of a run shows."""

    schema: Any
    labels: dict[str, dict[str, None]]  # of each text vector, in the order of their first rows


@dataclass(frozen=True)
class RunReader:
    schema: Any  # without rows
    runs: list[FileRun]
    stamps: list[list[object]]  # of their files, as the driver sees them

    def inspect(self, run: int, store: NewStore | None) -> RunSummary:
        part, labels = self.part(run, store), {name: dict[str, None]() for name in _TEXT_VECTORS}
        for rows in part.read():
            part.add(rows)
            for name, role in _TEXT_VECTORS.items() if isinstance(rows, TableRows) else ():
                if isinstance(text := rows.roles.get(role), TextColumn):
                    firsts = np.sort(np.unique(text.codes, return_index=True)[1])
                    levels = (text.vocabulary.levels[code] for code in text.codes[firsts])
                    labels[name].update(dict.fromkeys(levels))
        return RunSummary(part, labels)

    def part(self, run: int, store: NewStore | None = None) -> Any:
        """The schema that reads a run, once this worker is known to see what it needs."""
        from distributed import get_worker

        files, row_range = self.runs[run]
        try:
            seen = [*map(stamp_of, files)] == self.stamps[run]
            if isinstance(first := files[0], RemoteFile):
                seen &= details(first.filesystem, first.path) is not None
            if not seen:
                raise NotShared(f"a worker does not see {first} as it is here")
            if store is not None and not store.is_ours():
                raise NotShared(f"a worker does not see {store.destination}")
        except (InputError, OSError) as error:
            raise NotShared(f"on a worker, {error}") from None
        part = self.schema.part(files)
        part.row_range = row_range
        part.threads = get_worker().state.nthreads  # The other cores are those of other workers.
        return part


@dataclass(frozen=True)
class RunEncoder:
    reader: RunReader
    plan: Any
    rows: list[int]  # of each run

    def batches(self, run: int, store: NewStore | None = None) -> Iterator[RowBatch]:
        count = 0
        for batch in map(self.plan.encode, self.reader.part(run, store).read()):
            if (count := count + batch.X.shape[0]) > self.rows[run]:
                break
            yield batch
        if count != self.rows[run]:
            raise changed_file(f"{self.reader.runs[run].files[0]} or a file after it")

    def listed(self, run: int) -> list[RowBatch]:
        return list(self.batches(run))

    def measure(self, run: int) -> tuple[int, int]:
        """The entries and the columns of a sparse X."""
        sizes = [(batch.X.nnz, batch.X.shape[1]) for batch in self.batches(run)]  # type: ignore[union-attr]
        return sum(entries for entries, _ in sizes), max((width for _, width in sizes), default=0)


@dataclass(frozen=True)
class RunWriter:
    encoder: RunEncoder
    store: NewStore
    first: RowBatch
    starts: list[Position]  # of the runs
    labels: dict[str, list[str]]
    chunk_bytes: int

    def write(self, run: int) -> dict[str, bytes]:
        """Writes the chunks that the run fills, and returns its pieces of the others."""
        with self.store.spooled_output() as spool:
            full = set()

            def on_full(chunk: Any) -> None:
                full.add(chunk)
                spool.on_full(chunk)

            output = replace(spool, on_full=on_full, start=self.starts[run], labels=self.labels)
            writer = BatchWriter(output, self.first, self.chunk_bytes)
            for batch in self.encoder.batches(run, self.store):
                writer.append(batch)
            pieces = set(spool.folder.rglob("c.*")) - full
            return {each.relative_to(spool.folder).as_posix(): each.read_bytes() for each in pieces}


def join_chunk(store: NewStore, key: str, size: int, pieces: Sequence[bytes]) -> None:
    if not store.is_ours():
        raise NotShared(f"a worker does not see {store.destination}")
    store.destination.put(key, b"".join(pieces).ljust(size, b"\0"))


def stamp_of(file: File) -> object:
    """Tells a local file from another of the same name on another machine."""
    if isinstance(file, RemoteFile):
        return None
    status = os.stat(file)
    return status.st_size, int(status.st_mtime)
