"""What a fit has achieved so far: enough for another process to carry on from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from dprox.arrays import Array
from dprox.solvers.outcome import Record, Status
from dprox.solvers.problem.goals import Estimate, Goal

_FEW_ENTRIES = 32


@dataclass
class Progress:
    """`on_change` is told whether a pass has just ended, and `report` gets the history."""

    on_change: Callable[[bool], None] | None = None
    report: Callable[[Record], None] = lambda record: None
    latest: dict[Goal, Estimate] = field(default_factory=dict)
    closed: dict[Goal, Estimate] = field(default_factory=dict)
    claimed: dict[Goal, Estimate] = field(default_factory=dict)  # closed by an earlier process
    reopened: dict[Goal, Estimate] = field(default_factory=dict)  # closed, and then doubted
    scores: Array | None = None
    current: Goal | None = None  # the one that was last worked on
    lowest_loss: float = np.inf  # on the validation rows, so far
    grid: Array | None = None
    alphas: Array | None = None  # the grid, as far as the path has extended or ended it
    inertia: dict[Goal, Array] = field(default_factory=dict)  # a method's state besides its point
    gram: Array | None = None  # of all columns, for each part: other penalties can use it too

    def note(self, goal: Goal, estimate: Estimate) -> None:
        self.current = goal
        if self.on_change:
            self.latest[goal] = _compact(estimate)
            self.on_change(False)

    def close(self, goal: Goal, estimate: Estimate) -> None:
        self.closed[goal] = _compact(estimate)
        self.latest.pop(goal, None)
        self.inertia.pop(goal, None)

    def reopen(self, goals: list[Goal]) -> None:
        self.reopened |= {goal: self.closed.pop(goal) for goal in goals}

    def mark(self, scores: Array | None = None) -> None:
        """A pass has ended."""
        self.scores = scores
        if self.on_change:
            self.on_change(True)

    def as_arrays(self) -> dict[str, Array]:
        """Goals that were closed without converging are tried again."""
        entries = self.claimed | self.latest | self.closed
        is_done = [
            e.status is Status.CONVERGED if goal in self.closed else e is self.claimed.get(goal)
            for goal, e in entries.items()
        ]
        if not entries or self.grid is None:
            return {}
        return {
            "alphas": self.grid,
            "ranking": np.empty(0) if self.scores is None else self.scores.astype(np.float32),
            "goals": np.array(list(entries), dtype=np.float64),
            "sizes": np.array([len(e.columns) for e in entries.values()]),
            "columns": np.concatenate([e.columns for e in entries.values()]),
            "x": np.concatenate([e.x for e in entries.values()]),
            "iterations": np.array([e.iterations for e in entries.values()]),
            "done": np.array(is_done),
            "inertia_goals": np.array(list(self.inertia), dtype=np.float64),
            "inertia": np.array(list(self.inertia.values())),
        }

    def restore(self, saved: dict[str, Array]) -> None:
        """Nothing saved counts as proof, since the data may have changed."""
        self.grid = saved["alphas"]
        self.scores = saved["ranking"].astype(np.float64) if len(saved["ranking"]) else None
        moving = zip(saved["inertia_goals"].tolist(), saved["inertia"], strict=True)
        self.inertia.update({Goal(int(fold), alpha): state for (fold, alpha), state in moving})
        ends = np.cumsum(saved["sizes"])
        columns = np.split(saved["columns"], ends[:-1])
        xs = np.split(saved["x"], (ends + np.arange(len(ends)) + 1)[:-1])
        for index, (fold, alpha) in enumerate(saved["goals"].tolist()):
            goal, start = Goal(int(fold), alpha), Estimate(columns[index], xs[index])
            (self.claimed if saved["done"][index] else self.latest)[goal] = start
        self._seed_next_goals()

    def keep_if_on(self, alphas: Array) -> None:
        """Saved alphas hold to the last digit. If the data now gives others, start afresh."""
        if self.grid is None or not np.allclose(self.grid, alphas, rtol=1e-6, atol=0):
            self.grid, self.latest, self.claimed, self.inertia = alphas, {}, {}, {}
        self.alphas = self.grid

    def _seed_next_goals(self) -> None:
        """A path that was saved between two goals goes on from the last solution, not from zero."""
        alphas = [] if self.grid is None else self.grid.tolist()
        following = dict(pairwise(alphas))
        for goal, solved in self.claimed.items():
            after = Goal(goal.fold, following.get(goal.alpha, goal.alpha))
            if after not in self.claimed:
                self.latest.setdefault(after, Estimate(solved.columns, solved.x))


def _compact(estimate: Estimate) -> Estimate:
    """Without its gradient and, if they are worth a copy, its zeros."""
    if estimate.x.size < max(_FEW_ENTRIES, 1.3 * np.count_nonzero(estimate.x)):
        return estimate._replace(gradient=None)
    used = np.append(estimate.x[:-1].any(axis=1), True)
    columns, x = estimate.columns[used[:-1]], estimate.x[used]
    proof = estimate.part_losses, estimate.certificate, estimate.status, estimate.iterations
    return Estimate(columns, x, estimate.value, None, *proof)
