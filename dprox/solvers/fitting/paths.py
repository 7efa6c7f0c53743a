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
from dprox.solvers.restricted.gram import Gram
from dprox.solvers.working_sets.deflation import deflated_gradient, shared_directions
from dprox.solvers.working_sets.gathering import Gatherer, Request
from dprox.solvers.working_sets.pilot import Forecast, fit_pilot
from dprox.solvers.working_sets.search import Search
from dprox.solvers.working_sets.workspaces import gather, uses_gram

_WORTH_A_PILOT = 1024  # rows in its sample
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
    n_goals = len(design.shares) * (alphas.count if isinstance(alphas, Grid) else len(alphas))
    opening = _open(design, task, baseline, alphas, n_goals, start, journal)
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


class _Opening(NamedTuple):
    """What the first pass brought."""

    survey: Survey
    ranking: Array
    start: Points | None = None
    request: Request | None = None  # for the columns that it gathered
    forecast: Forecast | None = None


def _open(
    design: Design,
    task: Task,
    baseline: Baseline,
    alphas: Array | Grid,
    n_goals: int,
    start: Points | None,
    journal: Journal,
) -> _Opening:
    """Make the first pass, with the best guess that can be had of the columns that matter."""
    n_columns, limits = design.shape[1], design.limits
    gatherer = Gatherer(design, task, n_goals)
    look = partial(survey, design, task, baseline, alphas)
    if limits.takes_all(n_columns) or not _holds_columns_at_zero(task, n_columns, alphas):
        return _open_whole(design, task, baseline, alphas, n_goals, start)
    if journal.ranking is not None:
        supports = [estimate.support for estimate in journal.latest.values()]
        support = np.unique(np.concatenate([_NO_COLUMNS, *supports]))
        request = gatherer.around(support, journal.ranking)
        return _Opening(look(), journal.ranking, start, request)
    if (
        start is None
        and limits.candidates
        and (probes := shared_directions(design, task, baseline))
    ):
        surveyed = look(probes)
        ranking = surveyed.problem.pulls(surveyed.alphas[-1], deflated_gradient(surveyed, probes))
        return _Opening(surveyed, ranking)
    if start is None and not limits.candidates and (pilot := fit_pilot(design, task, alphas)):
        request = gatherer.around(pilot.support, pilot.ranking)
        surveyed = look(pilot.points)
        forecast = Forecast(pilot, surveyed, design.shape[0])
        start = pilot.points if n_goals == 1 else None
        return _Opening(surveyed, pilot.ranking, start, request, forecast)
    surveyed = look(start)
    return _Opening(
        surveyed, surveyed.problem.pulls(surveyed.alphas[-1], surveyed.gradients[0]), start
    )


def _open_whole(
    design: Design,
    task: Task,
    baseline: Baseline,
    alphas: Array | Grid,
    n_goals: int,
    start: Points | None,
) -> _Opening:
    """The same, when the working set is all of the columns."""
    columns, no_ranking = np.arange(design.shape[1]), np.zeros(design.shape[1])
    if uses_gram(design, task, len(columns), n_goals):
        gram = Gram.request(design, columns, None)()
        return _Opening(
            survey(design, task, baseline, alphas, gram=gram), no_ranking, start, lambda: gram
        )
    request = gather(design, task, columns, n_goals)
    # From a pilot's solution, Newton steps need half as many passes.
    alone = start is None and n_goals == 1 and design.limits.pilot_rows >= _WORTH_A_PILOT
    if (
        alone
        and _holds_columns_at_zero(task, len(columns), alphas)
        and (pilot := fit_pilot(design, task, alphas))
    ):
        pilot.sample.close()
        start = pilot.points
    return _Opening(survey(design, task, baseline, alphas), no_ranking, start, request)


def _holds_columns_at_zero(task: Task, n_columns: int, alphas: Array | Grid) -> bool:
    slope = np.zeros(n_columns if task.width == 1 else (n_columns, task.width))
    positive = isinstance(alphas, Grid) or alphas[-1] > 0
    return positive and task.penalty.entry_strength(slope) is not None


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
