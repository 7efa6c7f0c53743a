"""Reading again after an error that may pass, as on a network file system or an object store."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from dprox.errors import InputError

Result = TypeVar("Result")

PAUSES = (0.1, 0.5, 2.0)  # seconds between attempts
_LASTING = (PermissionError, IsADirectoryError, NotADirectoryError, FileNotFoundError)


def retry(name: str, read: Callable[..., Result], *arguments: Any) -> Result:
    """The result of `read(*arguments)`; `name` says what it reads."""
    pauses = iter(PAUSES)
    while True:
        try:
            return read(*arguments)
        except OSError as error:
            pause = next(pauses, None)
            if pause is None or isinstance(error, _LASTING):
                raise InputError(f"cannot read {name}: {error.strerror or error}") from error
            time.sleep(pause)
