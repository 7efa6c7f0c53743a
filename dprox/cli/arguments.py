"""Every command's arguments. Imports nothing heavy, so that `--help` is instant."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from math import inf

from dprox import __version__

_DATA = (
    "stores, AnnData (.h5ad or Zarr), PLINK (.bed or .pgen), VCF Zarr or .npz data, or CSV, TSV, "
    "Parquet, LIBSVM or .npy files"
)


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="dprox", description="Certified Lasso and its relatives on data larger than memory."
    )
    parser.add_argument("--version", action="version", version=f"dprox {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    command("demo", "Fit generated data that exceeds the memory budget, on two workers.")
    _convert(command("convert", "Turn files into a store."))
    _info(command("info", "Show the layout of stored data, and the plan for fitting it."))
    _fit(command("fit", "Fit a model; by default a standardised Lasso with 5-fold CV."))
    _predict(command("predict", "Write predictions, and score them if the data has the target."))
    _report(command("report", "Write a model's report as one HTML page."))
    _export(command("export", "Write a model's coefficients as CSV, or as PLINK's score file."))
    _scale(command("scale", "Measure strong and weak scaling."))
    return parser


def _convert(parser: ArgumentParser) -> None:
    parser.add_argument(
        "sources", nargs="+", metavar="SOURCE", help="files, folders or globs, as paths or URLs"
    )
    parser.add_argument("store", metavar="STORE", help="the folder or URL to create")
    _table_options(parser)
    _cluster_options(parser)
    _memory_option(parser)


def _info(parser: ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help="anything that is fitted in place")
    _alpha_options(parser)
    _memory_option(parser)
    _json_option(parser)


def _fit(parser: ArgumentParser) -> None:
    parser.add_argument("data", nargs="+", metavar="DATA", help=_DATA)
    _table_options(parser)
    _sample_options(parser)
    _feature_options(parser)
    _alpha_options(parser)
    add = parser.add_argument
    add(
        "--one-standard-error",
        action="store_true",
        help="choose the largest alpha within one standard error of the best",
    )
    add("--scoring", metavar="NAME", help="choose alpha by this score, such as roc_auc")
    add(
        "--max-features",
        type=_within(int, 1),
        metavar="N",
        help="end the path before it selects more features",
    )
    add(
        "--loss",
        help="squared, logistic, multinomial, binomial, poisson, gamma, tweedie, cox, huber, "
        "hinge, absolute or quantile (default: squared; logistic for a text target)",
    )
    add("--quantile", type=_within(float, 0, 1), metavar="Q", help="the level of --loss quantile")
    add("--l1-ratio", type=_within(float, 0, 1), metavar="R", help="1 is the Lasso, 0 is ridge")
    add(
        "--penalty-factor",
        action="append",
        type=_entry(1),
        metavar="NAME=F",
        help="multiply a column's penalty; 0 leaves it unpenalised; repeatable",
    )
    add(
        "--bounds",
        action="append",
        type=_entry(2),
        metavar="NAME=LOW:HIGH",
        help="bound a column's coefficients, as in price=-inf:0; repeatable",
    )
    add("--group-lasso", action="store_true", help="select each text column as a whole")
    add("--no-standardize", action="store_true", help="penalise columns on their own scale")
    add(
        "--solver",
        default="auto",
        help="auto (default), fista, ista, subgradient, sgd, adam, svrg, ...",
    )
    add("--tol", type=_within(float, 0), help="the relative duality gap to reach (default: 1e-6)")
    add("--max-iter", type=_within(int, 1), metavar="N", help="the limit on iterations")
    _cluster_options(parser)
    _memory_option(parser)
    add("--checkpoint", metavar="DIR", help="save progress here; the same command resumes")
    _output_options(parser, "MODEL", required=False)
    _json_option(parser)


def _predict(parser: ArgumentParser) -> None:
    _model_argument(parser)
    parser.add_argument("data", nargs="+", metavar="DATA", help=_DATA)
    add = parser.add_argument
    add("--target", action="append", metavar="NAME", help="score against this column; repeatable")
    add("--offset", metavar="NAME", help="the column of offsets, if not that of the fit")
    add("--id", action="append", default=[], metavar="NAME", help="a column to copy to the output")
    _event_option(parser)
    _sample_options(parser)
    _missing_option(parser, "as in the fit; with mean, variants or genes may be absent")
    _output_options(parser, "FILE.csv", required=True)
    _json_option(parser)


def _report(parser: ArgumentParser) -> None:
    _model_argument(parser)
    _output_options(parser, "FILE.html", required=True)


def _export(parser: ArgumentParser) -> None:
    _model_argument(parser)
    parser.add_argument(
        "--format",
        choices=["csv", "plink"],
        default="csv",
        help="plink is for `plink2 --score FILE 1 2 3 header`",
    )
    _output_options(parser, "FILE", required=True)


def _scale(parser: ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group().add_argument
    what("data", nargs="?", metavar="STORE", help="measure on this instead of on generated data")
    what("--size", default="1GB", help="of the generated data, for each worker if weak (1GB)")
    _cluster_options(parser, workers=2)
    add, count = parser.add_argument, _within(int, 1)
    add("--fit", action="store_true", help="time a whole cross-validated fit of STORE, not a pass")
    add("--loss", help="the loss of that fit, as for `dprox fit` (default: squared)")
    add("--fewest", type=count, default=1, metavar="N", help="begin with N workers (1)")
    add("--points", type=count, default=1, metavar="N", help="gradients per pass, as for N alphas")
    _memory_option(parser)
    _output_options(parser, "FILE.png", required=False, what="plot")
    _json_option(parser)


def _table_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--target",
        action="append",
        metavar="NAME",
        help="the column to predict, or FILE:COL; repeatable",
    )
    _event_option(parser)
    for option, purpose in [
        ("--weight", "row weights"),
        ("--offset", "offsets, such as the logarithm of exposure"),
        ("--folds", "fold labels; rows labelled train or -1 are never validated on"),
        ("--groups", "groups, each of which stays within one fold"),
    ]:
        add(option, metavar="NAME", help=f"the column of {purpose}")
    for option, purpose in [
        ("--columns", "use as a feature, leaving out those not named"),
        ("--drop", "leave out"),
        ("--categorical", "one-hot encode"),
        ("--date-parts", "take the month, weekday and hour of"),
    ]:
        add(option, action="append", metavar="NAME", help=f"a column to {purpose}; repeatable")
    add("--interact", action="append", metavar="A:B", help="add two features' products; repeatable")
    add("--min-count", type=_within(int, 1), metavar="N", help="pool levels with fewer rows")
    _missing_option(parser, "refuse")
    add("--float32", action="store_true", help="round the features, which halves the store")


def _event_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--event",
        action="append",
        metavar="NAME",
        help="the column of events, if the target is a survival time; one for each such trait",
    )


def _sample_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--covariates",
        action="append",
        metavar="FILE:COL,COL",
        help="unpenalised columns, matched to the samples by identifier; repeatable",
    )
    parser.add_argument(
        "--keep",
        action="append",
        metavar="FILE",
        help="use the samples that it lists, or [FILE:]COL=VALUE; if repeated, those in all",
    )


def _feature_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--extract",
        action="append",
        metavar="FILE",
        help="use the variants, genes or columns that it lists",
    )
    add("--maf", type=_within(float, 0, 0.5), metavar="F", help="leave out rarer variants")
    add(
        "--log-normalize",
        action="store_true",
        help="scale each cell's counts to 10,000 and take log(1 + x); predictions do the same",
    )


def _missing_option(parser: ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--missing",
        choices=["refuse", "drop", "mean"],
        help=f"refuse missing values, drop their rows, or fill in the mean (default: {default})",
    )


def _alpha_options(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--alpha", type=_within(float, 0), metavar="A", help="the strength of the penalty")
    add("--cv", type=_within(int, 2), metavar="K", help="choose alpha on K folds (default: 5)")


def _cluster_options(parser: ArgumentParser, workers: int | None = None) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    purpose = "start N processes" + (f" (default: {workers})" if workers else "")
    add("--workers", type=_within(int, 1), default=workers, metavar="N", help=purpose)
    add("--scheduler", metavar="ADDRESS", help="use this Dask cluster")


def _memory_option(parser: ArgumentParser) -> None:
    parser.add_argument("--memory", metavar="SIZE", help="the budget of each process, as in 2GB")


def _model_argument(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file from `dprox fit --out`")
    parser.add_argument("--trait", metavar="NAME", help="use this one of several traits' models")
    parser.add_argument(
        "--alpha",
        type=_within(float, 0),
        metavar="A",
        help="use the model at the nearest alpha of its stored path",
    )


def _output_options(parser: ArgumentParser, name: str, required: bool, what: str = "file") -> None:
    parser.add_argument("--out", metavar=name, required=required, help=f"the {what} to write")
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")


def _json_option(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def _entry(count: int) -> Callable[[str], tuple[str, list[float]]]:
    """A name, which may itself hold "=", with so many numbers."""

    def entry(text: str) -> tuple[str, list[float]]:
        name, _, numbers = text.rpartition("=")
        if not name or len(values := [*map(float, numbers.split(":"))]) != count:
            raise ValueError
        return name, values

    return entry


def _within(kind: type, low: float, high: float = inf) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = kind(text)
        if not low <= value <= high or value == inf:
            limits = f"at least {low}" if high == inf else f"from {low} to {high}"
            raise ArgumentTypeError(f"must be {limits}, not {text}")
        return value

    return number
