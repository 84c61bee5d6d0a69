import json
import os
import pty
import subprocess
import sys

import pandas as pd
import pytest

import dicefactory as dice
from dicefactory.cli import main


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = dice.example("toy1").to_frame()
    frame.set_axis(["=1+1", "b", "c", "d", "e", "f"]).set_axis(list("vwxyz"), axis=1).to_csv("dice.tsv", sep="\t")
    return "dice.tsv"


def run_json(capsys, *arguments):
    assert main([*arguments, "--json"]) == 0
    out, err = capsys.readouterr()
    assert "6 rows × 5 categories" in err
    return json.loads(out)


def test_fit_score_and_predict(table, capsys):
    fitted = run_json(capsys, "fit", table, "--objective", "evidence", "--errors", "-o", "fit.nc")
    assert fitted["params"]["alpha"] == pytest.approx(4.847, abs=0.01)
    assert fitted["errors"]["alpha"] == pytest.approx(dice.load("fit.nc").to_frame().loc["alpha", "error"])
    assert run_json(capsys, "score", "fit.nc", table)["total"] == pytest.approx(fitted["log_evidence"])
    predicted = run_json(capsys, "predict", "fit.nc", table, "-o", "q.csv")
    assert predicted["values"][0][0] == pytest.approx(
        (5 + fitted["params"]["concentration"][0]) / (7 + 4.847), abs=1e-3
    )
    assert pd.read_csv("q.csv").iloc[0, 0] == "'=1+1"


def test_compare_prints_what_it_read_and_a_verdict(table, capsys):
    models = ["-m", "multinomial", "-m", "dirichlet"]
    assert main(["compare", table, *models, "-o", "best.nc"]) == 0
    out = capsys.readouterr().out
    assert all(words in out for words in ("6 rows × 5 categories", "'v', 'w'", "Occam", "favour Dirichlet"))
    assert dice.load("best.nc").model == dice.Dirichlet()
    assert run_json(capsys, "compare", table, *models, "--prior", "multinomial=1000")["best"] == "Multinomial"


def test_compare_by_a_file_of_labels(table, tmp_path, capsys):
    (tmp_path / "labels.txt").write_text("low\nlow\nlow\nhigh\nhigh\nhigh\n")
    result = run_json(capsys, "compare", table, "-m", "multinomial", "--by", "labels.txt")
    assert result["log_bayes_factor"] > 3
    assert set(result["groups"]) == {"low", "high"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "absent.csv"], "absent.csv: No such file"),
        (["fit", "example:twin"], "must be one of"),
        (["fit", "dice.tsv", "-m", "mixture"], "mixture:4"),
        (["fit", "dice.tsv", "-o", "dice.tsv"], "also an input"),
        (["fit", "dice.tsv", "-o", "nowhere/fit.nc"], "folder does not exist"),
        (["score", "dice.tsv", "dice.tsv"], "not a saved fit"),
    ],
)
@pytest.mark.usefixtures("table")
def test_mistakes_get_one_line(arguments, message, capsys):
    assert main(arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_progress_shows_on_a_terminal():
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "dicefactory", "fit", "example:toy1"]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}, check=True
    )
    assert b"Fitting Dirichlet" in os.read(reader, 1 << 16)
    assert b"Fitting" not in done.stdout


def test_help_does_not_load_jax():
    script = "import sys, dicefactory.cli as cli; cli.build_parser(); assert 'jax' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
