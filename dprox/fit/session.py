"""One dataset, opened on an executor: the engine's face to the estimators."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from time import perf_counter

import numpy as np

from dprox.arrays import Array
from dprox.data.layout import spans
from dprox.data.source import Dataset
from dprox.engine.by_columns import ColumnDesign, no_columns, rows_alone
from dprox.engine.by_risk_sets import CoxDesign
from dprox.engine.by_rows import RowDesign
from dprox.engine.execution.blas import single_threaded_blas
from dprox.engine.execution.executors import Capacity, open_executor
from dprox.engine.execution.threads import ThreadExecutor
from dprox.engine.plan import Plan
from dprox.engine.reductions.collecting import CountClasses, DigestRows, NameNonFinite
from dprox.engine.reductions.panels import EachPanel
from dprox.engine.reductions.rows import RowReader
from dprox.engine.reductions.statistics import NotFinite
from dprox.engine.reductions.tallies import Tally
from dprox.errors import InputError
from dprox.fit import solving
from dprox.fit.failure import first_failure
from dprox.fit.planning import anchor_slopes, oriented, require_room, state_bytes
from dprox.fit.request import Fit, Folds, Grid, Labels, LookAhead, Settings
from dprox.fit.resuming import resumed
from dprox.fit.scoring import validation_errors
from dprox.fit.sharing import current_fit
from dprox.losses.base import Loss
from dprox.penalties.base import Penalty
from dprox.solvers.outcome import Record, Status
from dprox.solvers.path.outlook import signal_at
from dprox.solvers.path.progress import Progress
from dprox.solvers.path.solution import Solution, on_data_scale
from dprox.solvers.path.stages import Outlook
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.ending import PATIENCE, Ending
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.task import Task

DEFAULT_TOL = 1e-6
_ALL_ROWS = Folds()
_NO_IDENTITY = ("max_iter", "ending")  # they change how far a fit goes, and no solution
_BATCH_BYTES_PER_MARGIN = 64  # its pieces and their join then take a quarter of the memory


class Session(ExitStack):
    """Use it in a `with` block, which frees all that the workers keep."""

    def __init__(self, dataset: Dataset, settings: Settings) -> None:
        super().__init__()
        self._began = perf_counter()
        self._given = dataset
        self._dataset = dataset = oriented(dataset, settings)
        self._settings = settings
        self._fits = count()
        self._gram: tuple[object, Array | None] = None, None  # the last fit's, by loss and folds
        source = dataset.matrix
        shared = Dataset(source, {}) if source.transposed else dataset
        self._executor = executor = self.enter_context(
            closing(open_executor(shared, settings.memory))
        )
        self._capacity = Capacity.of(executor)
        self.enter_context(settings.activity.reading(executor, int(source.bounds[-1])))
        self._row_executor = executor
        if source.transposed:
            self._row_executor = self.enter_context(closing(rows_alone(dataset, executor.memory)))

    @property
    def passes(self) -> float:
        """Lines read so far, over the lines in the data."""
        return self._executor.usage.lines_read / int(self._dataset.matrix.bounds[-1])

    @property
    def bytes_read(self) -> int:
        return self._executor.usage.bytes_read

    def classes(self) -> tuple[Array, Array]:
        """The sorted distinct targets, and the total weight of each."""
        job = CountClasses()
        return job.finish(self._row_executor.run(job))

    def fit(
        self,
        loss: Loss,
        penalty: Penalty,
        alphas: Array | Grid,
        labels: Labels | None = None,
        folds: Folds = _ALL_ROWS,
        start: tuple[Array, Array] | None = None,
        ending: Ending | None = None,
        look_ahead: LookAhead | None = None,
    ) -> Fit:
        """`start` holds coefficients (columns x width) and intercepts, on the data's scale."""
        settings, history = self._settings, list[Record]()
        method = solving.choose_method(settings.solver, loss)
        default_tol = method.default_tol if method else DEFAULT_TOL
        tol = default_tol if settings.tol is None else settings.tol
        width = self._width(loss, labels)
        options = settings.fit_intercept, settings.standardize
        task = Task(loss, penalty, width, *options, tol, settings.max_iter, ending=ending)
        posed_as = loss, np.asarray(folds.training).tolist()
        gram = self._gram[1] if self._gram[0] == posed_as else None
        progress = Progress(report=partial(self._report, history), gram=gram)
        first = None if start is None else _single_point(*start)
        state = self._state_bytes(task, folds)
        with (
            single_threaded_blas(),  # its idle threads would spin on the cores that sweep
            self._design(width, loss, labels, folds, state) as design,
            self._checkpointed(progress, task, alphas, labels, folds),
            settings.activity.solving(progress, len(folds.training)),
        ):
            self._executor.cache_blocks = design.plan.caches_blocks(streaming=method is not None)
            posed = design if loss.rowwise else CoxDesign(design)
            outlook = look_ahead and self._outlook(posed, look_ahead)
            given = alphas, first, progress, method, settings.seed, outlook
            solution = solving.solve(posed, task, *given)
            self._gram = posed_as, progress.gram
            _require_no_negative_loss(solution, loss)
            return self._assemble(solution, design.targets.part_weights, history)

    def validation_errors(
        self, fit: Fit, new: Callable[[], Tally], labels: Labels | None, folds: Folds, parts: Array
    ) -> Array:
        """What tallies make of each split's margins on these parts, as alphas x splits."""
        with self._design(fit.intercepts.shape[2], None, labels, folds) as design:
            return validation_errors(design, fit, new, parts)

    def margins(self, coef: Array, intercept: Array) -> Array:
        """`X @ coef + intercept + offset`, as rows x width."""
        with self._design(len(intercept), None, None, _ALL_ROWS) as design:
            return design.margins(_single_point(coef, intercept))[0].T

    def margin_batches(self, coef: Array, intercept: Array) -> Iterator[tuple[slice, Array]]:
        """Consecutive rows with their `margins`. Data stored by columns gives all at once."""
        source, point = self._dataset.matrix, _single_point(coef, intercept)
        if source.transposed:
            yield slice(0, source.shape[0]), self.margins(coef, intercept)
            return
        affordable = self._capacity.memory // (_BATCH_BYTES_PER_MARGIN * len(intercept))
        size = max(1, affordable // int(np.diff(source.bounds).max()))
        for first, last in spans(0, len(source.bounds) - 1, size):
            with self._design(len(intercept), None, None, _ALL_ROWS) as design:
                assert isinstance(design, RowDesign)
                margins = design.on_blocks(list(range(first, last))).margins(point)
            yield slice(*source.bounds[[first, last]].tolist()), margins[0].T

    def _outlook(self, design: Design, ahead: LookAhead) -> Outlook:
        """A path goes on if its score improves or, at the cost of a pass, a gradient says so."""

        def lowest(solution: Solution, ended: bool) -> float:
            fit = self._assemble(solution, design.targets.part_weights, [])
            improves, next_end = ahead.improves(fit, ended), solution.alphas[-1] / PATIENCE
            self._settings.activity.end_scoring()
            alpha = next_end if improves else signal_at(design, solution)
            return min(alpha, next_end) if np.isfinite(alpha) else np.inf

        return Outlook(lowest, ahead.extends, ahead.not_above)

    def _width(self, loss: Loss, labels: Labels | None) -> int:
        if labels is not None:
            return len(labels.classes) if loss.coupled else 1
        return int(np.prod(loss.margin_shape(self._dataset.vectors["target"].shape[1:])))

    def _state_bytes(self, task: Task, folds: Folds) -> int:
        n_columns = self._dataset.matrix.shape[1]
        n_slopes = anchor_slopes(task, n_columns, "offset" in self._dataset.vectors)
        nbytes = state_bytes(n_columns, len(folds.training), task.width, n_slopes)
        require_room(nbytes, self._capacity.memory)
        return nbytes

    @contextmanager
    def _design(
        self, width: int, loss: Loss | None, labels: Labels | None, folds: Folds, state: int = 0
    ) -> Iterator[RowDesign | ColumnDesign]:
        source, training = self._dataset.matrix, np.asarray(folds.training, np.float64)
        n_parts = training.shape[1]
        plan = replace(Plan.of(source, self._capacity, width, n_parts), state_bytes=state)
        reader = RowReader(n_parts, self._settings.seed, labels, loss)
        with ExitStack() as stack:
            design: RowDesign | ColumnDesign
            if source.transposed:
                empty = Plan.of(no_columns(source), self._capacity, width, n_parts)
                rows = RowDesign(self._row_executor, empty, reader, training)
                stack.enter_context(closing(rows))
                run_pass: Callable[..., list[Array]] = EachPanel.run
                if shared := current_fit.get():
                    plan, run_pass = shared.share(plan), shared.run_pass
                design = ColumnDesign(self._executor, plan, rows, training, run_pass)
            else:
                design = RowDesign(self._executor, plan, reader, training)
            try:
                yield stack.enter_context(closing(design))
            except NotFinite:
                names = self._dataset.feature_names
                self._executor.run(NameNonFinite(plan.tile_lines(), source.transposed, names))
                raise InputError(
                    "X or y holds values so large that their squares overflow"
                ) from None

    def _checkpointed(
        self,
        progress: Progress,
        task: Task,
        alphas: Array | Grid,
        labels: Labels | None,
        folds: Folds,
    ) -> AbstractContextManager[None]:
        settings, number = self._settings, next(self._fits)
        if settings.checkpoint is None:
            return nullcontext()
        identity = {
            "data": self._dataset.matrix.fingerprint(),
            "targets, weights or offsets": self._rows_digest(),
            "alphas": alphas,
            "class weights": labels,
            "folds": (folds.training, settings.seed),
            "solver": settings.solver,
        } | {name: value for name, value in vars(task).items() if name not in _NO_IDENTITY}
        directory = Path(settings.checkpoint, f"fit-{number}" if number else "")
        return resumed(progress, directory, identity)

    def _rows_digest(self) -> str:
        """It follows the blocks as stored, whatever the budget. Data by columns has one block."""
        job, given, memory = DigestRows(), self._given, self._executor.memory
        if given.matrix.reoriented:
            executor = rows_alone(given, memory)
        elif given is not self._dataset:
            executor = ThreadExecutor(given, memory, 1)
        else:
            return job.finish(self._row_executor.run(job))
        with closing(executor):
            return job.finish(executor.run(job))

    def _report(self, history: list[Record], record: Record) -> None:
        record = replace(record, iteration=len(history), seconds=perf_counter() - self._began)
        history.append(replace(record, passes=self.passes, bytes_read=self.bytes_read))
        if self._settings.on_progress:
            self._settings.on_progress(history[-1])

    def _assemble(self, solution: Solution, part_weights: Array, history: list[Record]) -> Fit:
        problem, alphas, estimates, _, route = solution
        whole = problem.folds[0].standardization
        coefs, intercepts = [], []
        for fold, path in enumerate(estimates):
            own = on_data_scale(problem.folds[fold].standardization, path)
            coefs.append(own[0])
            intercepts.append(own[1])
        statuses = [estimate.status for path in estimates for estimate in path]
        return Fit(
            alphas=alphas,
            coefs=coefs,
            intercepts=np.array(intercepts),
            certificates=[[e.certificate for e in path if e.certificate] for path in estimates],
            part_losses=np.array([[e.part_losses for e in path] for path in estimates]),
            part_weights=part_weights,
            null_objective=problem.folds[0].null_objective,
            tol=problem.tol,
            status=next((s for s in statuses if s and s is not Status.CONVERGED), Status.CONVERGED),
            n_iter=max(estimate.iterations for path in estimates for estimate in path),
            passes=round(self.passes),
            bytes_read=self.bytes_read,
            history=history,
            route=route,
            failure=first_failure(solution),
            deviations=whole.deviation,
            means=whole.mean if whole.centred else None,
        )


def _require_no_negative_loss(solution: Solution, loss: Loss) -> None:
    """The gap of a user's loss that goes below zero proves nothing, and can pass at any point."""
    for fold, path in zip(solution.problem.folds, solution.estimates, strict=True):
        rounding = 1e-6 * (1 + fold.null_objective) + fold.gap_floor
        if not loss.quadratic and any(estimate.value < -rounding for estimate in path):
            raise InputError(
                f"the loss {type(loss).__name__} is negative on this data: "
                "subtract each row's least value from it, as in a deviance"
            )


def _single_point(coef: Array, intercept: Array) -> Points:
    columns = np.flatnonzero(coef.any(axis=1))
    coefs, intercepts = (np.array([v], np.float64) for v in (coef[columns], intercept))
    return Points(columns, coefs, intercepts, np.zeros(1, np.intp))
