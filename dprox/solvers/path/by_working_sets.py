"""From a design to certified solutions, by working sets."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from dprox.arrays import Array
from dprox.solvers.outcome import Status
from dprox.solvers.path import tuning
from dprox.solvers.path.cache import Cache
from dprox.solvers.path.cancellation import has_dependent_columns
from dprox.solvers.path.first_guess import Guesser
from dprox.solvers.path.loop import solve_from_scores, solve_path, subproblem
from dprox.solvers.path.null_model import fit_null_model
from dprox.solvers.path.pilot import Forecast
from dprox.solvers.path.precautions import Precautions
from dprox.solvers.path.progress import Progress
from dprox.solvers.path.route import (
    ALL_COLUMNS,
    DESCENDING,
    Solver,
    choose_route,
    largest_precise_set,
    stage_stride,
    without_scouts,
)
from dprox.solvers.path.select import Selector
from dprox.solvers.path.solution import Solution, goals_and_starts, solution
from dprox.solvers.path.stages import Outlook, Stages
from dprox.solvers.path.state import PathState, evenly_spaced
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.goals import Goal
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.rounding import Imprecise
from dprox.solvers.problem.scores import count_outside, grow
from dprox.solvers.problem.task import Grid, Task, has_coordinate_form, selects


def by_working_sets(
    design: Design,
    task: Task,
    alphas: Array | Grid,
    start: Points | None,
    progress: Progress,
    outlook: Outlook | None = None,
) -> Solution:
    """Solve all goals together in a few passes."""
    null_model, n_folds = fit_null_model(design, task), len(design.shares)
    route = choose_route(
        design.shape, design.limits, task, n_folds, selects(task, alphas, design.shape[1])
    )
    n_goals = n_folds * (alphas.count if isinstance(alphas, Grid) else len(alphas))
    guesser = Guesser(Selector(design, route, task, n_goals), task, null_model, alphas)
    first, scores, start, cache, forecast = guesser.guess(start, progress)
    problem, _, starts = goals_and_starts(first, start, progress)
    # A long first stage saves passes, which count for little beside a sketch's steps.
    reach = 0.0 if cache and cache.solver is Solver.SKETCH else first.reach
    del first  # its gradients take memory
    precautions = Precautions(design, task, problem, progress)
    precautions.update()
    escalates = has_coordinate_form(task) and task.loss.rowwise and not null_model.unbounded
    problem = replace(precautions.problem, escalates=escalates)
    state = PathState(design, problem, [], starts, scores, progress)
    selector = Selector(design, route, problem, n_goals)
    stages = Stages(design, problem, route, progress, outlook)
    stride = stage_stride(design.limits, task, route, cache.solver if cache else None)

    def with_precautions(staged: Iterable[list[Goal]]) -> Iterator[list[Goal]]:
        for goals in staged:
            if precautions.update():
                state.problem = replace(precautions.problem, escalates=escalates)
            if escalates and (precautions.cancelling or null_model.needs_precision):
                raise Imprecise
            yield goals

    try:
        staged = stages.goals(task.ending or without_scouts(design.limits, task), stride, reach)
        _solve_stages(selector, state, with_precautions(staged), progress, cache, forecast)
        _doubt_unpenalised_fits(selector, state, progress)
        problem = precautions.problem
    except Imprecise:
        for goals in stages.goals(task.ending, max(stride, tuning.STAGE_FROM_DISK)):
            design.drop_views()
            precautions.update()
            precise = replace(precautions.problem, precise=True)
            _solve_precisely(design, precise, goals, scores, progress)
        problem = replace(precautions.problem, precise=True)
    examined = escalates and _can_be_precise(selector, problem)
    return solution(design, task, problem, null_model, progress, route, examined)


def _solve_stages(
    selector: Selector,
    state: PathState,
    staged: Iterable[list[Goal]],
    progress: Progress,
    cache: Cache | None,
    forecast: Forecast | None,
) -> None:
    """The first stage starts from the guess, and each later one from the cache of the last."""
    assert progress.alphas is not None
    scored_at, guessed = progress.alphas[-1], cache is not None
    for goals in staged:
        state.begin(goals, scored_at)
        scored_at, selector = goals[-1].alpha, replace(selector, n_goals=len(goals))
        if cache is None or not guessed:
            cache = solve_from_scores(selector.design, selector.route, state, cache)
        elif forecast is None:
            trusted = not count_outside(state.scores, 1, cache.columns)
            cache = solve_path(selector, state, cache, trusted)
        else:
            with closing(forecast):
                cache = _anticipate(selector, state, cache, forecast)
            cache = solve_path(selector, state, cache, trusted=cache.solver not in DESCENDING)
        guessed = False
    if cache:
        cache.close()


def _anticipate(selector: Selector, state: PathState, cache: Cache, forecast: Forecast) -> Cache:
    """Gather what a forecast says is missing, rather than spend a check to find it."""
    path = [goal for goal in state.open if goal.fold == 0]
    goals = [path[place] for place in evenly_spaced(len(path), 2 * tuning.SCOUTS)]
    for _ in range(tuning.FORECASTS):
        if len(cache.columns) == selector.design.shape[1]:
            break
        solve = subproblem(cache, state.scores)
        state.solve(goals, cache, solve, roughly=goals != state.open, tol=tuning.FORECAST_TOL)
        state.scores = forecast(goals, [state.estimates[goal] for goal in goals])
        if missing := count_outside(state.scores, 1, cache.columns):
            cache = selector.refill(cache, state.support(), state.scores)
        # A set far larger than its support is mostly the sample's noise.
        size, ample = len(cache.columns), 2 * selector.design.limits.first_set
        if missing < size / 4 or size > max(4 * state.largest_support(), ample):
            break
    return cache


def _can_be_precise(selector: Selector, problem: Problem) -> bool:
    """Whether the precise solver has room for all columns."""
    size = problem.n_columns * problem.width
    return size <= largest_precise_set(selector.design.limits)


def _doubt_unpenalised_fits(selector: Selector, state: PathState, progress: Progress) -> None:
    """At alpha 0 there is no gap, and a small gradient proves nothing of columns that cancel."""
    problem, design, columns = state.problem, selector.design, np.arange(state.problem.n_columns)
    goals = [g for g, e in progress.closed.items() if not g.alpha and e.status is Status.CONVERGED]
    if not (goals and problem.escalates and problem.width * len(columns) < design.shape[0] / 2):
        return
    unexamined = selector.solver(columns) in (Solver.NEWTON, *DESCENDING)
    doubted = unexamined and _can_be_precise(selector, problem)
    if doubted and has_dependent_columns(design, problem.folds[0]):
        progress.reopen(goals)
        raise Imprecise


def _solve_precisely(
    design: Design,
    problem: Problem,
    goals: list[Goal],
    scores: Array,
    progress: Progress,
) -> None:
    """Start again, on a set that holds every column whose rounding errors could matter."""
    limits, scores, columns = design.limits, np.nan_to_num(scores), np.arange(problem.n_columns)
    alphas = np.array([goals[-1].alpha])
    route = choose_route(design.shape, limits, problem, 1, selects(problem, alphas, len(columns)))
    if route.name != ALL_COLUMNS and len(columns) > 2 * limits.first_set:
        stiff = problem.stiff_columns(problem.folds[0], problem.penalty_at(goals[-1].alpha))
        stiff = np.union1d(stiff, problem.penalty.free(len(columns)))
        columns = grow(stiff, scores, 1, limits.first_set, limits.first_set, problem.penalty)
    selector = Selector(design, route, problem, len(goals))
    state = PathState(design, problem, goals, progress.reopened, scores, progress)
    solve_path(selector, state, selector.fill(columns).run(design), trusted=False).close()
