"""The tables that standard programs write are read as those programs mean them."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest
from samples import (
    CASES,
    COMPRESSED_COUNT_TABLE,
    FRAME,
    KRAKEN_REPORT,
    artifact,
    biom_hdf5,
    biom_json,
    h5ad,
    matrix_market,
)

import dicefactory as dice

GUTS = ["gutA", "gutB", "gutC"]


def read(tmp_path, content, name="table", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return dice.read_counts(tmp_path / name, **options)


@pytest.mark.parametrize(
    ("name", "options", "producer", "rows", "n_categories", "total"),
    [
        ("asv.shared", {}, "mothur shared", GUTS, 4, 110),
        ("two_labels.shared", {"sheet": "0.03"}, "mothur shared", GUTS[:2], 3, 88),
        ("two_labels.shared", {"sheet": "0.01"}, "mothur shared", GUTS[:2], 5, 88),
        ("mothur.count_table", {}, "mothur count", GUTS, 4, 110),
        ("mutation_catalogue.tsv", {}, "SigProfiler", [f"TX{k}a" for k in (101, 117, 123, 140, 152)], 96, 9300),
        ("feature_counts.tsv", {}, "featureCounts", ["a1.bam", "a2.bam", "b1.bam", "b2.bam"], 8, 1356),
        ("q2_tabulated.tsv", {}, "QIIME 2", GUTS, 3, 103),
        ("dada2_taxa.csv", {}, "DADA2", GUTS, 3, 103),
        ("bracken.tsv", {}, "Bracken", GUTS[:2], 3, 1500),
        ("barplot_with_control.csv", {}, "bar plot", [*(f"pot{k}" for k in "ABCDEF"), "blank"], 4, 9427),
        (
            "barplot_with_control.csv",
            {"blanks": "zero"},
            "bar plot",
            [*(f"pot{k}" for k in "ABCDEF"), "blank"],
            4,
            9427,
        ),
        ("kraken_mpa.tsv", {}, "at the rank class", GUTS, 3, 2605),
        ("kraken_mpa.tsv", {"totals": False}, "at the rank class", GUTS, 3, 2605),
        ("kraken_mpa.tsv", {"rank": "phylum"}, "at the rank phylum", GUTS, 2, 2660),
    ],
)
def test_known_files(name, options, producer, rows, n_categories, total):
    counts = dice.read_counts(CASES / name, **options)
    assert (counts.rows.tolist(), counts.shape[1], counts.totals.sum()) == (rows, n_categories, total)
    assert producer in repr(counts)


@pytest.mark.parametrize(
    "name", ["asv.shared", "feature_counts.tsv", "dada2_taxa.csv", "bracken.tsv", "kraken_mpa.tsv"]
)
def test_a_producer_is_known_in_a_dataframe_too(name):
    frame = pd.read_csv(CASES / name, sep="," if "csv" in name else "\t", skiprows=int("feature" in name))
    for table in (frame, frame.set_index(frame.columns[0])):
        assert dice.Counts(table).to_frame().equals(dice.read_counts(CASES / name).to_frame())


@pytest.mark.parametrize("name", ["four.csv", "mothur.count_table", "kraken_mpa.tsv", "mutation_catalogue.tsv"])
def test_the_names_may_come_last(tmp_path, name):
    lines = (re.split("[,\t]", line) for line in (CASES / name).read_text().splitlines())
    counts = read(tmp_path, "\n".join("\t".join([*rest, first]) for first, *rest in lines))
    assert counts.to_frame().equals(dice.read_counts(CASES / name).to_frame())


def test_qiimes_types_are_skipped_in_quotes_too(tmp_path):
    quoted = re.sub(r"[^\t\n]+", r'"\g<0>"', (CASES / "q2_tabulated.tsv").read_text())
    assert read(tmp_path, quoted).totals.sum() == 103


SPECIES = {"Escherichia coli": 50, "Bacillus subtilis": 25}
CLADES = "#clade_name\tclade_taxid\trelative_abundance\tcoverage\testimated_number_of_reads_from_the_clade\n"


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        (KRAKEN_REPORT, {}, {"table": SPECIES}),
        (KRAKEN_REPORT, {"rank": "genus"}, {"table": {"Escherichia": 60, "Bacillus": 25}}),
        (
            "#Number of Samples: 1\n#S1\ta.txt\n#perc\ttot_all\ttot_lvl\tS1_all\tS1_lvl\tlvl_type\ttaxid\tname\n"
            "100.0\t75\t0\t75\t0\tD\t2\tBacteria\n66.7\t50\t50\t50\t50\tS\t562\tEscherichia coli\n"
            "33.3\t25\t25\t25\t25\tS\t1423\tBacillus subtilis\n",
            {},
            {"S1": SPECIES},
        ),
        (
            "name\ttaxonomy_id\ttaxonomy_lvl\tkraken_assigned_reads\tadded_reads\tnew_est_reads\tfraction_total_reads\n"
            "Escherichia coli\t562\tS\t40\t10\t50\t0.66667\nBacillus subtilis\t1423\tS\t20\t5\t25\t0.33333\n",
            {},
            {"table": SPECIES},
        ),
        ("d__A\t9\nd__A|p__B\t5\nd__A|p__C\t3\n", {}, {"table": {"d__A|p__B": 5, "d__A|p__C": 3}}),
        (
            f"#mpa_v30\n#SampleID\tx\n{CLADES}k__A\t2\t100.0\t1.5\t9\nk__A|p__B\t2|3\t60.5\t1.1\t5\nk__A|p__C\t2|4\t39.5\t0.4\t4\n",
            {},
            {"table": {"k__A|p__B": 5, "k__A|p__C": 4}},
        ),
        (f",{'A' * 60},{'C' * 60}\nSample1,3,4\n", {}, {"Sample1": {"A" * 60: 3, "C" * 60: 4}}),
        ("N_unmapped\t9\t9\t9\ng1\t4\t0\t4\ng2\t7\t1\t6\n", {}, {"table": {"g1": 4, "g2": 7}}),
        (",s\ng1,3\ng2,4\n__no_feature,90\n", {}, {"s": {"g1": 3, "g2": 4}}),
        ("gene\ts\ng1\t3\ng2\t4\n__no_feature\t90\n__ambiguous\t2\n", {}, {"s": {"g1": 3, "g2": 4}}),
        (
            "taxlevel\trankID\ttaxon\tdaughterlevels\ttotal\ts\tt\n0\t0\tRoot\t1\t10\t7\t3\n1\t0.1\tA\t2\t10\t7\t3\n"
            "2\t0.1.1\tB\t0\t4\t3\t1\n2\t0.1.2\tC\t0\t6\t4\t2\n",
            {},
            {"s": {"B": 3, "C": 4}, "t": {"B": 1, "C": 2}},
        ),
        (KRAKEN_REPORT + "\t" * 5, {}, {"table": SPECIES}),
        ("Representative_Sequence\ttotal\ts\tnote\nw\t3\t3\tok\nx\t4\t4\tok\n", {}, {"s": {"w": 3, "x": 4}}),
        (COMPRESSED_COUNT_TABLE, {}, FRAME.to_dict("index")),
    ],
)
def test_other_layouts(tmp_path, content, options, expected):
    assert read(tmp_path, content, **options).to_frame().to_dict("index") == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("two_labels.shared", "'0.01', '0.03'.*sheet="),
        ("nested_percentages.tsv", "proportions.*weighted="),
        ("joined_proportions.csv", "proportions.*weighted="),
    ],
)
def test_known_files_that_are_refused(name, message):
    with pytest.raises(dice.InputError, match=message):
        dice.read_counts(CASES / name)


def test_vouching_for_nested_percentages_still_takes_one_rank():
    assert dice.read_counts(CASES / "nested_percentages.tsv", weighted=True).totals == pytest.approx(100, abs=0.01)


def test_lineages_follow_their_prefixes():
    rooted, deep = (
        dice.read_counts(CASES / name).category_metadata for name in ("root_lineage.tsv", "eight_ranks.tsv")
    )
    assert rooted[["kingdom", "genus"]].iloc[0].tolist() == ["Bacteria", "Blautia"]
    assert deep["species"].tolist() == ["albicans", "tropicalis", "lactis"]
    assert deep["kingdom"].tolist() == ["Fungi", "Fungi", "Bacteria"]


def test_content_and_not_the_name_tells_the_format(tmp_path):
    counts = read(tmp_path, FRAME.T.rename_axis("#OTU ID").to_csv(sep="\t"), "table.biom")
    assert counts.to_frame().to_dict() == FRAME.to_dict()
    with pytest.raises(dice.InputError, match=r"type 'FeatureData\[Taxonomy\]'"):
        read(tmp_path, artifact(FRAME, "FeatureData[Taxonomy]"))


@pytest.mark.parametrize("write", [biom_hdf5, biom_json])
def test_bioms_metadata_come_with_its_counts(tmp_path, write):
    lineages = [["k__A", "p__B"], ["k__A"], ["k__A", "p__Ç"], ["k__A", "p__B"]]
    metadata = [{"taxonomy": own} for own in lineages], [{"mg/l": k / 2, "diet": f"é{k}"} for k in range(3)]
    counts = read(tmp_path, write(FRAME, *metadata))
    assert counts.row_metadata.to_dict("list") == {"mg/l": [0, 0.5, 1], "diet": ["é0", "é1", "é2"]}
    assert counts.summed_to("phylum")[0].to_frame().sum().to_dict() == {"B": 31, "unclassified A": 12, "Ç": 0}


def test_a_10x_folder(tmp_path):
    (tmp_path / "matrix.mtx.gz").write_bytes(gzip.compress(matrix_market(FRAME.T)))
    (tmp_path / "features.tsv").write_text("".join(f"{name}\tSAME\tGene Expression\n" for name in FRAME))
    with pytest.raises(dice.InputError, match=r"barcodes\.tsv"):
        dice.read_counts(tmp_path)
    (tmp_path / "barcodes.tsv").write_text("\n".join(FRAME.index))
    for path in (tmp_path, tmp_path / "matrix.mtx.gz"):
        assert dice.read_counts(path).to_frame().to_dict() == FRAME.to_dict()


def test_anndata_gives_its_counts_and_not_their_logarithms(tmp_path):
    import anndata

    logged = np.log1p(1e4 * FRAME.div(FRAME.sum(axis=1), axis=0))
    layered, with_raw = anndata.AnnData(logged, layers={"counts": FRAME.to_numpy()}), anndata.AnnData(logged)
    with_raw.raw = anndata.AnnData(FRAME)
    for counts in (*map(dice.Counts, (layered, with_raw, with_raw.raw)), read(tmp_path, h5ad(layered))):
        assert counts.to_frame().to_dict() == FRAME.to_dict()
    assert dice.Counts(layered, weighted=True).totals.sum() == 110
    with pytest.raises(dice.InputError, match="log-normalised"):
        dice.Counts(anndata.AnnData(logged))
    with pytest.raises(dice.InputError, match=r"'umis'.*sheet="):
        dice.Counts(anndata.AnnData(logged, layers={"umis": FRAME.to_numpy()}))
