"""From a design to certified solutions for every fold and alpha."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.solvers.fitting.baseline import Baseline, Task, fit_baseline
from dprox.solvers.fitting.continuation import Solver, Starts, along_paths
from dprox.solvers.fitting.design import Design, Points
from dprox.solvers.fitting.frame import CANCELLED, UNDERFLOW
from dprox.solvers.fitting.journal import Journal
from dprox.solvers.fitting.problem import Estimate, Goal, Problem
from dprox.solvers.fitting.rounding import Imprecise, over_thresholds
from dprox.solvers.fitting.survey import Grid, Survey, survey
from dprox.solvers.outcome import Status
from dprox.solvers.smooth import Evaluation
from dprox.solvers.working_sets import selection
from dprox.solvers.working_sets.opening import Opener
from dprox.solvers.working_sets.search import Search
from dprox.solvers.working_sets.workspaces import gather


class Solution(NamedTuple):
    problem: Problem
    alphas: Array
    estimates: list[list[Estimate]]  # per fold and alpha
    doubtful: Array = NO_COLUMNS  # the columns to blame if some are `Status.IMPRECISE`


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
    _prove_claims(design, problem, journal)
    goals = [goal for goal in goals if goal not in journal.closed]
    solvers = partial(solver_for, problem)
    for goal, estimate in along_paths(problem, goals, starts, solvers, journal.closed):
        journal.close(goal, estimate)
        journal.mark()
    return _solution(design, task, problem, baseline, journal)


def _prove_claims(design: Design, problem: Problem, journal: Journal) -> None:
    """Close the goals of an earlier process that hold on the present data, in one pass."""
    if not (claimed := journal.claimed) or not problem.loss.smooth:
        return
    evaluated = design.evaluate(problem.loss, problem.points(list(claimed), list(claimed.values())))
    for (goal, estimate), sums in zip(claimed.items(), evaluated, strict=True):
        gradient = problem.folds[goal.fold].frame.gradient(sums)
        point = Evaluation(estimate.padded(problem.n_columns), sums.value, gradient)
        if (proof := problem.certify(goal, problem.penalty_at(goal.alpha), point)).converged:
            verdict = sums.part_losses, proof, Status.CONVERGED, 1
            journal.close(goal, Estimate(estimate.columns, estimate.x, sums.value, None, *verdict))


def by_working_sets(
    design: Design, task: Task, alphas: Array | Grid, start: Points | None, journal: Journal
) -> Solution:
    """Solve all goals together in a few passes."""
    baseline = fit_baseline(design, task)
    opening = Opener(design, task, baseline, alphas).open(start, journal)
    problem, goals, starts = _prepare(opening.survey, opening.start, journal)
    by_coordinates = problem.penalty.coordinate_form(problem.n_columns) is not None
    escalates = by_coordinates and problem.penalty.convex and not baseline.unbounded
    ordinary, ranking = replace(problem, escalates=escalates), opening.ranking
    try:
        search = Search(design, ordinary, goals, starts, ranking, journal, opening.request)
        trusted = bool(opening.forecast) or not search.missing()
        if opening.forecast:
            with closing(opening.forecast):
                search.anticipate(opening.forecast)
        del opening  # its gradients and its first set take memory
        search.run(trusted)
    except Imprecise:
        problem = _solve_precisely(design, task, problem, goals, ranking, journal)
    return _solution(design, task, problem, baseline, journal)


def _solve_precisely(
    design: Design,
    task: Task,
    problem: Problem,
    goals: list[Goal],
    ranking: Array,
    journal: Journal,
) -> Problem:
    """The goals that are still open. Centring is not exact enough here to fix the intercept."""
    folds = [
        replace(fold, frame=replace(fold.frame, intercept_varies=task.fit_intercept), anchors=())
        for fold in problem.folds
    ]
    problem, ranking = replace(problem, folds=folds, precise=True), np.nan_to_num(ranking)
    goals = [goal for goal in goals if goal not in journal.closed]
    columns = np.arange(problem.n_columns)
    if problem.n_columns > 2 * design.limits.first_set:
        stiff = problem.stiff_columns(folds[0], problem.penalty_at(goals[-1].alpha))
        columns = np.union1d(stiff, selection.best(ranking, design.limits.first_set, stiff))
        columns = selection.completed(columns, problem.n_columns, problem.penalty, design.limits)
    first = gather(design, problem, columns, len(goals))
    Search(design, problem, goals, {}, ranking, journal, first).run(trusted=False)
    return problem


def _prepare(
    surveyed: Survey, start: Points | None, journal: Journal
) -> tuple[Problem, list[Goal], Starts]:
    """The problem, its goals and their starts."""
    problem = replace(surveyed.problem, note=journal.note)
    journal.keep_if_on(surveyed.alphas)
    assert journal.alphas is not None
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
    return problem, goals, starts | journal.claimed | journal.latest


def _solution(
    design: Design, task: Task, problem: Problem, baseline: Baseline, journal: Journal
) -> Solution:
    assert journal.alphas is not None
    alphas, folds = journal.alphas.tolist(), range(len(problem.folds))
    lost = _lost_columns(problem, task, alphas[-1])
    flat = not (design.targets.constant or problem.folds[0].spread ** 2 > UNDERFLOW)
    failure = Status.IMPRECISE if len(lost) or (flat and task.loss.quadratic) else None
    failure = Status.UNBOUNDED if baseline.unbounded else failure

    def estimate(goal: Goal) -> Estimate:
        closed = journal.closed[goal]
        if not (failure and closed.certificate):
            return closed
        proof = closed.certificate._replace(converged=False)
        if failure is Status.IMPRECISE:  # all that is still known is that no objective is negative
            proof = proof._replace(gap=proof.objective)
        return closed._replace(certificate=proof, status=failure)

    estimates = [[estimate(Goal(fold, alpha)) for alpha in alphas] for fold in folds]
    if not len(lost) and any(e.status is Status.IMPRECISE for path in estimates for e in path):
        lost = _largest_columns(problem, alphas[-1])
    return Solution(problem, journal.alphas, estimates, lost)


def _lost_columns(problem: Problem, task: Task, alpha: float) -> Array:
    """Columns that a fold took for constant, though they may vary enough to matter."""
    lost, penalty = NO_COLUMNS, problem.penalty_at(alpha)
    for fold in problem.folds:
        extent = np.where(fold.frame.variance > 0, 0.0, fold.frame.extent)
        if not extent.any():
            continue
        hidden = np.sqrt(CANCELLED) * extent
        ratios = over_thresholds(penalty, hidden * fold.spread, task.width, fold.null_objective)
        free = np.isinf(ratios)
        tiny = (extent > 0) & (extent <= np.sqrt(UNDERFLOW)) & (free | task.standardize)
        lost = np.union1d(lost, np.flatnonzero(tiny | (np.where(free, hidden, ratios) > 1)))
    return lost


def _largest_columns(problem: Problem, alpha: float) -> Array:
    """Those whose values are within a factor of a hundred of the largest that is in use."""
    fold = problem.folds[0]
    ratios = over_thresholds(problem.penalty_at(alpha), fold.frame.variance, problem.width, 1.0)
    sizes = fold.frame.magnitude * (ratios > 0)
    return np.flatnonzero(sizes > sizes.max() / 100)
