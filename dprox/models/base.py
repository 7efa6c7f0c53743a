"""What every model does: fit a loss and a penalty, and keep the solution."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Self

from dprox.data.foreign import is_table
from dprox.errors import InputError
from dprox.hints import Data, PerRow
from dprox.losses import Squared
from dprox.losses.base import Loss
from dprox.models.docstrings import with_parameters
from dprox.models.files.codec import refuse_stand_ins
from dprox.models.fitted import Fitted
from dprox.models.fitting.options import FitOptions
from dprox.models.fitting.runs import Run, warn_unless_converged
from dprox.models.inputs import adding_hint, open_labelled
from dprox.penalties.base import Penalty

_GAPS_HINT = "Fit dprox.open_dataset(X, target=y, missing='drop'), or missing='mean'."


@dataclass(kw_only=True, eq=False, repr=False)
class LinearModel(FitOptions, Fitted, ABC):
    """A classifier or a regressor, as its loss decides.

    Subclasses are dataclasses, whose fields are scikit-learn's parameters.
    """

    @with_parameters
    def fit(
        self,
        X: Data,
        y: PerRow | None = None,
        sample_weight: PerRow | None = None,
        offset: PerRow | None = None,
        groups: PerRow | None = None,
    ) -> Self:
        """Fit to data in memory, on disk, at a URL or on a Dask cluster.

        $parameters

        Returns
        -------
        self
            A fit that does not converge gives a warning that names the likely cause.

        Examples
        --------
        $flats
        >>> dprox.Lasso(alpha=1.0).fit(flats, "rent").feature_names_in_
        array(['area', 'town=Bath'], dtype=object)
        """
        refuse_stand_ins(vars(self))
        if groups is not None and not hasattr(self, "cv"):
            raise InputError("groups is for cross-validation, and this model is given its alpha.")
        loss, settings = self._loss(), self._settings()
        folds = {"cv": self.cv, "groups": groups, "read_apart": True} if hasattr(self, "cv") else {}
        hint = _GAPS_HINT if is_table(X) else None
        with self._progress(settings), adding_hint("X contains NaN", hint):
            dataset = open_labelled(
                X, y, sample_weight, offset, loss.classifies, self.memory, **folds
            )
            with Run(dataset, settings, loss, getattr(self, "class_weight", None)) as run:
                self._solve(run)
        warn_unless_converged(self.result_)
        return self

    @abstractmethod
    def _solve(self, run: Run) -> None:
        """Fit, and store the outcome with `_store_fit`."""

    def _loss(self) -> Loss:
        return Squared()

    def _penalty(self, l1_ratio: Any) -> Penalty:
        return self._build_penalty(getattr(self, "penalty", None), l1_ratio)
