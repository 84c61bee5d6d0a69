"""A table gives the same counts, or the same refusal, from a file of any format and from memory."""

import unicodedata

import numpy as np
import pandas as pd
import pytest
from samples import CASES, FRAME, WRITERS, written

import dicefactory as dice
from dicefactory.data import read_sample_sheet
from dicefactory.data.readers.sheets import read_labels

FLAT = ["csv", "xlsx", "parquet", "memory"]
RNG = np.random.default_rng(0)
COUNTS = pd.DataFrame(RNG.poisson(RNG.gamma(1, 9, (12, 8))) + 1, [f"r{k}" for k in range(12)], list("abcdefgh"))
SHARES = COUNTS.div(COUNTS.sum(axis=1), axis=0)


@pytest.fixture
def read(tmp_path):
    def through(source, frame, **options):
        if source == "memory":
            return dice.Counts(frame, **options)
        (tmp_path / "table").write_bytes(WRITERS[source](frame))
        return dice.read_counts(tmp_path / "table", **options)

    return through


@pytest.mark.parametrize("source", [*WRITERS, "memory"])
def test_totals_go_and_proportions_need_vouching(read, source):
    frame = COUNTS.assign(Total=COUNTS.sum(axis=1))
    assert read(source, frame).to_frame().to_dict() == COUNTS.to_dict()
    with pytest.raises(dice.InputError, match=r"proportions.*weighted=True"):
        read(source, SHARES)
    assert read(source, SHARES, weighted=True).totals == pytest.approx(1, abs=1e-5)  # JSON rounds


@pytest.mark.parametrize(
    ("frame", "kind"),
    [
        (SHARES * 1e6, "counts per million"),
        (SHARES * 537, "proportions"),
        (SHARES.T * 100, "percentages"),
        ((SHARES * 1e4).iloc[:, :6], "proportions"),
        (np.log1p(SHARES * 1e4), "log-normalised"),
        (np.log2(SHARES * 1e6 + 1), "log-normalised"),
        (np.log1p(COUNTS), "log-normalised"),
    ],
)
def test_what_is_not_counts_is_refused(frame, kind):
    for table in (frame, frame.to_numpy()):
        with pytest.raises(dice.InputError, match=f"{kind}.*weighted=True"):
            dice.Counts(table)
        assert dice.Counts(table, weighted=True).shape == frame.shape


@pytest.mark.parametrize("seed", range(20))
def test_true_counts_are_not_refused(seed):
    rng = np.random.default_rng(seed)
    shares = rng.dirichlet(np.full(rng.integers(4, 30), rng.choice([0.2, 5])), rng.integers(10, 200))
    sizes = rng.integers(20, 500, len(shares))
    weights = rng.gamma(2, size=shares.shape) * rng.multinomial(sizes, shares)
    for values in (weights, *(rng.multinomial(total, shares) for total in (sizes, 1, 100, 10**6))):
        assert np.array_equal(dice.Counts(pd.DataFrame(values).add_prefix("kind")).to_frame(), values)


@pytest.mark.parametrize("source", FLAT)
def test_measurements_are_named_together_and_the_advice_is_right(read, source):
    frame = COUNTS.assign(age=RNG.integers(20, 70, 12), bmi=np.linspace(19, 31, 12).round(1)[::-1], pH=7)
    frame.insert(0, "year", 2020)
    with pytest.raises(dice.InputError, match=r"metadata=\['age', 'bmi', 'pH'\], which would count 'a'"):
        read(source, frame)
    counts = read(source, frame, metadata=["age", "bmi", "pH"])
    assert (counts.to_frame().to_dict(), list(counts.row_metadata)) == (COUNTS.to_dict(), ["year", "age", "bmi", "pH"])
    with pytest.raises(dice.InputError, match="'bmi' hold fractions"):
        read(source, frame, metadata=["age"])


@pytest.mark.parametrize("source", FLAT)
def test_a_filtered_long_table_keeps_its_shape(read, source):
    long = FRAME.stack().rename_axis(["sample", "taxon"]).rename("count").reset_index().query("count > 0")
    for frame in (long, long[["sample", "count", "taxon"]]):
        assert read(source, frame).to_frame()[FRAME.columns].to_dict() == FRAME.to_dict()


@pytest.mark.parametrize("source", FLAT)
def test_a_crosstabs_margins_are_dropped_and_it_says_so(read, source):
    counts = read(source, pd.crosstab(np.array(list("ppqqq")), np.array(list("uvuuv")), margins=True))
    assert counts.to_frame().to_dict("index") == {"p": {"u": 1, "v": 1}, "q": {"u": 2, "v": 1}}
    assert "without the row 'All'" in repr(counts)


def test_a_crosstab_may_have_two_levels_of_rows():
    counts = dice.Counts(pd.crosstab([np.array(list("ppqq")), np.array([1, 2, 1, 1])], np.arange(4) % 2, margins=True))
    assert counts.to_frame().T.to_dict("list") == {"p/1": [1, 0], "p/2": [0, 1], "q/1": [1, 1]}


@pytest.mark.parametrize(
    ("frame", "message", "option"),
    [
        (
            pd.concat(
                [COUNTS[:3], COUNTS[:3].sum().to_frame("north").T, COUNTS[3:], COUNTS[3:].sum().to_frame("south").T]
            ),
            "'north', 'south' add up",
            "totals",
        ),
        (COUNTS.assign(level=["genus", "species"] * 6), "different ranks", "totals"),
        (
            pd.DataFrame(RNG.multinomial(46, [0.1, 0.2, 0.3, 0.4], 8).T, list("pqrs"), COUNTS.columns),
            "same total",
            "transpose",
        ),
    ],
)
def test_doubtful_lines_are_refused(frame, message, option):
    with pytest.raises(dice.InputError, match=f"{message}.*{option}="):
        dice.Counts(frame)
    assert len(dice.Counts(frame, **{option: False})) == len(frame)


@pytest.mark.parametrize("labels", [[1, "a", 2.5], pd.date_range("2020", periods=3).date, pd.interval_range(0, 3)])
def test_any_labels_stay_as_they_are(labels):
    for frame in (FRAME.set_axis(labels), FRAME.T.set_axis(labels, axis=1)):
        assert dice.Counts(frame).to_frame().to_dict("split") == frame.to_dict("split")


def test_our_own_frames_come_back_as_they_were():
    words = dice.Counts(COUNTS.to_numpy(), categories=["year", "age", "id", "size", "time", "a", "b", "c"])
    assert dice.Counts(words.to_frame()).to_frame().equals(words.to_frame())


@pytest.mark.parametrize("source", ["xlsx", "parquet", "memory"])
def test_text_with_a_point_is_as_doubtful_as_in_a_csv(read, source):
    frame = pd.DataFrame({"a": ["1.200", "35"], "b": ["7", "8"]}, ["p", "q"])
    with pytest.raises(dice.InputError, match=r"'1\.200' may hold.*thousands="):
        read(source, frame)
    assert read(source, frame, thousands=".").totals.tolist() == [1207, 43]
    assert read(source, pd.DataFrame({"a": [1.125, 35.375], "b": [7.625, 8.125]}, ["p", "q"])).totals[0] == 8.75


def test_a_workbooks_dates_and_errors_are_as_in_a_csv(read):
    frame = pd.DataFrame({"a": [1, 2], "b": [3, 4]}, pd.date_range("2020", periods=2).date)
    assert read("xlsx", frame).rows.tolist() == ["2020-01-01", "2020-01-02"]
    with pytest.raises(dice.InputError, match="'#DIV/0!'"):
        read("xlsx", frame.assign(b=[3, "#DIV/0!"]), blanks="zero")


@pytest.mark.parametrize("source", [*WRITERS, "memory"])
def test_both_unicode_forms_are_one_label(read, source):
    composed, decomposed = "café", unicodedata.normalize("NFD", "café")
    counts = read(source, FRAME.set_axis([composed, decomposed, "y", "z"], axis=1), repeats="sum")
    assert counts[:, [decomposed]].to_frame().to_dict("list") == {composed: [42, 33, 16]}
    assert counts.matched_to(pd.Index(["z", "y", decomposed])).categories.tolist() == ["z", "y", composed]


@pytest.mark.parametrize(
    ("encoding", "names"), [("cp1251", ["Москва", "Тверь", "Рязань"]), ("shift_jis", ["東京", "大阪", "京都"])]
)
def test_other_encodings_are_asked_for(tmp_path, encoding, names):
    (tmp_path / "table").write_bytes(FRAME.set_axis(names).to_csv().encode(encoding))
    with pytest.raises(dice.InputError, match="encoding="):
        dice.read_counts(tmp_path / "table")
    assert dice.read_counts(tmp_path / "table", encoding=encoding).rows.tolist() == names


SHEET = pd.DataFrame(
    {"diet": ["rich", None, "lean", "rich"], "id": ["gutC", "blank", "gutA", "gutB"], "age": [3.5, None, 1, 2]}
)


@pytest.mark.parametrize(
    "content",
    [
        SHEET.to_csv().encode(),
        b"My samples\n\n" + SHEET.to_csv(index=False, sep=";", decimal=",").encode(),
        SHEET.set_index("id").rename_axis("#SampleID").to_csv(sep="\t").replace("\t\t\n", "\n").encode(),
        SHEET.set_index("id").to_parquet(),
        written(SHEET.to_excel),
        None,
    ],
    ids=range(6),
)
def test_a_sample_sheet_is_joined_by_name(tmp_path, content):
    (tmp_path / "sheet").write_bytes(content or b"")
    sheet = read_sample_sheet(tmp_path / "sheet" if content else SHEET, FRAME.index)
    assert sheet.index.equals(FRAME.index)
    assert sheet.to_dict("list") == {"diet": ["lean", "rich", "rich"], "age": [1, 2, 3.5]}


def test_labels_in_the_rows_order_may_hold_spaces(tmp_path):
    (tmp_path / "labels").write_text("family 1\nfamily 2\nfamily 1\n")
    assert read_labels(tmp_path / "labels", FRAME.index).tolist() == ["family 1", "family 2", "family 1"]


def test_numbers_that_are_labels_stay_labels(tmp_path):
    (tmp_path / "sheet").write_text(
        "id\tcage\tage\tzip\n#q2:types\tcategorical\tnumeric\t\n7\t1\t30\t01\n8\t2\t40\t02\n"
    )
    sheet = read_sample_sheet(tmp_path / "sheet", ["8", "7"])
    assert sheet.to_dict("list") == {"cage": ["2", "1"], "age": [40, 30], "zip": ["02", "01"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("gutA,lean\ngutb,rich\ngutC,rich\n", "no line for 1 of the 3 rows: 'gutB'. Its lines for no row are 'gutb'"),
        ("id,diet\np,lean\nq,rich\nr,rich\n", "no line for 3 of the 3 rows"),
        ((CASES / "design.tsv").read_text() + "gutA\tobese\n", "'gutA' more than once"),
        (SHEET.to_csv(index=False), "which of 'diet', 'age'.*sheet:COLUMN"),
        ("lean\nrich\n", "2 lines for 3 rows"),
    ],
)
def test_labels_that_do_not_fit_name_the_cause(tmp_path, content, message):
    (tmp_path / "sheet").write_text(content)
    with pytest.raises(dice.InputError, match=message):
        read_labels(tmp_path / "sheet", FRAME.index)
