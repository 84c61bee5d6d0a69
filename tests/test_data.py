import gzip

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dicefactory as dice

CLEAN = "sample,a,b,c\n007,1,0,2\nx,3,4,0\n"
FRAME = pd.DataFrame([[1, 0, 2], [3, 4, 0]], ["007", "x"], ["a", "b", "c"])


def read(tmp_path, content, name="table.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return dice.read_counts(tmp_path / name, **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("sample,", ""),
        CLEAN.replace("sample", '""').replace(",4", ",4.0"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-8-sig"),
        CLEAN + "Total,4,4,2\n",
        "sample,a,b,c,Sum\n007,1,0,2,3\nx,3,4,0,7\nTOTAL,4,4,2,10\n",
        CLEAN.replace(",", ",,"),
        "My counts,,,\n\n" + CLEAN,
        "Taxa,007,x\na,1,3\nb,0,4\nc,2,0\n",
        "# banner\n#OTU ID\t007\tx\na\t1\t3\nb\t0\t4\nc\t2\t0\n",
    ],
)
def test_every_form_reads_the_same(tmp_path, content):
    pd.testing.assert_frame_equal(read(tmp_path, content).to_frame(), FRAME, check_names=False)


def test_a_word_called_total_is_kept(tmp_path):
    assert read(tmp_path, CLEAN.replace(",c", ",total")).shape == (2, 3)


def test_lineages_do_not_set_the_separator(tmp_path):
    assert read(tmp_path, "#OTU ID\tS1\tS2\nk;p;c;o;f\t1\t2\nk;p;c;o;g\t3\t4\n").categories[1] == "k;p;c;o;g"


def test_numbered_labels_are_matched_by_name():
    frame = pd.DataFrame([[1, 2, 3], [4, 5, 6], [7, 8, 9]])
    assert (
        dice.Counts(frame[[2, 0, 1]]).matched_to(frame.columns).to_frame().to_numpy().tolist()
        == frame.to_numpy().tolist()
    )
    assert dice.Counts(frame.iloc[[2, 0, 1]])[frame[0] == 7].totals.tolist() == [24]


def test_gzip_transposition_and_no_row_names(tmp_path):
    assert read(tmp_path, gzip.compress(CLEAN.encode()), "table.csv.gz").shape == (2, 3)
    assert read(tmp_path, CLEAN, transpose=True).shape == (3, 2)
    assert read(tmp_path, "a,b,c\n1,0,2\n3,4,0\n").to_frame().to_numpy().tolist() == FRAME.to_numpy().tolist()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace(",4", ",-4"), "row 'x', category 'b' is '-4'"),
        (CLEAN.replace(",4", ","), "row 'x', category 'b' is missing"),
        (CLEAN.replace(",4", ",four"), "row 'x', category 'b' is 'four'"),
        (CLEAN.replace(",4,0", ",4"), "row 'x', category 'c' is missing"),
        (CLEAN.replace(",4,0", ",4,0,9"), "line 3"),
        (CLEAN.replace(",b", ",a"), "names repeat: 'a'"),
        (CLEAN.replace(",", ";").replace(";4", ";4.200"), "'4.200' may hold a thousands"),
        ("a,b,c\n1O,2,3\n4,5,6\n", "row '0', category 'a' is '1O'"),
        ("animal,a,b\n" + "".join(f"{k},2,3\n" for k in range(7, 13)), "counts up by one"),
        ("5,2,0\n2,3,1\n", "Add a header"),
        ("a,b,c\n", "rows of counts"),
        ("", "rows of counts"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, content, message):
    with pytest.raises(dice.InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("wrap", [np.array, pd.DataFrame, sparse.csr_array, sparse.coo_matrix])
@pytest.mark.parametrize(("cell", "words"), [(-1.0, "'-1.0'"), (np.nan, "missing"), (np.inf, "'inf'")])
def test_bad_cells_are_named(wrap, cell, words):
    with pytest.raises(dice.InputError, match=f"row '1', category '0' is {words}"):
        dice.Counts(wrap(np.array([[1, 2], [cell, 3]])))


def test_subsets_keep_their_labels_and_metadata():
    twins = dice.example("twins")
    lean = twins[twins.row_metadata["phenotype"] == "lean", ["Prevotella", "Bacteroides"]]
    assert sparse.issparse(lean.matrix)
    assert set(lean.row_metadata["phenotype"]) == {"lean"}
    assert lean.to_frame().equals(twins.to_frame().loc[lean.rows, ["Prevotella", "Bacteroides"]])
    with pytest.raises(KeyError, match="Nonesuch"):
        twins[:, ["Nonesuch"]]


def test_counts_are_copied_and_frozen():
    source = sparse.csr_array([[1.0, 2.0]])
    counts = dice.Counts(source)
    source.data[:] = 9
    assert counts.totals.tolist() == [3]
    with pytest.raises(ValueError, match="read-only"):
        counts.matrix.data[0] = 5


def test_examples():
    assert [dice.example(name).shape for name in ("toy1", "toy2", "pfam", "twins")] == [
        (6, 5),
        (6, 5),
        (415, 20),
        (278, 130),
    ]
