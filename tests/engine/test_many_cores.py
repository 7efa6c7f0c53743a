"""On 64 cores, a fit uses them all, with the plan of a small machine and within its budget."""

import threading
from contextlib import closing

import numpy as np
import pytest
from designs import Counted, correlated, largest_alpha, model_gap

import dprox
from dprox.data.matrices.dense import ArraySource
from dprox.data.source import Dataset
from dprox.engine.execution.executors import Capacity, open_executor
from dprox.engine.execution.threads import ThreadExecutor
from dprox.engine.plan import Plan

CORES = 64
MB = 2**20


def in_blocks(source):
    source.bounds = np.linspace(0, source.shape[0], CORES + 1).astype(int)
    return source


class Totals:
    """Counts the totals of a pass, each of this size."""

    def __init__(self, nbytes):
        self.nbytes = nbytes

    def start(self):
        return [np.zeros(self.nbytes, np.uint8)]

    def add(self, total, block):
        return total

    def merge(self, earlier, later):
        return earlier + later


def test_every_core_sweeps_at_once(monkeypatch):
    class Meeting(Totals):
        barrier = threading.Barrier(CORES, timeout=200)

        def add(self, total, block):
            self.barrier.wait()
            return total

    monkeypatch.setattr("dprox.engine.execution.executors.core_count", lambda: CORES)
    monkeypatch.setattr("dprox.data.layout.core_count", lambda: CORES)
    source = ArraySource(np.zeros((2**15, 2**10)))  # 256 MB, which are never touched
    with closing(open_executor(Dataset(source, {}), "8GB")) as executor:
        assert len(executor.run(Meeting(1000))) == executor.slots == CORES


@pytest.mark.parametrize(("megabytes", "count"), [(0.1, 64), (1, 15), (4, 4)])
def test_only_as_many_threads_sweep_as_have_room_for_a_total(megabytes, count):
    dataset = Dataset(in_blocks(ArraySource(np.zeros((CORES, 1)))), {})
    with closing(ThreadExecutor(dataset, 64 * MB, CORES)) as executor:
        assert len(executor.run(Totals(int(megabytes * MB)))) == count


@pytest.mark.parametrize("shape", [(10**8, 5000), (5000, 10**6)], ids=["tall", "wide"])
def test_more_cores_do_not_shrink_the_plan(shape):
    source = Counted(np.zeros((8, 8)))
    source.shape, source.nbytes = shape, 8 * shape[0] * shape[1]
    few, many = (Plan.of(source, Capacity(1, n, 8 << 30), n_parts=5).limits for n in (4, CORES))
    assert many == few


def test_a_fit_on_64_threads_keeps_its_passes_and_its_budget(monkeypatch, traced_peak):
    def fit(threads):
        monkeypatch.setattr("dprox.engine.execution.executors.usable_threads", lambda *_: threads)
        return dprox.Lasso(alpha, memory=32 * MB).fit(Dataset(in_blocks(Counted(X)), {"target": y}))

    X, y = correlated(6400, 400, support=150, seed=0)
    alpha = 0.01 * largest_alpha(X, y)
    model, peak = traced_peak(lambda: fit(CORES))
    assert model_gap(X, y, model) <= 1e-6
    assert model.n_passes_ <= fit(4).n_passes_
    assert peak <= 32 * MB
