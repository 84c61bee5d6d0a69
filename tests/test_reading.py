"""Tables as people save them read as the clean one does, or the error says why not."""

import gzip
import io
import json
import sys

import numpy as np
import pandas as pd
import pytest
from samples import CASES, WRITERS, matrix_market

import dicefactory as dice
from dicefactory.data import as_throws
from dicefactory.data.readers.ratings import read_matrix, read_pairs

CLEAN = "sample,a,b,c\n007,1,0,2\nx,3,4,0\n"
VALUES = [[1, 0, 2], [3, 4, 0]]


def read(tmp_path, content, **options):
    (tmp_path / "table").write_bytes(content if isinstance(content, bytes) else content.encode())
    return dice.read_counts(tmp_path / "table", **options)


def random_table(rng):
    n_rows, n_categories = rng.integers(3, 9), rng.integers(4, 8)
    values = rng.poisson(rng.gamma(0.7, 9, (n_rows, n_categories))) + np.eye(n_rows, n_categories, dtype=int)
    names = rng.permutation(["é 1", "b,2", "+1", "NA", 'q"5', "f;6", "007", "#8", "True"])[:n_rows]
    return pd.DataFrame(values, pd.Index(names, name="sample"), [f"Käfer {k}" for k in range(n_categories)])


def as_text(frame, rng):
    separator = ",;\t|"[rng.integers(4)]
    if fractional := rng.random() < 0.3:
        frame = frame * 0.75
    if rng.random() < 0.3:
        frame = frame.assign(Total=frame.sum(axis=1))
    written = frame.T.rename_axis("Taxa") if rng.random() < 0.3 else frame
    text = written.astype(float if rng.random() < 0.3 or fractional else int).to_csv(
        sep=separator,
        decimal="," if separator != "," and rng.random() < 0.5 else ".",
        index_label=None if written is not frame or rng.random() < 0.7 else False,
    )
    changes = [
        lambda text: text.replace("\n", f"{separator}\n"),
        lambda text: text.replace("\n", f"\n\n{separator * 3}\n", 2),
        lambda text: "# made in 2024\n" + text + "# the end\n",
        lambda text: f"Beetles of the north{separator * rng.integers(5)}\n\n" + text,
        lambda text: text.replace("\n", rng.choice(["\r\n", "\r"])),
    ]
    for change in changes:
        text = change(text) if rng.random() < 0.3 else text
    raw = text.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return gzip.compress(raw) if rng.random() < 0.2 else raw, 0.75 if fractional else 1


def in_other_formats(frame):
    yield from (write(frame) for write in WRITERS.values())
    yield frame.stack().rename_axis(["sample", "taxon"]).rename("count").to_csv().encode()
    mothur = frame.rename_axis("Group").reset_index().assign(label=0.03, numOtus=frame.shape[1])
    yield mothur[["label", "Group", "numOtus", *frame]].to_csv(sep="\t", index=False).replace("\n", "\t\n").encode()
    yield frame.T.rename_axis("#OTU ID").assign(taxonomy="k__A; p__B").to_csv(sep="\t").encode()


@pytest.mark.parametrize("seed", range(100))
def test_any_way_of_saving_text_reads_back(tmp_path, seed):
    frame = random_table(rng := np.random.default_rng(seed))
    content, scale = as_text(frame, rng)
    assert read(tmp_path, content).to_frame().to_dict("split") == (frame * scale).to_dict("split")


@pytest.mark.parametrize("seed", range(2))
def test_every_format_reads_back(tmp_path, seed):
    frame = random_table(np.random.default_rng(seed))
    for content in in_other_formats(frame):
        assert read(tmp_path, content).to_frame().to_dict("split") == frame.to_dict("split")
    for content in (matrix_market(frame), "\n".join(" ".join(f"{n:4}" for n in row) for row in frame.to_numpy())):
        assert np.array_equal(read(tmp_path, content).to_frame(), frame)


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    assert dice.read_counts("-").rows.tolist() == ["007", "x"]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ",,"),
        CLEAN.replace("sample", '""'),
        CLEAN.split("\n", 1)[1],
        CLEAN + "Total,4,4,2\n",
        CLEAN.replace(",c", ",total"),
        "a,b,c\n1,0,2\n3,4,0\n",
        "1 0 2\n3 4 0\n",
        "site,No,Yes,Maybe\ns,1,0,2\nt,3,4,0\n",
        "year,a,b,c\n2001,1,0,2\n2002,3,4,0\n",
        "ID No,a,b,c\n356,1,0,2\n359,3,4,0\n",
        "s,t,taxon\n1,3,a\n0,4,b\n2,0,c\n",
        "a,b,c,\ns,1,0,2\nt,3,4,0\n",
        "site,year,a,b,c\nx,2001,1,0,2\nx,2002,3,4,0\n",
        "sample,a,b,c,diet\ns,1,0,2,lean\nt,3,4,0,rich\n",
        ",s,t\nOtu1,1,3\nOtu2,0,4\nOtu3,2,0\n",
        "#OTU ID\tS1\tS2\nk;p;c;o;e\t1\t3\nk;p;c;o;f\t0\t4\nk;p;c;o;g\t2\t0\n",
        "s,a,1\ns,b,0\ns,c,2\nt,a,3\nt,b,4\n",
    ],
)
def test_layouts(tmp_path, content):
    assert read(tmp_path, content).to_frame().to_numpy().tolist() == VALUES


NUMBERED = "animal,a,b\n" + "".join(f"{k},2,3\n" for k in range(7, 13))
SUMMED = "id,a,b,c,d\nx,1,2,3,6\ny,0,1,1,2\nz,5,0,2,7\n"


@pytest.mark.parametrize(
    ("content", "message", "option", "total"),
    [
        (CLEAN.replace(",4", ","), "'x', 'b' is missing", {"blanks": "zero"}, 6),
        (CLEAN.replace(",4", ",NA"), "'x', 'b' is missing", {"blanks": "zero"}, 6),
        (CLEAN.replace(",b", ",a"), "category names repeat: 'a'", {"repeats": "sum"}, 10),
        (CLEAN.replace("x", "007"), "row names repeat: '007'", {"repeats": "keep"}, 10),
        ("s,a,1\ns,b,2\ns,a,4\n", "pair 's', 'a' repeats", {"repeats": "sum"}, 7),
        (CLEAN.replace(",", ";").replace(";4", ";4.200"), "'4.200' may hold", {"thousands": "."}, 4206),
        (CLEAN.replace(",4", ',"4,500"'), "'4,500' may hold", {"thousands": ","}, 4506),
        (CLEAN.replace(",", ";").replace(";4", ";4,500"), "'4,500' may hold", {"thousands": ""}, 10.5),
        (NUMBERED, "counts up by one", {"metadata": ["animal"]}, 30),
        (NUMBERED, "counts up by one", {"metadata": []}, 87),
        ("id,a,b,when\nx,1,2,1999\ny,0,1,2004\nz,5,0,2001\n", "years", {"metadata": ["when"]}, 9),
        (SUMMED, "'d' is the sum of the rest", {"totals": True}, 15),
        (SUMMED, "'d' is the sum of the rest", {"totals": False}, 30),
        ("x,1990,1995,2000\np,1,2,3\nq,4,0,1\n", "names or values", {"header": True}, 11),
        (",Sample1,Sample2\np,1,2\nq,4,0\n", "may be the categories", {"transpose": True}, 7),
        (",wet,dry\nCarabus.nitens,1,2\nAmara_brunnea,4,0\n", "may be the categories", {"transpose": True}, 7),
        ("id,a,b\nx,0.25,0.75\ny,0.5,0.5\n", "proportions", {"weighted": True}, 2),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(tmp_path, content, message, option, total):
    with pytest.raises(dice.InputError, match=f"{message}.*{next(iter(option))}="):
        read(tmp_path, content)
    assert read(tmp_path, content, **option).totals.sum() == total


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace(",4", ",-4"), "row 'x', category 'b' is '-4'"),
        (CLEAN.replace(",4", ",four"), "row 'x', category 'b' is 'four'"),
        (CLEAN.replace(",4", ",4%"), "percentage"),
        (CLEAN.replace(",4,0", ",4"), "line 3 has 3 cells"),
        (CLEAN + "y,1,1,1,9\n", "line 4 has 5 cells"),
        ("a,b,c\n1O,2,3\n4,5,6\n", "row '0', category 'a' is '1O'"),
        ("id,a,b\nx,1,-\ny,2,-\nz,3,4\n", "row 'x', category 'b' is '-'"),
        ("a,b,c,\n1,0,2,s\n3,4,0,t\n", "3 names for 4 columns"),
        ("Group,numOtus,a,b\ns,2,1,0\nt,2,3,4\n", "'numOtus' has the name of"),
        ("a,b,c\n", "no lines below"),
        ("", "empty"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "not a whole gzip"),
        ("%%MatrixMarket matrix coordinate integer general\n9000000000 5 1\n1 1 1\n", "the limit is"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, content, message):
    with pytest.raises(dice.InputError, match=message):
        read(tmp_path, content, blanks="zero")


def test_clear_thousands_need_no_option(tmp_path):
    assert read(tmp_path, 'id,a,b\nx,"1,200,300","1,500"\ny,1 000,2\n').totals.tolist() == [1_201_800, 1002]


def test_taxonomy_comes_with_the_counts(tmp_path):
    lines = ["# from a biom file", "#OTU ID\ts\tt\ttaxonomy", "1\t1\t2\tk__B; p__F; g__", "2\t3\t4\tk__B; p__F; g__L"]
    counts = read(tmp_path, "\n".join(lines))
    assert counts.summed_to("phylum").to_frame().to_dict("list") == {"F": [4, 6]}
    assert counts.summed_to("genus").categories.tolist() == ["unclassified F", "L"]


def test_a_missing_extra_is_named_with_its_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "biom", None)
    with pytest.raises(dice.InputError, match=r'pip install "dicefactory\[biom\]"'):
        read(tmp_path, json.dumps({}))


@pytest.mark.parametrize(
    "content",
    [
        "0110100111\n",
        "0,1,1,0,1,0,0,1,1,1",
        "throw\n" + "\n".join("0110100111"),
        "0 1 1 0 1 0 0 1 1 1",
        " ".join(["heads", "tails"][int(k)] for k in "0110100111"),
        "\n".join(["no", "yes"][int(k)] for k in "0110100111"),
        "\n".join(["negative", "positive"][int(k)] for k in "0110100111"),
        "# a coin\n01101001\n11\n",
    ],
)
def test_sequences(tmp_path, content):
    (tmp_path / "throws").write_text(content)
    assert dice.read_sequence(tmp_path / "throws").codes.tolist() == [0, 1, 1, 0, 1, 0, 0, 1, 1, 1]


def test_sequences_with_labels_and_unknown_bases(tmp_path):
    for name, content in {
        "a": ">one\nacgN\nTT\n",
        "b": "year;won\n1990;yes\n1991;no\n",
        "c": "year,x,y\n1990,3,4\n1991,0,9\n",
    }.items():
        (tmp_path / name).write_text(content)
    fasta, series, table = (dice.read_sequence(tmp_path / name) for name in "abc")
    assert fasta.codes.tolist() == [0, 1, 2, -1, 3, 3]
    assert (series.steps.tolist(), series.faces.tolist()) == ([1990, 1991], ["no", "yes"])
    assert (table.steps.tolist(), table.totals.tolist()) == ([1990, 1991], [3, 13])


@pytest.mark.parametrize(
    "content",
    [
        "userId,movieId,rating,timestamp\n1,31,4,99\n2,31,5,99\n1,7,3,99\n",
        ",user,rating,book\n0,1,4,31\n1,2,5,31\n2,1,3,7\n",
        "rating;title;movie;user\n4;x;31;1\n5;x;31;2\n3;y;7;1\n",
        "1\t31\t4\t881250949\n2\t31\t5\t881250949\n1\t7\t3\t881250949\n",
        "1::31::4::978300760\n2::31::5::978300760\n1::7::3::978300760\n",
        "31:\n1,4,2005-09-06\n2,5,2005-05-13\n7:\n1,3,2005-10-19\n",
    ],
)
def test_ratings(tmp_path, content):
    (tmp_path / "ratings").write_text(content)
    assert dice.read_ratings(tmp_path / "ratings").to_numpy().tolist() == [[1, 31, 4], [2, 31, 5], [1, 7, 3]]


def test_rates(tmp_path):
    (tmp_path / "rates").write_text("Infant deaths\n\nfips;births;deaths\n01001;1 200;3\n01003;800;0\nTotal;2 000;3\n")
    assert dice.read_rates(tmp_path / "rates").to_dict("index") == {
        "01001": {"events": 3, "trials": 1200},
        "01003": {"events": 0, "trials": 800},
    }


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("group,successes,failures\nA,3,7\nB,1,8\n", {}),
        ("team,won,lost\nA,3,7\nB,1,8\n", {"events": "won", "failures": "lost"}),
        ("county,sid74,births\nA,3,10\nB,1,9\n", {}),
        ("X,county,sid74,births\n1,A,3,10\n2,B,1,9\n", {"events": "sid74"}),
        ("A,10,3\nB,9,1\n", {}),
    ],
)
def test_the_columns_of_rates(tmp_path, content, options):
    (tmp_path / "rates").write_text(content)
    frame = dice.read_rates(tmp_path / "rates", **options)
    assert frame.to_dict("index") == {"A": {"events": 3, "trials": 10}, "B": {"events": 1, "trials": 9}}


@pytest.mark.parametrize(
    ("content", "throws"),
    [
        ("100 12 3 20", [100, 12, 3, 20]),
        ("[1, 0, 1]", [1, 0, 1]),
        ('["no", "yes", "no"]', ["no", "yes", "no"]),
        ("01101 00111", [0, 1, 1, 0, 1, 0, 0, 1, 1, 1]),
        ("year,won\n2005,1\n1983,0\n1990,0\n", [0, 0, 1]),
        ((CASES / "one.fastq").read_text(), list("ACGTACGTTTGACCATGGCATTTTAAAATTTT")),
    ],
)
def test_the_values_in_a_sequence(tmp_path, content, throws):
    (tmp_path / "throws").write_text(content)
    found = dice.read_sequence(tmp_path / "throws")
    assert found.faces[found.codes].tolist() == throws


def test_a_line_of_fractions_is_not_read_as_characters(tmp_path, monkeypatch):
    monkeypatch.setattr("dicefactory.data.readers.sequences.throws_of", lambda values, _: list(values))
    (tmp_path / "line").write_text("1.53 0.27 1.91")
    assert dice.read_sequence(tmp_path / "line") == [1.53, 0.27, 1.91]


def test_years_keep_their_order_and_their_names(tmp_path):
    series = pd.Series([1, 0, 0], pd.Index([2005, 1983, 1990], name="year"), name="won")
    with pytest.raises(dice.InputError, match="sort_index"):
        dice.change_points(series)
    for frame in (series.to_frame(), series.set_axis(pd.RangeIndex(1983, 1986)).to_frame()):
        frame.to_parquet(tmp_path / "years")
        assert dice.read_sequence(tmp_path / "years").steps.tolist() == sorted(frame.index)


def test_faces_may_be_a_number():
    assert as_throws([1, 2, 2, 5], faces=6).faces.tolist() == [1, 2, 3, 4, 5, 6]
    assert as_throws("0115", faces=6).faces.tolist() == [0, 1, 2, 3, 4, 5]
    assert as_throws("HTTH", faces=2).faces.tolist() == ["H", "T"]
    with pytest.raises(dice.InputError, match="faces=6"):
        as_throws([1, 7], faces=6)


def test_rates_beside_other_columns(tmp_path):
    (tmp_path / "rates").write_text(
        "state;county;deaths;population;rate;share\nX;a;3;12.345;0,24;1%\nX;b;5;48.200;0,10;2%\n"
    )
    assert dice.read_rates(tmp_path / "rates")["trials"].to_dict() == {"a": 12_345, "b": 48_200}


@pytest.mark.parametrize(
    ("reader", "content", "message"),
    [
        (dice.read_rates, "X,county,sid74,births\n1,a,3,700\n2,b,1,900\n", "events=.*trials="),
        (dice.read_rates, "ward,deaths,recovered\nA,3,7\nB,1,9\n", "events included.*failures="),
        (dice.read_rates, "team,won,lost\nA,3,7\nB,1,9\n", "events included.*failures="),
        (dice.read_rates, "county,births,rate\nA,300,1.5\nB,100,2.25\n", "events="),
        (dice.read_sequence, "@read\nACGT\n+\nII\n", "cut off"),
        (dice.read_sequence, "year,won\n1990,#DIV/0!\n1991,0\n1992,1\n", "'1990' is '#DIV/0!'.*faces="),
        (dice.read_sequence, "year,won,note\n1990,1,wet\n1991,0,wet\n1992,1,dry\n", "column="),
        (dice.read_sequence, "coin\nheads\ntails\nheads\nheads\n", "header="),
        (dice.read_ratings, "a,b,c\n0.5,1.5,2\n0.1,0.3,1\n", "--matrix"),
        (dice.read_counts, "id,a,b,c\n" + "".join(f"s{k},{k % 3},2,{k % 3 + 2}\n" for k in range(6)), "totals="),
    ],
)
def test_doubtful_records_are_refused(tmp_path, reader, content, message):
    (tmp_path / "file").write_text(content)
    with pytest.raises(dice.InputError, match=message):
        reader(tmp_path / "file")


@pytest.mark.parametrize(
    ("content", "faces"),
    [
        ("year,won\n1990,X\n1991,2\n1992,1\n", list("1X2")),
        ("year,won\n1990.0,1\n1991.0,0\n1992.0,1\nTotal,2\n", None),
        ("rownames,time,value\n1,1990,5\n2,1991,3\n3,1992,0\n", None),
    ],
)
def test_each_year_is_one_step(tmp_path, content, faces):
    (tmp_path / "years").write_text(content)
    assert dice.read_sequence(tmp_path / "years", faces=faces).steps.tolist() == [1990, 1991, 1992]


def test_titles_and_totals_are_no_ratings(tmp_path):
    (tmp_path / "pairs").write_text("item,user\nx,ann\ny,bob\n")
    (tmp_path / "matrix").write_text("user,x,y\nann,4,\nbob,2,1\nTotal,6,1\n")
    assert [own.tolist() for own in read_pairs(tmp_path / "pairs")] == [["ann", "bob"], ["x", "y"]]
    assert read_matrix(tmp_path / "matrix").index.tolist() == ["ann", "bob"]


@pytest.mark.parametrize("fault", [None, "long", "short", "word"])
def test_a_table_parsed_in_pieces_accounts_for_every_line(tmp_path, monkeypatch, fault):
    monkeypatch.setattr("dicefactory.data.readers.flat.delimited._PIECE", 7)  # so that every line starts a piece
    values = np.random.default_rng(0).integers(0, 50, (130, 3))
    lines = ["sample,a,b,c", *(f"s{k},{a},{b},{c}" for k, (a, b, c) in enumerate(values))]
    lines[120] = {None: lines[120], "long": lines[120] + ",4", "short": "s119,1,2", "word": "s119,1,oops,2"}[fault]
    (path := tmp_path / "long.csv").write_text("\n".join(lines))
    if fault is None:
        assert np.array_equal(dice.read_counts(path).to_frame(), values)
    else:
        with pytest.raises(dice.InputError, match="oops" if fault == "word" else "line 121"):
            dice.read_counts(path)


@pytest.mark.parametrize("first", ["first", '"first"'])  # a quoted table is not cut into pieces
def test_a_long_tables_names_stay_text_after_a_first_word(tmp_path, first):
    names = [first, *(f"{k:07}" for k in range(400_000))]
    (path := tmp_path / "long.csv").write_text("sample,a,b\n" + "".join(f"{name},3,1\n" for name in names))
    assert dice.read_counts(path).rows.tolist() == ["first", *names[1:]]


@pytest.mark.parametrize("title", ["Coin tosses\n\n", "Coin tosses,\n", "sep=,\n", "When,What\n"])
def test_a_header_below_a_title_is_no_throw(tmp_path, title):
    (path := tmp_path / "throws.csv").write_text(f"{title}year,throw\n1851,H\n1852,T\n1853,H\n1854,H\n")
    assert dice.read_sequence(path).codes.tolist() == [0, 1, 0, 0]


def test_a_first_rating_that_is_no_number_is_not_dropped(tmp_path):
    (path := tmp_path / "ratings.csv").write_text("user,item,rating\nann,x,about 4\nann,y,3\nbob,x,2\ncy,z,5\n")
    assert dice.read_ratings(path)["value"].tolist()[0] == "about 4"
    with pytest.raises(dice.InputError, match="about 4"):
        dice.factorize(dice.read_ratings(path))
