"""The contract of `Executor.map`, on threads and on a cluster."""

import os
import threading
import time
from contextlib import closing
from uuid import uuid4

import numpy as np
import pytest
from faults import eventually

from dprox.data.opening import open_dataset
from dprox.engine.execution.calls import Shared, Stopped, results_of
from dprox.engine.execution.cluster import mapping
from dprox.engine.execution.cluster.plugin import plugin_of
from dprox.engine.execution.cluster.polling import Poll
from dprox.engine.execution.executors import open_executor

X = np.random.default_rng(0).normal(size=(400, 200))


@pytest.fixture(params=["threads", "cluster"])
def executor(request):
    if request.param == "cluster":
        request.getfixturevalue("client")
    with closing(open_executor(open_dataset(X), None)) as executor:
        yield executor


def test_each_result_comes_with_its_position(executor):
    assert dict(executor.map(lambda item: item**2, [3, 4, 5])) == {0: 9, 1: 16, 2: 25}
    assert not list(executor.map(abs, []))


def test_a_shared_value_is_prepared_once_in_each_process(executor):
    def column_sum(prepared, column):
        values, mark = prepared
        return values[:, column].sum(), (os.getpid(), mark)

    with Shared(X, prepare=lambda values: (values, uuid4())) as shared:
        rounds = [dict(executor.map(column_sum, range(6), [shared])) for _ in range(2)]
    np.testing.assert_allclose([rounds[1][at][0] for at in range(6)], X[:, :6].sum(axis=0))
    marks = {mark for results in rounds for _, mark in results.values()}
    assert len(marks) == len(dict(marks))
    assert (executor.usage.worker_cpu_seconds > 0) == (os.getpid() not in dict(marks))


def test_a_generator_gives_its_values_while_it_runs(executor, tmp_path, monkeypatch):
    def count(item):
        yield "first"
        while not (tmp_path / "seen").exists():
            time.sleep(0.01)
        yield "second"

    monkeypatch.setattr(mapping, "INTERIM_SECONDS", 0.0)
    results = executor.map(count, [None])
    assert next(results) == (0, "first")
    (tmp_path / "seen").touch()
    assert list(results) == [(0, "second")]


def test_workers_are_asked_again_after_a_question_has_failed(client):
    poll, workers = Poll(client, abs, pause=0.0), list(client.nthreads())
    assert poll.read(threading.Lock(), workers) == []  # it cannot be sent
    eventually(lambda: poll.read(-1, workers) == [1, 1])


def test_what_a_call_yields_arrives_before_its_error(executor):
    def fail_late(item):
        yield from range(item)
        raise ZeroDivisionError("in a call")

    results = executor.map(fail_late, [2])
    assert [next(results), next(results)] == [(0, 0), (0, 1)]
    with pytest.raises(ZeroDivisionError, match="in a call"):
        next(results)


def test_a_shared_value_takes_room_in_a_workers_cache_until_it_is_closed(client):
    def held(dask_worker):
        fits = plugin_of(dask_worker).fits.values()
        return sum(fit.executor.cache.used + len(fit.executor.shared) for fit in fits)

    with closing(open_executor(open_dataset(X), None)) as executor:
        with Shared(X, X.nbytes) as shared:
            outcomes = executor.map(lambda values, _: values.flags.aligned, range(2), [shared])
            assert dict(outcomes) == {0: True, 1: True}
            assert list(client.run(held).values()) == [X.nbytes + 1] * 2
        eventually(lambda: not any(client.run(held).values()))


def test_a_stopped_call_is_closed_at_once():
    call = (value for value in range(3))
    with pytest.raises(Stopped):
        list(results_of(call, lambda: True))
    assert list(call) == []


def test_an_error_cancels_the_other_calls(executor, tmp_path):
    def work(item):
        while item == 0 and not (tmp_path / "began").exists():
            time.sleep(0.01)
        if item == 0:
            raise ZeroDivisionError("in a call")
        (tmp_path / "began").touch()
        try:
            while True:
                yield
                time.sleep(0.01)
        finally:
            (tmp_path / "stopped").touch()

    with pytest.raises(ZeroDivisionError, match="in a call"):
        list(executor.map(work, range(2)))
    eventually((tmp_path / "stopped").exists)
