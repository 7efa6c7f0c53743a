import signal
import sys
import threading
from concurrent.futures import wait
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from faults import full_disk, scratch_sizes
from hypothesis import given
from hypothesis import strategies as st
from sample_jobs import Correlate, Get, Listing, Put, write_zarr
from threadpoolctl import threadpool_info, threadpool_limits

from dprox.data import scratch
from dprox.data.matrices.dense import ArraySource
from dprox.data.source import Dataset
from dprox.engine.execution import blas, threads
from dprox.engine.execution.memory import budget
from dprox.engine.execution.threads import ThreadExecutor, split_evenly, usable_threads
from dprox.errors import InputError

X = np.random.default_rng(0).normal(size=(1000, 10))
BLOCK_BYTES = X.nbytes // 10


class Watched(ArraySource):
    """Ten blocks, whose reads are logged."""

    resident = False

    def __init__(self, remote=False):
        super().__init__(X)
        self.bounds, self.remote = np.arange(0, 1001, 100), remote
        self.reads, self.readers = [], []

    def tiles(self, start, stop, size):
        self.reads.append(start // 100)
        self.readers.append(threading.current_thread())
        return super().tiles(start, stop, size)


def running(source, memory=2**20, threads=1, scratch=None):
    return closing(ThreadExecutor(Dataset(source, {"target": X[:, 0]}), memory, threads, scratch))


def reads_of_a_pass(executor, source):
    source.reads.clear()
    np.testing.assert_allclose(executor.run(Correlate()), X.T @ X[:, 0])
    return sorted(source.reads)


def test_the_blocks_that_fit_first_stay_cached_and_the_rest_stream():
    with running(source := Watched(), memory=2 * 4 * BLOCK_BYTES) as executor:
        assert reads_of_a_pass(executor, source) == list(range(10))
        executor.cache_blocks = True
        assert reads_of_a_pass(executor, source) == list(range(10))
        assert reads_of_a_pass(executor, source) == list(range(4, 10))
        assert reads_of_a_pass(executor, source) == list(range(4, 10))


def test_kept_values_push_out_whole_blocks():
    with running(source := Watched(), memory=2 * 4 * BLOCK_BYTES) as executor:
        executor.cache_blocks = True
        reads_of_a_pass(executor, source)
        executor.run(Put("columns", 1.0, length=BLOCK_BYTES // 8 // 5))
        assert reads_of_a_pass(executor, source) == list(range(2, 10))
        assert executor.cache.used == executor.cache.capacity


def test_values_are_dropped_when_the_disk_has_no_room(monkeypatch):
    monkeypatch.setattr(scratch, "DISK_RESERVE", 2**62)
    with running(Watched(), memory=2 * 3 * 800) as executor:
        executor.run(Put("columns", 1.0, length=100))
        assert executor.run(Get("columns")) == [1.0] * 3 + [None] * 7


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_scratch_is_freed_when_values_are_replaced_and_on_closing(tmp_path):
    with running(Watched(), memory=2, scratch=tmp_path) as executor:
        for value in range(5):
            executor.run(Put("columns", value, length=2**14))
        assert scratch_sizes(tmp_path) == [10 * 2**17]
    assert scratch_sizes(tmp_path) == []


def test_values_are_dropped_when_the_disk_fills_during_a_write(tmp_path):
    with running(Watched(), memory=2, scratch=tmp_path) as executor:
        with full_disk(room=5 * 2**16):
            executor.run(Put("columns", 1.0, length=2**14))
        assert executor.run(Get("columns")) == [1.0] * 2 + [None] * 8


def test_a_remote_source_is_read_ahead_on_another_thread_and_only_once():
    with running(source := Watched(remote=True)) as executor:
        assert reads_of_a_pass(executor, source) == list(range(10))
    assert source.readers.count(threading.current_thread()) == 1


def test_blas_has_one_thread_only_while_several_of_ours_run(monkeypatch):
    # A new one also finds the libraries that earlier tests have loaded.
    monkeypatch.setattr(threads, "single_threaded_blas", blas._BlasLimit().single_threaded)

    class BlasThreads(Listing):
        def visit(self, block):
            return max(
                pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
            )

    with running(Watched(), threads=2) as executor:
        executor.run(Listing())
        with threadpool_limits(2):
            assert executor.run(BlasThreads(), [0, 9]) == [1, 1]
            assert executor.run(BlasThreads(), [0]) == [2]


def test_an_interrupt_stops_every_thread_at_its_next_block(monkeypatch, request):
    visited, waiting, interrupted = [], threading.Event(), threading.Event()

    class Interrupting(Listing):
        def visit(self, block):
            visited.append(block.start)
            if block.start == 0:
                waiting.wait()
                signal.raise_signal(signal.SIGINT)
            interrupted.wait()

    monkeypatch.setattr(threads, "wait", lambda *given: waiting.set() or wait(*given))
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    request.addfinalizer(interrupted.set)
    with running(Watched(), threads=2) as executor:
        with pytest.raises(KeyboardInterrupt):
            executor.run(Interrupting())
        interrupted.set()
        executor._pool.shutdown()
    assert set(visited) <= {0, 500}


def test_a_small_budget_means_fewer_threads():
    source = Watched()
    source.read_bytes = 50 * 10**6
    assert [usable_threads(source, mb * 10**6, 8) for mb in (60, 250, 4000)] == [1, 2, 8]


@given(st.lists(st.integers(1, 50), min_size=1, max_size=30), st.integers(1, 8))
def test_runs_are_contiguous_and_within_a_block_of_even(heights, count):
    source = Watched()
    source.bounds = np.cumsum([0, *heights])
    runs = split_evenly(source, range(len(heights)), count)
    assert [block for run in runs for block in run] == list(range(len(heights)))
    assert len(runs) <= count
    assert max(sum(heights[at] for at in run) for run in runs) <= sum(heights) / count + max(
        heights
    )


@pytest.mark.parametrize(
    ("memory", "size"), [("2GB", 2 * 10**9), ("1.5 GiB", 3 * 2**29), ("300m", 3e8), (1e9, 10**9)]
)
def test_sizes_are_parsed(memory, size):
    assert budget(memory) == size


@pytest.mark.parametrize("memory", ["lots", "", "-1GB", 0, 2, True, float("nan"), [1]])
def test_nonsense_sizes_are_refused(memory):
    with pytest.raises(InputError, match="memory must be a size"):
        budget(memory)


MEASURE = """
import sys, psutil, numpy as np
from sample_jobs import Correlate, Put
from dprox.data.opening import open_dataset
from dprox.engine.execution import executors
executors.core_count = lambda: 2

def peak():
    return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])

dataset = open_dataset(sys.argv[1], np.ones(40_000, np.float32))
if sys.argv[2] == "dask":
    import dask.array as da
    lazy = da.ones((40_000, 1000), dtype="float32", chunks=(1000, 1000)) * 2
    dataset = open_dataset(lazy - lazy.mean(axis=0), dataset.vectors["target"])
import scipy.linalg
at_rest = psutil.Process().memory_info().rss
executor = executors.open_executor(dataset, "60MB")
executor.cache_blocks = True
for job in (Correlate(), Put("a", 1, 10**6), Correlate(), Put("a", 2, 5 * 10**5), Correlate()):
    executor.run(job)
print(peak() - at_rest, "distributed" in sys.modules)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("form", ["zarr", "dask"])
def test_a_process_stays_within_its_budget(form, tmp_path, run_python):
    write_zarr(tmp_path / "X", np.broadcast_to(np.float32(1), (40_000, 1000)), 2000)
    output = run_python(MEASURE, tmp_path / "X", form, cwd=Path(__file__).parent)
    growth, imported_distributed = output.split()
    assert 20e6 < int(growth) <= 60e6
    assert form == "dask" or imported_distributed == "False"
