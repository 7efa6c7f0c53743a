"""Pictures of runs and of paths. Each draws on `ax`, or on a new figure, and returns the axes."""

from dprox.plots.paths import coefficient_path, path_convergence, validation_curve
from dprox.plots.runs import convergence, iterates, step_sizes

__all__ = [
    "coefficient_path",
    "convergence",
    "iterates",
    "path_convergence",
    "step_sizes",
    "validation_curve",
]
