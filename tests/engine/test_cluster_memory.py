"""Default settings keep workers within their limit, and the driver holds nothing per row."""

import platform
import resource
import sys
from contextlib import closing

import dask.array as da
import faults
import numpy as np
import pytest
from distributed import Client
from sample_jobs import Listing

import dprox
from dprox.data.opening import open_dataset
from dprox.data.store import write_store
from dprox.engine.execution.executors import open_executor

LIMIT = 450 * 10**6


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_worker_is_never_paused_by_data_larger_than_its_limit(start_cluster, tmp_path):
    random = np.random.default_rng(0)
    X = random.standard_normal((10_000, 1000), np.float32)
    y = X[:, :10].sum(axis=1) + random.standard_normal(len(X))
    store = write_store(tmp_path / "store", [(X, y)] * 16)
    lazy = da.from_zarr(store / "X") * 1, da.from_zarr(store / "y")
    fits = [((store,), "auto"), ((store,), "fista"), (lazy, "fista")]
    with (
        start_cluster(n_workers=1, threads_per_worker=2, memory_limit=LIMIT) as cluster,
        Client(cluster) as client,
    ):
        before = client.nthreads()
        for data, solver in fits:
            model = dprox.Lasso(alpha=faults.ALPHA, solver=solver).fit(*data)
            assert faults.relative_gap(X.astype(float), y, model.coef_, model.intercept_) <= 1e-6
        assert client.nthreads() == before
        assert max(client.run(faults.peak_memory).values()) < 0.8 * LIMIT


def test_the_driver_allocates_less_than_a_byte_for_each_row(client, tmp_path, traced_peak):
    random = np.random.default_rng(0)
    X = random.standard_normal((500_000, 2), np.float32)
    store = write_store(tmp_path / "store", [(X, X[:, 0] + random.standard_normal(len(X)))] * 10)
    model, peak = traced_peak(lambda: dprox.LassoCV(alphas=5, cv=3).fit(store))
    np.testing.assert_allclose(model.coef_, [1, 0], atol=0.01)
    assert peak < 10 * len(X)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="sets glibc's thresholds")
def test_a_sweep_reuses_the_pages_of_its_temporary_arrays(client):
    class PageFaults(Listing):
        def visit(self, block):
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            for _ in range(100):
                np.ones(2**17)
            return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    with closing(open_executor(open_dataset(np.eye(2)), None)) as executor:
        [page_faults] = executor.run(PageFaults())
    assert page_faults < 10 * 2**20 / resource.getpagesize()  # a tenth of what was allocated
