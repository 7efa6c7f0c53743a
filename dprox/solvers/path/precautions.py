"""What a problem needs against rounding depends on its smallest alpha, which stages may lower."""

from dataclasses import dataclass, field, replace

from dprox.solvers.path.dominant import with_dominant_anchors
from dprox.solvers.path.first_pass import exposed
from dprox.solvers.path.progress import Progress
from dprox.solvers.problem.design import Design
from dprox.solvers.problem.problem import Problem
from dprox.solvers.problem.task import Task


@dataclass
class Precautions:
    """`problem` has the exposure and the dominant anchors for the alphas of the last `update`."""

    design: Design
    task: Task
    problem: Problem
    progress: Progress
    anchored: bool = True  # whether dominant columns get anchors
    cancelling: bool = field(default=False, init=False)  # see `with_dominant_anchors`
    _n_alphas: int = field(default=0, init=False)

    def update(self) -> bool:
        """Whether `progress` has more alphas than the last time. That may take two passes."""
        alphas = self.progress.alphas
        assert alphas is not None
        if len(alphas) <= self._n_alphas:
            return False
        problem = self.problem
        if self._n_alphas:  # the first pass has set the exposure for the grid itself
            folds = [exposed(problem, fold, alphas[-1]) for fold in problem.folds]
            problem = replace(problem, folds=folds)
        if self.anchored:
            given = self.design, self.task, problem, alphas
            problem, self.cancelling = with_dominant_anchors(*given)
        self.problem, self._n_alphas = problem, len(alphas)
        return True
