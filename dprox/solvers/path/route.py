"""The one place that decides how a fit goes: its route, and the solver for each working set."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from dprox.solvers.inner.newton import largest_model
from dprox.solvers.inner.sampled_path import fewest_rows
from dprox.solvers.inner.sketch import sketch_suits
from dprox.solvers.path import tuning
from dprox.solvers.problem.ending import Ending
from dprox.solvers.problem.limits import Limits
from dprox.solvers.problem.task import Objective, has_block_form, has_coordinate_form, is_ridge

ALL_COLUMNS = "all columns"
ROW_SAMPLE = "row sample"
CANDIDATES = "kept candidates"
GRADIENT = "gradient"
STREAMING = "streaming"

_METHODS = {
    ALL_COLUMNS: "one working set of all columns, which needs no check",
    ROW_SAMPLE: "working sets, from a pilot fit on a sample of the rows",
    CANDIDATES: "working sets among candidate columns that are kept between passes",
    GRADIENT: "working sets that grow from the gradient at zero",
    STREAMING: "one pass for each iteration",
}
_PASSES = {
    ALL_COLUMNS: "1 to 4",
    ROW_SAMPLE: "2 to 6",
    CANDIDATES: "4 to 10",
    GRADIENT: "4 to 20",
    STREAMING: "tens to hundreds",
}


@dataclass(frozen=True)
class Route:
    """How a fit finds its columns. It follows from the data's shape and layout and the budget."""

    name: str
    cache_columns: int = 0  # that the driver can hold in memory; more go to scratch

    @property
    def method(self) -> str:
        return _METHODS[self.name]

    @property
    def passes(self) -> str:
        """What a least-squares fit takes, while its working sets fit in the budget."""
        return _PASSES[self.name]


class Solver(Enum):
    """What solves the subproblem on a working set."""

    GRAM = auto()
    GRAM_BY_FOLDS = auto()  # a few folds' matrices at a time
    FOLD_SETS = auto()  # for each fold, the matrix of the kept columns that it uses
    DESCENT = auto()  # coordinate descent on columns that the driver holds
    NEWTON = auto()  # on columns that stay where the data is
    SKETCH = auto()  # the same, with the Hessian of a sample of the rows
    PRECISE = auto()


DESCENDING = Solver.DESCENT, Solver.SKETCH  # which hold no matrix, and take many steps


def choose_route(
    shape: tuple[int, int], limits: Limits, objective: Objective, n_folds: int, selects: bool
) -> Route:
    """`selects` says that the penalty holds columns at zero, at every alpha."""
    n_columns, capacity = shape[1], min(limits.cache_columns, shape[1])
    by_newton = n_folds == 1 and limits.cheap_passes and not objective.loss.quadratic
    sets = tuning.FEW_SETS_FOR_NEWTON if by_newton else tuning.FEW_SETS
    few = n_columns <= min(sets * limits.first_set, limits.gram_columns(min(n_folds, 2)))
    if few or not selects or _taken_whole(shape, limits, objective):
        return Route(ALL_COLUMNS, capacity)
    if limits.candidates and not objective.precise:
        return Route(CANDIDATES, limits.candidates)
    if limits.pilot_rows:
        return Route(ROW_SAMPLE, capacity)
    return Route(GRADIENT, capacity)


def choose_solver(
    shape: tuple[int, int],
    limits: Limits,
    objective: Objective,
    nbytes: float,
    n_goals: int,
    n_parts: int,
    whole: bool = False,
) -> Solver:
    """For a set of this shape, whose columns take `nbytes`, and whose rows are in so many parts.

    A `whole` set has all the columns, so it is not copied and no smaller one is sought within it.
    """
    n_rows, size = shape
    coefficients = size * objective.width
    if objective.precise and coefficients <= largest_precise_set(limits):
        return Solver.PRECISE
    fetchable = has_coordinate_form(objective) and nbytes <= limits.fetch_bytes
    side = size if objective.loss.quadratic else coefficients
    if sketch_suits(shape, limits, objective, nbytes, fetchable):
        return Solver.SKETCH
    if fetchable and _beats_newton_passes(shape, limits, objective, nbytes):
        return Solver.DESCENT
    # Folds that share a set of wide data each use few of its columns.
    shared = n_parts > 1 and limits.wide and limits.cheap_passes
    large_matrices = n_parts * side**2 > tuning.SHARED_ENTRIES
    if fetchable and (side > limits.first_set or limits.packed):
        matrix_over_columns = 8 * side**2 / (nbytes + 8 * tuning.VECTORS_IN_AN_EPOCH * n_rows)
        dear = n_rows >= tuning.SHARED_ROWS or large_matrices
        too_large = side > limits.gram_columns() or (shared and dear)
        # A ridge fit uses every column, so on wide data the rows have the smaller matrix.
        by_rows = n_rows < size and is_ridge(objective)
        if too_large or by_rows or _descends(limits, objective, matrix_over_columns):
            return Solver.DESCENT
    by_blocks = objective.loss.quadratic and has_block_form(objective)
    # A whole set that outgrows one matrix would otherwise take FISTA, at a pass for each step.
    outgrown = whole and n_parts > 1 and limits.wide and size > limits.gram_columns()
    if by_blocks and size > n_rows and (outgrown or (shared and large_matrices)):
        return Solver.FOLD_SETS
    tall = limits.cheap_passes and limits.density == 1 and n_rows >= tuning.TALL * size
    few_goals = n_goals <= tuning.FEW_GOALS and tall and size > tuning.NEWTON_ABOVE
    if not objective.loss.quadratic or few_goals or size > largest_model(n_rows, objective):
        return Solver.NEWTON
    if size <= limits.gram_columns(n_parts):
        return Solver.GRAM
    return Solver.GRAM_BY_FOLDS if size <= limits.gram_columns() else Solver.NEWTON


def stage_stride(
    limits: Limits, objective: Objective, route: Route, solver: Solver | None
) -> float:
    """How far alpha falls before the validation error is looked at again."""
    whole = route.name == ALL_COLUMNS
    if whole and (solver is Solver.GRAM or (solver not in DESCENDING and not limits.cheap_passes)):
        return np.inf  # the tail takes no more passes, and little work
    if solver is Solver.SKETCH:
        return tuning.STAGE_FOR_SKETCH
    if whole or limits.small_steps:
        return tuning.SHORT_STAGE
    stride = tuning.STAGE_IN_MEMORY if limits.cheap_passes else tuning.STAGE_FROM_DISK
    # Descent's work for an alpha grows with the margins, and the reads that end a stage do not.
    margins = objective.width if solver is Solver.DESCENT else 1
    return max(float(stride ** (1 / margins)), tuning.SHORT_STAGE)


def forced_stages(limits: Limits, objective: Objective) -> Ending | None:
    """An ending that never applies, for a path that is quicker in stages than all at once.

    A Cox model on wide, dense data soon uses about as many columns as there are rows. Newton steps
    to a far alpha are then dear, and the path takes three times as long (benchmarks/survival.py).
    """
    wide = limits.small_steps and limits.wide and not limits.packed
    return Ending() if wide and not objective.loss.rowwise else None


def largest_precise_set(limits: Limits) -> int:
    """In coefficients. A small budget gives way here, since no other solver could prove the fit."""
    return max(limits.gram_columns(), 1024)


def interpolation_room(limits: Limits) -> float:
    if limits.small_steps and (limits.wide or limits.density < 1):
        return tuning.WIDE_INTERPOLATION
    return tuning.TALL_INTERPOLATION if limits.cheap_passes or limits.density < 1 else 0.0


def _descends(limits: Limits, objective: Objective, matrix_over_columns: float) -> bool:
    """Whether coordinate descent on the columns beats a matrix that is so many times their size.

    A Gram matrix serves every alpha, while a Hessian must be taken again and again.
    """
    if not (has_coordinate_form(objective) and limits.fetch_bytes):
        return False
    if limits.packed:
        return True
    if objective.loss.quadratic:
        return limits.density < 1 and matrix_over_columns > tuning.GRAM_OVER_COLUMNS
    many_classes = objective.loss.coupled and limits.cheap_passes
    by_columns = limits.wide or limits.density < 1 or many_classes
    return by_columns and matrix_over_columns > tuning.HESSIAN_OVER_COLUMNS


def _beats_newton_passes(
    shape: tuple[int, int], limits: Limits, objective: Objective, nbytes: float
) -> bool:
    """Whether descent on these columns is quicker than Newton steps that take a pass each.

    It is if the passes' fixed cost dominates, or if no sample of the rows can make them few.
    """
    if objective.loss.quadratic or objective.precise:
        return False
    if limits.cheap_passes and nbytes <= tuning.SMALL_BESIDE_PASS:
        return True
    short = shape[0] < fewest_rows((shape[1] + 1) * objective.width)
    held = nbytes <= min(limits.cache_bytes, tuning.SMALL_WITHOUT_SAMPLE)
    # With most columns in use, as under a ridge term, the passes' sampled Hessian is the quicker.
    sparing = getattr(objective.penalty, "l1_ratio", 1) >= tuning.SPARING_L1_RATIO
    return short and held and sparing and limits.density == 1 and not limits.wide


def _taken_whole(shape: tuple[int, int], limits: Limits, objective: Objective) -> bool:
    """Whether descent on all columns is quicker than finding a working set for it."""
    nbytes = shape[1] * limits.column_bytes
    if objective.precise or nbytes > limits.cache_bytes:
        return False
    if limits.density == 1:
        fetchable = has_coordinate_form(objective) and nbytes <= limits.fetch_bytes
        return fetchable and _beats_newton_passes(shape, limits, objective, nbytes)
    most = tuning.SMALL_BESIDE_GRAM if objective.loss.quadratic else tuning.SMALL_BESIDE_HESSIAN
    worthwhile = limits.density * shape[0] >= tuning.ENTRIES_PER_COLUMN
    matrix = 8 * float(np.square(shape[1])) / max(nbytes, 1)
    return nbytes <= most and worthwhile and _descends(limits, objective, matrix)
