"""How much memory dprox may hold in a process.

Dask also parses sizes and reads cgroups, but a fit on threads should not have to import it.
"""

import re
from contextlib import suppress
from functools import cache
from numbers import Real
from pathlib import Path

import psutil

from dprox.errors import InputError

SMALLEST_BUDGET = 2**16
_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def budget(memory: int | str | None) -> int:
    """The bytes that dprox may hold in this process: `memory`, or half of what is free."""
    if memory is None:
        return max(_free_bytes() // 2, SMALLEST_BUDGET)
    return parse_size(memory, "memory")


def parse_size(given: int | str, name: str) -> int:
    size = _bytes_in(given) if isinstance(given, str) else given
    if not isinstance(size, Real) or not SMALLEST_BUDGET <= float(size) < float("inf"):
        raise InputError(
            f"{name} must be a size such as '2GB' or a number of bytes, "
            f"at least {format_size(SMALLEST_BUDGET)}; got {given!r}"
        )
    return int(float(size))


def format_size(nbytes: float) -> str:
    for power, unit in ((4, "TB"), (3, "GB"), (2, "MB"), (1, "kB")):
        if nbytes >= 1000**power:
            return f"{nbytes / 1000**power:.1f} {unit}"
    return f"{nbytes:.0f} B"


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)


def _bytes_in(text: str) -> float | None:
    match = _SIZE.fullmatch(text)
    if match is None:
        return None
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return float(number) * float(1024 if binary else 1000) ** power


def _free_bytes() -> int:
    return int(min(psutil.virtual_memory().available, _cgroup_limit() - resident_bytes()))


@cache
def _cgroup_limit() -> float:
    """That of a container or batch job: the least of this process's groups and their parents."""
    files = []
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            name = "memory.limit_in_bytes" if controller else "memory.max"
            files += [_CGROUP_ROOT / controller / level / name for level in (group, *group.parents)]
    limits = []
    for file in files:
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(file.read_text()))
    return min(limits, default=float("inf"))
