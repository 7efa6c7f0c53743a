"""Solvers that sweep the data in every iteration, and which of them suit which loss."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dprox import solvers
from dprox.arrays import Array
from dprox.engine.batches import BlockSmooth
from dprox.engine.design_rows import RowDesign
from dprox.errors import InputError
from dprox.losses.base import Loss
from dprox.penalties.base import Penalty
from dprox.solvers import Method
from dprox.solvers.fitting.baseline import Task
from dprox.solvers.fitting.continuation import Solver, data_solver
from dprox.solvers.fitting.design import Design, Points
from dprox.solvers.fitting.journal import Journal
from dprox.solvers.fitting.paths import Solution, by_streaming
from dprox.solvers.fitting.problem import DataSmooth, Estimate, Goal, Problem
from dprox.solvers.fitting.smoothing import Smoothing, softened
from dprox.solvers.fitting.survey import Grid
from dprox.solvers.loop import State
from dprox.solvers.stochastic import Stochastic


@dataclass(frozen=True)
class BySmoothing:
    """What "auto" stands for when the loss has a kink."""

    default_tol = Method.default_tol


def choose_method(solver: Any, loss: Loss) -> Method | BySmoothing | None:
    """What to run for this name or object; None for working sets."""
    name = type(loss).__name__
    if isinstance(solver, str) and solver == "auto":
        if not loss.smooth and loss.smoothed(1.0) is None:
            raise InputError(
                f'{name} has a kink: use solver="subgradient", or give it a `smoothed` method'
            )
        return None if loss.smooth else BySmoothing()
    if not isinstance(solver, Method) and solver not in list(solvers.BY_NAME):
        names = ", ".join(["auto", *solvers.BY_NAME])
        raise InputError(f"solver must be a Method or one of {names}; got {solver!r}")
    method = solvers.resolve(solver)
    if not (loss.smooth or method.takes_kinks):
        raise InputError(
            f"{type(method).__name__} needs a smooth loss, and {name} has a kink: "
            'use solver="auto" or solver="subgradient"'
        )
    return method


def solve(
    design: Design,
    task: Task,
    alphas: Array | Grid,
    start: Points | None,
    journal: Journal,
    method: Method | BySmoothing,
    seed: int,
) -> Solution:
    """Every fold and alpha in turn."""
    if isinstance(method, Stochastic) and not isinstance(design, RowDesign):
        raise InputError(
            'stochastic methods draw rows, but this data is stored by columns: use solver="auto"'
        )

    if isinstance(alphas, Grid) and not task.loss.smooth:
        # At the largest useful alpha itself, zero is only one of a kinked loss's solutions.
        alphas = alphas._replace(headroom=1.05)

    def solver_for(surveyed: Problem, fold: int) -> Solver:
        problem = replace(surveyed, loss=task.loss)
        if isinstance(method, BySmoothing):
            return Smoothing(design, problem, fold, journal.report)
        smooth = DataSmooth(design, problem, fold)
        if isinstance(method, Stochastic) and isinstance(design, RowDesign):
            smooth = BlockSmooth(design, problem, fold, seed)
        return partial(_solve_goal, problem, smooth, method, journal)

    return by_streaming(design, softened(design, task), alphas, start, journal, solver_for)


def _solve_goal(
    problem: Problem,
    smooth: DataSmooth,
    method: Method,
    journal: Journal,
    goal: Goal,
    x: Array,
    max_iter: int,
) -> Estimate:
    """Carries on with the step and momentum in the journal, and keeps them there if it is saved."""

    def algorithm(penalty: Penalty, x0: Array) -> Iterator[State]:
        given = smooth, penalty, x0, problem.folds[goal.fold].scaling
        saved = journal.inertia.get(goal)
        for state in method.iterate(*given) if saved is None else method.resume(*given, saved):
            if journal.on_change and state.inertia:
                journal.inertia[goal] = np.concatenate(state.inertia, axis=None)
            yield state

    solver = data_solver(problem, smooth, algorithm, journal.report, patience=method.patience)
    return solver(goal, x, max_iter)
