import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from numpy.testing import assert_allclose
from sklearn.metrics import average_precision_score, roc_auc_score

RELEASED = Path(__file__).parents[1] / "released" / "0.1"


def test_the_file_gives_the_predictions_at_any_alpha_and_holds_no_formula(dprox, houses):
    houses = houses.rename(columns={"rooms": '=HYPERLINK("a,b")'})
    houses.to_csv("houses.csv", index=False)
    summary = dprox("fit houses.csv --target price --out model --json").json
    assert list(summary["effects"]) == list(summary["coef"])
    assert summary["effects"]["area"] == pytest.approx(
        summary["coef"]["area"] * houses.area.std(ddof=0)
    )
    assert next(iter(summary["coef"])) == "area"  # whose coefficient is among the smallest
    assert "Using alpha" in dprox("export model --alpha 1 --out model.csv").err
    dprox("predict model houses.csv --alpha 1 --out new.csv")
    table = pd.read_csv("model.csv", index_col="name")
    assert "'" + houses.columns[1] in table.index
    X = pd.get_dummies(houses, prefix_sep="=", dtype=float).assign(**{"(intercept)": 1})
    expected = X[table.index.str.lstrip("'")] @ table.value.to_numpy()
    assert_allclose(pd.read_csv("new.csv").prediction, expected)
    assert 0 < table.value["area"] < 0.9 * summary["coef"]["area"]
    assert "fitted on named genotypes" in dprox("export model --format plink --out x").error
    assert not Path("x").exists()


def test_classes_have_their_own_rows(dprox, houses):
    houses.assign(town="@" + houses.town).to_csv("houses.csv", index=False)
    summary = dprox("fit houses.csv --target town --alpha 0.01 --out model --json").json
    dprox("export model --out model.csv")
    table = pd.read_csv("model.csv").pivot(index="name", columns="class", values="value")
    assert list(table.columns) == ["'@Ayr", "'@Bath", "'@Cork"]
    assert_allclose(table.loc["price"].fillna(0), summary["coef"]["price"])
    assert_allclose(table.loc["(intercept)"], summary["intercept"])


def test_predict_ranks_two_classes(dprox, houses):
    houses.assign(town=houses.town == "Bath").to_csv("houses.csv", index=False)
    dprox("fit houses.csv --target town --loss logistic --alpha 0.1 --out model")
    scores = dprox("predict model houses.csv --out new.csv --json").json
    given = houses.town == "Bath", pd.read_csv("new.csv").iloc[:, -1]
    assert scores["roc_auc"] == pytest.approx(roc_auc_score(*given))
    assert scores["average_precision"] == pytest.approx(average_precision_score(*given))


def test_a_score_file_gives_the_predictions_in_plink(dprox):
    random = np.random.default_rng(0)
    calls, ids = random.integers(0, 3, (80, 6)), [f"chr1_{j}_x" for j in range(6)]
    trait = calls @ [2, -1, 0.3, 0, 0, 0] + random.normal(size=80) + 20
    people = {"pheno": trait.astype(str), "iid": [f"p{i}" for i in range(80)]}
    variants = {"sid": ids, "allele_1": list("ACGTAC"), "allele_2": list("CGTAGT")}
    to_bed("calls.bed", calls.astype(float), people | variants | {"chromosome": ["1"] * 6})
    intercept = dprox("fit calls.bed --alpha 0.05 --out model --json").json["intercept"]
    dprox("export model --format plink --out weights")
    dprox("predict model calls.bed --out new.csv")
    expected = pd.read_csv("new.csv").prediction - intercept
    table = pd.read_csv("weights", sep="\t", index_col="variant")
    assert list(table.allele[:2]) == ["A", "C"]
    assert_allclose(calls @ table.weight.reindex(ids, fill_value=0), expected, atol=1e-6)
    if not shutil.which("plink2"):
        pytest.skip("plink2 is not installed")
    score = "plink2 --bfile calls --memory 700 --score weights 1 2 3 header cols=+scoresums"
    subprocess.run(score.split(), check=True, capture_output=True)
    assert_allclose(pd.read_csv("plink2.sscore", sep="\t").SCORE1_SUM, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "command"),
    [("bed", "export --format plink"), ("table", "export"), ("lasso_cv", "report")],
)
def test_models_of_the_first_release_are_written_without_effects(dprox, name, command):
    assert dprox(command, RELEASED / f"{name}.model", "--out", "out").status == 0
    text = Path("out").read_text("utf-8")
    assert len(text.splitlines()) > 2
    assert not {"nan", "+nan"} & set(text.replace(">", " ").replace("<", " ").split())
