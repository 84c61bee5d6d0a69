"""Reference values on real tables that the project cannot redistribute."""

import gzip
import re

import numpy as np
import pytest
from scipy import sparse

import dicefactory as dice


@pytest.fixture(scope="module")
def protein(shared_data):
    return [dice.read_counts(shared_data / "protein" / f"{split}.csv.gz") for split in ("train", "test")]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("blocks9.mixdchlet", [-19.6421, -16.9376]),
        ("recode3.20comp", [-18.6878, -16.1969]),
        ("dist20.mixdchlet", [-18.4890, -16.1381]),
    ],
)
def test_published_priors(shared_data, protein, name, expected):
    prior = dice.load(shared_data / "protein" / "priors" / name)
    assert [prior.score(table).mean() for table in protein] == pytest.approx(expected, abs=1e-4)


def test_protein_fits(protein):
    single = dice.fit(dice.Dirichlet(), protein[0], "evidence")
    assert [single.score(table).mean() for table in protein] == pytest.approx([-19.9524, -17.3359], abs=1e-4)
    assert dice.fit(dice.DirichletMixture(9), protein[0], "evidence").log_evidence / len(protein[0]) > -18.515


def test_word_bigrams(shared_data):
    text = gzip.decompress((shared_data / "text" / "pride_and_prejudice.txt.gz").read_bytes()).decode()
    words = np.unique(re.findall(r"[a-z]+(?:'[a-z]+)?", text.lower()), return_inverse=True)[1]
    counts = dice.Counts(sparse.coo_array((np.ones(len(words) - 1), (words[:-1], words[1:])), (words.max() + 1,) * 2))
    fit = dice.fit(dice.Dirichlet(), counts, "evidence")
    assert fit.log_evidence == pytest.approx(-284242.07, abs=0.01)
    assert float(fit.params["alpha"]) == pytest.approx(133.79, abs=0.01)


@pytest.mark.parametrize(
    ("name", "shape", "total"),
    [
        ("twins.csv", (278, 130), 570_851),
        ("bci.csv", (50, 225), 21_457),
        ("moving_pictures_hdf5.biom", (34, 759), 157_298),
        ("moving_pictures_otu.tsv", (34, 759), 157_298),
        ("qiime1_gut_json.biom", (50, 4367), 500_000),
        ("kozich_mouse.shared.gz", (360, 2063), 2_827_873),
    ],
)
def test_real_tables_read(shared_data, name, shape, total):
    counts = dice.read_counts(shared_data / "tables" / name)
    assert (counts.shape, counts.totals.sum()) == (shape, total)


def test_real_alignments(shared_data):
    counts = dice.read_counts(sorted((shared_data / "protein" / "alignments").iterdir()), weighting="none")
    assert counts.row_metadata["family"].nunique() == 18
    pfam = dice.example("pfam").to_frame()
    fn3 = counts[counts.row_metadata["family"] == "fn3"].to_frame()
    assert fn3.equals(pfam[pfam.index.str.startswith("fn3")])
