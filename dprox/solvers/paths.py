"""From a design to certified solutions for every fold and alpha."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from dprox.arrays import Array
from dprox.solvers import selection
from dprox.solvers.baseline import Baseline, Task, fit_baseline
from dprox.solvers.continuation import Solver, Starts, along_paths
from dprox.solvers.design import Design, Points
from dprox.solvers.journal import Journal
from dprox.solvers.outcome import Status
from dprox.solvers.pilot import Forecast, Pilot, fit_pilot
from dprox.solvers.problem import Estimate, Goal, Problem
from dprox.solvers.survey import Grid, Survey, survey
from dprox.solvers.working_set import Search, gather_candidates
from dprox.solvers.workspaces import Workspace, gather, uses_gram

_NO_COLUMNS = np.empty(0, np.intp)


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
    for goal, estimate in along_paths(problem, goals, starts, lambda f: solver_for(problem, f)):
        journal.close(goal, estimate)
        journal.mark()
    return _solution(problem, baseline, journal)


def by_working_sets(
    design: Design, task: Task, alphas: Array | Grid, start: Points | None, journal: Journal
) -> Solution:
    """Solve all goals together in a few passes."""
    baseline, n_columns = fit_baseline(design, task), design.shape[1]
    n_goals = len(design.shares) * (alphas.count if isinstance(alphas, Grid) else len(alphas))
    pilot, request, whole_gram = None, None, None
    if design.limits.takes_all(n_columns) or not _holds_columns_at_zero(task, n_columns, alphas):
        request = gather(design, task.loss, np.arange(n_columns), n_goals)
        whole_gram = request if uses_gram(design, task.loss, n_columns, n_goals) else None
    elif journal.ranking is not None:
        supports = [estimate.support for estimate in journal.latest.values()]
        support = np.unique(np.concatenate([_NO_COLUMNS, *supports]))
        request = _first_request(design, task, support, journal.ranking, n_goals)
    elif start is None and (pilot := fit_pilot(design, task, alphas)):
        request = _first_request(design, task, pilot.support, pilot.ranking, n_goals)
    probes = pilot.points if pilot else start
    surveyed = survey(design, task, baseline, alphas, probes, whole_gram)  # type: ignore[arg-type]
    problem, goals, starts = _prepare(surveyed, start or _as_start(pilot, n_goals), journal)
    if goals:
        ranking = journal.ranking
        if ranking is None:
            probed = surveyed.alphas[pilot.places if pilot else [-1]]
            ranking = reduce(np.maximum, map(problem.pulls, probed, surveyed.gradients))
        search = Search(design, problem, goals, starts, ranking, journal)
        space = request() if request else search.first_workspace()
        piloted = request is not None and not design.limits.candidates
        if pilot and piloted:
            space = search.anticipate(space, Forecast(pilot, surveyed, design.shape[0]))
        if pilot:
            pilot.sample.close()
            pilot = None  # its memory is needed
        search.run(space, trusted=piloted or search.covers(space))
    return _solution(problem, baseline, journal)


def _holds_columns_at_zero(task: Task, n_columns: int, alphas: Array | Grid) -> bool:
    slope = np.zeros(n_columns if task.width == 1 else (n_columns, task.width))
    positive = isinstance(alphas, Grid) or alphas[-1] > 0
    return positive and task.penalty.entry_strength(slope) is not None


def _first_request(
    design: Design, task: Task, support: Array, ranking: Array, n_goals: int
) -> Callable[[], Workspace]:
    if design.limits.candidates:
        return gather_candidates(design, task.loss, task.penalty, support, ranking)
    limits = design.limits
    size = min(max(limits.first_set, 3 * len(support) // 2), max(limits.gram, len(support)))
    columns = np.append(support, selection.best(ranking, size - len(support), support))
    columns = selection.completed(columns, len(ranking), task.penalty, limits)
    return gather(design, task.loss, columns, n_goals)


def _as_start(pilot: Pilot | None, n_goals: int) -> Points | None:
    return pilot.points if pilot and n_goals == 1 else None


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
        return replace(closed, certificate=proof, status=Status.UNBOUNDED)

    alphas, folds = journal.alphas.tolist(), range(len(problem.folds))
    estimates = [[estimate(Goal(fold, alpha)) for alpha in alphas] for fold in folds]
    return Solution(problem, journal.alphas, estimates)
