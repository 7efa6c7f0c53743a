"""Finding the cluster that the user has connected to."""

import sys
from contextlib import suppress
from typing import Any


def active_client() -> Any | None:
    """The current `distributed.Client`, found without importing Dask.

    A fit that is itself a task uses its own threads: it would wait for the slot that it occupies.
    """
    distributed = sys.modules.get("distributed")
    if distributed is None:
        return None
    with suppress(ValueError):
        distributed.get_worker()
        return None
    with suppress(ValueError):
        client = distributed.Client.current()
        return client if client.status == "running" and not client.asynchronous else None
    return None
