"""The description of each option and fitted attribute, written once for `path` and estimators."""

from collections.abc import Iterable
from dataclasses import fields
from inspect import Parameter, cleandoc, signature
from textwrap import indent

from dprox.docstrings import Documented, documented
from dprox.models.fitting.options import FitOptions

# The first line is the type. Defaults are taken from the signatures.
_PARAMETERS = {
    "X": """array, data frame, path, URL or dataset
        Rows by columns: a NumPy, SciPy sparse, Dask or Zarr array; a data frame, which may hold
        text and dates; the location of a store, a table, genotypes or AnnData; or what
        `open_dataset` returns. Columns that have names are matched by them.""",
    "y": """array-like or str
        The target of each row, or the name of its column in X. A store may bring its own. Several
        columns are several tasks; for the Cox loss they are the time and the event.""",
    "sample_weight": """array-like or str
        The weight of each row in the mean loss, or the name of its column.""",
    "offset": """array-like or str
        A known term of each row's margin, such as log exposure, or the name of its column.""",
    "groups": """array-like or str
        For cross-validation: rows with the same label stay in one fold.""",
    "missing": """{"refuse", "drop", "mean"}
        What to do with a table's missing values, in place of the rule of the fit. "drop"
        predicts NaN or None for such a row. With "mean", variants or genes may also be absent.""",
    "alpha": """float
        The strength of the penalty. A larger one selects fewer columns.""",
    "alphas": """int or array-like
        The values to fit, or their count. They then fall evenly in log, from the smallest alpha
        that keeps every penalised coefficient at zero.""",
    "eps": """float
        The smallest alpha over the largest, if `alphas` is a count. In cross-validation, None
        lets the validation error decide where the path ends.""",
    "cv": """int, array-like, str, splitter or splits
        A number of folds (None is 5), a fold label for each row, the name of a column of those,
        a scikit-learn splitter, or pairs of training and validation rows.""",
    "scoring": """str
        What chooses alpha; None is the model's own loss. For numbers "r2",
        "neg_mean_squared_error", "neg_root_mean_squared_error", "neg_mean_absolute_error" or a
        deviance, such as "neg_mean_poisson_deviance". For classes "accuracy", "balanced_accuracy",
        "neg_log_loss", "neg_brier_score", "roc_auc" or "average_precision". For the Cox loss
        "concordance".""",
    "one_standard_error": """bool
        Whether to take the largest alpha within one standard error of the best.""",
    "stop_early": """bool
        Whether the path may end before its last alpha, once the validation error no longer falls.
        None means yes, unless `eps` or a list fixes the alphas.""",
    "loss": """str or dprox.losses.Loss
        "squared", "huber", "absolute", "quantile", "poisson", "gamma", "tweedie", "binomial" or
        "cox"; for classes "logistic", "multinomial" or "hinge"; or an object, which can set a
        parameter, as in `dprox.losses.Quantile(0.9)`.""",
    "penalty": """str or dprox.penalties.Penalty
        "l1", "elasticnet", "ridge", "group", "nuclear", "mcp", "scad", "simplex", "l1_ball",
        "l2_ball", "none", or an object. `l1_ratio`, `positive`, `penalty_factor` and `bounds` go
        only with the first three, which by default have an `l1_ratio` of 1, 0.5 and 0.""",
    "class_weight": """"balanced" or dict
        The weight of each class. "balanced" gives all classes the same total weight.""",
    "l1_ratio": """float
        The share of L1 in the penalty, from 0 (ridge) to 1 (Lasso). Cross-validation also takes
        a list, and chooses from it.""",
    "positive": """bool
        Whether to hold the coefficients at zero or above.""",
    "penalty_factor": """array-like or dict
        A multiplier of the penalty for each column, in order or by name. 0 leaves a column
        unpenalised, and infinity excludes it.""",
    "bounds": """(lower, upper)
        Limits on the coefficients, in the data's units, with lower <= 0 <= upper. Each is None, a
        number, a value for each column, or a dict by name.""",
    "max_features": """int
        Ends a path or cross-validation before it selects more columns than this.""",
    "fit_intercept": """bool
        Whether to fit an intercept, which is never penalised.""",
    "standardize": """bool
        Whether to penalise the coefficients of columns scaled to unit variance, as glmnet does.
        The result is in the data's units either way.""",
    "tol": """float
        The duality gap allowed, as a share of the objective of the intercept alone. None is 1e-6,
        or the default of a stochastic or subgradient solver.""",
    "max_iter": """int
        The most iterations for each alpha and fold.""",
    "solver": """str or dprox.solvers.Method
        "auto" chooses for the data. The others are "fista", "ista", "subgradient", "sgd",
        "adagrad", "rmsprop", "adam", "amsgrad", "svrg", and the objects in `dprox.solvers`.""",
    "memory": """int or str
        The bytes that dprox may hold in each process, as in "2GB". None follows the limit of the
        machine, container or worker.""",
    "checkpoint": """path
        A folder for the state of the fit. After an interruption, the same call resumes from it.""",
    "random_state": """int, numpy.random.RandomState or None
        The seed of the folds and of row samples.""",
    "verbose": """bool or callable
        True shows progress on standard error. A function is called with each record of the
        history.""",
    "warm_start": """bool
        Whether to start from the last fit's coefficients, if their shape fits.""",
}

_ATTRIBUTES = """
    coef_ : ndarray
        One for each column. Classifiers have a row for each class (one row for two classes), and
        several tasks a row for each task.
    intercept_ : float or ndarray
        One for each row of `coef_`.
    alpha_ : float
        The alpha of this solution.
    dual_gap_ : float or None
        A proved bound on the objective's distance from its minimum, if the penalty allows one.
    n_iter_, n_passes_ : int
        The iterations, and the full reads of X.
    result_ : dprox.models.results.Result
        The status of the fit, its costs and its history.
    loss_ : dprox.losses.Loss
        The loss that was used.
    classes_ : ndarray
        The sorted labels, for a classifier.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : ndarray
        Their names, if they had any.
    deviations_, means_ : ndarray
        The weighted standard deviation and mean of each selected column; NaN for the others.
    encoding_ : dict or None
        How the columns were made from a raw table.
    """
_CV_ATTRIBUTES = """
    l1_ratio_ : float or None
        The chosen ratio, if the penalty has one.
    path_ : dprox.models.results.Path
        The solutions on all rows, at that ratio. `at(alpha)` makes a model of any of them.
    curve_ : dprox.models.results.Curve
        Their validation errors.
    alphas_ : ndarray
        The alphas that were tried; a row for each ratio if each has its own.
    mse_path_ : ndarray
        (Ratios by) alphas by folds, if the error is the mean squared error.
    """
_ORDER = list(_PARAMETERS)


def with_parameters(target: Documented) -> Documented:
    """Fill in `$parameters` from the signature, and for an estimator `$attributes`."""
    parameters = signature(target).parameters
    defaults = {name: one.default for name, one in parameters.items() if name != "self"}
    if defaults.pop("options", None):  # the keywords that `path` passes on
        shared = {field.name: field.default for field in fields(FitOptions)}
        defaults = shared | {"l1_ratio": None} | defaults
    entries = [_entry(name, defaults[name]) for name in sorted(defaults, key=_ORDER.index)]
    attributes = [_ATTRIBUTES, _CV_ATTRIBUTES] if "cv" in defaults else [_ATTRIBUTES]
    return documented(
        target,
        parameters=_section("Parameters", entries),
        attributes=_section("Attributes", map(cleandoc, attributes)),
    )


def _entry(name: str, default: object) -> str:
    kind, _, text = cleandoc(_PARAMETERS[name]).partition("\n")
    if default is not Parameter.empty:
        kind += ", optional" if default is None else f", default {default!r}"
    return f"{name} : {kind}\n{indent(text, '    ')}"


def _section(title: str, entries: Iterable[str]) -> str:
    return "\n".join([title, "-" * len(title), *entries])
