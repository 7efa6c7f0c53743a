"""Zarr on S3, against SeaweedFS on loopback. Skipped unless `weed` is on the PATH."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from itertools import islice

import fsspec
import numpy as np
import pytest
import zarr
from scipy import sparse
from source_checks import check_source, read_all, write_anndata
from zarr.core.sync import sync

import dprox
from dprox.data.opening import open_dataset, open_matrix
from dprox.data.store import write_store
from dprox.errors import InputError

pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS's `weed`")

KEY, SECRET = "dummy-key", "dummy-secret"
X = np.random.default_rng(0).normal(size=(60, 5))
Y = X[:, 0] - 2 * X[:, 3]


def free_ports(count):
    """Below those that the kernel hands out, and apart from those of a parallel test process."""
    first = 20_000 + 500 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    return list(islice(filter(is_free, range(first, first + 500)), count))


def is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def wait_for(condition, server):
    deadline = time.monotonic() + 200
    while not condition():
        assert server.poll() is None, "SeaweedFS stopped"
        assert time.monotonic() < deadline, "SeaweedFS did not start"
        time.sleep(0.1)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def stores_objects():
    """The port opens before the volumes behind it are ready."""
    filesystem = fsspec.filesystem("s3")
    with suppress(OSError):
        filesystem.makedirs("bucket", exist_ok=True)
        filesystem.pipe("bucket/probe", bytes(2**16))
        return filesystem.cat("bucket/probe") == bytes(2**16)
    return False


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """Starts the server, and sets the variables that lead every S3 client to it alone."""
    folder = tmp_path_factory.mktemp("seaweed")
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.{port}" for part in parts for port in ("port", "port.grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        *("weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=."),
        *("-master.telemetry=false", "-s3.port.iceberg=0", "-s3.config=s3.json"),
        *(
            "-master.peers=none",
            "-master.electionTimeout=1s",
            "-master.volumeSizeLimitMB=16",
            "-volume.max=32",
            "-volume.minFreeSpace=100MiB",  # by default 1% of the disk
        ),
        *("-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    variables = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{ports['s3.port']}",
        "no_proxy": "127.0.0.1",
    }
    with ExitStack() as stack:
        log = stack.enter_context((folder / "log").open("w"))
        server = stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))
        stack.callback(server.kill)
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in variables.items():
            patch.setenv(name, value)
        wait_for(lambda: listens(ports["s3.port"]) and stores_objects(), server)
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
