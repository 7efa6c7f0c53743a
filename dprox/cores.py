"""How many threads this process may keep busy."""

import joblib


def core_count() -> int:
    """The machine's cores, or fewer under CPU affinity or a container's quota."""
    return int(joblib.cpu_count())  # Dask has the same, but takes three times as long to import
