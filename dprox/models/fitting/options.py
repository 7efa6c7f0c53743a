"""The options that estimators and `path` share, checked and turned into the engine's terms."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from dprox import penalties
from dprox.arrays import Array, Bounds, PerColumn
from dprox.errors import InputError
from dprox.fit.activity import Activity
from dprox.fit.request import Grid, Settings
from dprox.hints import Location, Size
from dprox.parameters import flag, require_count, require_number
from dprox.penalties.base import Penalty
from dprox.solvers.method import Method
from dprox.solvers.outcome import Record

ALPHAS = 100  # on a path, by default
EPS = 1e-3  # its smallest alpha over its largest, unless cross-validation decides that


@dataclass(kw_only=True, eq=False, repr=False)
class FitOptions:
    """How to fit, whatever the loss and the alphas."""

    l1_ratio: float | Sequence[float] | None = 1.0
    positive: bool = False
    penalty_factor: PerColumn | None = None
    bounds: Bounds | None = None
    max_features: int | None = None
    fit_intercept: bool = True
    standardize: bool = False
    tol: float | None = None
    max_iter: int = Settings.max_iter
    solver: str | Method = "auto"
    memory: Size | None = None
    checkpoint: Location | None = None
    random_state: int | np.random.RandomState | None = 0
    verbose: int | Callable[[Record], None] = False

    def _settings(self) -> Settings:
        require_count("max_iter", self.max_iter)
        if self.tol is not None:
            require_number("tol", self.tol, closed=True)
        if self.max_features is not None:
            require_count("max_features", self.max_features)
        activity = Activity()
        return Settings(
            fit_intercept=flag("fit_intercept", self.fit_intercept),
            standardize=flag("standardize", self.standardize),
            tol=None if self.tol is None else float(self.tol),
            max_iter=int(self.max_iter),
            max_features=None if self.max_features is None else int(self.max_features),
            solver=self.solver,
            memory=self.memory,
            checkpoint=self.checkpoint,
            seed=_seed(self.random_state),
            on_progress=self.verbose if callable(self.verbose) else activity.note_record,
            activity=activity,
        )

    def _progress(self, settings: Settings) -> AbstractContextManager[None]:
        """Shows the progress of a fit with these settings, if `verbose` asks for that."""
        return settings.activity.shown() if self._shows_progress else nullcontext()

    @property
    def _shows_progress(self) -> bool:
        return bool(self.verbose) and not callable(self.verbose)

    def _build_penalty(self, penalty: Any, l1_ratio: Any) -> Penalty:
        """The penalty at unit strength. The elastic net's options apply unless it is an object."""
        resolved = penalties.resolve("l1" if penalty is None else penalty)
        positive = flag("positive", self.positive)
        if resolved is not penalty and isinstance(resolved, penalties.ElasticNet):
            ratio = resolved.l1_ratio if l1_ratio is None else l1_ratio
            factors = self.penalty_factor
            return penalties.ElasticNet(resolved.strength, ratio, factors, positive, self.bounds)
        if positive or any(v is not None for v in (l1_ratio, self.penalty_factor, self.bounds)):
            raise InputError(
                "l1_ratio, positive, bounds and penalty_factor describe the elastic net; "
                f"they cannot be combined with a {type(resolved).__name__} given as penalty."
            )
        return resolved


class FitKeywords(TypedDict, total=False):
    """`FitOptions` as a type checker needs them for a function's `**options`."""

    l1_ratio: float | None
    positive: bool
    penalty_factor: PerColumn | None
    bounds: Bounds | None
    max_features: int | None
    fit_intercept: bool
    standardize: bool
    tol: float | None
    max_iter: int
    solver: str | Method
    memory: Size | None
    checkpoint: Location | None
    random_state: int | np.random.RandomState | None
    verbose: int | Callable[[Record], None]


def alpha_grid(alphas: Any, eps: Any) -> Array | Grid:
    """A count as a grid for the engine to place; values in decreasing order."""
    if np.ndim(alphas) == 0:
        require_count("alphas, unless it is a list,", alphas)
        require_number("eps", eps, 0, 1)
        return Grid(int(alphas), float(eps))
    if len(alphas) == 0:
        raise InputError("alphas is empty; give a count or at least one value")
    for alpha in alphas:
        require_number("alpha", alpha, closed=True)
    return np.array(sorted(alphas, reverse=True), dtype=np.float64)


def _seed(random_state: Any) -> int:
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random).randint(2**31))
    require_count("random_state", random_state, least=0)
    return int(random_state)
