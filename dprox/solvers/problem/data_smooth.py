"""The smooth term of a fit, evaluated on the data."""

from collections.abc import Iterable, Sequence

import numpy as np

from dprox.arrays import Array
from dprox.solvers.problem.design import Design, Sums
from dprox.solvers.problem.points import Points
from dprox.solvers.problem.problem import Problem
from dprox.solvers.smooth import Evaluation


class DataSmooth:
    """A fold's mean loss as a `Smooth`: each call is a pass over the design."""

    def __init__(self, design: Design, problem: Problem, fold: int) -> None:
        self.quadratic = problem.loss.quadratic
        self.design = design
        self._loss = problem.loss
        self._fold = fold
        self._standardization = problem.folds[fold].standardization
        self._latest: list[tuple[Evaluation, Sums]] = []

    def __call__(self, points: Sequence[Array]) -> list[Evaluation]:
        if len(points) == 1 and (known := self.known(points[0])):
            return [known]
        return self.record(points, self.design.evaluate(self._loss, self.models(points)))

    def known(self, x: Array) -> Evaluation | None:
        """The evaluation at x, if x was among the last points."""
        pair = self._recall(x)
        return pair[0] if pair else None

    def record(self, points: Sequence[Array], sums: Iterable[Sums]) -> list[Evaluation]:
        """The evaluations from a pass at these points."""
        self._latest = [
            (Evaluation(x, own.value, self._standardization.gradient(own)), own)
            for x, own in zip(points, sums, strict=True)
        ]
        return [evaluation for evaluation, _ in self._latest]

    def models(self, points: Sequence[Array]) -> Points:
        return self._standardization.decode(np.stack(points), self._fold)

    def sums(self, x: Array) -> Sums:
        """Costs a pass, unless x was among the last points evaluated."""
        self([x])
        known = self._recall(x)
        return (known or self._latest[0])[1]

    def _recall(self, x: Array) -> tuple[Evaluation, Sums] | None:
        return next((pair for pair in self._latest if np.array_equal(pair[0].x, x)), None)
