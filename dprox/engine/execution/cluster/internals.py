"""The undocumented names of `distributed` that dprox needs."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any


def start_on_loop(owner: Any, request: Callable[[], Awaitable[Any]]) -> Future[Any]:
    """Make a request on a client's or worker's event loop. Their blocking calls have no timeout."""

    async def call() -> Any:
        return await request()

    return asyncio.run_coroutine_threadsafe(call(), owner.loop.asyncio_loop)


def ask_scheduler_info(client: Any) -> Awaitable[dict[str, Any]]:
    """`Client.scheduler_info` hangs on a frozen scheduler, or gives an old copy."""
    return client.scheduler.identity(n_workers=-1)


def add_plugin(worker: Any, plugin: Any) -> None:
    """From a task. `Client.register_plugin` would keep workers without dprox from starting."""
    start_on_loop(worker, lambda: worker.plugin_add(plugin=plugin, name=plugin.name)).result()
