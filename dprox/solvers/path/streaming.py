"""From a design to certified solutions, by a method that reads all the data in each iteration."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from dprox.arrays import NO_COLUMNS, Array
from dprox.losses.base import Loss
from dprox.solvers.inner.continuation import GoalSolver, along_paths
from dprox.solvers.outcome import Status
from dprox.solvers.path import tuning
from dprox.solvers.path.cancellation import cancelling_columns
from dprox.solvers.path.first_pass import first_pass
from dprox.solvers.path.null_model import fit_null_model
from dprox.solvers.path.precautions import Precautions
from dprox.solvers.path.progress import Progress
from dprox.solvers.path.route import STREAMING, Route
from dprox.solvers.path.solution import Solution, problem_and_starts, solution
from dprox.solvers.path.stages import Outlook, Stages
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.goals import Estimate, Goal, Starts
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.task import Grid, Task
from dprox.solvers.smooth import Evaluation

_SOLVER_VECTORS = 8
# Solves some goals, given their starts and the goals that are closed.
PathSolver = Callable[[Sequence[Goal], Starts, Starts], Iterator[tuple[Goal, Estimate]]]


def by_streaming(
    design: Design,
    task: Task,
    alphas: Array | Grid,
    start: Points | None,
    progress: Progress,
    outlook: Outlook | None,
    softened: Loss,
    solver_for: Callable[[Problem], PathSolver],
) -> Solution:
    """`softened` stands in for the task's loss where a kink would not do: in starts and scales."""
    loss, task = task.loss, replace(task, loss=softened)
    null_model = fit_null_model(design, task)
    first, _ = first_pass(design, task, null_model, alphas)
    problem, starts = problem_and_starts(first, start, progress)
    # A named solver is left to its own steps, and gets no help from dominant anchors.
    precautions = Precautions(design, task, problem, progress, anchored=not loss.smooth)
    problem = replace(problem, loss=loss)
    if loss.smooth and progress.claimed:
        _prove_claims(design, problem, progress)
    stages = Stages(design, problem, Route(STREAMING), progress, outlook)
    for goals in stages.goals(task.ending, tuning.SHORT_STAGE):
        if precautions.update():
            problem = replace(precautions.problem, loss=loss)
            solve = solver_for(problem)
        for goal, estimate in solve(goals, starts, progress.closed):
            progress.close(goal, estimate)
            progress.mark()
    cancelling = cancelling_columns(design, problem, progress) if loss.smooth else NO_COLUMNS
    return solution(design, task, problem, null_model, progress, stages.route, cancelling)


def fold_by_fold(
    design: Design, problem: Problem, solver_for: Callable[[Problem, int], GoalSolver]
) -> PathSolver:
    """Each goal in turn, with the solver made for its fold."""
    # A fold's solver learns from one stage for the next, but may hold vectors as long as the data.
    room = design.limits.hessian_entries // (_SOLVER_VECTORS * design.shape[0])
    solvers = lru_cache(max(room, 1))(partial(solver_for, problem))
    return lambda goals, starts, closed: along_paths(problem, goals, starts, solvers, closed)


def _prove_claims(design: Design, problem: Problem, progress: Progress) -> None:
    """Close the goals of an earlier process that hold on the present data, in one pass."""
    claimed = progress.claimed
    evaluated = design.evaluate(problem.loss, problem.points(list(claimed), list(claimed.values())))
    for (goal, estimate), sums in zip(claimed.items(), evaluated, strict=True):
        gradient = problem.folds[goal.fold].standardization.gradient(sums)
        point = Evaluation(estimate.padded(problem.n_columns), sums.value, gradient)
        proof = problem.certify(goal, problem.penalty_at(goal.alpha, goal.fold), point)
        if proof.converged:
            verdict = sums.part_losses, proof, Status.CONVERGED, 1
            progress.close(goal, Estimate(estimate.columns, estimate.x, sums.value, None, *verdict))
