"""The cluster that a command runs on."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from logging import ERROR

from dprox.errors import ClusterError


@contextmanager
def connect(workers: int | None, scheduler: str | None = None) -> Iterator[None]:
    """Make a client active, on new local workers or on a scheduler's. With neither, do nothing."""
    if workers is None and scheduler is None:
        yield
        return
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        # Dask runs whatever it is sent, so nothing may listen beyond this machine.
        address = scheduler or stack.enter_context(
            LocalCluster(
                n_workers=workers,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                silence_logs=ERROR,
            )
        )
        try:
            stack.enter_context(Client(address, timeout=10))
        except (OSError, ValueError) as error:
            raise ClusterError(f"Cannot reach the scheduler at {scheduler}: {error}") from None
        yield
