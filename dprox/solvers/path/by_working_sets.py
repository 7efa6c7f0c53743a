"""From a design to certified solutions, by working sets."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace

from dprox.arrays import NO_COLUMNS, Array
from dprox.solvers.path import tuning
from dprox.solvers.path.cache import Cache
from dprox.solvers.path.first_guess import Guesser
from dprox.solvers.path.loop import solve_path, subproblem
from dprox.solvers.path.null_model import fit_null_model
from dprox.solvers.path.pilot import Forecast
from dprox.solvers.path.precautions import Precautions
from dprox.solvers.path.precision import Precision
from dprox.solvers.path.progress import Progress
from dprox.solvers.path.route import (
    DESCENDING,
    Solver,
    choose_route,
    forced_stages,
    stage_stride,
)
from dprox.solvers.path.select import Selector
from dprox.solvers.path.solution import Solution, problem_and_starts, solution
from dprox.solvers.path.stages import Outlook, Stages
from dprox.solvers.path.state import PathState, evenly_spaced
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.goals import Goal
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.rounding import Imprecise
from dprox.solvers.problem.scores import count_outside
from dprox.solvers.problem.task import Grid, Task, selects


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
    problem, starts = problem_and_starts(first, start, progress)
    # A long first stage saves passes, which count for little beside a sketch's steps.
    reach = 0.0 if cache and cache.solver is Solver.SKETCH else first.reach
    del first  # its gradients take memory
    precision = Precision(Precautions(design, task, problem, progress), null_model)
    state = PathState(design, precision.problem, [], starts, scores, progress)
    selector = Selector(design, route, state.problem, n_goals)
    stages = Stages(design, state.problem, route, progress, outlook)
    stride = stage_stride(design.limits, task, route, cache.solver if cache else None)
    try:
        staged = stages.goals(task.ending or forced_stages(design.limits, task), stride, reach)
        _solve_stages(selector, state, staged, precision, cache, forecast)
        cancelling = precision.examine(selector)
    except Imprecise:
        for goals in stages.goals(task.ending, max(stride, tuning.STAGE_FROM_DISK)):
            precision.solve(goals, scores)
        cancelling = precision.examine(selector)
    return solution(design, task, precision.problem, null_model, progress, route, cancelling)


def _solve_stages(
    selector: Selector,
    state: PathState,
    staged: Iterable[list[Goal]],
    precision: Precision,
    guessed: Cache | None,
    forecast: Forecast | None,
) -> None:
    """The first stage starts from the guess, and each later one from the cache of the last."""
    cache = guessed or Cache(NO_COLUMNS)
    for goals in staged:
        state.begin(precision.prepare(), goals)
        selector = replace(selector, n_goals=len(goals))
        if not guessed:
            cache = selector.refill(cache, state.support(), state.scores)
        trusted = state.is_covered_by(cache)
        if forecast:
            with closing(forecast):
                cache = _anticipate(selector, state, cache, forecast)
            trusted = cache.solver not in DESCENDING
        cache, guessed, forecast = solve_path(selector, state, cache, trusted), None, None
    cache.close()


def _anticipate(selector: Selector, state: PathState, cache: Cache, forecast: Forecast) -> Cache:
    """Gather what a forecast says is missing, rather than spend a check to find it."""
    path = [goal for goal in state.open if goal.fold == 0]
    goals = [path[place] for place in evenly_spaced(len(path), 2 * tuning.SPACED_GOALS)]
    for _ in range(tuning.FORECASTS):
        if len(cache.columns) == selector.design.shape[1]:
            break
        solve = subproblem(cache, state.scores)
        state.solve(goals, cache, solve, roughly=goals != state.open, tol=tuning.FORECAST_TOL)
        state.scores = forecast(goals, [state.estimates[goal] for goal in goals])
        if missing := count_outside(state.scores, 1, cache.columns):
            cache = selector.refill(cache, state.support(), state.scores)
        size, ample = len(cache.columns), 2 * selector.design.limits.first_set
        noisy = size > max(tuning.NOISY_SET * state.largest_support(), ample)
        if noisy or missing < tuning.FORECAST_SETTLED * size:
            break
    return cache
