"""AnnData from file to prediction. The anndata package wrote the file: see data/anndata."""

import pickle
import re
import shlex
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import dprox as package
from dprox.data.cells.normalizing import LogNormalized
from dprox.data.matrices.dense import ArraySource
from dprox.data.matrices.sparse import SparseSource
from dprox.errors import InputError

FOLDER = Path(__file__).parents[1] / "data/anndata"
FILE, COUNTS = FOLDER / "cells.h5ad", np.loadtxt(FOLDER / "counts.txt", dtype=np.float32)
TYPES = np.array(["B", "NK", "T, CD4"])[np.arange(60) % 3]
GENES = np.array([f"G{number}" for number in range(12)], object)
MEMBERS = ["", "/layers/by_genes", "/layers/dense"]


def normalized(counts):
    totals = counts.sum(axis=1, keepdims=True, dtype=float)
    return np.log1p(1e4 * counts / np.where(totals > 0, totals, 1))


def values(source, size=7):
    tiles = source.tiles(0, int(source.bounds[-1]), size)
    lines = np.vstack([tile.toarray() if source.sparse else tile.copy() for tile in tiles])
    return lines.T if source.transposed else lines


def write(path, X, genes):
    """Dense and uncompressed, with the fixture's obs."""
    with h5py.File(FILE) as old, h5py.File(path, "w") as new:
        old.copy("obs", new)
        new["X"], new["var/_index"] = X, list(genes)
        new["var"].attrs["_index"] = "_index"
    return path


def classifier():
    return package.SparseLogisticRegression(0.05, standardize=True, tol=1e-9)


@pytest.fixture(scope="module")
def model():
    return classifier().fit(package.open_dataset(FILE, target="cell_type", log_normalize=True))


@pytest.mark.parametrize("member", MEMBERS)
def test_every_layout_is_read_in_place(member):
    dataset = package.open_dataset(f"{FILE}{member}", target="cell_type", folds="donor")
    sent = pickle.dumps(dataset.matrix)
    assert len(sent) < 2500
    np.testing.assert_array_equal(values(pickle.loads(sent)), COUNTS)
    np.testing.assert_array_equal(dataset.feature_names, GENES)
    np.testing.assert_array_equal(dataset.vectors["target"], TYPES)
    np.testing.assert_array_equal(dataset.folds, np.arange(60) // 15)


@pytest.mark.parametrize("member", MEMBERS)
def test_totals_are_over_all_genes_of_the_kept_cells(member):
    options = {"keep": "tissue=gut", "extract": ["G0", "G4"], "log_normalize": True}
    dataset = package.open_dataset(f"{FILE}{member}", **options)
    np.testing.assert_allclose(values(dataset.matrix), normalized(COUNTS)[45:59, [0, 4]], 1e-6)


@pytest.mark.parametrize(
    ("keep", "count"), [("cell_type=T, CD4", 20), ("cell_type=B,NK", 40), ("donor=2", 15)]
)
def test_cells_are_kept_by_their_annotations(keep, count):
    assert package.open_dataset(FILE, keep=keep).matrix.shape == (count, 12)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.sampled_from([sparse.csr_array, sparse.csc_array, None]))
def test_normalizing_matches_numpy(seed, layout):
    random = np.random.default_rng(seed)
    counts = random.choice([0, 0, 0, 0, 1, 2, 15, 16, 2.5, 900], random.integers(1, 9, 2))
    counts, counted = counts.astype(np.float32), random.random(counts.shape[1]) < 0.8
    source = SparseSource(layout(counts)) if layout else ArraySource(counts)
    np.testing.assert_allclose(values(LogNormalized(source), 3), normalized(counts), 1e-6)
    found = values(LogNormalized(source, counted), 3)
    np.testing.assert_allclose(found[:, counted], normalized(counts[:, counted]), 1e-6)


def test_the_model_normalizes_at_prediction(model, tmp_path):
    oracle = classifier().fit(normalized(COUNTS), TYPES)
    expected = oracle.predict_proba(normalized(COUNTS))
    model.save(tmp_path / "model")
    loaded = package.load(tmp_path / "model")
    for X in FILE, COUNTS, package.open_dataset(FILE, log_normalize=True):
        np.testing.assert_allclose(loaded.predict_proba(X), expected, atol=1e-4)


def test_other_genes_and_their_order_change_nothing(model, tmp_path):
    more = np.hstack([COUNTS, np.full((60, 1), 50)])[:, ::-1]
    path = write(tmp_path / "more.h5ad", more, [*GENES, "other"][::-1])
    np.testing.assert_allclose(model.predict_proba(path), model.predict_proba(FILE), atol=1e-6)


def test_only_selected_genes_are_needed(model, tmp_path, caplog):
    kept = np.arange(12) != np.flatnonzero(~model.coef_.any(axis=0))[0]
    path = write(tmp_path / "fewer.h5ad", COUNTS[:, kept], GENES[kept])
    share = COUNTS[:, kept].sum() / COUNTS.sum()
    scaled = np.log1p(np.expm1(normalized(COUNTS[:, kept])) * share)
    expected = scaled @ model.coef_[:, kept].T + model.intercept_
    np.testing.assert_allclose(model.decision_function(path, missing="mean"), expected, atol=1e-5)
    assert "lacks 1 of the fit's 12 genes" in caplog.text
    with pytest.raises(InputError, match="selected genes: 'G0'"):
        model.predict(write(tmp_path / "lacking.h5ad", COUNTS[:, 1:], GENES[1:]), missing="mean")


@pytest.mark.parametrize("member", MEMBERS)
def test_the_shares_of_the_genes_are_known_in_every_layout(member):
    dataset = package.open_dataset(f"{FILE}{member}", log_normalize=True, extract=["G1"])
    np.testing.assert_allclose(dataset.gene_shares, COUNTS.sum(axis=0) / COUNTS.sum(), 1e-6)


def test_absent_genes_count_as_their_share_unless_it_is_large(dprox, tmp_path):
    """Two more genes have 2% and 18% of every cell's counts."""
    counts = np.hstack([40 * COUNTS, COUNTS.sum(axis=1, keepdims=True) * [1, 9]])
    genes = [*GENES, "rare", "MT-CO1"]
    options = {"target": "cell_type", "log_normalize": True, "extract": GENES}
    model = classifier().fit(package.open_dataset(write("all.h5ad", counts, genes), **options))
    expected = model.predict_proba("all.h5ad")
    write("most.h5ad", np.delete(counts, 12, axis=1), np.delete(genes, 12).tolist())
    np.testing.assert_allclose(model.predict_proba("most.h5ad"), expected, atol=1e-5)
    model.save("m")
    command = f"predict m {write('few.h5ad', counts[:, :12], GENES)} --out p.csv"
    assert "such as 'MT-CO1'. They had 20.0% of the counts" in dprox(command).error
    assert dprox(f"{command} --missing mean").status == 0
    np.testing.assert_allclose(pd.read_csv("p.csv").iloc[:, 2:], expected, atol=1e-5)


def test_counts_that_were_normalised_over_other_genes_are_refused(model, tmp_path):
    path = write(tmp_path / "more.h5ad", np.hstack([COUNTS, COUNTS[:, :1]]), [*GENES, "other"])
    with pytest.raises(InputError, match="normalised over other genes"):
        model.predict(package.open_dataset(path, log_normalize=True, extract=GENES))
    with pytest.raises(InputError, match="Join the counts"):
        package.open_dataset([FILE, package.open_dataset(FILE, log_normalize=True)])


def test_text_in_obs_is_levels_even_if_it_spells_numbers():
    class AnnData:
        X, isbacked, var_names = COUNTS, False, pd.Index(GENES)
        obs = pd.DataFrame({"batch": pd.Categorical(list("012") * 20), "depth": range(-9, 51)})

    dataset = package.open_dataset(AnnData(), covariates="batch,depth")
    assert dataset.feature_names[12:].tolist() == ["batch=1", "batch=2", "depth"]
    assert dataset.matrix.shape == (60, 15)


@pytest.mark.parametrize(
    ("X", "cause"), [(normalized(COUNTS), "so already"), (COUNTS - 1, "holds -1")]
)
def test_what_is_not_counts_is_refused(model, tmp_path, X, cause):
    path = write(tmp_path / "other.h5ad", X, GENES)
    with pytest.raises(InputError, match=cause):
        package.open_dataset(path, log_normalize=True)
    with pytest.raises(InputError, match=cause):
        model.predict(path)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("cells.h5ad --target kind", "no column 'kind' in obs"),
        ("cells.h5ad --target cell_type --folds tissue", "no value for 1 of the cells"),
        ("cells.h5ad --target cell_type --keep tissue=skin", "which has 'gut', 'lung'"),
        ("cells.h5ad/layers/counts --target cell_type", "layers/by_genes"),
        ("cut.h5ad --target cell_type", "truncated"),
        ("absent.h5ad --target cell_type", "No such file"),
    ],
)
def test_refusals_name_their_cause(dprox, words, cause):
    shutil.copy(FILE, "cells.h5ad")
    Path("cut.h5ad").write_bytes(FILE.read_bytes()[:9000])
    assert cause in dprox(f"fit {words}").error


def test_a_file_that_changes_is_refused(tmp_path):
    dataset = package.open_dataset(path := write(tmp_path / "a.h5ad", COUNTS, GENES))
    write(path, COUNTS[:, :3], GENES[:3])
    with pytest.raises(InputError, match="has changed"):
        values(dataset.matrix)


def test_h5py_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"pip install.*\[h5ad\]"):
        package.open_dataset(FILE)


def test_an_object_in_memory(model):
    class AnnData:
        X, isbacked, var_names = sparse.csr_matrix(COUNTS), False, pd.Index(GENES)
        obs = pd.DataFrame({"cell_type": pd.Categorical(TYPES)})

    dataset = package.open_dataset(AnnData(), target="cell_type", log_normalize=True)
    np.testing.assert_allclose(classifier().fit(dataset).coef_, model.coef_, atol=1e-6)
    np.testing.assert_array_equal(model.predict(AnnData()), model.predict(FILE))


def test_workers_read_the_file(model, client):
    fitted = classifier().fit(package.open_dataset(FILE, target="cell_type", log_normalize=True))
    np.testing.assert_allclose(fitted.coef_, model.coef_, atol=1e-6)


def test_the_guide_runs(dprox):
    for name in "atlas.h5ad", "new.h5ad":
        shutil.copy(FILE, name)
    page = (Path(__file__).parents[2] / "docs/single-cells.md").read_text("utf-8")
    for command in re.findall(r"^dprox (.* --out .*)", page.replace("\\\n", ""), re.MULTILINE):
        outcome = dprox("", *shlex.split(command))
        assert outcome.status == 0, outcome.err
    table = pd.read_csv("markers.csv").query("name != '(intercept)'")
    assert table.groupby("class").name.first().tolist() == ["G4", "G0", "G9"]
    assert table["class"].is_monotonic_increasing
    predictions = pd.read_csv("types.csv")
    assert predictions.sample_id.tolist() == [f"cell{number}" for number in range(60)]
    assert np.mean(predictions.prediction == TYPES) > 0.9
