"""The first pass of a working-set fit, with the best guess at the columns that matter."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.solvers.inner.kept import KeptColumns
from dprox.solvers.inner.sampled_path import sample_request
from dprox.solvers.path import tuning
from dprox.solvers.path.cache import Cache, Fill
from dprox.solvers.path.deflation import deflated_gradient, shared_directions
from dprox.solvers.path.expected_end import end_by_sample
from dprox.solvers.path.first_pass import FirstPass, first_pass, from_gram
from dprox.solvers.path.null_model import NullModel
from dprox.solvers.path.pilot import Forecast, Pilot, fit_pilot
from dprox.solvers.path.progress import Progress
from dprox.solvers.path.route import ALL_COLUMNS, CANDIDATES, ROW_SAMPLE, Solver
from dprox.solvers.path.select import Selector
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.requests import DrawRows
from dprox.solvers.problem.task import Grid, Task, selects


class Guess(NamedTuple):
    """What the first pass brought."""

    first: FirstPass
    scores: Array
    start: Points | None = None
    cache: Cache | None = None
    forecast: Forecast | None = None


@dataclass(frozen=True)
class Guesser:
    selector: Selector
    task: Task
    null_model: NullModel
    alphas: Array | Grid

    def guess(self, start: Points | None, progress: Progress) -> Guess:
        design, route = self.selector.design, self.selector.route
        if route.name == ALL_COLUMNS or (route.name == ROW_SAMPLE and self._sample_serves_all()):
            return self._all_columns(start, progress)
        if progress.scores is not None:
            saved = (progress.claimed | progress.latest).values()
            support = np.unique(np.concatenate([NO_COLUMNS, *(own.support for own in saved)]))
            first, cache = self._filling(self.selector.around(support, progress.scores))
            return Guess(first, progress.scores, start, cache)
        if start is not None:
            return self._by_gradient_at(start)
        if route.name == CANDIDATES:
            return self._by_deflated_gradient()
        pilot = fit_pilot(design, self.task, self.alphas) if route.name == ROW_SAMPLE else None
        return self._from_pilot(pilot) if pilot else self._by_gradient_at(None)

    def _sample_serves_all(self) -> bool:
        """Whether all columns take fewer passes than working sets would, where passes are dear."""
        design, n_goals = self.selector.design, self.selector.n_goals
        if design.limits.cheap_passes or not (draw := sample_request(design, self.task, n_goals)):
            return False
        n_rows, n_columns = design.shape
        ample = draw.rate * n_rows >= tuning.AMPLE_ROWS * n_columns * self.task.width
        return ample and self.selector.solver(np.arange(n_columns)) is Solver.NEWTON

    def _by_deflated_gradient(self) -> Guess:
        if not (probes := shared_directions(self.selector.design, self.task, self.null_model)):
            return self._by_gradient_at(None)
        first = self._first_pass(probes)
        return Guess(first, first.scores(deflated_gradient(first, probes)))

    def _by_gradient_at(self, start: Points | None) -> Guess:
        first = self._first_pass(start)
        return Guess(first, first.scores(first.gradients[0]), start)

    def _from_pilot(self, pilot: Pilot) -> Guess:
        design, alone = self.selector.design, self.selector.n_goals == 1
        very_sparse = design.limits.density < tuning.NEARLY_ORTHOGONAL
        if alone and very_sparse and design.limits.cheap_passes:
            # The exact gradient at the pilot's point then names the set, rare columns included.
            pilot.sample.close()
            return self._by_gradient_at(pilot.points)
        # The gradients at its earlier points are not worth passes of their own.
        others = len(self.null_model.visited) + isinstance(self.alphas, Grid)
        last = np.s_[-max(design.limits.points - others, 1) :]
        pilot = pilot._replace(points=pilot.points[last], places=pilot.places[last])
        first, cache = self._filling(
            self.selector.around(pilot.support, pilot.scores), pilot.points
        )
        if self._validates and not design.limits.cheap_passes:
            first = first._replace(reach=pilot.reach)
            if pilot.is_too_noisy(design.shape[0], pilot.reach):
                pilot.sample.close()
                return Guess(first, pilot.scores, None, cache)
        forecast = Forecast(pilot, first, design.shape[0])
        return Guess(first, pilot.scores, pilot.points if alone else None, cache, forecast)

    def _all_columns(self, start: Points | None, progress: Progress) -> Guess:
        design, selector = self.selector.design, self.selector
        columns, no_scores = np.arange(design.shape[1]), np.zeros(design.shape[1])
        fill, solver = selector.fill(columns), selector.solver(columns)
        if solver is Solver.GRAM:
            cache = fill.run(design) if progress.gram is None else fill.build(progress.gram)
            assert cache.gram
            if len(columns) <= 2 * design.limits.first_set:  # too small to count in the budget
                progress.gram = cache.gram.parts.matrices
            first = from_gram(cache.gram, self.task, self.null_model, self.alphas)
            return Guess(first, no_scores, start, cache)
        if solver is Solver.NEWTON and (
            draw := sample_request(design, self.task, selector.n_goals)
        ):
            return self._with_sample(fill, draw, start)
        # From a pilot's solution, Newton steps need half as many passes.
        alone = start is None and selector.n_goals == 1 and solver is Solver.NEWTON
        tall = design.limits.pilot_rows >= tuning.WORTH_A_PILOT
        wanted = alone and tall and selects(self.task, self.alphas, len(columns))
        if wanted and (pilot := fit_pilot(design, self.task, self.alphas)):
            pilot.sample.close()
            start = pilot.points
        first, cache = self._filling(fill)
        return Guess(first, no_scores, start, cache)

    def _with_sample(self, fill: Fill, draw: DrawRows, start: Points | None) -> Guess:
        """All columns, with a sample of the rows that the first pass draws."""
        design, given = self.selector.design, (self.task, self.null_model, self.alphas)
        first, (*answers, sample) = first_pass(design, *given, None, [*fill.requests, draw])
        cache = replace(fill.build(*answers), subproblem=KeptColumns(design, sample))
        if sample and (ending := self.task.ending):
            reach = end_by_sample(
                sample.design, first.problem, first.alphas, design.shape[0], ending
            )
            first = first._replace(reach=reach or first.alphas[-1])
        return Guess(first, np.zeros(design.shape[1]), start, cache)

    @property
    def _validates(self) -> bool:
        """Whether the validation error alone says where the path ends."""
        ending = self.task.ending
        return ending is not None and ending.held_out is not None and ending.max_features is None

    def _filling(self, fill: Fill, probes: Points | None = None) -> tuple[FirstPass, Cache]:
        given = self.selector.design, self.task, self.null_model, self.alphas
        first, answers = first_pass(*given, probes, fill.requests)
        return first, fill.build(*answers)

    def _first_pass(self, probes: Points | None) -> FirstPass:
        return first_pass(self.selector.design, self.task, self.null_model, self.alphas, probes)[0]
