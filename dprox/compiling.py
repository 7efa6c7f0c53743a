"""Numba's `njit`, with a cache that is never stale and that needs no writable folder.

Numba's own cache fails the import where it cannot write, trusts any folder, and misses changes to
the kernels and constants that a kernel takes from other files. Here each compiled kernel is one
file, named by a digest of all that went into it. Numba's private names are used nowhere else.
"""

import hashlib
import inspect
import os
import pickle
import re
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, cast

import numba
import numpy as np
from numba.core import serialize, types
from numba.core.caching import NullCache
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler import CompileResult
from numba.extending import is_jitted

from dprox import __version__
from dprox.atomic import staged

config: Any = numba.config  # its attributes are made as the environment is read

_CACHE_BYTES = 2**28  # All the kernels of one version take a few tens of megabytes.
_OWN_FILE = re.compile(r".+-[0-9a-f]{32}\.nbc")


def njit(*, cache: bool = False, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator that takes the options of `numba.njit`."""

    def decorate(function: Callable[..., Any]) -> Any:
        kernel: Any = numba.njit(**options)(function)
        if cache:
            kernel._cache = _KernelCache(kernel)
        return kernel

    return decorate


def processor_features() -> list[str]:
    """Those that kernels are compiled for, such as "+avx2"."""
    features: str = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return features.split(",")


@cache
def cache_folder() -> Path | None:
    """The first usable folder for compiled kernels. Without one, each process compiles its own."""
    for folder in _candidates():
        with suppress(OSError):
            for part in [*reversed(folder.parents), folder]:
                if not part.exists():
                    part.mkdir(0o755, exist_ok=True)
                _require_trusted(part, holds_kernels=part == folder)
            return folder
    return None


def _candidates() -> Iterator[Path]:
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if config.CACHE_DIR:
        yield Path(os.path.realpath(config.CACHE_DIR), "dprox")
    if os.path.isabs(users):  # the tilde stays if the user has no home
        yield Path(os.path.realpath(users), "dprox")
    with suppress(FileNotFoundError):
        yield Path(os.path.realpath(tempfile.gettempdir()), f"dprox-kernels-{os.geteuid()}")


def _require_trusted(folder: Path, holds_kernels: bool) -> None:
    """Loading a kernel runs it, so no other user may be able to put one in its place."""
    status = folder.lstat()
    # In a sticky folder such as /tmp, others cannot replace what lies on the way to the cache.
    sticky = status.st_mode & stat.S_ISVTX and not holds_kernels
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not sticky
    if shared or status.st_uid not in (0, os.geteuid()) or not stat.S_ISDIR(status.st_mode):
        raise PermissionError(f"other users can write to {folder}")


class _KernelCache(NullCache):
    """No index is kept, so processes that compile at the same time cannot mix up their files."""

    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel

    def _file(self, signature: Any, codegen: Any) -> Path | None:
        if (folder := cache_folder()) is None:
            return None
        versions = __version__, numba.__version__, np.__version__, sys.implementation.cache_tag
        target = codegen.magic_tuple(), config.BOUNDSCHECK, config.OPT
        package = self.kernel.__module__.partition(".")[0]
        parts = _describe((versions, target, signature, self.kernel), package, set())
        digest = hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]
        return folder / f"{self.kernel.__name__}-{digest}.nbc"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        if (file := self._file(sig, target_context.codegen())) is None:
            return None
        try:
            saved = pickle.loads(file.read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):  # absent, or cut off by a crash
            return None
        return CompileResult._rebuild(target_context, *saved)

    def save_overload(self, sig: Any, cres: Any) -> None:
        file = self._file(sig, cres.codegen)
        if file is None or cres.library.has_dynamic_globals:  # addresses within this process
            return
        # A folder that is full or read-only still serves the kernels that it has.
        with suppress(OSError), staged(file) as partial:
            partial.touch(0o644)  # whatever the umask, no other user may write it
            partial.write_bytes(serialize.dumps(cres._reduce()))
        _prune(file.parent)


def _prune(folder: Path) -> None:
    """Remove the kernels that were used longest ago, as far as they exceed the cache's size."""
    with suppress(OSError):  # The folder is read-only, or another process is doing the same.
        files = {file: file.stat() for file in folder.iterdir() if _OWN_FILE.fullmatch(file.name)}
        excess = sum(status.st_size for status in files.values()) - _CACHE_BYTES
        for file in sorted(files, key=lambda f: max(files[f].st_atime, files[f].st_mtime)):
            if excess <= 0:
                break
            file.unlink()
            excess -= files[file].st_size


def _describe(value: Any, package: str, seen: set[Any]) -> Iterator[str]:
    """Text that changes whenever `value` would compile differently, and is the same in any process.

    A kernel stands for its bytecode, its options and the globals that it names. An intrinsic or
    an overload is defined by code that its callers do not name, so it stands for its whole module.
    """
    parts: Any = ()
    if is_jitted(value):
        yield f"{value.__module__}.{value.py_func.__qualname__}"
        if value not in seen:
            seen.add(value)
            function, scope = value.py_func, value.py_func.__globals__
            named = {name: scope[name] for name in _names(function.__code__) if name in scope}
            cells = [cell.cell_contents for cell in function.__closure__ or ()]
            parts = function.__code__, function.__defaults__, value.targetoptions, named, cells
    elif isinstance(value, CodeType):
        yield value.co_code.hex()
        parts = value.co_consts, value.co_names, value.co_varnames, value.co_freevars
    elif isinstance(value, ModuleType):
        yield value.__name__
        if value.__name__.partition(".")[0] == package and value not in seen:
            seen.add(value)
            yield Path(inspect.getfile(value)).read_bytes().hex()
            parts = [item for name, item in vars(value).items() if not name.startswith("__")]
    elif isinstance(value, type):
        yield f"{value.__module__}.{value.__qualname__}{getattr(value, '_fields', '')}"
    elif isinstance(value, types.Type):
        yield str(value)
        members = list(cast(Any, value)) if isinstance(value, types.BaseTuple) else ()
        parts = members, getattr(value, "instance_class", None)
    elif isinstance(function := getattr(value, "__wrapped__", value), FunctionType):
        yield function.__qualname__
        if function.__module__ != __name__:  # a kernel's options are described with the kernel
            parts = [sys.modules.get(function.__module__)]
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}{value.tobytes().hex()}"
    elif isinstance(value, tuple | list | dict | set | frozenset):
        yield f"{type(value).__name__} of {len(value)}"
        parts = value.items() if isinstance(value, dict) else value
        parts = sorted(parts, key=repr) if isinstance(value, set | frozenset) else parts
    else:
        yield re.sub(r" at 0x\w+", "", repr(value))
    for part in parts:
        yield from _describe(part, package, seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
