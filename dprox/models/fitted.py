"""What a fit leaves on a model, and the same model at another alpha of its stored path."""

from copy import copy
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from dprox.arrays import Array
from dprox.data.genotypes.matching import sites_of
from dprox.data.genotypes.scoring import has_genotypes, variant_means
from dprox.data.source import Dataset
from dprox.errors import InputError
from dprox.losses.base import Loss
from dprox.models.results import Curve, Path, Result
from dprox.parameters import require_number

Model = TypeVar("Model", bound="Fitted")
_ROUNDING = 5e-3  # an alpha that was copied with three digits still counts as on the path


class Fitted:
    """What a fit leaves behind. As in scikit-learn, an attribute that does not apply is absent."""

    standardize: bool
    coef_: Array
    intercept_: float | Array
    alpha_: float
    dual_gap_: float | None
    n_iter_: int
    n_passes_: int
    loss_: Loss
    result_: Result
    n_features_in_: int
    encoding_: dict[str, Any] | None
    feature_names_in_: Array  # if the columns have names
    classes_: Array  # if the loss classifies
    deviations_: Array  # of the columns that the path selects, else NaN; not from release 0.1
    means_: Array  # likewise, if there is an intercept
    format_version_: int  # if the model was fitted by a release that wrote an earlier format

    # After cross-validation
    path_: Path
    curve_: Curve
    alphas_: Array
    mse_path_: Array
    l1_ratio_: float | None

    # After a fit on genotypes or on log-normalised counts
    variant_means_: Array  # NaN for a variant that was not selected
    variant_sites_: Array  # if variants have names: a selected one's identifier, place and alleles
    ploidy_: int  # likewise: the count of a homozygous call
    covariates_: list[Any]  # of the last columns: each name and, for text, its levels
    normalized_over_: Array  # the genes in a cell's total
    gene_shares_: Array  # about what part of all counts each of those genes had

    def _store_fit(self, dataset: Dataset, loss: Loss, path: Path, index: int) -> None:
        """Replace all fitted attributes. The solution is the one at this index of the path."""
        for stale in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, stale)
        self._store_solution(path, index)
        self.loss_, self.result_, self.encoding_ = loss, path.result, dataset.encoding
        self.n_features_in_, self.dual_gap_ = self.coef_.shape[-1], path.result.gap
        self.n_iter_, self.n_passes_ = path.result.n_iter, path.result.n_passes
        if path.classes is not None:
            self.classes_ = path.classes
        if path.feature_names is not None:
            self.feature_names_in_ = np.asarray(path.feature_names, dtype=object)
        if path.deviations is not None:
            self.deviations_ = path.deviations
        if path.means is not None:
            self.means_ = path.means
        if dataset.normalized_over is not None and dataset.gene_shares is not None:
            self.normalized_over_, self.gene_shares_ = dataset.normalized_over, dataset.gene_shares
        self._store_cohort(dataset, path.selected)

    def _store_solution(self, path: Path, index: int) -> None:
        self.alpha_ = float(path.alphas[index])
        self.coef_, self.intercept_ = path.coef(index), path.intercepts[index]
        if path.classes is not None:
            self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)

    def _store_cohort(self, dataset: Dataset, selected: Array) -> None:
        """What it takes to find the covariates and the selected variants in another cohort."""
        if dataset.covariates is not None:
            self.covariates_ = [list(entry) for entry in dataset.covariates.coding]
        if has_genotypes(dataset.matrix):
            self.variant_means_ = np.full(self.n_features_in_, np.nan, np.float32)
            self.variant_means_[selected] = variant_means(dataset.matrix, selected)
        if dataset.variants is not None:
            selected = selected[selected < len(dataset.variants.ids)]
            sites = sites_of(dataset.variants, selected)
            self.ploidy_ = dataset.ploidy or 2
            self.variant_sites_ = np.full(self.n_features_in_, "", object)
            self.variant_sites_[selected] = ["\t".join(site) for site in sites]


def by_column(model: Fitted) -> tuple[Array, Array]:
    """The coefficients as columns x width, and the intercepts: the shapes of the engine."""
    return np.atleast_2d(model.coef_).T, np.atleast_1d(model.intercept_)


def is_from_first_release(model: Fitted) -> bool:
    return getattr(model, "format_version_", None) == 1


def at_alpha(model: Model, alpha: float) -> Model:
    """A copy of the model at the stored alpha that is nearest in log, with that alpha's gap."""
    require_number("alpha", alpha, closed=True)
    if not hasattr(model, "path_"):
        if abs(alpha - model.alpha_) > _ROUNDING * model.alpha_:
            raise InputError(
                f"The model was fitted at alpha {model.alpha_:.6g} alone, not at {alpha:.6g}. "
                "Only a cross-validated model stores a path."
            )
        return copy(model)
    path, moved = model.path_, copy(model)
    index = _nearest(path.alphas, alpha)
    if path.alphas[index] == model.alpha_:
        return moved
    moved._store_solution(path, index)
    moved.dual_gap_, objective = _entry(path.gaps, index), _entry(path.objectives, index)
    moved.result_ = replace(
        model.result_,
        objective=np.nan if objective is None else objective,
        gap=moved.dual_gap_,
        stationarity=_entry(path.stationarities, index),
    )
    return moved


def _entry(values: Array | None, index: int) -> float | None:
    return None if values is None or np.isnan(values[index]) else float(values[index])


def _nearest(alphas: Array, alpha: float) -> int:
    if not alphas[-1] * (1 - _ROUNDING) <= alpha <= alphas[0] * (1 + _ROUNDING):
        raise InputError(
            f"The model's path runs from alpha {alphas[0]:.6g} down to {alphas[-1]:.6g}, "
            f"and {alpha:.6g} is outside it."
        )
    logs = np.log(np.maximum([alpha, *alphas], np.finfo(float).tiny))
    return int(np.abs(logs[1:] - logs[0]).argmin())
