import gzip
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pyhmmer import easel
from samples import CASES

import dicefactory as dice
from dicefactory.cli import main

SEQUENCES = {"one": "MK..LE-A", "two": "MK..LE-A", "three": "MRgsIB-X", "four": "-Kg.FDWG"}


def lines(template, sequences=SEQUENCES):
    return "".join(template.format(name, sequence) for name, sequence in sequences.items())


def stockholm(sequences=SEQUENCES, name="demo"):
    return f"# STOCKHOLM 1.0\n#=GF ID {name}\n" + lines("{:8}{}\n", sequences) + "//\n"


FORMATS = {
    "demo.sto": stockholm(),
    "demo.txt": stockholm().replace("\n", "\r\n"),
    "demo.afa": lines(">{}\n{}\n"),
    "demo.a2m": lines(">{}\n{}\n"),
    "demo.a3m": lines(">{}\n{}\n").replace(".", ""),
    "demo.aln": "CLUSTAL W (1.83) multiple sequence alignment\n\n"
    + lines("{:8}{}\n").replace(".", "-")
    + " " * 16
    + "\n",
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, name="demo.sto", **options):
        (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
        return dice.read_counts(tmp_path / name, **options)

    return write_and_read


def test_counts_by_hand(read):
    frame = read(stockholm(), weighting="none").to_frame()
    assert {name: row[row > 0].to_dict() for name, row in frame.iterrows()} == {
        "demo:1": {"M": 3},
        "demo:2": {"K": 3, "R": 1},
        "demo:3": {"F": 1, "I": 1, "L": 2},
        "demo:4": {"D": 1.5, "E": 2, "N": 0.5},
        "demo:6": {"A": 2, "G": 1},
    }
    assert len(read(stockholm(), max_gaps=1)) == 6


@pytest.mark.parametrize("weighting", ["pb", "gsc", "blosum", "none"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_counts(read, name, weighting):
    expected = read(stockholm(), weighting=weighting).to_frame()
    for file in (name, f"{name}.gz"):
        pd.testing.assert_frame_equal(read(FORMATS[name], file, weighting=weighting).to_frame(), expected)


@pytest.mark.parametrize(
    ("name", "total"), [("ss_pred.a3m", 18), ("ss_conf.a3m", 12), ("colabfold.a3m", 12), ("tcoffee.aln", 12)]
)
def test_annotation_is_not_counted(name, total):
    counts = dice.read_counts(CASES / name, weighting="none")
    assert (counts.shape, counts.totals.sum(), counts[0, "M"].totals[0]) == ((6, 20), total, total / 6)


def test_a_reference_line_marks_the_inserts(read):
    counts = read("# STOCKHOLM 1.0\na MKGSLE\nb MRGSIE\n#=GC RF xx..xx\n//\n", weighting="none")
    assert counts.to_frame().sum().loc[lambda own: own > 0].to_dict() == {
        "M": 2,
        "K": 1,
        "R": 1,
        "L": 1,
        "I": 1,
        "E": 2,
    }


def test_clustal_names_may_repeat(read):
    counts = read("Kalign alignment\n\nsame MK\nsame MR\n     *\n\nsame L\nsame L\n", "a.aln", weighting="none")
    assert counts.totals.tolist() == [2, 2, 2]


def test_position_based_weights_match_easel(read):
    rng = np.random.default_rng(0)
    letters = rng.choice(list("ADEFK-"), (12, 40), p=[0.5, 0.2, 0.1, 0.1, 0.05, 0.05])
    sequences = {f"s{k}": "".join(row) for k, row in enumerate(letters)}
    alignment = easel.TextMSA(
        sequences=[easel.TextSequence(name=name, sequence=text) for name, text in sequences.items()]
    )
    weights = np.array(alignment.digitize(easel.Alphabet.amino()).compute_weights("pb"))
    assert_allclose(read(stockholm(sequences)).to_frame()["D"], weights @ (letters == "D"))


def test_families_and_files_are_kept_apart(read, tmp_path):
    read(stockholm() + stockholm(name="second"))
    read(FORMATS["demo.afa"], "third.fa")
    counts = dice.read_counts([tmp_path / "demo.sto", tmp_path / "third.fa"])
    assert counts.row_metadata["family"].value_counts().to_dict() == {"demo": 5, "second": 5, "third": 5}


@pytest.mark.parametrize(
    ("sequences", "options", "first_row"),
    [
        (["acgtacgtacgt", "rcgtacgtacgt"], {}, {"A": 1.5, "C": 0, "G": 0.5, "T": 0}),
        (["UCGU", "UCGA"], {}, {"A": 0, "C": 0, "G": 0, "U": 2}),
        (["HHEC", "EHEC"], {"alphabet": "HEC"}, {"H": 1, "E": 1, "C": 0}),
    ],
)
def test_other_alphabets(read, sequences, options, first_row):
    counts = read(stockholm(dict(zip("ab", sequences, strict=True))), weighting="none", **options)
    assert counts.to_frame().iloc[0].to_dict() == first_row


@pytest.mark.parametrize(
    ("text", "name", "options", "message"),
    [
        (">a\nMKLE\n>b\nMK\n", "ragged.fa", {}, "not an alignment"),
        (stockholm()[:-8], "cut.sto", {}, "not an alignment"),
        ((CASES / "cut_after_header.a3m").read_text(), "cut.a3m", {}, "'h2' has 0 columns.*cut off"),
        (" 2 4\na ACGT\nb ACGA\n", "other.phy", {}, "not an alignment in Stockholm"),
        ("", "empty.sto", {}, "not an alignment"),
        (stockholm(), "demo.sto", {"alphabet": "dna"}, "which the alphabet ACGT lacks"),
        (stockholm(), "demo.sto", {"weighting": "henikoff"}, "must be one of"),
    ],
)
def test_bad_alignments_name_the_cause(read, text, name, options, message):
    with pytest.raises(dice.InputError, match=message):
        read(text, name, **options)


THREE = "Ala Arg Asn Asp Cys Gln Glu Gly His Ile Leu Lys Met Phe Pro Ser Thr Trp Tyr Val"
ONE = "ARNDCQEGHILKMFPSTWYV"


@pytest.mark.parametrize(("names", "letters"), [(list(ONE), ONE), (THREE.split(), ONE), (list("AGCT"), "AGCT")])
def test_easel_mixtures_are_saved_in_easels_order(tmp_path, names, letters):
    values = np.random.default_rng(0).gamma(1, size=(2, len(names)))
    fit = dice.from_params(dice.DirichletMixture(2), {"weight": [0.7, 0.3], "concentration": values}, names)
    fit.save(path := tmp_path / "prior.mixdchlet")
    assert_allclose(np.loadtxt(path, skiprows=1)[:, 1:], values[:, np.argsort(list(letters))], rtol=1e-12)
    assert_allclose(dice.load(path).params["concentration"].sel(category=list(letters)), values, rtol=1e-12)


def test_twenty_other_categories_are_not_saved_as_amino_acids(tmp_path):
    fit = dice.from_params(dice.Dirichlet(), {"concentration": np.ones(20)}, [f"taxon {k}" for k in range(20)])
    with pytest.raises(dice.InputError, match="amino acids"):
        fit.save(tmp_path / "prior.mixdchlet")


def test_profile_from_a_ucsc_prior(tmp_path, capsys):
    (tmp_path / "prior.comp").write_text("Order = T G C A\nNumDistr= 1\n\nNumber= 0\nMixture= 1\nAlpha= 10 1 2 3 4\n")
    (tmp_path / "family.fa").write_text(">a\nACGT\n>b\nACGT\n")
    assert main(["predict", str(tmp_path / "prior.comp"), str(tmp_path / "family.fa"), "--json"]) == 0
    profile = json.loads(capsys.readouterr().out)
    assert dict(zip(profile["columns"], profile["values"][0], strict=True)) == pytest.approx(
        {"T": 1 / 12, "G": 2 / 12, "C": 3 / 12, "A": 6 / 12}
    )
