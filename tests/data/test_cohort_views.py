"""`open_dataset` on several sources, with subsets, covariates and roles from files."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pgenlib
import pyarrow
import pytest
from bed_reader import to_bed
from scipy.sparse import csr_array
from source_checks import check_source, mean_filled, read_all, write_anndata, write_text

from dprox import convert, open_dataset
from dprox.data.matrices.tiling import wrap
from dprox.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*samples have")

RANDOM = np.random.default_rng(0)
CALLS = np.where(RANDOM.random((10, 6)) < 0.15, np.nan, RANDOM.integers(0, 3, (10, 6)))
IDS = [f"s{row}" for row in range(10)]


def write_bed(name, variants, rows=range(10)):
    ids = [IDS[row] for row in rows]
    names = {"fid": ["f"] * len(ids), "iid": ids, "sid": [f"rs{at}" for at in variants]}
    to_bed(f"{name}.bed", CALLS[np.ix_(rows, variants)], names)


def write_table(name, **columns):
    pd.DataFrame({"IID": IDS, **columns})[::-1].to_csv(name, sep="\t", index=False, na_rep="NA")


def write_lists(name, alternatives):
    lines = [f"1\t{at + 1}\trs{at}\tG\t{alt}\t.\n" for at, alt in enumerate(alternatives)]
    Path(f"{name}.pvar").write_text("##x=y\n#CHROM\tPOS\tID\tREF\tALT\tINFO\n" + "".join(lines))
    Path(f"{name}.psam").write_text("#IID\tSEX\tmass\n" + "".join(f"{i}\t1\t{i[1]}\n" for i in IDS))


def values(dataset):
    source = dataset.matrix
    lines = wrap(source.take(np.arange(source.bounds[-1]))).dense().values
    return lines.T if source.transposed else lines


@pytest.fixture(autouse=True)
def sets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_bed("chr1", [0, 1]), write_bed("chr10", [4, 5])
    write_bed("chr2", [2, 3], RANDOM.permutation(10))


@pytest.mark.parametrize("files", ["chr*.bed", "chr*", ["chr1.bed", "chr10.bed", "chr2.fam"]])
def test_sets_are_joined_in_natural_order_and_matched_by_sample(files):
    dataset = open_dataset(files)
    assert dataset.feature_names.tolist() == [f"rs{at}_A1" for at in range(6)]
    check_source(dataset.matrix, mean_filled(CALLS))


def test_a_set_may_lack_only_samples_that_are_not_kept():
    write_bed("chr2", [2, 3], range(1, 10))
    for files in (["chr1.bed", "chr2.bed"], ["chr2.bed", "chr10.bed"]):
        with pytest.raises(InputError, match=r"chr2\.bed lacks 1 of the samples .* 'f s0'"):
            open_dataset(files)
    check_source(open_dataset("chr*.bed", keep=IDS[1:]).matrix, mean_filled(CALLS[1:]))


@pytest.mark.parametrize(
    "text",
    [
        "f s7\nf s2\nf s3\nf s99\ng s4\n",
        "s7\r\ns2\r\n\r\ns3\r\ns3\r\n",
        "#IID\tage\ns7\t1\ns2\t1\ns3\t1\n",
        "FID IID\nf s7\nf s2\nf s3\n",
        "f s7 0 0 1 -9\nf s2 0 0 1 -9\nf s3 0 0 1 -9\n",
        "s7 0.5\ns2 0.1\ns3 0.2\n",
    ],
)
def test_keep_reads_plinks_lists(text):
    Path("keep.txt").write_text(text)
    dataset = open_dataset("chr*.bed", keep="keep.txt", target=np.arange(10))
    assert dataset.sample_ids.tolist() == ["s2", "s3", "s7"]
    assert dataset.vectors["target"].tolist() == [2, 3, 7]
    check_source(dataset.matrix, mean_filled(CALLS[[2, 3, 7]]))


@pytest.mark.parametrize("text", ["rs4\nrs1\nrs9\n", "rs1 rs4_A1\n", "CHR SNP\n1 rs1\nrs0 rs4\n"])
def test_extract_reads_identifiers_and_names(text):
    Path("some.txt").write_text(text)
    dataset = open_dataset("chr*.bed", extract="some.txt")
    assert dataset.feature_names.tolist() == ["rs1_A1", "rs4_A1"]
    check_source(dataset.matrix, mean_filled(CALLS[:, [1, 4]]))


def test_frequencies_are_those_of_the_kept_samples_and_the_threshold_is_inclusive():
    counts = np.zeros((20, 5))
    counts[:2, 0], counts[0, 1], counts[10:, 2], counts[2:, 3], counts[1:, 4] = 1, 1, 1, 2, 2
    to_bed("rare.bed", counts)
    dataset = open_dataset("rare.bed", keep=range(10), maf=0.1)
    np.testing.assert_array_equal(values(dataset), counts[:10, [0, 3, 4]])


def test_samples_without_a_covariate_or_a_fold_and_test_samples_are_left_out():
    ages, split = [-9, np.nan, 0, *range(7)], [*["Train"] * 6, "val", "val", "test", None]
    write_table("t.tsv", age=ages, site=list("xxaabbccxx"), split=split, y=[*range(7), -9, 1, 1])
    with pytest.warns(UserWarning, match="2 of 10 samples have a missing covariate"):
        dataset = open_dataset(
            "chr*.bed", target="t.tsv:y", covariates="t.tsv:age,site", folds="t.tsv:split"
        )
    assert dataset.feature_names[6:].tolist() == ["age", "site=b", "site=c"]
    added = [ages[2:8], [0, 0, 1, 1, 0, 0], [0, 0, 0, 0, 1, 1]]
    np.testing.assert_array_equal(values(dataset).T, [*mean_filled(CALLS[2:8]).T, *added])
    assert dataset.folds.tolist() == ["train"] * 4 + ["val"] * 2
    assert dataset.vectors["weight"].tolist() == [1] * 5 + [0]


def test_test_samples_stay_out_even_if_none_is_for_validation():
    write_table("t.tsv", split=["test", "train", "train", "train", "train"] * 2)
    dataset = open_dataset("chr1.bed", folds="t.tsv:split")
    assert dataset.sample_ids.tolist() == IDS[1:5] + IDS[6:]
    assert np.bincount(dataset.folds).tolist() == [2, 2, 2, 1, 1]


def test_the_columns_of_a_frame_stay_with_their_samples():
    frame = pd.DataFrame({"IID": IDS, "y": range(10), "site": pd.Categorical([1, 2] * 5)})[::-1]
    named = frame.set_index("IID")
    dataset = open_dataset("chr1.bed", target=named.y, weight=named.y, covariates=named[["site"]])
    assert dataset.vectors["target"].tolist() == dataset.vectors["weight"].tolist() == [*range(10)]
    assert dataset.feature_names[-1] == "site=2"
    assert values(dataset)[:, -1].tolist() == [0, 1] * 5
    with pytest.raises(InputError, match="y has their index, but no identifiers"):
        open_dataset("chr1.bed", target=frame.y, covariates=frame[["IID", "site"]])
    with pytest.raises(InputError, match="lacks 1 of them, such as 's0'"):
        open_dataset("chr1.bed", target=named.y.rename({"s0": "stranger"}))


@pytest.mark.parametrize(
    ("name", "first", "step"), [("eid", 0, -1), (None, 1000, -1), (None, 0, 1)]
)
def test_an_index_of_numbers_names_samples_unless_it_counts_rows(name, first, step):
    to_bed("numbered.bed", CALLS, {"iid": [str(first + 9 - row) for row in range(10)]})
    frame = pd.DataFrame({"age": range(10)}, first + np.arange(10)).rename_axis(name)
    expected = range(10)[::step]
    dataset = open_dataset("numbered.bed", target=frame.age, covariates=frame)
    assert values(dataset)[:, -1].tolist() == dataset.vectors["target"].tolist() == [*expected]


def test_of_a_wide_table_only_the_columns_in_use_are_held():
    wide = {f"c{at}": np.arange(10) + at for at in range(200)}
    write_table("t.txt", **wide)
    dataset = open_dataset("chr1.bed", target="t.txt:c199", covariates="t.txt:c7-c8")
    assert dataset.vectors["target"].tolist() == wide["c199"].tolist()
    np.testing.assert_array_equal(values(dataset).T[2:], [wide["c7"], wide["c8"]])
    assert len(dataset.samples.table("t.txt")._columns) == 4
    Path("t.txt").write_text(Path("t.txt").read_text().replace("s3\t3", "s3\t3 kg"))
    with pytest.raises(InputError, match="not every line has the header's 201 fields"):
        open_dataset("chr1.bed", target="t.txt:c1")


def test_another_trait_shares_the_matrix_and_has_its_own_gaps():
    write_table("t.tsv", a=[np.nan, *range(9)], b=[1, 2] * 4 + [0, 2], w=range(1, 11))
    first = open_dataset("chr*.bed", target="t.tsv:a", weight="t.tsv:w")
    second = open_dataset(first, target="t.tsv:b")
    assert second.matrix is first.matrix
    assert first.vectors["weight"].tolist() == [0, *range(2, 11)]
    assert second.vectors["weight"].tolist() == [*range(1, 9), 0, 10]
    assert [each.encoding["case_control"] for each in (first, second)] == [False, True]


@pytest.mark.parametrize("codes", [(0, 1), (1, 2), (False, True)])
def test_events_are_the_higher_code(codes):
    write_table("t.tsv", time=range(10), event=codes * 5)
    target = open_dataset("chr1.bed", target="t.tsv:time", event="t.tsv:event").vectors["target"]
    assert target.tolist() == [[row, row % 2] for row in range(10)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": ["x"]}, "lists none of the samples"),
        ({"keep": [True, False]}, "keep does not fit X"),
        ({"keep": "t.tsv:three=7"}, r"No sample has '7' .* '0', '1', '2'\."),
        ({"extract": ["x"]}, "lists none of the data's columns"),
        ({"maf": 0.6}, "from 0 to 0.5"),
        ({"covariates": "t.tsv:none"}, "no single column 'none'"),
        ({"covariates": "t.tsv:three,three"}, "given twice"),
        ({"covariates": "absent.tsv:age"}, "no phenotype table absent.tsv"),
        ({"covariates": {"PC1": ["(0.5)", "\u22120.2"] * 5}}, "which is not a number"),
        ({"covariates": np.ones(9)}, "9 values for 10 samples"),
        ({"covariates": np.full(10, np.inf)}, "infinite"),
        ({"target": "t.tsv:three", "event": "t.tsv:three"}, "events are 1 among 0s"),
        ({"join": "rows"}, "Genotypes are joined by columns"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    write_table("t.tsv", three=np.arange(10) % 3)
    with pytest.raises(InputError, match=message):
        open_dataset("chr*.bed", **options)


def test_arrays_take_masks_numbers_and_covariates_by_position():
    X, added, mask = RANDOM.random((10, 4)), RANDOM.random((10, 2)), np.arange(10) % 3 > 0
    dataset = open_dataset([X[:4], csr_array(X[4:])], keep=mask, extract=[3, 1], covariates=added)
    check_source(dataset.matrix, np.hstack([X[:, [1, 3]], added])[mask])
    check_source(open_dataset([X, added], join="columns").matrix, np.hstack([X, added]))


def test_stores_with_level_codes_are_joined_and_subset():
    towns = [f"t{row % 20}" for row in range(40)]
    frame = pd.DataFrame({"y": RANDOM.random(40), "a": np.arange(40), "town": towns})
    convert(frame, "a.zarr", "y"), convert(frame[::-1], "b.zarr", "y")
    whole, rows = values(open_dataset("a.zarr")), np.arange(0, 80, 3)
    check_source(open_dataset("a.zarr", keep=range(5, 30)).matrix, whole[5:30])
    check_source(open_dataset("a.zarr", extract=["a", "town=t0"]).matrix, whole[:, :2])
    both = open_dataset(["a.zarr", "b.zarr"], keep=rows, covariates={"age": np.arange(80)})
    expected = np.column_stack([np.vstack([whole, whole[::-1]]), np.arange(80)])
    np.testing.assert_array_equal(values(both), expected[rows])
    assert both.vectors["target"].tolist() == np.r_[frame.y, frame.y[::-1]][rows].tolist()


def test_cells_are_stacked_with_their_genes_matched_by_name():
    X = RANDOM.poisson(0.3, (10, 4)).astype(np.float32)
    for name, rows, genes in (("a", range(6), [0, 1, 2, 3]), ("b", range(6, 10), [2, 0, 3, 1])):
        root = write_anndata(f"{name}.zarr", csr_array(X[np.ix_(rows, genes)]), age=np.array(rows))
        del root["var/_index"]
        write_text(root["var"], "_index", [f"gene{at}" for at in genes])
        write_text(root["obs"], "_index", [IDS[row] for row in rows])
        root["obs"].attrs["_index"] = "_index"
    write_table("t.tsv", y=np.arange(10) % 3)
    dataset = open_dataset(
        ["a.zarr", "b.zarr"], target="t.tsv:y", keep=IDS[3:], extract=["gene1"], covariates="age"
    )
    np.testing.assert_array_equal(read_all(dataset.matrix).T, [X[3:, 1], range(3, 10)])
    assert dataset.vectors["target"].tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert "weight" not in dataset.vectors


@pytest.mark.parametrize("dosages", [False, True])
def test_pgen_calls_are_packed_and_dosages_are_kept(dosages):
    counts = CALLS - dosages * (CALLS == 2) * (np.arange(6) == 5) / 4
    with pgenlib.PgenWriter(b"set.pgen", 10, 6, False, dosage_present=dosages) as writer:
        stored = np.ascontiguousarray(np.nan_to_num(counts.T, nan=-9))
        if dosages:
            writer.append_dosages_batch(stored)
        else:
            writer.append_biallelic_batch(stored.astype(np.int8))
    write_lists("set", "AAAAAA")
    with pyarrow.output_stream("set.pvar.zst") as file:
        file.write(Path("set.pvar").read_bytes())
    Path("set.pvar").unlink()
    dataset = open_dataset("set.pgen", keep=IDS[2:])
    assert dataset.matrix.tile_type.packed != dosages
    assert dataset.vectors["target"].tolist() == list(range(2, 10))
    check_source(dataset.matrix, mean_filled(counts[2:]), 4)
    joined = open_dataset(["set.pgen", "chr1.bed"], extract=["rs1_A1", "rs5_A"])
    check_source(joined.matrix, mean_filled(counts[:, [1, 5]]))


def test_all_alternative_alleles_of_a_pgen_variant_count():
    alleles = RANDOM.integers(0, [[2], [3]], (2, 20)).astype(np.int32)
    alleles[1, :2] = -9
    with pgenlib.PgenWriter(b"set.pgen", 10, 2, False, allele_ct_limit=3) as writer:
        for line, count in zip(alleles, (2, 3), strict=True):
            writer.append_alleles(line, allele_ct=count)
    write_lists("set", ["A", "A,T"])
    counts = np.where(alleles < 0, np.nan, alleles > 0).reshape(2, 10, 2).sum(axis=2).T
    dataset = open_dataset("set")
    assert dataset.feature_names.tolist() == ["rs0_A", "rs1_A,T"]
    check_source(dataset.matrix, mean_filled(counts))


def test_a_pgen_that_does_not_fit_its_lists_or_lacks_its_library_is_refused(monkeypatch):
    with pgenlib.PgenWriter(b"set.pgen", 10, 1, False) as writer:
        writer.append_biallelic(np.ones(10, np.int8))
    write_lists("set", "AA")
    with pytest.raises(InputError, match=r"cannot read .*set\.pgen.*variant"):
        open_dataset("set.pgen")
    monkeypatch.setitem(sys.modules, "pgenlib", None)
    with pytest.raises(InputError, match="pip install"):
        open_dataset("set.pgen")
