"""The contract of `Executor`, on threads and on a cluster."""

from contextlib import closing

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from sample_jobs import Correlate, FailFrom, Get, Listing, Owners, Put, write_zarr

from dprox.data.opening import open_dataset
from dprox.engine.execution.executors import open_executor
from dprox.errors import InputError

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(4000, 80)) * (RANDOM.random((4000, 80)) < 0.4)
Y = RANDOM.normal(size=4000)


@pytest.fixture(params=["threads", "cluster"])
def opened(request):
    if request.param == "cluster":
        request.getfixturevalue("client")
    return lambda X, y=Y, memory=None: closing(open_executor(open_dataset(X, y), memory))


def lazy(values, chunks):
    return da.from_array(values, chunks=chunks) * 1


def with_unknown_and_empty_chunks():
    wanted = np.r_[np.zeros(900, bool), np.ones(4000, bool)]
    return lazy(np.vstack([X[:900], X]), (400, 80))[da.from_array(wanted, chunks=400)]


def undeclared_sparse():
    parts = [dask.delayed(sp.csc_matrix)(part) for part in np.split(X, 4)]
    return da.concatenate([da.from_delayed(part, (1000, 80), float) for part in parts])


def centred_and_restored():
    values = lazy(X, (500, 80))
    return (values - values.mean(axis=0)) + X.mean(axis=0)


FORMS = {
    "numpy": lambda path: (X, Y),
    "fortran": lambda path: (np.asfortranarray(X), Y),
    "csr": lambda path: (sp.csr_array(X), Y),
    "zarr": lambda path: (write_zarr(path / "X", X, 300), write_zarr(path / "y", Y, 700)),
    "zarr in memory": lambda path: (write_zarr({}, X, 300), write_zarr({}, Y, 700)),
    "zarr with a Dask target": lambda path: (write_zarr(path / "X", X, 300), lazy(Y, 777)),
    "dask from memory": lambda path: (da.from_array(X, chunks=(500, 80)), lazy(Y, 500)),
    "dask lazy": lambda path: (lazy(X, (500, 80)), Y),
    "dask persisted": lambda path: dask.persist(lazy(X, (500, 80)), lazy(Y, 333)),
    "dask by columns": lambda path: (lazy(X, (1500, 7)), lazy(Y, 4000)),
    "dask of unknown size": lambda path: (with_unknown_and_empty_chunks(), lazy(Y, 900)),
    "dask sparse": lambda path: (lazy(X, (900, 30)).map_blocks(sp.csr_matrix), Y),
    "dask undeclared sparse": lambda path: (undeclared_sparse(), Y),
    "dask with a reduction": lambda path: (centred_and_restored(), Y),
    "dask of zarr, changed": lambda path: (da.from_zarr(write_zarr(path / "X", -X, 300)) * -1, Y),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_data_gives_the_same_sums_in_a_fixed_order(opened, form, tmp_path):
    with opened(*FORMS[form](tmp_path)) as executor:
        executor.cache_blocks = True
        first, second = executor.run(Correlate()), executor.run(Correlate())
    np.testing.assert_allclose(first, X.T @ Y, atol=1e-9)
    np.testing.assert_array_equal(first, second)
    assert executor.usage.lines_read == 2 * len(X)


def test_chosen_blocks_are_visited_in_order(opened):
    bounds = open_dataset(X).matrix.bounds
    with opened(X) as executor:
        assert executor.run(Listing(), [6, 1, 2]) == bounds[[1, 2, 6]].tolist()
        assert executor.run(Listing(), []) == []


@pytest.mark.parametrize("length", [10, 500_000], ids=["in memory", "in scratch"])
def test_values_are_kept_replaced_and_dropped(opened, length):
    with opened(X, memory="12MB") as executor:
        executor.run(Put("a", 1.0, length))
        executor.run(Put("b", 2.0, length))
        executor.run(Put("a", 3.0, length))
        assert set(executor.run(Get("a"))) == {3.0}
        executor.drop("a")
        assert set(executor.run(Get("a"))) == {None}
        assert set(executor.run(Get("b"))) == {2.0}


def test_the_earliest_error_of_a_job_is_raised_as_it_is(opened):
    with opened(X) as executor:
        with pytest.raises(InputError, match=r"^bad line 1234$"):
            executor.run(FailFrom(1234))
        np.testing.assert_allclose(executor.run(Correlate()), X.T @ Y)


def test_a_chunk_larger_than_the_budget_is_refused_with_both_sizes(opened):
    with pytest.raises(InputError, match=r"needs 2\.6 MB but memory is 1\.0 MB"):
        opened(lazy(X, X.shape), memory="1MB")


def logged(chunk, folder, block_id):
    with open(folder / str(block_id[0]), "a") as log:
        log.write("x")
    return chunk


@pytest.mark.parametrize("target_chunk", [500, 1300])
def test_a_lazy_array_is_computed_once_although_it_exceeds_memory(opened, tmp_path, target_chunk):
    values = lazy(X, (500, 80)).map_blocks(logged, tmp_path, meta=X[:0])
    with opened(values, values[:, 0].rechunk(target_chunk), memory="1MB") as executor:
        for _ in range(3):
            np.testing.assert_allclose(executor.run(Correlate()), X.T @ X[:, 0])
    counts = [len((tmp_path / str(chunk)).read_text()) for chunk in range(8)]
    assert counts == [2] + [1] * 7  # the first chunk also shows what kind they are


def test_ten_thousand_chunks_make_a_few_tasks(client):
    def tasks_so_far():
        return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    dataset = open_dataset(da.ones((20_000, 3), chunks=(2, 3)), np.ones(20_000))
    before = tasks_so_far()
    with closing(open_executor(dataset, None)) as executor:
        assert executor.run(Correlate()).tolist() == [20_000] * 3
    assert 0 < tasks_so_far() - before <= 10


def test_blocks_stay_with_their_workers_and_all_workers_have_some(client):
    with closing(open_executor(open_dataset(X), None)) as executor:
        owners = [executor.run(Owners()) for _ in range(3)]
        assert executor.usage.tasks == 3 * 2
    assert owners[0] == owners[1] == owners[2]
    assert len({process for _, process in owners[0]}) == 2


def test_persisted_chunks_are_used_where_they_lie(client):
    import os

    from distributed import wait

    values = client.persist(da.ones((80_000, 80), chunks=(20_000, 80)) * 2)
    wait(values)
    holders, processes = client.who_has(values), client.run(os.getpid)
    with closing(open_executor(open_dataset(values), None)) as executor:
        owners = dict(executor.run(Owners()))
    assert owners == {20_000 * key[1]: processes[at[0]] for key, at in holders.items()}
