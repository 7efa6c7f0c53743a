"""A scheduler that freezes or dies ends the fit with one line, and its checkpoint serves."""

import signal
import subprocess
import sys
from contextlib import ExitStack

import dask
import faults
import pytest
from distributed import Client
from faults import ALPHA, eventually, relative_gap

import dprox
from dprox.errors import ClusterError

X, Y = faults.make_problem(rows=600, columns=80)
SCHEDULER_WITH_A_WORKER = """
import asyncio, distributed
async def serve():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    async with distributed.Scheduler(port=0, **loopback) as scheduler:
        async with distributed.Worker(
            scheduler.address, nthreads=1, memory_limit=0, local_directory=".", **loopback
        ):
            print(scheduler.address, flush=True)
            await scheduler.finished()
asyncio.run(serve())
"""


@pytest.mark.parametrize(
    ("fault", "patience", "message"),
    [
        (signal.SIGSTOP, "1s", "the Dask scheduler gave no answer for 1 s"),
        (signal.SIGKILL, "1h", "the connection to the Dask scheduler was lost"),
    ],
    ids=["frozen", "killed"],
)
def test_a_fit_fails_clearly_and_resumes(tmp_path, fault, patience, message):
    def strike(record):
        if record.iteration == 3:
            stack.enter_context(dask.config.set({"dprox.scheduler-timeout": patience}))
            scheduler.send_signal(fault)
            eventually(lambda: not faults.is_running(scheduler.pid))

    options = {"alpha": ALPHA, "solver": "fista", "checkpoint": tmp_path / "progress"}
    command = [sys.executable, "-c", SCHEDULER_WITH_A_WORKER]
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)
        )
        stack.callback(scheduler.kill)
        stack.enter_context(Client(scheduler.stdout.readline().strip()))
        with pytest.raises(ClusterError, match=message):
            dprox.Lasso(**options, verbose=strike).fit(X, Y)
    resumed = dprox.Lasso(**options).fit(X, Y)
    assert resumed.result_.history[0].objective < 0.9 * Y.var() / 2
    assert relative_gap(X, Y, resumed.coef_, resumed.intercept_) <= 1e-6
