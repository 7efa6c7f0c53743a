"""The subproblem on columns that stay where the data is: Newton steps, which share their passes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from dprox.solvers.inner.continuation import Continuation, nearest_start, with_recession
from dprox.solvers.inner.lockstep import together
from dprox.solvers.inner.newton import Newton, Steps, reply
from dprox.solvers.inner.sampled_path import sample_request, solve_by_sample
from dprox.solvers.problem.data_smooth import DataSmooth
from dprox.solvers.problem.design import Design, Sample
from dprox.solvers.problem.goals import Goal, Starts, by_fold
from dprox.solvers.problem.problem import Problem

_TALL_ROWS = 20_000  # below this, a pass costs less than the cold start of another segment
_SHORTEST_SEGMENT = 16
_VECTORS_PER_SOLVER = 4  # what a solver holds, in units of a pass's memory for one point


@dataclass
class KeptColumns:
    """A path on very tall data goes by a sample of the rows, which is drawn unless it is given."""

    design: Design
    sample: Sample | None = None

    def solve(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        positive = [goal for goal in goals if goal.alpha > 0]
        if not self.sample and (draw := sample_request(self.design, problem, len(positive))):
            (self.sample,) = self.design.sweep(draw)
        if not (self.sample and positive):
            return self._by_newton(problem, goals, starts)
        found = solve_by_sample(self.design, self.sample, problem, positive, starts)
        if left := [goal for goal in goals if not (goal in found and found[goal].status)]:
            found |= self._by_newton(problem, left, starts | found)
        return {goal: found[goal] for goal in goals}

    def _by_newton(self, problem: Problem, goals: Sequence[Goal], starts: Starts) -> Starts:
        solvers = [
            self._solve_segment(problem, own, starts) for own in self._segments(problem, goals)
        ]
        solved = together(solvers, partial(reply, self.design, problem.loss))
        return {goal: estimate for own in solved for goal, estimate in own.items()}

    def _solve_segment(
        self, problem: Problem, segment: Sequence[Goal], starts: Starts
    ) -> Steps[Starts]:
        solved: Starts = {}
        if first := nearest_start(segment[0], starts):
            starts = starts | {segment[0]: first}
        for fold, path in by_fold(segment).items():
            smooth, continuation = (
                DataSmooth(self.design, problem, fold),
                Continuation(problem, starts),
            )
            newton = Newton(problem, fold, smooth)
            for goal in path:
                found = yield from newton.solve(goal, *continuation.start(goal))
                found = with_recession(problem, goal, smooth, found, newton.before)
                solved[goal] = continuation.record(goal, found)
                problem.note(goal, solved[goal])
        return solved

    def _segments(self, problem: Problem, goals: Sequence[Goal]) -> list[Sequence[Goal]]:
        """Runs of goals to solve side by side: folds and, for tall data, parts of their paths."""
        (n_rows, n_columns), limits = self.design.shape, self.design.limits
        size = (n_columns + 1) * problem.width
        room = min(limits.points // _VECTORS_PER_SOLVER, limits.hessian_entries // size**2)
        count = len({goal.fold for goal in goals})
        if problem.penalty.convex and n_rows >= max(_TALL_ROWS, 32 * n_columns):
            count *= max(min(len(goals) // count // _SHORTEST_SEGMENT, room // count), 1)
        count = max(min(count, room), 1)
        ends = [k * len(goals) // count for k in range(count + 1)]
        return [goals[first:last] for first, last in pairwise(ends)]
