"""Trying again after an error that may pass, as on a network file system or an object store.

s3fs and botocore retry each request themselves. aiohttp, which fsspec uses for HTTP, does not.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

from dprox.data.remote.urls import redact
from dprox.errors import InputError

Result = TypeVar("Result")

PAUSES = (0.1, 0.5, 2.0)  # seconds between attempts
LONGEST_PAUSE = 60  # that a server may ask for
_LASTING = (PermissionError, IsADirectoryError, NotADirectoryError, FileNotFoundError)
# These libraries are optional, and their errors are no `OSError`.
_CLIENTS = ("aiohttp", "aiobotocore", "botocore")


def retry(name: object, call: Callable[..., Result], *arguments: Any, verb: str = "read") -> Result:
    """The result of `call(*arguments)`; `name` says what it reads or writes."""
    pauses = iter(PAUSES)
    while True:
        try:
            return call(*arguments)
        except Exception as error:
            time.sleep(_pause_after(error, pauses, f"cannot {verb} {name}"))


async def retry_async(name: str, call: Callable[..., Awaitable[Result]], *arguments: Any) -> Result:
    pauses = iter(PAUSES)
    while True:
        try:
            return await call(*arguments)
        except Exception as error:
            await asyncio.sleep(_pause_after(error, pauses, f"cannot read {name}"))


def _pause_after(error: Exception, pauses: Iterator[float], failure: str) -> float:
    """The seconds to wait before the next attempt. Raises if there is to be none."""
    if not isinstance(error, OSError) and _library(error) not in _CLIENTS:
        raise error
    pause = next(pauses, None)
    if pause is None or not _may_pass(error):
        # The library's own error may quote a URL with its credentials.
        raise InputError(f"{redact(failure)}: {redact(_cause(error))}") from None
    asked = (getattr(error, "headers", None) or {}).get("Retry-After", "")
    return max(pause, min(int(asked), LONGEST_PAUSE)) if asked.isdecimal() else pause


def _library(error: Exception) -> str:
    return type(error).__module__.partition(".")[0]


def _may_pass(error: Exception) -> bool:
    if status := getattr(error, "status", None):
        return bool(status in (408, 429) or status >= 500)
    return not isinstance(error, _LASTING) and "boto" not in _library(error)


def _cause(error: Any) -> str:
    if status := getattr(error, "status", None):
        return f"the server answered {status} {error.message}"
    if isinstance(error, FileNotFoundError) and not error.strerror:
        return f"not found: {error}"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
