"""The cluster that a command runs on."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from tempfile import TemporaryDirectory
from typing import Any

from dprox.errors import ClusterError


@contextmanager
def connect(workers: int | None, scheduler: str | None = None) -> Iterator[None]:
    """Make a client active, on new local workers or on a scheduler's. With neither, do nothing."""
    if workers is None and scheduler is None:
        yield
        return
    from distributed import Client

    place = _local_cluster(workers) if workers and not scheduler else nullcontext(scheduler)
    with place as address:
        try:
            client = Client(address, timeout=10)
        except (OSError, ValueError) as error:
            raise ClusterError(f"Cannot reach the scheduler at {address}: {error}") from None
        with client:
            yield
            if not scheduler:  # A heartbeat that meets the closing scheduler would log a traceback.
                client.run(logging.disable, logging.ERROR, on_error="ignore")


@contextmanager
def _local_cluster(workers: int) -> Iterator[Any]:
    """Dask runs whatever it is sent, so nothing may listen beyond this machine."""
    import dask.config
    from distributed import LocalCluster

    with (
        TemporaryDirectory(prefix="dprox-", dir=dask.config.get("temporary-directory")) as scratch,
        dask.config.set({"temporary-directory": scratch}),
        LocalCluster(
            n_workers=workers,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            silence_logs=logging.ERROR,
        ) as cluster,
    ):
        yield cluster
