"""How long a fit waits, and when a worker that the scheduler still lists counts as lost."""

from dataclasses import dataclass
from time import monotonic
from typing import Any

import dask
from dask.utils import parse_timedelta

DEFAULTS = {
    "wait-for-workers": "2 minutes",  # with no worker at all, before the fit fails
    "paused-timeout": "2s",  # before a paused worker's blocks go to the others
    "silent-timeout": "15s",  # the same for a worker without a heartbeat
    "scheduler-timeout": "2 minutes",  # without an answer from the scheduler, before the fit fails
}


def setting(name: str) -> float:
    """In seconds, from the `dprox` section of Dask's configuration."""
    return float(parse_timedelta(dask.config.get(f"dprox.{name}", DEFAULTS[name])))


@dataclass
class _Heartbeat:
    last_seen: float  # by the scheduler's clock; the other times are the driver's
    heard_at: float
    silence_allowed: float
    paused_at: float | None = None

    def is_healthy(self, worker: dict[str, Any], now: float) -> bool:
        if worker["last_seen"] != self.last_seen:
            self.last_seen, self.heard_at = worker["last_seen"], now
        if worker["status"] == "running":
            self.paused_at = None
        elif worker["status"] != "paused" or now - self._pause(now) > setting("paused-timeout"):
            return False
        return now - self.heard_at < self.silence_allowed

    def _pause(self, now: float) -> float:
        self.paused_at = self.paused_at or now
        return self.paused_at


class Health:
    def __init__(self) -> None:
        self._heartbeats: dict[str, _Heartbeat] = {}
        self._healthy: set[str] = set()

    def healthy(self, workers: dict[str, Any]) -> set[str]:
        """The addresses of the workers that are not closing, nor paused or silent for long."""
        now, before = monotonic(), self._healthy
        known = set(self._heartbeats)
        for address in workers.keys() - known:
            last_seen = workers[address]["last_seen"]
            self._heartbeats[address] = _Heartbeat(last_seen, now, setting("silent-timeout"))
        beats = self._heartbeats
        self._healthy = {one for one in workers if beats[one].is_healthy(workers[one], now)}
        for returned in (self._healthy - before) & known:
            # It may only have held the GIL for long, and must get the time to finish that.
            self._heartbeats[returned].silence_allowed *= 2
        return self._healthy
