"""From a design to certified solutions for every fold and alpha."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.solvers.fitting.baseline import Baseline, Task, fit_baseline
from dprox.solvers.fitting.continuation import Solver, Starts, along_paths
from dprox.solvers.fitting.design import Design, Points
from dprox.solvers.fitting.journal import Journal
from dprox.solvers.fitting.problem import Estimate, Goal, Problem
from dprox.solvers.fitting.survey import Grid, Survey, survey
from dprox.solvers.outcome import Status
from dprox.solvers.working_sets.opening import Opener
from dprox.solvers.working_sets.search import Search


class Solution(NamedTuple):
    problem: Problem
    alphas: Array
    estimates: list[list[Estimate]]  # per fold and alpha


def by_streaming(
    design: Design,
    task: Task,
    alphas: Array | Grid,
    start: Points | None,
    journal: Journal,
    solver_for: Callable[[Problem, int], Solver],
) -> Solution:
    """Solve each goal in turn on all the data, with the solver made for its fold."""
    baseline = fit_baseline(design, task)
    problem, goals, starts = _prepare(survey(design, task, baseline, alphas), start, journal)
    solvers = partial(solver_for, problem)
    for goal, estimate in along_paths(problem, goals, starts, solvers, journal.closed):
        journal.close(goal, estimate)
        journal.mark()
    return _solution(problem, baseline, journal)


def by_working_sets(
    design: Design, task: Task, alphas: Array | Grid, start: Points | None, journal: Journal
) -> Solution:
    """Solve all goals together in a few passes."""
    baseline = fit_baseline(design, task)
    opening = Opener(design, task, baseline, alphas).open(start, journal)
    problem, goals, starts = _prepare(opening.survey, opening.start, journal)
    if goals:
        search = Search(design, problem, goals, starts, opening.ranking, journal, opening.request)
        trusted = bool(opening.forecast) or not search.missing()
        if opening.forecast:
            with closing(opening.forecast):
                search.anticipate(opening.forecast)
        del opening  # its gradients and its first set take memory
        search.run(trusted)
    return _solution(problem, baseline, journal)


def _prepare(
    surveyed: Survey, start: Points | None, journal: Journal
) -> tuple[Problem, list[Goal], Starts]:
    """The problem, its open goals and their starts. Saved alphas hold, to the last digit."""
    problem = replace(surveyed.problem, note=journal.note)
    journal.alphas = surveyed.alphas if journal.alphas is None else journal.alphas
    alphas = list(dict.fromkeys(journal.alphas.tolist()))
    goals = [Goal(fold, alpha) for fold in range(len(problem.folds)) for alpha in alphas]
    starts = {}
    for index, fold in enumerate(problem.folds if start else []):
        assert start is not None
        x = fold.frame.encode(start, 0)
        x[:-1] *= (fold.frame.variance > 0)[:, None]
        if not fold.frame.intercept_varies:
            x[-1] = fold.origin[-1]
        starts[Goal(index, alphas[0])] = Estimate(start.columns, x[np.append(start.columns, -1)])
    return problem, [goal for goal in goals if goal not in journal.closed], starts | journal.latest


def _solution(problem: Problem, baseline: Baseline, journal: Journal) -> Solution:
    assert journal.alphas is not None

    def estimate(goal: Goal) -> Estimate:
        closed = journal.closed[goal]
        if not baseline.unbounded:
            return closed
        proof = closed.certificate and closed.certificate._replace(converged=False)
        return closed._replace(certificate=proof, status=Status.UNBOUNDED)

    alphas, folds = journal.alphas.tolist(), range(len(problem.folds))
    estimates = [[estimate(Goal(fold, alpha)) for alpha in alphas] for fold in folds]
    return Solution(problem, journal.alphas, estimates)
