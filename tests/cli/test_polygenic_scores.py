"""The guide's commands on a small cohort, against dense NumPy, scikit-learn and PLINK 2."""

import glob
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pgenlib
import pytest
from bed_reader import to_bed
from sklearn.linear_model import Lasso as ReferenceLasso

from dprox import GeneralizedLinearModel, Lasso, load, open_dataset
from dprox.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*samples have")

GUIDE = (Path(__file__).parents[2] / "docs" / "genetics.md").read_text("utf-8")
RANDOM = np.random.default_rng(0)
COMPLETE = RANDOM.binomial(2, RANDOM.uniform(0.1, 0.5, 18), (260, 18))
CALLS = np.where(RANDOM.random(COMPLETE.shape) < 0.03, np.nan, COMPLETE)
FIRST, SECOND = np.arange(200), np.arange(200, 260)
CHROMOSOMES = np.repeat([1, 2, 10], 6)
PEOPLE = pd.DataFrame(
    {
        "FID": [f"f{row}" for row in range(260)],
        "IID": [f"p{row}" for row in range(260)],
        "age": RANDOM.integers(40, 70, 260).astype(float),
        "sex": RANDOM.choice(["F", "M"], 260),
        "PC1": RANDOM.integers(-99, 99, 260) / 128,
        "PC2": RANDOM.integers(-99, 99, 260) / 128,
        "split": np.resize(["train", "train", "train", "val", "test"], 260),
    }
)
COVARIATES = np.column_stack([PEOPLE.age, PEOPLE.sex == "M", PEOPLE.PC1, PEOPLE.PC2])
RISK = COMPLETE[:, ::2] @ np.resize([1.0, -1.0], 9) + COVARIATES @ [0.05, 2, 0, 0]
PEOPLE["height"] = 165 + RISK + RANDOM.normal(size=260)
PEOPLE["asthma"] = 1 + (RISK + RANDOM.normal(size=260) > 5)
PEOPLE["years"], PEOPLE["died"] = RANDOM.exponential(np.exp(-RISK)), RANDOM.integers(0, 2, 260)
PEOPLE.loc[1, "height"] = PEOPLE.loc[2, "age"] = np.nan
FITTED = np.setdiff1d(np.arange(190), [2, *range(4, 190, 5)])  # kept, complete, and not for tests
MEANS = np.nanmean(CALLS[FITTED], axis=0)
FILLED = np.hstack([np.where(np.isnan(CALLS), MEANS, CALLS), COVARIATES])
NAMED = "--covariates other.tsv:age,sex,PC1,PC2"


def write_second(name, variants=range(18), swapped=(), renamed=(), other_allele="G"):
    calls, turned = CALLS[SECOND], np.isin(variants, swapped)
    properties = {
        "fid": PEOPLE.FID[SECOND].tolist(),
        "iid": PEOPLE.IID[SECOND].tolist(),
        "sid": [f"chip{at}" if at in renamed else f"rs{at}" for at in variants],
        "chromosome": [f"chr{CHROMOSOMES[at]}" for at in variants],
        "bp_position": [100 + at for at in variants],
        "allele_1": np.where(turned, other_allele, "A"),
        "allele_2": np.where(turned, "A", other_allele),
    }
    to_bed(f"{name}.bed", np.where(turned, 2 - calls[:, variants], calls[:, variants]), properties)
    return f"{name}.bed"


@pytest.fixture(autouse=True)
def files(dprox):
    for number in (1, 2, 10):
        variants = np.flatnonzero(number == CHROMOSOMES)
        with pgenlib.PgenWriter(f"chr{number}.pgen".encode(), 200, 6, False) as writer:
            calls = np.nan_to_num(CALLS[FIRST][:, variants].T, nan=-9)
            writer.append_biallelic_batch(np.ascontiguousarray(calls, np.int8))
        lines = [f"{number}\t{100 + at}\trs{at}\tG\tA\n" for at in variants]
        Path(f"chr{number}.pvar").write_text("#CHROM\tPOS\tID\tREF\tALT\n" + "".join(lines))
        PEOPLE.loc[FIRST, ["FID", "IID"]].to_csv(
            f"chr{number}.psam", sep="\t", index=False, header=["#FID", "IID"]
        )
    PEOPLE.loc[FIRST[::-1]].to_csv("traits.tsv", sep="\t", index=False, na_rep="NA")
    PEOPLE.loc[SECOND[::-1]].to_csv("other.tsv", sep="\t", index=False)
    PEOPLE.loc[:189, ["FID", "IID"]].to_csv("unrelated.txt", sep=" ", index=False, header=False)
    Path("hapmap.txt").write_text("".join(f"rs{at}\n" for at in [*range(17), 99]))
    write_second("other_cohort", swapped=[0, 1, 6])


@pytest.fixture
def model(files):
    cohort = open_dataset(
        "chr*.pgen",
        target="traits.tsv:height",
        covariates="traits.tsv:age,sex,PC1-PC2",
        keep="unrelated.txt",
        folds="traits.tsv:split",
    )
    model = Lasso(0.1, tol=1e-12).fit(cohort)
    model.save("m")
    return model


def expected(model, rows=SECOND, absent=()):
    filled = FILLED[rows]
    filled[:, absent] = MEANS[list(absent)]
    return filled @ model.coef_ + model.intercept_


def test_the_commands_of_the_guide_run(dprox):
    blocks = "".join(re.findall(r"^```sh\n(.*?)^```", GUIDE, re.MULTILINE | re.DOTALL))
    commands = [shlex.split(line) for line in blocks.replace("\\\n", "").splitlines()]
    for words in (words[1:] for words in commands if words[0] == "dprox"):
        outcome = dprox("", *(path for word in words for path in sorted(glob.glob(word)) or [word]))
        assert outcome.status == 0, outcome.err
    height = load("height.model")
    names = [f"rs{at}_A" for at in range(17)]
    assert height.feature_names_in_.tolist() == [*names, "age", "sex=M", "PC1", "PC2"]
    truth = np.delete(FILLED, 17, axis=1) @ height.coef_ + height.intercept_
    for name, rows in (("scores.csv", SECOND), ("held_out.csv", FIRST[4::5])):
        scores = pd.read_csv(name)
        assert scores.IID.tolist() == PEOPLE.IID[rows].tolist()
        np.testing.assert_allclose(scores.prediction, truth[rows], atol=1e-5)
    assert load("asthma.model").classes_.tolist() == [1, 2]
    survival, rows = load("survival.model"), np.setdiff1d(FIRST, [2, *FIRST[4::5]])
    X = np.where(np.isnan(CALLS[rows]), np.nanmean(CALLS[rows], axis=0), CALLS[rows])
    dense = GeneralizedLinearModel(
        survival.alpha_, loss="cox", standardize=True, penalty_factor=[1] * 18 + [0, 0], tol=1e-10
    ).fit(np.hstack([X, COVARIATES[rows, :2]]), PEOPLE.loc[rows, ["years", "died"]].to_numpy())
    np.testing.assert_allclose(survival.coef_, dense.coef_, atol=2e-3)
    assert survival.coef_[:18].any()
    held_out = "--covariates traits.tsv:age,sex --keep traits.tsv:split=test --out risks.csv --json"
    assert dprox(f"predict survival.model chr*.pgen {held_out}").json["concordance"] > 0.5
    assert set(pd.read_csv("weights.tsv", sep="\t").variant) <= {f"rs{at}" for at in range(17)}
    exec(re.search(r"^```python\n(.*?)^```", GUIDE, re.MULTILINE | re.DOTALL)[1], found := {})
    assert list(found["scores"]) == PEOPLE.IID[SECOND].tolist()


def test_info_takes_the_files_of_all_chromosomes(dprox):
    assert dprox("info chr1.pgen chr2.pgen chr10.pgen --json").json["columns"] == 18


def test_covariates_are_not_penalised(model):
    """With them projected out, what is left is a plain Lasso."""
    rows = FITTED[FITTED != 1]
    free, both = np.column_stack([COVARIATES, np.ones(260)])[rows], FILLED[rows, :18]
    both = np.column_stack([both, PEOPLE.height[rows]])
    both -= free @ np.linalg.lstsq(free, both)[0]
    reference = ReferenceLasso(0.1, fit_intercept=False, tol=1e-12).fit(both[:, :-1], both[:, -1])
    np.testing.assert_allclose(model.coef_[:18], reference.coef_, atol=1e-5)
    assert model.coef_[18:].all()


def test_traits_share_their_passes_and_keep_their_own_models(dprox):
    options = "--covariates traits.tsv:age,sex --folds traits.tsv:split --json"
    run = dprox(f"fit chr*.pgen --target traits.tsv:height,asthma {options} --out m --checkpoint c")
    both, passes = run.json, 0
    assert sorted(path.name for path in Path("c").iterdir()) == ["trait-asthma", "trait-height"]
    given = "other_cohort.bed --covariates other.tsv:age,sex --json"
    scores = dprox(f"predict m {given} --target other.tsv:height,asthma --out both.csv").json
    assert dprox("export m --format plink --out w.tsv").status == 0
    assert dprox("export m --out all.csv").status == 0
    weights, listed = pd.read_csv("w.tsv", sep="\t", index_col=0), pd.read_csv("all.csv")
    for trait, loss, column in (
        ("height", "squared", "prediction"),
        ("asthma", "logistic", "probability_2"),
    ):
        alone = dprox(f"fit chr*.pgen --target traits.tsv:{trait} {options} --out {trait}").json
        own, passes = both["traits"][trait], passes + alone["n_passes"]
        assert (own["loss"], own["alpha"]) == (loss, pytest.approx(alone["alpha"]))
        assert own["coef"] == pytest.approx(alone["coef"], abs=1e-3)
        score = dprox(
            f"predict m {given} --trait {trait} --target other.tsv:{trait} --out {trait}.csv"
        )
        assert score.json == scores["traits"][trait]
        kind, *label = column.split("_")
        found = pd.read_csv("both.csv")["_".join([kind, trait, *label])]
        np.testing.assert_array_equal(found, pd.read_csv(f"{trait}.csv")[column])
        rows = listed[listed.trait == trait][1:]
        assert dict(zip(rows.name, rows.value, strict=True)) == pytest.approx(own["coef"])
        wanted = [own["coef"].get(f"{variant}_A", 0) for variant in weights.index]
        np.testing.assert_allclose(weights[f"weight_{trait}"], wanted)
    assert both["n_passes"] < passes
    assert load("m")["height"].path_.feature_names[0] == "rs0_A"
    assert "each of height, asthma. Name one with --trait" in dprox("report m --out r.html").error
    assert "is an input" in dprox(f"predict m {given} --out other.tsv --overwrite").error


def test_each_survival_time_has_its_own_event(dprox):
    PEOPLE.assign(onset=PEOPLE.years, ill=1 - PEOPLE.died).to_csv("t.tsv", sep="\t", index=False)
    fit = "fit chr1.pgen --alpha 0.01 --json --target t.tsv:"
    both = dprox(f"{fit}years --event t.tsv:died --target t.tsv:onset --event t.tsv:ill").json
    for time, event in ("years", "died"), ("onset", "ill"):
        alone = dprox(f"{fit}{time} --event t.tsv:{event}").json
        assert both["traits"][time]["coef"] == pytest.approx(alone["coef"], abs=1e-3)
    assert "2 columns and --event 1" in dprox(f"{fit}height,years --event t.tsv:died").error


def test_a_repeated_option_is_not_passed_over(dprox, model):
    given = "--covariates traits.tsv:age,sex,PC1,PC2 --keep traits.tsv:split=test"
    outcome = dprox(f"predict m chr*.pgen {given} --keep unrelated.txt --out p.csv")
    assert pd.read_csv("p.csv").IID.tolist() == PEOPLE.IID[4:190:5].tolist()
    assert "The scores are for traits.tsv:height" in outcome.err
    assert "--extract is given 2 times" in dprox("fit chr1.pgen --extract a --extract b").error


@pytest.mark.skipif(shutil.which("plink2") is None, reason="needs plink2")
def test_haploid_variants_are_scored_as_plink_scores_them(dprox):
    calls = 2 * (COMPLETE[:, :4] > 0)
    names = {"chromosome": ["1", "X", "24", "chrM"], "bp_position": [1] * 4, "sex": [1] * 260}
    to_bed("men.bed", calls.astype(float), names)
    (model := Lasso(1e-3).fit("men.bed", calls.sum(axis=1))).save("m")
    assert dprox("export m --format plink --out w").status == 0
    command = "plink2 --bfile men --score w 1 2 3 header cols=+scoresums --threads 1 --memory 640"
    subprocess.run(command.split(), check=True, capture_output=True)
    sums = pd.read_csv("plink2.sscore", sep="\t").SCORE1_SUM
    np.testing.assert_allclose(model.predict("men.bed"), sums + model.intercept_, atol=1e-4)


def test_workers_read_the_same_view(model, client):
    options = {"keep": FITTED, "covariates": "traits.tsv:age,sex,PC1,PC2"}
    cohort = open_dataset("chr*.pgen", target="traits.tsv:height", **options)
    np.testing.assert_allclose(Lasso(0.1, tol=1e-12).fit(cohort).coef_, model.coef_, atol=1e-6)


def test_a_penalty_that_cannot_leave_covariates_free_is_refused():
    cohort = open_dataset("chr1.pgen", target="traits.tsv:height", covariates="traits.tsv:PC1")
    with pytest.raises(InputError, match="Covariates go with the Lasso"):
        GeneralizedLinearModel(0.1, penalty="group").fit(cohort)


def test_selected_variants_are_found_by_identifier_or_position_and_turned_round(dprox, model):
    selected = np.flatnonzero(model.coef_[:18])
    assert 4 < len(selected) < 18
    path = write_second("chip", selected[::-1], selected[:3], selected[2:4])
    summary = dprox(f"predict m {path} {NAMED} --target other.tsv:height --out p.csv --json").json
    counts = [summary[f"variants_{how}"] for how in ("matched", "swapped", "by_position", "absent")]
    assert counts == [len(selected), 3, 2, 0]
    np.testing.assert_allclose(pd.read_csv("p.csv").prediction, expected(model), atol=1e-5)
    errors = expected(model) - PEOPLE.height[SECOND]
    assert summary["mse"] == pytest.approx(np.mean(errors**2), 1e-5)


def test_an_absent_variant_is_refused_by_name_or_takes_its_mean(dprox, model):
    command = f"predict m {write_second('chip', range(1, 18))} {NAMED} --out p.csv"
    assert re.search(r"lacks 1 of .*: rs0_A\. --missing mean", dprox(command).error)
    assert dprox(f"{command} --missing mean --json").json["variants_absent"] == 1
    np.testing.assert_allclose(pd.read_csv("p.csv").prediction, expected(model, absent=[0]), 1e-7)


@pytest.mark.parametrize(
    ("cohort", "options", "message"),
    [
        ({"other_allele": "T"}, f"{NAMED} --missing mean", r"rs0_A \(its alleles are A/T, not A/G"),
        ({"variants": [0, *range(18)]}, NAMED, "rs0 at 1:100 more than once"),
        ({}, "", "--covariates FILE:age,sex,PC1,PC2"),
        ({}, "--covariates other.tsv:age,sex,PC1", "'PC2' is not among"),
        ({}, "--covariates coded.tsv", "'sex' has [12].0, but in the fit it had text, such as 'F'"),
        ({}, "--covariates spelled.tsv", r"'sex' has 'female', but in the fit it had only \['F'"),
    ],
)
def test_a_cohort_that_does_not_fit_is_refused(dprox, model, cohort, options, message):
    for name, codes in (("coded", [2, 1]), ("spelled", ["female", "male"])):
        people = PEOPLE.iloc[SECOND, :6].assign(sex=np.where(PEOPLE.sex[SECOND] == "F", *codes))
        people.to_csv(f"{name}.tsv", sep="\t", index=False)
    outcome = dprox(f"predict m {write_second('chip', **cohort)} {options} --out p.csv")
    assert re.search(message, outcome.error)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ("--target traits.tsv:height --covariates traits.tsv", "height"),
        ("--target traits.tsv:height,asthma --covariates traits.tsv:age,asthma", "asthma"),
        (
            "--target traits.tsv:years --event traits.tsv:asthma --covariates traits.tsv:asthma",
            "asthma",
        ),
        ("--target traits.tsv:sex --covariates traits.tsv:age,sex", "sex"),
    ],
)
def test_a_target_among_the_covariates_is_refused(dprox, options, name):
    assert f"{name!r} repeats the target" in dprox(f"fit chr1.pgen --alpha 0.1 {options}").error


def test_a_covariate_may_share_only_its_name_with_the_target():
    baseline = {"height": PEOPLE.age[FIRST].to_numpy()}
    Lasso(0.1).fit(open_dataset("chr1.pgen", target="traits.tsv:height", covariates=baseline))


def test_predictions_read_only_the_models_covariates(dprox, model):
    people = PEOPLE.loc[SECOND].assign(height=[np.nan, 170] * 30, remark=["1,5", "x"] * 30)
    people.to_csv("all.tsv", sep="\t", index=False)
    assert dprox("predict m other_cohort.bed --covariates all.tsv --out p.csv").status == 0
    np.testing.assert_allclose(pd.read_csv("p.csv").prediction, expected(model), atol=1e-5)


def test_a_cohort_of_one_sex_is_coded_as_the_fit_was(model):
    men = open_dataset(
        "other_cohort.bed", covariates=PEOPLE.iloc[:, [1, 5, 4, 3, 2]], keep="other.tsv:sex=M"
    )
    rows = SECOND[PEOPLE.sex[SECOND] == "M"]
    assert men.sample_ids.tolist() == PEOPLE.IID[rows].tolist()
    np.testing.assert_allclose(model.predict(men), expected(model, rows), atol=1e-5)


@pytest.mark.skipif(shutil.which("plink2") is None, reason="needs plink2")
def test_predictions_are_plinks_scores_with_the_intercept_and_covariates(dprox, model):
    lines = [f"rs{at}\tG\tA\t{mean / 2:.9f}\t300\n" for at, mean in enumerate(MEANS)]
    Path("fit.afreq").write_text("#ID\tREF\tALT\tALT_FREQS\tOBS_CT\n" + "".join(lines))
    assert dprox("export m --format plink --out weights.tsv").status == 0
    assert dprox(f"predict m other_cohort.bed {NAMED} --out p.csv").status == 0
    command = shlex.split(re.search("^plink2 .*", GUIDE, re.MULTILINE)[0])
    more = ["--read-freq", "fit.afreq", "--threads", "1", "--memory", "640"]
    subprocess.run([*command, *more], check=True, capture_output=True)
    sums = pd.read_csv("plink_scores.sscore", sep="\t").SCORE1_SUM
    rest = model.intercept_ + COVARIATES[SECOND] @ model.coef_[18:]
    np.testing.assert_allclose(pd.read_csv("p.csv").prediction, sums + rest, atol=1e-4)
