"""Solvers that sweep all of the data in every iteration."""

from functools import partial

from dprox.solvers import Method
from dprox.solvers.continuation import Solver, data_solver
from dprox.solvers.design import Design
from dprox.solvers.journal import Journal
from dprox.solvers.problem import DataSmooth, Problem


def streaming_solver(
    design: Design, method: Method, journal: Journal, problem: Problem, fold: int
) -> Solver:
    smooth = DataSmooth(design, problem, fold)
    algorithm = partial(method.iterate, smooth, scaling=problem.folds[fold].scaling)
    return data_solver(problem, smooth, algorithm, journal.report, patience=method.patience)
