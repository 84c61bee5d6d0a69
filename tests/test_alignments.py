import gzip
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pyhmmer import easel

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
        ("", "empty.sto", {}, "not an alignment"),
        (stockholm(), "demo.sto", {"alphabet": "dna"}, "which the alphabet ACGT lacks"),
        (stockholm(), "demo.sto", {"weighting": "henikoff"}, "must be one of"),
    ],
)
def test_bad_alignments_name_the_cause(read, text, name, options, message):
    with pytest.raises(dice.InputError, match=message):
        read(text, name, **options)


def test_easel_mixtures_round_trip_in_easels_order(tmp_path):
    columns = dice.example("pfam")[:40]
    fit = dice.fit(dice.DirichletMixture(2), columns[:, ::-1], "evidence")
    fit.save(tmp_path / "prior.mixdchlet")
    assert_allclose(dice.load(tmp_path / "prior.mixdchlet").score(columns), fit.score(columns), rtol=1e-12)
    assert (
        np.loadtxt(tmp_path / "prior.mixdchlet", skiprows=1)[0, 1] == fit.params["concentration"].sel(category="A")[0]
    )


def test_profile_from_a_ucsc_prior(tmp_path, capsys):
    (tmp_path / "prior.comp").write_text("Order = T G C A\nNumDistr= 1\n\nNumber= 0\nMixture= 1\nAlpha= 10 1 2 3 4\n")
    (tmp_path / "family.fa").write_text(">a\nACGT\n>b\nACGT\n")
    assert main(["predict", str(tmp_path / "prior.comp"), str(tmp_path / "family.fa"), "--json"]) == 0
    profile = json.loads(capsys.readouterr().out)
    assert dict(zip(profile["columns"], profile["values"][0], strict=True)) == pytest.approx(
        {"T": 1 / 12, "G": 2 / 12, "C": 3 / 12, "A": 6 / 12}
    )
