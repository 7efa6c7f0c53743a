"""Tables and stores by URL: over HTTP on loopback, and in fsspec's memory."""

import asyncio
import gc
import gzip
import http.server
import json
import os
import tempfile
import threading
import time
import traceback
from collections import Counter
from functools import partial

import fsspec
import numpy as np
import pandas as pd
import pytest
from remote_checks import files_of, write_parts
from scipy import sparse
from source_checks import read_all

import dprox
from dprox.cli import main
from dprox.data.opening import open_dataset, open_matrix
from dprox.data.remote import files, retrying
from dprox.data.remote.urls import redact
from dprox.data.store import write_store
from dprox.data.store.writing import NewStore, new_store
from dprox.data.tables.converting.schema import TableSchema
from dprox.data.tables.finding.local import find_files
from dprox.data.zarr.nodes import _RetryingStore
from dprox.errors import InputError

X = np.random.default_rng(0).normal(size=(40, 3))
CSV = "a,b,y\n" + "".join(",".join(map(str, row)) + "\n" for row in X)


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_head(self):
        if self.command == "GET" and "Range" not in self.headers:
            self.server.downloads[self.path] += 1
        faults = self.server.faults.get(self.path.partition("?")[0])
        if not faults or (self.command == "HEAD" and faults[-1] == "cut"):
            return super().send_head()
        if (fault := faults.pop()) != "cut":
            return self.send_error(fault)
        with super().send_head() as body:
            self.wfile.write(body.read(1))


@pytest.fixture
def web(tmp_path, monkeypatch):
    monkeypatch.setattr(retrying, "PAUSES", (0, 0, 0))
    handler = partial(Handler, directory=tmp_path)
    monkeypatch.setattr(http.server.ThreadingHTTPServer, "request_queue_size", 64)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.faults, server.url = {}, f"http://127.0.0.1:{server.server_port}"
        server.downloads = Counter()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def memory():
    filesystem = fsspec.filesystem("memory")
    filesystem.mkdir("/bucket")
    yield filesystem
    filesystem.rm("/bucket", recursive=True)


@pytest.mark.parametrize("pattern", ["", "/", "/*/part-*.parquet", "/**/*.parquet", "/site=[ab]"])
def test_a_url_converts_to_the_same_store_as_a_path(tmp_path, web, memory, pattern):
    parts = write_parts(tmp_path / "parts")
    (parts / "_temporary").mkdir()
    (parts / "_temporary" / "part-9.parquet").write_text("unfinished")
    memory.put(str(parts), "/bucket/parts", recursive=True)
    expected = files_of(dprox.convert(parts, tmp_path / "local", "y", missing="mean"))
    for at, root in enumerate([web.url, "memory://bucket"]):
        store = dprox.convert(
            f"{root}/parts{pattern}", f"memory://bucket/{at}", "y", missing="mean"
        )
        assert files_of(store) == expected


def test_fit_and_predict_download_each_file_once(tmp_path, web, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t").mkdir()
    for part in range(4):
        (tmp_path / "t" / f"{part}.csv").write_text(CSV + CSV.partition("\n")[2] * 2)
    url = f"{web.url}/t/*.csv"
    for command in (
        ["fit", url, "--target", "y", "--alpha", "0.1", "--out", "model.npz"],
        ["predict", "model.npz", url, "--out", "scores.csv"],
    ):
        web.downloads.clear()
        assert main(command) == 0
        assert [web.downloads[f"/t/{part}.csv"] for part in range(4)] == [1] * 4
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 1 + 4 * 120


def test_copies_are_few_and_do_not_last(tmp_path, memory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(files, "AHEAD_FILES", 2)
    memory.pipe({f"/bucket/{i}.csv.gz": gzip.compress(CSV.encode()) for i in range(9)})
    found = find_files("memory://bucket")
    assert max(len(list(tmp_path.iterdir())) for _ in files.fetched_ahead(found)) <= 4
    assert open_dataset(found, "y").matrix.shape == (360, 2)
    del found
    gc.collect()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "content"),
    [("part-{}.csv", "a,unfilled,y\n" + "1,,2\n" * 2000), ("part-{}", "1 1:2\n" * 2000)],
    ids=["empty-column", "libsvm"],
)
def test_files_that_are_read_for_their_kind_are_not_kept(
    tmp_path, memory, monkeypatch, name, content
):
    def counting(file, local, download=files.RemoteFile._download):
        copies.append(len(list(tmp_path.iterdir())))
        download(file, local)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(files, "AHEAD_FILES", 1)
    monkeypatch.setattr(files.RemoteFile, "_download", counting)
    memory.pipe({f"/bucket/{name.format(i)}": content.encode() for i in range(12)})
    copies, target = [], "y" if "csv" in name else None
    assert open_dataset("memory://bucket/part-*", target).matrix.shape == (24000, 1)
    assert max(copies) <= 6


@pytest.mark.parametrize("by_url", [False, True])
def test_a_file_that_changes_between_two_reads_is_refused(tmp_path, web, monkeypatch, by_url):
    def change(schema, check=TableSchema.check):
        check(schema)
        changing.write_text("a,y\n0.1,1\n")  # of the same size, and rounded by a type for 0.5
        os.utime(changing, (0, 0))

    (tmp_path / "t").mkdir()
    (tmp_path / "t" / "0.csv").write_text("a,y\n1,1\n")
    (changing := tmp_path / "t" / "1.csv").write_text("a,y\n0.5,1\n")
    monkeypatch.setattr(TableSchema, "check", change)
    with pytest.raises(InputError, match=r"1\.csv changed while it was read"):
        dprox.convert(f"{web.url if by_url else tmp_path}/t", tmp_path / "s", "y")
    assert not (tmp_path / "s").exists()


def test_a_first_part_without_rows_is_passed_over(tmp_path):
    frame = pd.DataFrame({"a": [1.5, 2.5], "zip": ["01", "02"], "y": [1.0, 2.0]})
    frame[:0].to_parquet(tmp_path / "0.parquet")
    frame.to_parquet(tmp_path / "1.parquet")
    whole, parts = (open_dataset(tmp_path / name, "y") for name in ("1.parquet", ""))
    assert parts.encoding == whole.encoding


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_block_of_small_chunks_takes_few_round_trips(memory, monkeypatch, layout):
    async def get(*arguments, get=_RetryingStore.get):
        counts["round trips"] += not counts["waiting"]
        counts.update(["waiting", "requests"])
        await asyncio.sleep(0.1)
        counts["waiting"] -= 1
        return await get(*arguments)

    monkeypatch.setattr("dprox.data.matrices.slabs._SLAB_BYTES", 1)
    chunk_bytes = 120 if layout is np.asarray else 16 * 120
    source = open_matrix(write_store("memory://bucket/s", [(layout(X),)], chunk_bytes=chunk_bytes))
    monkeypatch.setattr(_RetryingStore, "get", get)
    counts = Counter()
    (block,) = source.tiles(0, len(X), len(X))
    np.testing.assert_array_equal(sparse.csr_array(block).toarray(), X)
    assert counts["requests"] >= 8
    assert counts["round trips"] <= (1 if layout is np.asarray else 2)


@pytest.mark.parametrize("faults", [[429, 503], ["cut"], [500, "cut", 502]])
def test_busy_and_cut_off_replies_are_retried(tmp_path, web, faults):
    write_store(tmp_path / "s", [(X, X[:, 0])], chunk_bytes=240)
    for part in "ab":
        (tmp_path / "t" / part).mkdir(parents=True)
        (tmp_path / "t" / part / "0.csv").write_text(CSV)
    paths = ["/s/zarr.json", "/s/X/zarr.json", "/s/X/c.1.0", "/t/b/", "/t/a/0.csv"]
    web.faults = {path: list(faults) for path in paths}
    np.testing.assert_array_equal(read_all(open_matrix(f"{web.url}/s")), X)
    table = open_dataset(f"{web.url}/t", "y").matrix
    np.testing.assert_array_equal(read_all(table), np.vstack([X[:, :2]] * 2))
    assert not any(web.faults.values())


@pytest.mark.parametrize(("status", "attempts"), [(503, 4), (403, 1)])
def test_a_lasting_failure_is_not_called_damage(tmp_path, web, status, attempts):
    write_store(tmp_path / "s", [(X, X[:, 0])], chunk_bytes=240)
    web.faults = {"/s/X/c.1.0": [status] * 9}
    with pytest.raises(InputError, match=f"^cannot read .*/s/X/c.1.0: .* answered {status}"):
        read_all(open_matrix(f"{web.url}/s"))
    assert len(web.faults["/s/X/c.1.0"]) == 9 - attempts


def test_a_folder_that_cannot_be_listed_is_not_left_out(tmp_path, web):
    write_parts(tmp_path / "parts")
    web.faults = {"/parts/site=b/": [503] * 4}
    with pytest.raises(InputError, match=r"cannot list .*site.*503"):
        find_files(f"{web.url}/parts")


@pytest.mark.parametrize("source", ["", "/day=1", "/day=1/0.csv"])
@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/v1.metadata.json"])
def test_a_table_with_a_log_is_refused(memory, source, log):
    memory.pipe({"/bucket/t/day=1/0.csv": CSV.encode(), f"/bucket/t/{log}": b"{}"})
    with pytest.raises(InputError, match=r"bucket/t is .* table, which is not supported"):
        find_files(f"memory://bucket/t{source}")


def test_info_describes_a_store_at_a_url(tmp_path, web, capsys):
    write_store(tmp_path / "s", [(X, X[:, 0])], chunk_bytes=240)
    (tmp_path / "s" / "X" / "c.2.0").unlink()
    assert main(["info", f"{web.url.replace('//', '//me:secret@')}/s", "--json"]) == 0
    layout = json.loads(capsys.readouterr().out)["layout"]
    assert (layout["stored_bytes"], layout["absent_chunks"]) == (720, 1)
    assert layout["location"] == f"{web.url}/s/X"


def test_credentials_reach_no_message_store_or_model(tmp_path, web, capsys):
    (tmp_path / "good.csv").write_text(CSV)
    (tmp_path / "bad.csv").write_text(CSV + "1,two,3\n")
    (tmp_path / "bad.parquet").write_text("not Parquet")
    web.faults = {"/busy.csv": [503] * 99, "/busy.zarr/zarr.json": [503] * 99}
    root = web.url.replace("//", "//me:secret@")
    names = [
        "bad.csv?sig=secret",
        "bad.parquet",
        "busy.csv?sig=secret",
        "no.csv",
        "busy.zarr",
        "no",
    ]
    for name in names:
        with pytest.raises(InputError, match=f"{web.url}/{name.partition('?')[0]}") as caught:
            open_dataset(f"{root}/{name}", "y")
        assert "secret" not in "".join(traceback.format_exception(caught.value))
    good, out = f"{root}/good.csv?sig=secret", tmp_path / "model.npz"
    assert b"secret" not in b"".join(files_of(dprox.convert(good, tmp_path / "s", "y")).values())
    assert main(["fit", good, "--target", "y", "--alpha", "0.1", "--out", str(out)]) == 0
    assert main(["info", good]) == 1
    assert "secret" not in "".join(capsys.readouterr())
    assert not any(b"secret" in member.tobytes() for member in np.load(out).values())


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://key:se/cr@et@bucket/a: no", "s3://bucket/a: no"),
        ("at https://token@host/a.csv?sig=1&b=2, row 3", "at https://host/a.csv, row 3"),
        ("http://host:80/by@me/a.csv", "http://host:80/by@me/a.csv"),
        ("s3://bucket/me@x/part-?.csv", "s3://bucket/me@x/part-?.csv"),
    ],
)
def test_only_credentials_are_redacted(text, shown):
    assert redact(text) == shown


def test_a_remote_store_is_refused_until_it_is_complete(memory):
    def batches():
        yield X, X[:, 0]
        with pytest.raises(InputError, match="interrupted"):
            open_dataset("memory://bucket/s")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_store("memory://bucket/s", batches(), chunk_bytes=240)
    assert not memory.exists("/bucket/s")


def test_no_member_can_be_opened_before_its_chunks_are_there(memory, monkeypatch):
    def put(store, key, content, put=NewStore.put):
        if not key.endswith(".json"):
            time.sleep(0.05)
        put(store, key, content)
        written.append(key.endswith(".json"))

    written = []
    monkeypatch.setattr(NewStore, "put", put)
    write_store("memory://bucket/s", [(X, X[:, 0])], chunk_bytes=480)
    assert written == sorted(written)


@pytest.mark.parametrize("url", ["memory://bucket//s", "memory://bucket/s?versionId=1"])
def test_a_store_whose_keys_would_get_lost_is_refused(memory, url):
    with pytest.raises(InputError, match="cannot hold"):
        write_store(url, [(X,)])
    assert not memory.find("/bucket")


def test_a_store_that_cannot_be_removed_is_reported(memory, monkeypatch, caplog):
    def refuse(*_):
        raise PermissionError("denied")

    monkeypatch.setattr(type(memory), "rm_file", refuse)
    with pytest.raises(KeyboardInterrupt), new_store("memory://bucket/s"):
        raise KeyboardInterrupt
    monkeypatch.undo()
    assert "An unfinished store is left at memory://bucket/s: cannot remove" in caplog.text
    with pytest.raises(InputError, match="interrupted"):
        open_dataset("memory://bucket/s")


@pytest.mark.parametrize("name", ["t.csv", "s.zarr", "folder"])
@pytest.mark.parametrize("host", ["127.0.0.1:99999", "me:secret/x@127.0.0.1:99999", ""])
def test_a_malformed_address_is_named(host, name):
    with pytest.raises(InputError, match="no valid host and port") as caught:
        open_dataset(f"http://{host}/{name}", "y")
    assert "secret" not in str(caught.value)


def test_a_model_is_not_written_to_a_url(tmp_path, capsys):
    store = str(write_store(tmp_path / "s", [(X, X[:, 0])]))
    assert main(["fit", store, "--out", "memory://bucket/model.npz"]) == 1
    assert "name a local file" in capsys.readouterr().err


def test_a_late_writer_cannot_spoil_the_next_store(tmp_path):
    with pytest.raises(KeyboardInterrupt), new_store(tmp_path / "s") as abandoned:
        raise KeyboardInterrupt
    before = files_of(write_store(tmp_path / "s", [(X, X[:, 0])]))
    with pytest.raises(InputError, match="removed or replaced"):
        abandoned.put("X/c.0.0", bytes(X.nbytes))
    assert files_of(tmp_path / "s") == before
