"""PLINK sets, checked against bed-reader, VCF Zarr, and their phenotypes."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest
import zarr
from bed_reader import open_bed
from hypothesis import given, settings
from hypothesis import strategies as st
from source_checks import check_source, mean_filled, read_all, write_plink, write_text, write_vcf

from dprox.data.genotypes.variants import variant_names
from dprox.data.opening import open_dataset, open_features, open_matrix
from dprox.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.*samples have no value")


def genotypes(samples, variants, missing=0.0):
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 3, (samples, variants))
    return np.where(rng.random(counts.shape) < missing, np.nan, counts)


def allele_counts(calls):
    """As PLINK imports them: a haploid call is a homozygous one."""
    ploidy = (calls != -2).sum(axis=2)
    counts = (calls > 0).sum(axis=2) * np.where(ploidy == 1, 2, 1)
    return mean_filled(np.where((calls == -1).any(axis=2) | (ploidy == 0), np.nan, counts).T)


def trait(dataset):
    """The target, with None where a sample is left out."""
    target = dataset.vectors["target"].tolist()
    weights = dataset.vectors.get("weight", np.ones(len(target)))
    return [value if weight else None for value, weight in zip(target, weights, strict=True)]


@pytest.fixture
def bed(tmp_path):
    return write_plink(tmp_path / "set", genotypes(4, 3), [0.5, -9, 2, 3])


@given(samples=st.integers(1, 150), missing=st.sampled_from([0, 0.01, 0.5, 1]))
def test_bed_files_read_as_bed_reader_reads_them(tmp_path_factory, samples, missing):
    path = write_plink(tmp_path_factory.mktemp("plink") / "set", genotypes(samples, 9, missing))
    check_source(open_matrix(path), mean_filled(open_bed(path).read(dtype="float64")), 2)


@pytest.mark.parametrize("form", ["bed", "vcf"])
def test_calls_stay_at_two_bits_and_are_widened_only_if_one_is_missing(tmp_path, form):
    counts = genotypes(1000, 6)
    counts[3, 2] = np.nan
    if form == "bed":
        source = open_matrix(write_plink(tmp_path / "set", counts))
    else:
        calls = np.where(np.isnan(counts.T)[:, :, None], -1, counts.T[:, :, None] > [0, 1])
        source = open_matrix(write_vcf(tmp_path / "set.vcz", calls.astype("i1"), (2, 400, 2)))
    assert source.nbytes == sum(tile.nbytes for tile in source.tiles(0, 6, 2)) == 6 * (250 + 4)
    for variants, dtype in [([0, 1], "int8"), ([1, 2], "float32")]:
        rows = source.take(np.array(variants)).transposed()
        assert rows.dtype == dtype
        np.testing.assert_array_equal(rows.values, mean_filled(counts)[:, variants])


@pytest.mark.parametrize("samples", [1, 31, 33, 66])
def test_bits_after_the_last_call_do_not_count_in_the_mean(tmp_path, samples):
    counts = genotypes(samples, 1, 0.3)
    path = write_plink(tmp_path / "set", counts)
    stored = np.fromfile(path, np.uint8)
    stored[-1] |= 0x40
    stored.tofile(path)
    check_source(open_matrix(path), mean_filled(counts))


def test_variant_names_are_distinct_and_carry_the_counted_allele():
    names = variant_names(["rs1", ".", "rs1", "rs1"], lambda at: f"1:{5 + 2 * at}", "ACAG")
    assert names.tolist() == ["rs1_A", "1:7_C", "rs1_A#2", "rs1_G"]


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (["0.123456789012", "-9", "0", "NA"], [0.123456789012, None, 0, None]),
        (["1", "2", "0", "-9"], [1, 2, None, None]),
        (["1", "0", "0", "1"], [1, 0, 0, 1]),
        (["case", "control", "-9", "NA"], ["case", "control", None, None]),
    ],
)
def test_the_default_target_follows_plinks_rules(tmp_path, written, read):
    write_plink(tmp_path / "set", genotypes(4, 3), written)
    assert trait(open_dataset(tmp_path / "set")) == read


def test_samples_without_a_phenotype_stay_out_until_y_is_given(bed):
    with pytest.warns(UserWarning, match=r"1 of 4 samples have no value in .*set\.fam"):
        dataset = open_dataset(bed)
    for X in (bed, dataset):
        assert open_dataset(X, sample_weight=[2] * 4).vectors["weight"].tolist() == [2, 0, 2, 2]
        assert trait(open_dataset(X, [1, 2, 3, 4])) == [1, 2, 3, 4]


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_features_open_without_a_word_about_phenotypes(bed):
    assert len(open_features(bed).feature_names) == 3


def test_a_set_without_phenotypes_has_no_target(tmp_path):
    assert open_dataset(write_plink(tmp_path / "set", genotypes(4, 3))).vectors == {}


@pytest.mark.parametrize(
    ("name", "text", "column"),
    [
        ("set.pheno", "FID IID age mass\nf s3 1 4.5\nf s0 1 1.5\nf s9 1 7\nf s2 1 NA\n", "mass"),
        ("set.pheno", "\ufeff#IID\tMass\r\ns3\t4.5\r\n\r\ns0\t1.5\r\n", "mass"),
        ("set.phe", "f s3 1 4.5\nf s0 1 1.5\nf s2 1 -9\n", "2"),
        ("set.pheno.txt", "1 1.5\n1 NA\n1 NA\n1 4.5\n", "2"),
        ("set.pheno", "age mass\n1 1.5\n1 NA\n1 NA\n1 4.5\n", "mass"),
        ("set.pheno", "mouse mass\ns3 4.5\ns2 NA\ns1 NA\ns0 1.5\n", "mass"),
        ("traits.csv", "mass,age,IID\n4.5,1,s3\n,,\n \nNA,1,s1\nNA,1,s2\n1.5,1,s0\n", "{}:mass"),
        ("set.pheno", "age mass mouse\n1 4.5 s3\n1 NA s1\n1 NA s2\n1 1.5 s0\n", "mass"),
        ("traits.csv", 'IID,"body mass"\ns3, 4.5\ns1,\ns0,1.5\n', "{}:body mass"),
    ],
)
def test_phenotype_tables_are_matched_to_the_samples(bed, tmp_path, name, text, column):
    (tmp_path / name).write_text(text, "utf-8")
    assert trait(open_dataset(bed, target=column.format(tmp_path / name))) == [1.5, None, None, 4.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no phenotype table .*set.pheno"),
        ("", "is empty"),
        ("IID age\ns0 1\n", r"no single column 'mass'; its traits are 'age'"),
        ("IID mass\ns0 1\ns1 heavy\n", "'heavy', which is not a number"),
        ("IID mass\ns0 1,5\ns1 2,5\n", "'1,5', which is not a number"),
        ("IID mass\ns0 1\ns0 2\n", "'s0' occurs more than once"),
        ("IID mass\nx0 1\n", "lists none of the samples"),
        ("mouse mass\nS3 1\nS2 2\nS1 3\nS0 4\n", "lists none of the samples"),
        ("eid mass\n4 1\n4 2\n4 3\n1 4\n", "lists none of the samples"),
        ("mouse mass\n2004 1\n2003 2\n2002 3\n2001 4\n", "lists none.*'mouse'"),
        ("mouse mass\n2004.0 1\n2004.0 2\n2002.0 3\n2001.0 4\n", "lists none"),
        ("mouse mass\n1-a 1\n1-b 2\nNA 3\n2-a 4\n", "lists none"),
        ("mouse mass\nx1 1\nx2 2\n", "lists none"),
        ("mouse mass\ns3 1\ns4 2\ns5 3\ns6 4\n", "lists only 1 of the samples"),
        ("IID mass\ns0 1\ns1 18_24\n", "'18_24', which is not a number"),
        ("IID mass\n", "no rows"),
        ("IID mass\ns0 NA\n", "no value for any sample"),
        ("IID mass\ns0 1\ns1\n", "number of columns changed"),
    ],
)
def test_bad_phenotype_tables_are_refused(bed, tmp_path, text, message):
    if text is not None:
        (tmp_path / "set.pheno").write_text(text)
    with pytest.raises(InputError, match=message):
        open_dataset(bed, target="mass")


def test_a_phenotype_table_may_be_gzipped_and_other_formats_are_named(bed, tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"IID,mass\ns3,4.5\ns0,1.5\n"))
    assert trait(open_dataset(bed, target=f"{tmp_path}/t.csv.gz:mass")) == [1.5, None, None, 4.5]
    (tmp_path / "t.xlsx").write_bytes(b"PK\x03\x04\xff")
    with pytest.raises(InputError, match="is an Excel workbook"):
        open_dataset(bed, target=f"{tmp_path}/t.xlsx:mass")


def numbered(bed, ids):
    Path(bed).with_suffix(".fam").write_text("".join(f"{id} {id} 0 0 0 -9\n" for id in ids))


@pytest.mark.parametrize(
    "text",
    [
        "eid,mass\n4.0,4.5\n3.0,3.5\n2.0,2.5\n1.0,1.5\n",
        "FID,IID,mass\n4.0,4.0,4.5\n3.0,3.0,3.5\n2.0,2.0,2.5\n1.0,1.0,1.5\n",
        "eid,rank,mass\n4,1,4.5\n3,2,3.5\n2,3,2.5\n1,4,1.5\n",
        ",mass\n0,1.5\n1,2.5\n2,3.5\n3,4.5\n",
        ",mass\n4,4.5\n3,3.5\n2,2.5\n1,1.5\n",
        "Unnamed: 0,mass\n0,1.5\n1,2.5\n2,3.5\n3,4.5\n",
        "index,mass\n0,1.5\n1,2.5\n2,3.5\n3,4.5\n",
        "FID,mass\n4,4.5\n3,3.5\n2,2.5\n1,1.5\n",
        "mouse,mass\n5,9\n4,4.5\n3,3.5\n2,2.5\n1,1.5\n",
    ],
)
def test_numeric_identifiers_are_matched_as_pandas_writes_them(bed, tmp_path, text):
    numbered(bed, [1, 2, 3, 4])
    (tmp_path / "t.csv").write_text(text)
    assert trait(open_dataset(bed, target=f"{tmp_path}/t.csv:mass")) == [1.5, 2.5, 3.5, 4.5]


@pytest.mark.parametrize(
    ("text", "column"),
    [
        (",mass\n3,4.5\n2,3.5\n1,2.5\n0,1.5\n", ""),
        ("rank,eid,mass\n1,54,4.5\n2,53,3.5\n3,52,2.5\n4,51,1.5\n", "eid"),
        ("mouse,mass\n54,4.5\n-1,3.5\n52,2.5\n51,1.5\n", "mouse"),
        ("mouse,mass\n1.4E+11,4.5\n1.3E+11,3.5\n1.2E+11,2.5\n1.1E+11,1.5\n", "mouse"),
    ],
)
def test_numbers_that_are_not_the_samples_are_refused(bed, tmp_path, text, column):
    numbered(bed, [1, 2, 3, 4])
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=f"column '{column}' seems to identify its rows"):
        open_dataset(bed, target=f"{tmp_path}/t.csv:mass")


def test_a_spreadsheets_missing_value_is_no_class(bed, tmp_path):
    (tmp_path / "set.pheno").write_text("IID coat\ns0 red\ns1 #N/A\ns2 NULL\ns3 grey\n")
    assert trait(open_dataset(bed, target="coat")) == ["red", None, None, "grey"]


@pytest.mark.parametrize("column", ["1", "2", "3"])
def test_another_cohorts_table_is_not_used_in_row_order(bed, tmp_path, column):
    numbered(bed, range(1001, 1005))
    (tmp_path / "set.pheno").write_text("".join(f"{id} {id} 1.5\n" for id in range(2001, 2005)))
    with pytest.raises(InputError, match="lists none of the samples, such as '1001'"):
        open_dataset(bed, target=column)


def test_identifiers_that_lost_their_zeros_are_refused(bed, tmp_path):
    numbered(bed, ["099", "100", "101", "102"])
    (tmp_path / "set.pheno").write_text("IID mass\n99 1\n100 2\n101 3\n102 4\n")
    with pytest.raises(InputError, match="lists '99' but not the sample '099'"):
        open_dataset(bed, target="mass")


@pytest.mark.parametrize("centimorgans", ["0 ", ""])
def test_a_bim_may_lack_centimorgans_and_exclude_variants(tmp_path, centimorgans):
    counts = genotypes(9, 4, missing=0.2)
    bed = write_plink(tmp_path / "set", counts)
    variants = [("rs1", 10), ("rs2", -20), (".", 30), ("rs4", 0)]
    lines = [f"1 {name} {centimorgans}{position} A G\n" for name, position in variants]
    (tmp_path / "set.bim").write_text("".join(lines))
    dataset = open_dataset(bed)
    assert dataset.feature_names.tolist() == ["rs1_A", "1:30_A", "rs4_A"]
    check_source(dataset.matrix, mean_filled(counts[:, [0, 2, 3]]), 2)


@pytest.mark.parametrize(
    ("line", "message"),
    [("1 rs 0 752 A", "should be allele A1"), ("1 rs 0 -5 A G", "excludes every variant")],
)
def test_a_bim_without_usable_variants_is_refused(bed, tmp_path, line, message):
    (tmp_path / "set.bim").write_text(f"{line}\n" * 3)
    with pytest.raises(InputError, match=message):
        open_matrix(bed)


def test_damaged_sets_are_refused(bed, tmp_path):
    os.truncate(bed, 5)
    with pytest.raises(InputError, match="has 5 bytes, but its fam and bim files call for 6"):
        open_matrix(bed)
    (tmp_path / "set.bed").write_bytes(b"chr1\t1")
    with pytest.raises(InputError, match="not a PLINK bed file"):
        open_matrix(bed)
    (tmp_path / "set.bim").unlink()
    with pytest.raises(InputError, match=r"set\.bim"):
        open_matrix(bed)


def test_the_published_mouse_set(real_data, tmp_path):
    for suffix in ("bed", "bim", "fam", "pheno.txt"):
        packed = real_data(f"mouse_hs1940.{suffix}.gz")
        (tmp_path / f"mouse.{suffix}").write_bytes(gzip.decompress(packed.read_bytes()))
    dataset = open_dataset(tmp_path / "mouse.bed", target="6")
    bed = open_bed(tmp_path / "mouse.bed")
    placed = bed.bp_position >= 0  # PLINK leaves the others out
    assert np.array_equal(read_all(dataset.matrix), mean_filled(bed.read()[:, placed]))
    assert dataset.feature_names[0] == "rs3683945_A"
    sixth = np.genfromtxt(tmp_path / "mouse.pheno.txt")[:, 5]
    np.testing.assert_array_equal(np.array(trait(dataset), float), sixth)
    assert trait(open_dataset(tmp_path / "mouse")) == trait(
        open_dataset(tmp_path / "mouse", target="1")
    )
    with pytest.raises(InputError, match="unpack"):
        open_matrix(real_data("mouse_hs1940.bed.gz"))


@settings(max_examples=10)
@given(ploidy=st.integers(1, 3), lowest=st.integers(-2, 0), chunk=st.integers(3, 12))
def test_vcf_calls_count_other_alleles(tmp_path_factory, ploidy, lowest, chunk):
    calls = np.random.default_rng(0).integers(lowest, 4, (9, 11, ploidy), np.int8)
    root = write_vcf(tmp_path_factory.mktemp("vcf"), calls, (4, chunk, ploidy))
    check_source(open_matrix(root), allele_counts(calls), 3)


def test_vcf_targets_come_from_the_store_or_a_table(tmp_path):
    root = write_vcf(tmp_path / "set.vcz", np.ones((2, 3, 2), np.int8), (2, 3, 2))
    root.create_array("sample_age", data=np.array([4, np.nan, 6]))
    (tmp_path / "set.pheno").write_text("FID IID mass\nf s2 7\nf s0 5\n")
    assert trait(open_dataset(tmp_path / "set.vcz", target="age")) == [4, None, 6]
    assert trait(open_dataset(tmp_path / "set.vcz", target="mass")) == [5, None, 7]


def test_a_haploid_call_counts_twice_whoever_else_is_in_the_store(tmp_path):
    mixed = np.array([[[1, -2], [0, -2], [0, 1], [1, 1]]], np.int8)
    for name, calls, counts in (("all", mixed, [2, 0, 1, 2]), ("men", mixed[:, :2, :1], [2, 0])):
        source = open_matrix(write_vcf(tmp_path / name, calls, calls.shape))
        assert read_all(source)[:, 0].tolist() == counts


def test_missing_values_of_sample_arrays_follow_the_format(tmp_path):
    root = write_vcf(tmp_path / "set.vcz", np.ones((2, 4, 2), np.int8), (2, 3, 2))
    stored = {"case": [1, 2, -1, -9], "change": [-9, -5, 0, 3], "sign": [1, -1, 1, -1]}
    for name, values in {**stored, "shift": [-1, -5, 0, 3], "masked": [-1, -5, 0, 3]}.items():
        root.create_array(f"sample_{name}", data=np.array(values, np.int8))
    root.create_array("sample_masked_mask", data=np.array([False, False, True, False]))
    write_text(root, "sample_breed", ["a", ".", "b", ""])
    assert trait(open_dataset(root, target="case")) == [1, 2, None, None]
    assert trait(open_dataset(root, target="change")) == [-9, -5, 0, 3]
    assert trait(open_dataset(root, target="masked")) == [-1, -5, None, 3]
    assert trait(open_dataset(root, target="breed")) == ["a", None, "b", None]
    for name in ("sign", "shift"):
        with pytest.raises(InputError, match="reserves for missing integers"):
            open_dataset(root, target=name)


@pytest.mark.parametrize("name", ["chr22.vcz", "sample.vcz", "sample.vcz3"])
def test_published_vcf_stores(real_data, name):
    path = real_data(f"vcztools_{name}.zip")
    calls = zarr.open(zarr.storage.ZipStore(path, mode="r"), mode="r")["call_genotype"][:]
    dataset = open_dataset(path)
    check_source(dataset.matrix, allele_counts(calls))
    assert len(set(dataset.feature_names)) == len(calls)
    assert name == "chr22.vcz" or dataset.feature_names[[0, 2]].tolist() == [
        "19:111_C",
        "rs6054257_A",
    ]
