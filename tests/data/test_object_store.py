"""Stores and tables on S3, against SeaweedFS on loopback. Skipped unless `weed` is on the PATH."""

import shutil

import fsspec
import numpy as np
import pytest
import zarr
from remote_checks import files_of, write_parts
from scipy import sparse
from source_checks import check_source, read_all, write_anndata
from zarr.core.sync import sync

import dprox
from benchmarks.s3_server import ENDPOINT, Proxy, s3_server
from dprox.data.opening import open_dataset, open_matrix
from dprox.data.store import write_store
from dprox.errors import InputError

pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS's `weed`")

X = np.random.default_rng(0).normal(size=(60, 5))
Y = X[:, 0] - 2 * X[:, 3]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("seaweed")) as variables:
        yield variables


@pytest.fixture(scope="module")
def s3(environment):
    return fsspec.filesystem("s3")


def upload_store(s3, folder, name):
    write_store(folder / name, [(X, Y)], chunk_bytes=800)
    s3.put(str(folder / name), f"bucket/{name}", recursive=True)
    return f"s3://bucket/{name}"


@pytest.mark.parametrize("options", [{"zarr_format": 2}, {"shards": (40, 5)}], ids=["v2", "shards"])
def test_arrays_read_as_themselves(s3, options):
    url = f"s3://bucket/{next(iter(options))}"
    array = zarr.create_array(url, data=X, chunks=(20, 5), **options)
    source = open_matrix(url)
    assert source.remote
    assert source.describe()["absent_chunks"] == 0
    check_source(source, X)
    before = source.fingerprint()
    array[7, 2] = 1
    assert source.fingerprint() != before


def test_anndata_reads_as_itself(s3):
    write_anndata("s3://bucket/cells.zarr", sparse.csr_array(X), size=Y)
    dataset = open_dataset("s3://bucket/cells.zarr", target="size")
    np.testing.assert_array_equal(read_all(dataset.matrix), X)
    np.testing.assert_array_equal(dataset.vectors["target"], Y)


def test_faults_are_named(s3, tmp_path):
    url = upload_store(s3, tmp_path, "faulty")
    s3.pipe("bucket/faulty/X/c.1.0", b"cut short")
    with pytest.raises(InputError, match=r"s3://bucket/faulty/X/c\.1\.0 is truncated"):
        read_all(open_matrix(url))
    s3.rm("bucket/faulty/X/c.1.0")
    with pytest.raises(InputError, match=r"s3://bucket/faulty/X/c\.1\.0 is missing"):
        read_all(open_matrix(url))
    assert open_matrix(url).describe()["absent_chunks"] == 1
    with pytest.raises(InputError, match="cannot open s3://bucket/nothing"):
        open_matrix("s3://bucket/nothing")


@pytest.mark.parametrize("lister", ["dprox", "user"])
def test_what_another_writer_adds_after_a_listing_is_read(s3, lister):
    url = f"s3://bucket/growing-{lister}"
    other = {"storage_options": {"skip_instance_cache": True}}
    root = zarr.open_group(url, mode="w", zarr_format=2, **other)
    array = root.create_array("X", shape=X.shape, dtype="f8", chunks=(20, 5))
    array[:20], root["y"] = X[:20], Y
    opened = zarr.open_group(url, mode="r")
    source = open_matrix(opened)

    def list_all():
        if lister == "dprox":
            source.fingerprint()
        else:
            sync(opened.store.fs._find(url))

    list_all()
    array[20:] = X[20:]
    np.testing.assert_array_equal(read_all(source), X)
    for store in (url, opened):
        list_all()
        root["weights"] = np.ones(len(Y))
        assert "weight" in open_dataset(store).vectors
        del root["weights"]


def test_an_array_that_has_gone_is_not_read_as_zeros(s3):
    zarr.create_array("s3://bucket/gone", data=X, chunks=(20, 5))
    source = open_matrix("s3://bucket/gone")
    s3.rm("bucket/gone", recursive=True)
    with pytest.raises(InputError, match="s3://bucket/gone is missing"):
        read_all(source)


def test_a_store_is_fitted_on_threads_and_on_workers(s3, environment, start_cluster, tmp_path):
    from distributed import Client

    url = upload_store(s3, tmp_path, "fitted")
    model = dprox.Lasso(alpha=0.1, tol=1e-12)
    expected = model.fit(X, Y).coef_
    assert np.count_nonzero(expected) == 2
    np.testing.assert_allclose(model.fit(url).coef_, expected, atol=1e-6)
    with start_cluster(n_workers=1, env=environment) as workers, Client(workers):
        np.testing.assert_allclose(model.fit(url).coef_, expected, atol=1e-6)
        s3.put(str(write_parts(tmp_path / "parts")), "bucket/parts", recursive=True)
        dprox.convert("s3://bucket/parts", "s3://bucket/by-workers", "y", missing="mean")
    local = dprox.convert(tmp_path / "parts", tmp_path / "local", "y", missing="mean")
    assert files_of("s3://bucket/by-workers") == files_of(local)


def test_busy_and_cut_off_replies_are_retried(s3, environment, tmp_path, monkeypatch):
    s3.put(str(write_parts(tmp_path / "parts")), "bucket/flaky", recursive=True)
    local = dprox.convert(tmp_path / "parts", tmp_path / "local", "y", missing="drop")
    with Proxy(environment[ENDPOINT]) as proxy:
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": proxy.endpoint})
        proxy.faults = {
            "list-type": [503],
            "part-2.parquet": ["cut", 429],
            "PUT /bucket/retried/y/c.0": [500],
            "GET /bucket/retried/X/codes/c.0.0": ["cut", 502],
            "GET /bucket/retried/X/zarr.json": [429],
        }
        url = dprox.convert(
            "s3://bucket/flaky/*/*.parquet", "s3://bucket/retried", "y", missing="drop"
        )
        np.testing.assert_array_equal(read_all(open_matrix(url)), read_all(open_matrix(local)))
        assert not any(proxy.faults.values())


def test_a_failed_conversion_removes_its_own_keys_only(s3):
    def batches():
        yield X, Y
        s3.pipe("bucket/failed[1]/notes", b"foreign")
        raise KeyboardInterrupt

    s3.pipe("bucket/failed1/X/c.0.0", b"foreign")
    with pytest.raises(KeyboardInterrupt):
        write_store("s3://bucket/failed[1]", batches(), chunk_bytes=800)
    s3.invalidate_cache()
    left = [key for key in s3.find("bucket") if "failed" in key]
    assert left == ["bucket/failed1/X/c.0.0", "bucket/failed[1]/notes"]
    with pytest.raises(InputError, match="already exists"):
        write_store("s3://bucket/failed[1]", [(X, Y)])
    s3.rm_file("bucket/failed1/X/c.0.0")
    np.testing.assert_array_equal(
        read_all(open_matrix(write_store("s3://bucket/failed1", [(X, Y)]))), X
    )
