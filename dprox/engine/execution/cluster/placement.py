"""Which worker owns which block. Blocks stay where they are cached unless there is cause."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from statistics import median
from typing import Generic, TypeVar

import numpy as np

from dprox.arrays import Array

Owner = TypeVar("Owner", bound=Hashable)

IMBALANCE = 1.3  # a pass's time over what it would take if all workers finished together
# Moving blocks empties caches, so it waits until this much time was lost:
PATIENCE_SECONDS = 1.0  # in unbalanced passes in a row besides the worst, which may be a one-off,
ONE_PASS_PATIENCE_SECONDS = 30.0  # or in one.


class Placement(Generic[Owner]):
    def __init__(self, bounds: Array) -> None:
        self._lines = np.diff(bounds).tolist()
        self.owners: list[Owner | None] = [None] * len(self._lines)
        self._workers: set[Owner] = set()
        self._speeds: dict[Owner, float] = {}  # in lines per second, once they proved unequal
        self._delays: list[float] = []

    def shares(self, blocks: Iterable[int]) -> dict[Owner, list[int]]:
        """These blocks by owner, in the order of each owner's first block."""
        shares: dict[Owner, list[int]] = {}
        for block in sorted(blocks):
            if (owner := self.owners[block]) is not None:
                shares.setdefault(owner, []).append(block)
        return shares

    def assign(self, workers: Sequence[Owner], preferred: Mapping[int, Owner]) -> None:
        """Give each block that has no owner among these workers one, the preferred if any."""
        present = set(workers)
        for block, owner in enumerate(self.owners):
            if owner not in present:
                self.owners[block] = preferred.get(block)
        self._workers = (self._workers & present) or present
        if None in self.owners:
            self._assign_unowned(workers)

    def rebalance(self, workers: Sequence[Owner]) -> dict[Owner, list[int]]:
        """If a worker is new or slow, even out the load. Returns the blocks that each gave up."""
        if self._workers.issuperset(workers) and not self._needs_rebalancing():
            return {}
        self._workers, self._delays = set(workers), []
        before = list(self.owners)
        self._release_surplus(workers)
        self._assign_unowned(workers)
        moved: dict[Owner, list[int]] = {}
        for block, (old, new) in enumerate(zip(before, self.owners, strict=True)):
            if old is not None and old is not new:
                moved.setdefault(old, []).append(block)
        return moved

    def observe(self, timings: Mapping[Owner, tuple[int, float]]) -> None:
        """Take note of the lines and seconds of each worker in a full pass."""
        speeds = {owner: lines / seconds for owner, (lines, seconds) in timings.items()}
        idle = min(len(self._workers), len(self._lines)) - len(speeds)
        ideal = sum(self._lines) / (sum(speeds.values()) + max(idle, 0) * median(speeds.values()))
        actual = max(seconds for _, seconds in timings.values())
        self._delays = [*self._delays, actual - ideal] if actual > IMBALANCE * ideal else []
        if self._needs_rebalancing():
            self._speeds |= speeds

    def _needs_rebalancing(self) -> bool:
        worst = max(self._delays, default=0.0)
        return sum(self._delays) - worst > PATIENCE_SECONDS or worst > ONE_PASS_PATIENCE_SECONDS

    def _deficits(self, workers: Sequence[Owner]) -> dict[Owner, float]:
        """The lines that each worker lacks of its fair share."""
        usual = median(self._speeds.values()) if self._speeds else 1.0
        speeds = {worker: self._speeds.get(worker, usual) for worker in workers}
        seconds = sum(self._lines) / sum(speeds.values())
        deficits = {worker: speed * seconds for worker, speed in speeds.items()}
        for owner, lines in zip(self.owners, self._lines, strict=True):
            if owner is not None:
                deficits[owner] -= lines
        return deficits

    def _release_surplus(self, workers: Sequence[Owner]) -> None:
        deficits = self._deficits(workers)
        for block in reversed(range(len(self.owners))):
            owner = self.owners[block]
            if owner is not None and deficits[owner] < -self._lines[block] / 2:
                deficits[owner] += self._lines[block]
                self.owners[block] = None

    def _assign_unowned(self, workers: Sequence[Owner]) -> None:
        """Hand them out in runs of neighbours, each worker taking what it has room for."""
        deficits = self._deficits(workers)
        owner = None
        for block, lines in enumerate(self._lines):
            if self.owners[block] is None:
                if owner is None or deficits[owner] < lines:
                    owner = max(deficits, key=deficits.__getitem__)
                deficits[owner] -= lines
                self.owners[block] = owner
