"""Cross-validated Lasso and logistic models from Parquet files: dprox beside Spark MLlib.

    python -m benchmarks.spark --spark-python PATH [--rows N] [--columns N] [LOSS ...]

PATH is the Python of an environment with pyspark and NumPy; Spark needs Java. Both tools get the
same files, cores, five folds and five alphas, standardise the columns, and otherwise keep their
defaults. dprox also runs its default path of 100 alphas. Each run is a new process, which is timed
as a whole, and from when its libraries are imported and Spark's session is up. dprox's kernels are
compiled beforehand, by a run that is not timed. Objectives are taken at the alpha that Spark chose.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

FOLDS, FILES = 5, 8
ALPHAS = [0.1, 0.03, 0.01, 0.003, 0.001]
LOSSES = ("squared", "logistic")


def fit_spark(folder, loss, alphas, folds, cores):
    from pyspark.ml.classification import LogisticRegression
    from pyspark.ml.evaluation import MulticlassClassificationEvaluator, RegressionEvaluator
    from pyspark.ml.feature import VectorAssembler
    from pyspark.ml.regression import LinearRegression
    from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
    from pyspark.sql import SparkSession

    settings = {
        "spark.master": f"local[{cores}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "6g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "ERROR",
    }
    with SparkSession.builder.config(map=settings).getOrCreate() as spark:
        began = time.perf_counter()
        table = spark.read.parquet(folder)
        features = [name for name in table.columns if name != "label"]
        assembler = VectorAssembler(inputCols=features, outputCol="features")
        data = assembler.transform(table).select("features", "label").cache()
        if loss == "squared":
            estimator, evaluator = LinearRegression(), RegressionEvaluator(metricName="mse")
        else:
            estimator = LogisticRegression()
            evaluator = MulticlassClassificationEvaluator(metricName="logLoss")
        search = CrossValidator(
            estimator=estimator.setElasticNetParam(1.0),
            estimatorParamMaps=ParamGridBuilder().addGrid(estimator.regParam, alphas).build(),
            evaluator=evaluator,
            numFolds=folds,
            parallelism=cores,
            seed=0,
        )
        best = search.fit(data).bestModel
        return outcome(began, best.getRegParam(), best.coefficients.toArray(), best.intercept)


def fit_dprox(folder, loss, alphas, folds):
    from dprox import GeneralizedLinearModelCV

    began = time.perf_counter()
    model = GeneralizedLinearModelCV(loss=loss, alphas=alphas, cv=folds, standardize=True)
    model.fit(folder, "label")
    return outcome(began, model.alpha_, model.coef_, model.intercept_)


def outcome(began, alpha, coef, intercept):
    point = np.append(coef, intercept).tolist()
    return {"work": time.perf_counter() - began, "alpha": float(alpha), "point": point}


def generate(folder, rows, columns, loss):
    """Neighbouring columns have a correlation of 0.5, and one in five has an effect."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    random = np.random.default_rng(0)
    X = random.standard_normal((columns, rows), np.float32)
    for at in range(1, columns):
        X[at] = 0.5 * X[at - 1] + 0.75**0.5 * X[at]
    margins = random.normal(0, 0.5, len(X[::5])) @ X[::5]
    if loss == "squared":
        y = margins + random.standard_normal(rows)
    else:
        y = (margins + random.logistic(size=rows) > 0) / 1.0
    table = pa.table([*X, y], names=[*(f"x{at}" for at in range(columns)), "label"])
    folder.mkdir()
    size = -(-rows // FILES)
    for part in range(FILES):
        pq.write_table(table.slice(part * size, size), folder / f"part-{part}.parquet")
    return X.T.astype(float), y


def objective(X, y, loss, alpha, point):
    *coef, intercept = point
    margins = X @ coef + intercept
    losses = (y - margins) ** 2 / 2 if loss == "squared" else np.logaddexp(0, margins) - y * margins
    return losses.mean() + alpha * X.std(axis=0) @ np.abs(coef)


def run(python, function, *arguments):
    """Spark's environment imports this module too, so its other imports are local."""
    call = f"spark.{function.__name__}(*json.loads(sys.argv[1]))"
    script = f"import json, sys; from benchmarks import spark; print(json.dumps({call}))"
    loopback = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
    environment = os.environ | loopback | {"PYSPARK_PYTHON": python}
    began = time.perf_counter()
    printed = subprocess.check_output(
        [python, "-c", script, json.dumps(arguments)],
        cwd=Path(__file__).parents[1],
        env=environment,
    )
    return json.loads(printed.splitlines()[-1]) | {"whole": time.perf_counter() - began}


def compare(folder, loss, options):
    from dprox import GeneralizedLinearModel
    from dprox.cores import core_count

    X, y = generate(folder, options.rows, options.columns, loss)
    grid, folds = options.alphas, options.folds
    spark = run(options.spark_python, fit_spark, str(folder), loss, grid, folds, core_count())
    results = {"Spark, grid": spark}
    for name, alphas in {"dprox, grid": grid, "dprox, 100 alphas": 100}.items():
        run(sys.executable, fit_dprox, str(folder), loss, alphas, folds)
        results[name] = run(sys.executable, fit_dprox, str(folder), loss, alphas, folds)
    print(f"{loss}, {options.rows:,} x {options.columns}, {core_count()} cores")
    print(f"  {folds} folds, and the grid {grid}")
    for name, each in results.items():
        times = (f"{k} {each[k]:6.2f} s ({spark[k] / each[k]:4.1f}x)" for k in ("whole", "work"))
        print(f"  {name:<18} {'  '.join(times)}  chose alpha {each['alpha']:.3g}")
    alpha, ours = spark["alpha"], results["dprox, grid"]
    if not np.isclose(ours["alpha"], alpha):
        model = GeneralizedLinearModel(alpha, loss=loss, standardize=True).fit(folder, "label")
        ours = outcome(0, alpha, model.coef_, model.intercept_)
    theirs, own = (objective(X, y, loss, alpha, each["point"]) for each in (spark, ours))
    print(f"  objective at alpha {alpha:g}: Spark {theirs:.10f}, dprox {own:.10f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("losses", nargs="*", metavar="LOSS", default=LOSSES, help=str(LOSSES))
    parser.add_argument("--spark-python", required=True, metavar="PATH")
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--alphas", type=float, nargs="+", default=ALPHAS)
    parser.add_argument("--folds", type=int, default=FOLDS)
    options = parser.parse_args()
    for loss in options.losses:
        with TemporaryDirectory(prefix="dprox-spark-") as folder:
            compare(Path(folder, "table"), loss, options)


if __name__ == "__main__":
    main()
