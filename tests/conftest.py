"""Fixtures that keep the machine's speed, load and size out of the tests' results."""

import math
import os
import subprocess
import sys
import tracemalloc
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")

ENVIRONMENT = dict(os.environ)  # starting a cluster adds settings for malloc and BLAS to it
LONG_WAIT = 200  # seconds, for what is sure to happen
REAL_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def same_machine():
    """Two cores, and errors in the order of the rows however slow a thread is."""
    with (
        patch("dprox.engine.execution.executors.core_count", lambda: 2),
        patch("dprox.engine.plan.core_count", lambda: 2),
        patch("dprox.data.layout.core_count", lambda: 2),
        patch("dprox.engine.execution.threads.GRACE_SECONDS", LONG_WAIT),
    ):
        yield


@pytest.fixture
def run_python():
    """Runs a script in a new process, whose environment no earlier test has changed."""

    def run(script, *arguments, cwd):
        command = [sys.executable, "-c", script, *arguments]
        return subprocess.check_output(command, cwd=cwd, env=ENVIRONMENT, text=True)

    return run


@pytest.fixture
def traced_peak():
    """A call's result and the most it allocated, without what a first call imports or compiles."""

    def measure(call):
        call()
        tracemalloc.start()
        try:
            return call(), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    return measure


@pytest.fixture
def real_data():
    """The path of a public data file that is kept outside the project; skips where it is absent."""

    def locate(name):
        if not (REAL_DATA / name).exists():
            pytest.skip(f"{name} is not available")
        return REAL_DATA / name

    return locate


@pytest.fixture(scope="session")
def start_cluster():
    """Makes LocalClusters on which slowness drops no worker, moves no block and adds no task."""
    import dask
    from distributed import LocalCluster

    placement = "dprox.engine.execution.cluster.placement"
    patient = {"dprox.silent-timeout": "1h", "distributed.deploy.lost-worker-timeout": "1h"}
    patient["distributed.adaptive.target-duration"] = "1h"
    with (
        dask.config.set(patient),
        patch.multiple(placement, PATIENCE_SECONDS=math.inf, ONE_PASS_PATIENCE_SECONDS=math.inf),
        patch("dprox.engine.execution.cluster.executor.GRACE_SECONDS", LONG_WAIT),
    ):
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        yield partial(
            LocalCluster, n_workers=2, threads_per_worker=1, memory_limit="4GB", **loopback
        )


@pytest.fixture(scope="session")
def cluster(start_cluster):
    with start_cluster() as running:
        yield running


@pytest.fixture
def client(cluster):
    """An active client on two worker processes that all tests share."""
    from distributed import Client

    with Client(cluster) as active:
        yield active
