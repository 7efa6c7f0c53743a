"""Conversion on a cluster gives what one process gives."""

import os
from functools import partial

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from remote_checks import files_of, write_parts
from source_checks import read_all

import dprox
from dprox.data.store.writing import write_store
from dprox.data.tables.converting import datasets, on_workers
from dprox.data.tables.readers import base
from dprox.errors import InputError


@pytest.fixture
def here(monkeypatch):
    """Calls a function as if there were no cluster. Other calls must not convert here."""

    def call(function, *arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(on_workers, "active_client", lambda: None)
            return function(*arguments, **options)

    monkeypatch.setattr(on_workers, "CHUNK_BYTES", 800)
    monkeypatch.setattr(on_workers, "write_store", partial(write_store, chunk_bytes=800))
    return call


@pytest.mark.parametrize(
    "options",
    [
        {"missing": "mean"},
        {"missing": "drop", "folds": "town", "groups": "site", "weight": "b"},
        {"missing": "drop", "interact": ["a:town"], "min_count": 2},
    ],
    ids=["coded", "dense", "sparse"],
)
def test_the_store_is_the_same_byte_for_byte(client, here, tmp_path, caplog, options):
    parts = write_parts(tmp_path / "parts")
    expected = files_of(here(dprox.convert, parts, tmp_path / "here", "y", **options))
    with caplog.at_level("INFO", "dprox"):
        assert files_of(dprox.convert(parts, tmp_path / "there", "y", **options)) == expected
    assert "wrote 100%" in caplog.text


@pytest.fixture
def large_parquet(client, tmp_path, monkeypatch):
    """Writes a file that is divided at multiples of 1,024 rows, which lie within its row groups."""

    def set_batch_cells(count):
        from dprox.data.tables.readers import base

        base.BATCH_CELLS = count

    def write(**columns):
        pq.write_table(pa.table(columns), tmp_path / "one.parquet", row_group_size=700)
        return tmp_path / "one.parquet"

    usual = base.BATCH_CELLS
    monkeypatch.setattr(base, "BATCH_CELLS", 1)
    monkeypatch.setattr(on_workers, "RUN_BYTES", 10_000)
    client.run(set_batch_cells, 1)
    yield write
    client.run(set_batch_cells, usual)


@pytest.mark.parametrize("name", ["b", "file_row_number"])
def test_a_large_parquet_file_is_divided_among_workers(large_parquet, here, tmp_path, caplog, name):
    a, b, y = np.random.default_rng(0).normal(size=(3, 2500))
    file = large_parquet(a=np.where(a > 2, np.nan, a), y=y, **{name: b.round().astype(np.int8)})
    expected = files_of(here(dprox.convert, file, tmp_path / "here", "y", missing="mean"))
    with caplog.at_level("INFO", "dprox"):
        assert files_of(dprox.convert(file, tmp_path / "there", "y", missing="mean")) == expected
    assert ("wrote 100%" in caplog.text) == (name == "b")


def test_a_fault_in_a_divided_file_has_its_own_row_number(large_parquet, tmp_path):
    a = [str(value) for value in np.random.default_rng(0).normal(size=2500)]
    a[2222] = "oops"
    with pytest.raises(InputError, match="data row 2223, column 'a': 'oops' is not"):
        dprox.convert(large_parquet(a=a, y=np.ones(2500)), tmp_path / "s", "y")


def test_libsvm_files_are_as_wide_as_the_widest(client, here, tmp_path):
    for part, line in enumerate(["1 1:1 2:2\n", "0 0:0.1 9:3\n", "1\n"]):
        (tmp_path / f"{part}.svm").write_text(line * 20)
    expected = files_of(here(dprox.convert, tmp_path / "*.svm", tmp_path / "here"))
    assert files_of(dprox.convert(tmp_path / "*.svm", tmp_path / "there")) == expected


def test_the_problems_of_all_files_are_named_as_they_are_here(client, here, tmp_path):
    for part, row in enumerate(["1,2,3", "x,2,3", "y,,3", "1,2"]):
        (tmp_path / f"{part}.csv").write_text(f"a,b,y\n1,2,3\n4,5,6\n{row}\n")
    convert = partial(dprox.convert, tmp_path / "*.csv", tmp_path / "s", "y")
    with pytest.raises(InputError, match="3 problems") as expected:
        here(convert)
    with pytest.raises(InputError) as found:
        convert()
    assert str(found.value) == str(expected.value)
    assert not (tmp_path / "s").exists()


def test_a_file_that_changes_after_the_first_read_is_refused(client, tmp_path, monkeypatch):
    def change(schema):
        status = (file := tmp_path / "1.csv").stat()
        file.write_text("a,y\n0.1,1\n")
        os.utime(file, ns=(0, status.st_mtime_ns ^ 1))  # within the same second

    for part in range(2):
        (tmp_path / f"{part}.csv").write_text("a,y\n0.5,1\n")
    monkeypatch.setattr(on_workers, "finish_schema", change)
    with pytest.raises(InputError, match=r"1\.csv changed while it was read"):
        dprox.convert(tmp_path / "*.csv", tmp_path / "s", "y")
    assert not (tmp_path / "s").exists()


def test_duckdb_takes_no_more_threads_than_its_worker_has(client, tmp_path):
    def forget_pools():
        from dprox.data.tables.readers.duck import database

        database.cache_clear()

    def pools():
        from dprox.data.tables.readers.duck import database

        database(1)
        return database.cache_info().currsize

    assert set(client.nthreads().values()) == {1}
    client.run(forget_pools)
    dprox.convert(write_parts(tmp_path / "parts"), tmp_path / "s", "y", missing="drop")
    assert set(client.run(pools).values()) == {1}


def test_what_workers_cannot_see_is_converted_here(client, here, tmp_path, caplog):
    parts = write_parts(tmp_path / "parts")
    expected = files_of(here(dprox.convert, parts, tmp_path / "here", "y", missing="drop"))
    assert files_of(dprox.convert(parts, "memory://unseen", "y", missing="drop")) == expected
    assert "a worker does not see memory://unseen" in caplog.text
    fsspec.filesystem("memory").rm("/unseen", recursive=True)


def test_a_worker_that_is_killed_while_it_writes_does_no_harm(client, here, tmp_path):
    def die_in_a_write(marker):
        from dprox.atomic import staged
        from dprox.data.store.destinations import LocalFolder

        def put(self, key, content, whole=LocalFolder.put):
            LocalFolder.put = whole
            try:
                open(marker, "x").close()
            except FileExistsError:
                return whole(self, key, content)
            with staged(self.root / key) as unfinished:
                unfinished.write_bytes(content[:5])
                os.kill(os.getpid(), 9)

        LocalFolder.put = put

    parts = write_parts(tmp_path / "parts")
    expected = files_of(here(dprox.convert, parts, tmp_path / "here", "y", missing="mean"))
    client.run(die_in_a_write, tmp_path / "died")
    assert files_of(dprox.convert(parts, tmp_path / "there", "y", missing="mean")) == expected
    assert (tmp_path / "died").exists()
    client.wait_for_workers(2)


@pytest.mark.parametrize("share", [4, 2**18, 2**60], ids=["held", "stored", "stored-large-runs"])
@pytest.mark.parametrize("shared_disk", [True, False])
def test_a_fit_needs_no_shared_disk(client, here, tmp_path, monkeypatch, share, shared_disk):
    parts, weights = write_parts(tmp_path / "parts"), np.arange(1.0, 199)
    options = {"target": "b", "weight": weights, "missing": "drop", "memory": 2**29}
    expected = here(dprox.open_dataset, parts, **options)
    monkeypatch.setattr(datasets, "_HELD_SHARE", share)
    if not shared_disk:
        monkeypatch.setattr(datasets, "workers_see", lambda path: False)
    dataset = dprox.open_dataset(parts, **options)
    np.testing.assert_array_equal(read_all(dataset.matrix), read_all(expected.matrix))
    np.testing.assert_array_equal(dataset.vectors["weight"], expected.vectors["weight"])
    assert dataset.encoding == expected.encoding
    assert dataset.matrix.resident == (share == 4 or not shared_disk)
    if share == 2**18:
        fits = (dprox.Lasso(0.05, tol=1e-12).fit(each) for each in (dataset, expected))
        np.testing.assert_allclose(*(fit.coef_ for fit in fits), atol=1e-5)
