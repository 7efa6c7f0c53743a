"""The first pass of a working-set fit, with the best guess at the columns that matter."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dprox.arrays import NO_COLUMNS, Array
from dprox.solvers.fitting.baseline import Baseline, Task
from dprox.solvers.fitting.design import Design, Points
from dprox.solvers.fitting.journal import Journal
from dprox.solvers.fitting.survey import Grid, Survey, survey
from dprox.solvers.restricted.gram import Gram
from dprox.solvers.working_sets.deflation import deflated_gradient, shared_directions
from dprox.solvers.working_sets.gathering import Gatherer, Request
from dprox.solvers.working_sets.pilot import Forecast, Pilot, fit_pilot
from dprox.solvers.working_sets.workspaces import gather, uses_gram

_NEARLY_ORTHOGONAL = 0.01  # a density at which columns seldom share a row
_WORTH_A_PILOT = 1024  # rows in its sample


class Opening(NamedTuple):
    """What the first pass brought."""

    survey: Survey
    ranking: Array
    start: Points | None = None
    request: Request | None = None  # for the columns that it gathered
    forecast: Forecast | None = None


@dataclass(frozen=True)
class Opener:
    design: Design
    task: Task
    baseline: Baseline
    alphas: Array | Grid

    def open(self, start: Points | None, journal: Journal) -> Opening:
        limits = self.design.limits
        if limits.takes_all(self.design.shape[1]) or not self._holds_columns_at_zero:
            return self._on_all_columns(start)
        if journal.ranking is not None:
            supports = [estimate.support for estimate in journal.latest.values()]
            request = self._around(
                np.unique(np.concatenate([NO_COLUMNS, *supports])), journal.ranking
            )
            return Opening(self._survey(), journal.ranking, start, request)
        if start is None and limits.candidates:
            if probes := shared_directions(self.design, self.task, self.baseline):
                surveyed = self._survey(probes)
                return Opening(surveyed, surveyed.ranking(deflated_gradient(surveyed, probes)))
        elif start is None and (pilot := fit_pilot(self.design, self.task, self.alphas)):
            return self._from_pilot(pilot)
        return self._by_gradient_at(start)

    def _by_gradient_at(self, start: Points | None) -> Opening:
        surveyed = self._survey(start)
        return Opening(surveyed, surveyed.ranking(surveyed.gradients[0]), start)

    def _from_pilot(self, pilot: Pilot) -> Opening:
        limits = self.design.limits
        if limits.cheap_passes and limits.density < _NEARLY_ORTHOGONAL and self._n_goals == 1:
            # The exact gradient at the pilot's point then names the set, rare columns included.
            pilot.sample.close()
            return self._by_gradient_at(pilot.points)
        request = self._around(pilot.support, pilot.ranking)
        surveyed = self._survey(pilot.points)
        forecast = Forecast(pilot, surveyed, self.design.shape[0])
        start = pilot.points if self._n_goals == 1 else None
        return Opening(surveyed, pilot.ranking, start, request, forecast)

    def _on_all_columns(self, start: Points | None) -> Opening:
        design, task = self.design, self.task
        columns, no_ranking = np.arange(design.shape[1]), np.zeros(design.shape[1])
        if uses_gram(design, task, len(columns), self._n_goals):
            gram = Gram.request(design, columns, None)()
            return Opening(self._survey(gram=gram), no_ranking, start, lambda: gram)
        request = gather(design, task, columns, self._n_goals)
        # From a pilot's solution, Newton steps need half as many passes.
        alone = start is None and self._n_goals == 1 and design.limits.pilot_rows >= _WORTH_A_PILOT
        if (
            alone
            and self._holds_columns_at_zero
            and (pilot := fit_pilot(design, task, self.alphas))
        ):
            pilot.sample.close()
            start = pilot.points
        return Opening(self._survey(), no_ranking, start, request)

    def _survey(self, probes: Points | None = None, gram: Gram | None = None) -> Survey:
        return survey(self.design, self.task, self.baseline, self.alphas, probes, gram)

    def _around(self, support: Array, ranking: Array) -> Request:
        return Gatherer(self.design, self.task, self._n_goals).around(support, ranking)

    @property
    def _n_goals(self) -> int:
        n_alphas = self.alphas.count if isinstance(self.alphas, Grid) else len(self.alphas)
        return len(self.design.shares) * n_alphas

    @cached_property
    def _holds_columns_at_zero(self) -> bool:
        n_columns, width = self.design.shape[1], self.task.width
        slope = np.zeros(n_columns if width == 1 else (n_columns, width))
        positive = isinstance(self.alphas, Grid) or self.alphas[-1] > 0
        return positive and self.task.penalty.entry_strength(slope) is not None
