"""URLs: their file systems, and naming them without their credentials."""

import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

from dprox.errors import InputError
from dprox.extras import import_extra

Result = TypeVar("Result")

_REQUESTS = 32  # small ones that are made at once
_CONNECTIONS = 128  # botocore's own limit of 10 would make the reads ahead wait for each other
# A password may hold "/" or "@", but in host:8080/a@b there is none.
_USER = re.compile(r"(?<=://)(?:[^/\s:]*:(?!\d+/)\S*|[^/\s]*)@")
_QUERY = re.compile(r"(https?://[^\s?]*)\?\S*?(?=[:,.'\"]*(?:\s|$))")


def is_url(location: object) -> bool:
    return isinstance(location, str) and "://" in location


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def redact(text: str) -> str:
    """The text without its URLs' users, passwords and queries, which may hold a signature."""
    return _QUERY.sub(r"\1", _USER.sub("", text))


def without_query(url: str) -> str:
    """Outside HTTP a question mark is a wildcard."""
    return url.partition("?")[0] if is_http(url) else url


def storage_options(url: str, **for_s3: Any) -> dict[str, Any]:
    """What dprox adds to the options in fsspec's own configuration, once the URL is usable."""
    import fsspec

    if is_http(url):
        _require_address(url)
        # By default aiohttp gives up on any reply after five minutes, however well it flows.
        timeout = import_extra("aiohttp").ClientTimeout(sock_connect=30, sock_read=120)
        configured = fsspec.config.conf.get(url.partition(":")[0], {}).get("client_kwargs", {})
        return {"client_kwargs": {"timeout": timeout, **configured}}
    if not url.startswith(("s3://", "s3a://")):
        return {}
    import_extra("s3fs")
    if _USER.match(url, url.index("://") + 3):
        raise InputError(
            f"{redact(url)} was given with credentials, which S3 does not take in a URL. "
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
    return {"config_kwargs": {"max_pool_connections": _CONNECTIONS, **configured}, **for_s3}


def _require_address(url: str) -> None:
    """The parser's own error would quote a password that it has taken for the port."""
    with suppress(ValueError):
        if (parts := urlsplit(url)).hostname and parts.port != 0:
            return
    raise InputError(
        f"{redact(url)} has no valid host and port. In a password, write / as %2F, ? as %3F and "
        "# as %23."
    )


def open_filesystem(url: str) -> tuple[Any, str]:
    """The file system, and the URL's path in it."""
    import fsspec

    options = storage_options(url)
    try:
        filesystem, path = fsspec.url_to_fs(url, **options)
    except Exception as error:  # an unknown scheme, a package that it needs, or a login that fails
        raise InputError(redact(f"cannot open {url} ({error})")) from None
    filesystem.invalidate_cache()
    return filesystem, path


def concurrently(request: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
    """`map`, for calls that mostly wait."""
    with ThreadPoolExecutor(_REQUESTS, "dprox-request") as pool:
        return list(pool.map(request, items))
