"""Workers that die, stall, leave and join, under real fits in real processes."""

import fcntl
import os
import shutil
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import dask
import dask.array as da
import faults
import numpy as np
import pytest
from distributed import Client, Status, get_client, get_worker, wait
from distributed.utils import get_mp_context
from faults import ALPHA, eventually, is_clean, once, readers, relative_gap, trapped
from sample_jobs import Correlate, Get, Listing, Owners, Put

import dprox
from dprox.data.opening import open_dataset
from dprox.engine.execution.calls import Shared
from dprox.engine.execution.cluster import placement, worker
from dprox.engine.execution.cluster.plugin import plugin_of
from dprox.engine.execution.executors import open_executor
from dprox.errors import ClusterError, InputError

X, Y = faults.make_problem()
SMALL = "16MB"  # most blocks are read in every pass
both_solvers = pytest.mark.parametrize("solver", ["auto", "fista"])


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return faults.write_problem(tmp_path_factory.mktemp("faults") / "store", X, Y)


@pytest.fixture(scope="module")
def own_cluster(start_cluster):
    """Workers are forked from a process that has done their imports, so they restart at once."""
    with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
        get_mp_context().set_forkserver_preload(["distributed", "pandas", "zarr", worker.__name__])
        with start_cluster() as cluster:
            yield cluster


@pytest.fixture
def client(own_cluster):
    """Two workers that a test may harm. Whatever happened, they must hold nothing afterwards."""
    with Client(own_cluster) as client, dask.config.set({"dprox.paused-timeout": "0.3s"}):
        own_cluster.scale(2)
        eventually(lambda: statuses(client) == ["running"] * 2)
        yield client
        eventually(lambda: is_clean(client))


def statuses(client):
    return sorted(one["status"] for one in client.scheduler_info(-1)["workers"].values())


@contextmanager
def killed(client, address):
    """The block may begin before the scheduler notices."""
    os.kill(client.run(os.getpid)[address], signal.SIGKILL)
    yield
    eventually(lambda: address not in client.nthreads())


def certified_fit(data, y=None, **options):
    model = dprox.Lasso(alpha=ALPHA, **{"memory": SMALL, **options}).fit(data, y)
    assert model.result_.converged
    assert relative_gap(X, Y, model.coef_, model.intercept_) <= 1e-6
    return model


def set_status(status, dask_worker):
    """As Dask's memory monitor does, but it does not undo it."""
    dask_worker.memory_manager.memory_pause_fraction = False
    dask_worker.loop.add_callback(setattr, dask_worker, "status", status)


def victim(folder):
    return int((folder / "victim").read_text())


@both_solvers
def test_a_worker_is_killed_in_the_middle_of_a_pass(client, store, tmp_path, solver):
    certified_fit(trapped(store, tmp_path, once(faults.die)), solver=solver)
    assert victim(tmp_path) in readers(tmp_path)


@both_solvers
def test_a_worker_freezes_in_the_middle_of_a_pass(client, store, tmp_path, solver):
    try:
        with dask.config.set({"dprox.silent-timeout": "3s"}):
            certified_fit(trapped(store, tmp_path, once(faults.freeze)), solver=solver)
    finally:
        faults.resume(victim(tmp_path))


@both_solvers
def test_a_worker_is_paused(client, store, tmp_path, solver):
    try:
        pause = once(lambda: set_status(Status.paused, get_worker()))
        certified_fit(trapped(store, tmp_path, pause), solver=solver)
        assert victim(tmp_path) not in readers(tmp_path)[-3:]
    finally:
        client.run(lambda dask_worker: set_status(Status.running, dask_worker))


@both_solvers
def test_a_worker_is_retired_and_another_joins(client, own_cluster, store, tmp_path, solver):
    original = set(client.run(os.getpid).values())

    def replace_a_worker(record):
        if record.iteration == 0:
            own_cluster.scale(1)
            eventually(lambda: len(client.nthreads()) == 1)
            own_cluster.scale(2)
            client.wait_for_workers(2)

    certified_fit(trapped(store, tmp_path), solver=solver, verbose=replace_a_worker)
    assert len(original & set(client.run(os.getpid).values())) == 1


def test_a_new_worker_takes_half_and_moved_blocks_keep_no_old_values(client):
    def change(status):
        client.run(lambda dask_worker: set_status(status, dask_worker), workers=[second])
        eventually(lambda: statuses(client).count("paused") == (status is Status.paused))

    second = sorted(client.nthreads())[1]
    change(Status.paused)
    with closing(open_executor(open_dataset(X, Y), None)) as executor:
        executor.run(Put("version", 1.0))
        change(Status.running)
        eventually(lambda: Counter(executor.run(Get("version"))) == {1.0: 4, None: 4})
        executor.run(Put("version", 2.0))
        change(Status.paused)
        assert Counter(executor.run(Get("version"))) == {2.0: 4, None: 4}
        change(Status.running)
        np.testing.assert_allclose(executor.run(Correlate()), X.T @ Y)


@pytest.mark.parametrize("form", ["numpy", "persisted"])
def test_data_that_only_a_lost_worker_held_is_supplied_again(client, form):
    data = X, Y
    if form == "persisted":
        data = client.persist([da.from_array(a, chunks=400) * 1 for a in (X[:, :200], Y)])
        wait(data)
    with closing(open_executor(open_dataset(*data), None)) as executor:
        before = executor.run(Correlate())
        with killed(client, min(client.nthreads())):
            np.testing.assert_allclose(executor.run(Correlate()), before)
    np.testing.assert_allclose(before, (X.T @ Y)[: len(before)])
    client.cancel(data if form == "persisted" else [])


@pytest.mark.parametrize("doomed_block", [0, -1], ids=["that holds the job", "another"])
def test_a_large_job_outlives_a_worker(client, tmp_path, doomed_block):
    dataset, trap = open_dataset(X), once(faults.die)
    doomed = dataset.matrix.bounds[:-1][doomed_block]

    class Heavy(Listing):
        ballast = np.ones(100_000)

        def visit(self, block):
            trap(tmp_path, 2000 if block.start == doomed else 0)
            return block.start

    with closing(open_executor(dataset, None)) as executor:
        assert sorted(executor.run(Heavy())) == dataset.matrix.bounds[:-1].tolist()
    assert victim(tmp_path)


@pytest.mark.parametrize("fault", [faults.die, faults.freeze])
def test_calls_and_their_shared_value_outlive_a_worker(client, tmp_path, fault):
    def row_sum(values, row):
        once(fault)(tmp_path, row)
        return values[row].sum()

    rows = [2000, 1, 2, 3]
    with (
        dask.config.set({"dprox.silent-timeout": "3s"}),
        closing(open_executor(open_dataset(np.eye(2)), None)) as executor,
        Shared(X[:, :20].copy()) as shared,
    ):
        try:
            results = sorted(executor.map(row_sum, rows, [shared]))
        finally:
            if fault is faults.freeze:
                faults.resume(victim(tmp_path))
    np.testing.assert_allclose(results, list(enumerate(X[rows, :20].sum(axis=1))))


def test_an_adaptive_cluster_grows_and_the_new_worker_joins_the_pass(client, own_cluster, tmp_path):
    class AwaitCompany(Owners):
        """Ends only if two processes have blocks."""

        def visit(self, block):
            (tmp_path / str(os.getpid())).touch()
            while len(list(tmp_path.iterdir())) < 2:
                block.take(np.arange(0))  # it raises once the pass is abandoned
                time.sleep(0.02)
            return super().visit(block)

    own_cluster.scale(1)
    eventually(lambda: len(client.nthreads()) == 1)
    adaptive = own_cluster.adapt(minimum=1, maximum=2, interval="100ms", target_duration="0.5s")
    try:
        with (
            dask.config.set({"distributed.adaptive.target-duration": "0.5s"}),
            closing(open_executor(open_dataset(X[:, :100]), None)) as executor,
        ):
            owners = Counter(process for _, process in executor.run(AwaitCompany()))
    finally:
        adaptive.stop()
    assert len(owners) == 2 and np.ptp(list(owners.values())) <= 1


def test_scattered_chunks_that_are_lost_for_good_end_the_fit_clearly(client):
    [chunk] = client.scatter([X[:, :50]], hash=False)
    values = da.from_delayed(dask.delayed(chunk), (len(X), 50), float)
    [holder] = client.who_has(chunk)[chunk.key]
    with (
        closing(open_executor(open_dataset(values, Y), None)) as executor,
        killed(client, holder),
        pytest.raises(ClusterError, match="scattered to them are gone"),
    ):
        executor.run(Correlate())


def test_a_slow_worker_is_left_with_fewer_blocks(client, store, tmp_path, monkeypatch):
    slow = min(client.run(os.getpid).values())

    def clock():
        """Moves only when this process reads a block: ten times as far in the slow one."""
        log = tmp_path / str(os.getpid())
        return log.stat().st_size * (1 if os.getpid() == slow else 0.1) if log.exists() else 0

    def tick(folder, start):
        with open(folder / str(os.getpid()), "a") as log:
            log.write("x")

    def set_clock(clock):
        worker.perf_counter = clock

    monkeypatch.setattr(placement, "PATIENCE_SECONDS", 1.0)
    client.run(set_clock, clock)
    try:
        with closing(open_executor(trapped(store, tmp_path, tick), None)) as executor:
            for _ in range(3):
                np.testing.assert_allclose(executor.run(Correlate()), X.T @ Y)
    finally:
        client.run(set_clock, worker.perf_counter)
    passes = np.reshape(readers(tmp_path), (3, faults.BLOCKS))
    assert (passes == slow).sum(axis=1).tolist() == [6, 6, 1]


def test_without_workers_it_waits_a_stated_time(client, own_cluster, store, caplog):
    def remove_all(record):
        own_cluster.scale(0)
        eventually(lambda: not client.nthreads())

    with (
        dask.config.set({"dprox.wait-for-workers": "1s"}),
        pytest.raises(ClusterError, match="no worker was available for 1 s"),
    ):
        certified_fit(store, solver="fista", verbose=remove_all)
    assert "waiting up to 1 s" in caplog.text
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(certified_fit, store)
        eventually(lambda: "waiting up to 120 s" in caplog.text or waiting.done())
        own_cluster.scale(2)
        waiting.result()
    assert "waiting up to 120 s" in caplog.text


def test_two_fits_share_the_cluster(client, store):
    with ThreadPoolExecutor(2) as pool:
        other = pool.submit(dprox.Lasso(alpha=ALPHA, solver="fista").fit, -X[:2000], Y[:2000])
        certified_fit(store, solver="fista")
    assert (
        relative_gap(-X[:2000], Y[:2000], other.result().coef_, other.result().intercept_) <= 1e-6
    )


def test_two_fits_on_a_worker_share_one_caches_room(client, store, tmp_path):
    def cached(dask_worker):
        return sorted(fit.executor.cache.used for fit in plugin_of(dask_worker).fits.values())

    with (
        closing(open_executor(trapped(store, tmp_path), "8MB")) as first,
        closing(open_executor(trapped(store, tmp_path), "8MB")) as second,
    ):
        for executor in (first, second):
            executor.run(Put("megabyte", 1.0, 125_000))
        assert list(client.run(cached).values()) == [[0, 4 * 10**6]] * 2
        assert set(second.run(Get("megabyte"))) == {1.0}


def test_a_fit_that_is_itself_a_task_does_not_wait_for_its_own_worker(client, store):
    def fit():
        get_client()
        return dprox.Lasso(alpha=ALPHA).fit(store)

    for model in client.gather([client.submit(fit, pure=False) for _ in range(2)]):
        assert relative_gap(X, Y, model.coef_, model.intercept_) <= 1e-6


def test_a_rewritten_store_is_read_afresh(client, tmp_path):
    dprox.Lasso(alpha=ALPHA, solver="fista").fit(faults.write_problem(tmp_path / "s", -X, Y))
    shutil.rmtree(tmp_path / "s")
    certified_fit(faults.write_problem(tmp_path / "s", X, Y), solver="fista", memory=None)


def test_a_damaged_chunk_is_named_and_the_workers_are_freed(client, tmp_path):
    chunk = faults.write_problem(tmp_path / "s", X, Y) / "X" / "c.7.0"
    chunk.write_bytes(chunk.read_bytes()[:-8])
    with pytest.raises(InputError, match=r"X/c\.7\.0 is truncated"):
        certified_fit(tmp_path / "s")


def test_a_store_that_workers_cannot_see_is_refused_at_the_start(client, store):
    # The same name is another place in each process.
    descriptor = os.open(store.parent, os.O_RDONLY)
    hidden = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 777)
    try:
        with pytest.raises(ClusterError, match=r"worker tcp://\S+ cannot read .*/store/"):
            certified_fit(f"/proc/self/fd/{hidden}/store")
    finally:
        os.close(descriptor), os.close(hidden)


def test_another_version_on_the_workers_is_refused_at_the_start(client, store, monkeypatch):
    installed = dprox.__version__
    monkeypatch.setattr(dprox, "__version__", "0.0.1")
    with pytest.raises(ClusterError, match=f"has dprox {installed}, but the driver has 0.0.1"):
        certified_fit(store)


def test_a_worker_without_dprox_is_refused_at_the_start(client, store):
    def hide():
        import sys

        sys.hidden, sys.modules["dprox"] = sys.modules.get("dprox"), None

    def restore():
        import sys

        del sys.modules["dprox"]
        sys.modules.update({"dprox": sys.hidden} if sys.hidden else {})

    client.run(hide)
    try:
        with pytest.raises(ClusterError, match=r"worker tcp://\S+ cannot load dprox .* install"):
            certified_fit(store)
    finally:
        client.run(restore)
