"""Files that release 0.1.0 saved still open, and give the figures that it reported. files/format1/make.py made them.

Models are never compared with ``==``: a loaded one may spell out priors that were the defaults when it was saved.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dicefactory as dice

FOLDER = Path(__file__).parent / "files" / "format1"
FIGURES = json.loads((FOLDER / "figures.json").read_text())


@cache
def load(name):
    return dice.load(FOLDER / f"{name}.nc")


def files_with(figure):
    return [name for name, figures in FIGURES.items() if figure in figures]


def assert_close(found, expected, rtol=1e-7, atol=1e-10, name=""):
    np.testing.assert_allclose(np.asarray(found, float), expected, rtol, atol, err_msg=name)


def assert_same_arrays(dataset, expected, **tolerances):
    """A later release may report more, but not less."""
    for name, array in expected.items():
        assert list(dataset[name].dims) == array["dims"]
        assert_close(dataset[name], array["values"], name=name, **tolerances)


def assert_same_frame(frame, expected, **tolerances):
    assert frame.index.tolist() == expected["index"]
    assert_close(frame[expected["columns"]], expected["data"], **tolerances)


def test_every_file_has_figures():
    assert {path.stem for path in FOLDER.glob("*.nc")} == set(FIGURES)


@pytest.mark.parametrize("name", files_with("params"))
def test_fits_keep_their_values(name):
    fit, figures = load(name), FIGURES[name]
    assert (fit.objective, fit.converged) == (figures["objective"], figures["converged"])
    assert len(fit.optima) == figures["n_optima"]
    assert fit.categories.tolist() == figures["categories"]
    assert fit.priors == figures["priors"]
    assert_same_arrays(fit.params, figures["params"])
    assert_close(fit.log_evidence, np.nan if figures["log_evidence"] is None else figures["log_evidence"])
    if figures["counts"] is None:
        assert fit.counts is None
    else:
        assert fit.counts.to_frame().to_dict("split") == figures["counts"]


@pytest.mark.parametrize("name", files_with("scores"))
def test_fits_score_and_predict_as_they_did(name):
    fit, figures = load(name), FIGURES[name]
    scores = fit.score(figures["new_rows"])
    # The stated error is zero unless latents were integrated out by sampling. Predictions come from the same samples.
    slack = 4 * figures["score_error"] + 1e-8
    assert_close(scores, figures["scores"], atol=slack)
    assert_close(fit.predict(figures["new_rows"]), figures["predictions"], atol=slack)


@pytest.mark.parametrize("name", files_with("laplace"))
def test_fits_keep_their_priors(name):
    fit, figures = load(name), FIGURES[name]
    # Both climb again from the saved optimum, so they depend a little on where the optimiser stops.
    assert_same_arrays(fit.errors, figures["errors"], rtol=5e-3, atol=1e-5)
    assert dice.marginal_likelihood(fit, "laplace").log_value == pytest.approx(figures["laplace"], abs=0.05)


def test_rates():
    rates, figures = load("rates"), FIGURES["rates"]
    for name, value in figures["numbers"].items():
        assert_close(getattr(rates, name), value, rtol=1e-6, name=name)
    assert_same_frame(rates.to_frame(), figures["frame"], rtol=1e-6)


def test_change_points():
    changes, figures = load("change_points"), FIGURES["change_points"]
    assert_close(changes.log_marginal_likelihood, figures["log_marginal_likelihood"])
    assert_close(changes.probabilities, figures["probabilities"])
    assert_close(changes.positions(), figures["positions"])
    assert_close(changes.biases(), figures["biases"], rtol=1e-6)
    assert_same_frame(changes.to_frame(), figures["frame"])


def test_factorization():
    factors, figures = load("factorize"), FIGURES["factorize"]
    assert factors.rank == figures["rank"]
    assert_close(factors.noise, figures["noise"])
    # The draws are kept in float32.
    assert_same_frame(factors.row_factors, figures["row_factors"], rtol=1e-4, atol=1e-5)
    assert_same_frame(factors.column_factors, figures["column_factors"], rtol=1e-4, atol=1e-5)
    expected = pd.DataFrame(figures["predictions"])
    predicted = factors.predict(*figures["pairs"])[expected.columns]
    assert_close(predicted[:2], expected[:2].to_numpy(float), rtol=1e-5)
    assert_close(predicted["mean"], expected["mean"], rtol=1e-5)
    # The release left the columns' own uncertainty out of an unseen row's spread.
    assert 1 < predicted["sd"].iloc[2] / expected["sd"].iloc[2] < 1.01
