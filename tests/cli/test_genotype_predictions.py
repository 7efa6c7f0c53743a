"""A sample's prediction depends on that sample alone, and is scored against the fitted trait."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from bed_reader import to_bed

from dprox import Lasso, SparseLogisticRegression, load
from dprox.data.opening import open_dataset
from dprox.errors import InputError

RANDOM = np.random.default_rng(0)
COUNTS = np.where(RANDOM.random((90, 12)) < 0.1, np.nan, RANDOM.binomial(2, 0.4, (90, 12)))
TRAIN, TEST = np.arange(60), np.arange(60, 90)
FILLED = np.where(np.isnan(COUNTS), np.nanmean(COUNTS[TRAIN], axis=0), COUNTS)
MASS, OTHER = FILLED[:, :4].sum(axis=1) + RANDOM.normal(0, 0.1, 90), RANDOM.normal(size=90)


def write_bed(name, rows, variants=range(12)):
    columns = {
        "iid": [f"p{row}" for row in rows],
        "pheno": OTHER[rows].astype(str),
        "sid": [f"rs{variant}" for variant in variants],
    }
    to_bed(f"{name}.bed", COUNTS[np.ix_(rows, variants)], columns)
    return f"{name}.bed"


def write_vcf(name, rows):
    counts = COUNTS[rows].T[:, :, None]
    calls = np.where(np.isnan(counts), -1, counts > [0, 1]).astype(np.int8)
    zarr.open_group(f"{name}.vcz").create_array("call_genotype", data=calls, chunks=(5, 20, 2))
    return f"{name}.vcz"


def write_masses(name, rows):
    Path(name).write_text("IID mass\n" + "".join(f"p{row} {MASS[row]}\n" for row in rows))


def expected_mse(model, truth):
    return pytest.approx(
        np.mean((FILLED[TEST] @ model.coef_ + model.intercept_ - truth) ** 2), 1e-5
    )


@pytest.fixture(autouse=True)
def sets(dprox):
    write_bed("train", TRAIN), write_bed("test", TEST), write_masses("train.pheno", TRAIN)


@pytest.mark.parametrize("write", [write_bed, write_vcf])
def test_a_missing_call_takes_the_training_mean(dprox, write):
    Lasso(0.02).fit(write("fitted", TRAIN), MASS[TRAIN]).save("m")
    model = load("m")
    expected = FILLED @ model.coef_ + model.intercept_
    lacking = np.flatnonzero(np.isnan(COUNTS[:, 0]))
    for name, rows in (("cohort", TEST), ("alone", lacking[-1:]), ("again", TRAIN)):
        path = write(name, rows)
        np.testing.assert_allclose(model.predict(path), expected[rows], atol=1e-6)
        assert dprox(f"predict m {path} --out {name}.csv --json").json["n_scored"] == 0
        np.testing.assert_allclose(pd.read_csv(f"{name}.csv").prediction, expected[rows], atol=1e-6)


def test_the_means_follow_their_variants_and_serve_every_class(client):
    classes = np.digitize(MASS, [2.5, 3.5])
    model = SparseLogisticRegression(0.05).fit("train.bed", classes[TRAIN])
    margins = model.decision_function(write_bed("reversed", TEST, range(11, -1, -1)))
    np.testing.assert_allclose(margins, FILLED[TEST] @ model.coef_.T + model.intercept_, atol=1e-5)


def test_a_model_that_selected_nothing_predicts_its_intercept():
    model = Lasso(100).fit(FILLED, MASS)
    np.testing.assert_allclose(model.predict("test.bed"), np.full(30, MASS.mean()))


def test_a_model_of_other_data_has_no_mean_for_a_missing_call():
    model = Lasso(0.02).fit("train.bed", MASS[TRAIN]).fit(FILLED, MASS)
    complete = np.flatnonzero(np.isfinite(COUNTS).all(axis=1))
    np.testing.assert_allclose(
        model.predict(write_bed("complete", complete)), model.predict(COUNTS[complete])
    )
    with pytest.raises(InputError, match=r"rs\d+_A1 has missing calls.*no training mean"):
        model.predict("test.bed")


@pytest.mark.parametrize(
    ("target", "table"),
    [("mass", "test.pheno"), ("all.txt:mass", "all.txt"), ("train.pheno:mass", "test.pheno")],
)
def test_the_fitted_trait_is_scored(dprox, target, table):
    write_masses(table, range(90))
    dprox(f"fit train.bed --target {target} --alpha 0.02 --out m")
    model = load("m")
    scores = dprox("predict m test.bed --out p.csv --json").json
    assert scores["mse"] == expected_mse(model, MASS[TEST])
    assert model.score("test.bed") == pytest.approx(scores["r2"])


def test_a_model_of_the_fam_phenotype_is_scored_against_it(dprox):
    dprox("fit train.bed --alpha 0.02 --out m")
    scores = dprox("predict m test.bed --out p.csv --json").json
    assert scores["mse"] == expected_mse(load("m"), OTHER[TEST])


def test_no_other_trait_stands_in(dprox):
    dprox("fit train.bed --target mass --alpha 0.02 --out m")
    outcome = dprox("predict m test.bed --out p.csv --json")
    assert (outcome.json["n_samples"], outcome.json["n_scored"]) == (30, 0)
    assert "mse" not in outcome.json
    assert "'mass', was not found" in outcome.err
    with pytest.raises(InputError, match="'mass', was not found"):
        load("m").score("test.bed")


def test_a_table_in_row_order_is_not_used_for_other_samples(dprox):
    np.savetxt("masses.txt", MASS[:30], header="mass", comments="")
    dprox(f"fit {write_bed('first', range(30))} --target masses.txt:mass --alpha 0.02 --out m")
    assert dprox("predict m test.bed --out p.csv --json").json["n_scored"] == 0


def test_a_target_passed_in_python_has_no_name(dprox):
    Lasso(0.02).fit(open_dataset("train.bed"), MASS[TRAIN]).save("m")
    assert dprox("predict m test.bed --out p.csv --json").json["n_scored"] == 0


def test_archives_and_stores_are_scored_against_the_fitted_column(dprox, houses):
    np.savez("both.npz", X=FILLED[TEST], y=OTHER[TEST], mass=MASS[TEST])
    dprox("fit both.npz --target mass --alpha 0.02 --out m")
    scores = dprox("predict m both.npz --out p.csv --json").json
    assert scores["mse"] == expected_mse(load("m"), MASS[TEST])
    dprox("fit houses.csv --target price --drop noise --alpha 0.1 --out prices")
    dprox("convert houses.csv noise.zarr --target noise")
    outcome = dprox("predict prices noise.zarr --out q.csv --json")
    assert outcome.json["n_scored"] == 0
    assert "target is price, but the data's is noise" in outcome.err


@pytest.mark.filterwarnings("ignore:.*have no value")
@pytest.mark.parametrize("target", ["", "--target t"])
@pytest.mark.parametrize(
    ("trained", "cohort", "kept"), [([1, 2], [0, 1], [1]), ([0, 1, 2, 3], [0, 1, 2], [0, 1, 2])]
)
def test_zero_means_what_it_meant_in_training(dprox, target, trained, cohort, kept):
    for name, rows, values in (("train", TRAIN, trained), ("test", TEST, cohort)):
        pairs = list(zip(rows, np.resize(values, len(rows)), strict=True))
        Path(f"{name}.fam").write_text("".join(f"0 p{row} 0 0 0 {t}\n" for row, t in pairs))
        Path(f"{name}.pheno").write_text("IID t\n" + "".join(f"p{row} {t}\n" for row, t in pairs))
    dprox(f"fit train.bed {target} --loss squared --alpha 0.02 --out m")
    model, truth = load("m"), np.resize(cohort, len(TEST))
    errors = (model.predict("test.bed") - truth)[np.isin(truth, kept)]
    for option in {"", target}:
        scores = dprox(f"predict m test.bed {option} --out p.csv --overwrite --json").json
        assert (scores["n_scored"], scores["mse"]) == (
            len(errors),
            pytest.approx(np.mean(errors**2)),
        )
    if len(kept) > 1:
        assert model.score("test.bed") == pytest.approx(1 - np.mean(errors**2) / truth.var())
