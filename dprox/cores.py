"""How many threads this process may keep busy."""

from functools import lru_cache
from time import monotonic

import joblib


def core_count() -> int:
    """The machine's cores, or fewer under CPU affinity or a container's quota."""
    return _count_cores(int(monotonic()))


@lru_cache(1)
def _count_cores(second: int) -> int:
    """Counting reads files, which took a fifth of a small fit. A count lasts up to a second."""
    return int(joblib.cpu_count())  # Dask has the same, but takes three times as long to import
