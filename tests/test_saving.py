"""Every kind of result survives a file, and a file survives a failure."""

import os

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dicefactory as dice
from dicefactory.data.labels import positions_in
from dicefactory.inference.labels import as_coordinate

LABELS = pd.Index(["=1+1", "007", "<b>é", "$x_$"])
MATRIX = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 5)), LABELS, pd.date_range("2020", periods=5))
THROWS = pd.Series(list("abba"), pd.date_range("2020", periods=4, name="day"))
RESULTS = {
    "rates": (lambda: dice.rates(pd.Series([1, 0, 7, 2], LABELS), 9, threshold=0.3), lambda own: own.to_frame()),
    "changes": (
        lambda: dice.change_points(THROWS, 2, alpha=[1, 2], position_prior=[1, 2, 3]),
        lambda own: own.positions(),
    ),
    "table": (
        lambda: dice.change_points(pd.DataFrame(np.eye(4, 2), LABELS), method="variational"),
        lambda own: own.biases(),
    ),
    "gibbs": (
        lambda: dice.change_points(THROWS, method="gibbs", draws=20),
        lambda own: own.tree.posterior.dataset,
    ),
    "factors": (lambda: dice.factorize(MATRIX, 2, draws=20), lambda own: own.predict(LABELS, MATRIX.columns[:4])),
    "variational": (lambda: dice.factorize(MATRIX, 2, "variational"), lambda own: own.top("new")),
}


@pytest.mark.parametrize("kind", RESULTS)
def test_round_trip(kind, tmp_path):
    make, view = RESULTS[kind]
    (result := make()).save(tmp_path / "result.nc")
    loaded = dice.load(tmp_path / "result.nc")
    assert repr(loaded) == repr(result)
    assert view(loaded).equals(view(result))
    assert "<b>" not in result._repr_html_()


def test_netcdf_is_not_written_under_another_formats_name(tmp_path):
    with pytest.raises(dice.InputError, match=r"Name it \.nc"):
        dice.rates([1], [5], (1, 1)).save(tmp_path / "rates.csv")
    assert not list(tmp_path.iterdir())


DAYS = pd.date_range("2020", periods=3)


@pytest.mark.parametrize(
    "labels",
    [
        DAYS,
        DAYS.date,
        DAYS.tz_localize("UTC"),
        DAYS.to_period(),
        pd.interval_range(0, 3),
        [1, "a", None],
        [(1, 2), (1, 3), (2, 2)],
    ],
)
def test_any_labels_can_be_saved_as_coordinates(labels):
    coordinate = as_coordinate(pd.Index(labels))
    saved = xr.Dataset(coords={"row": coordinate}).to_netcdf(engine="h5netcdf")
    assert positions_in(xr.load_dataset(saved, engine="h5netcdf").indexes["row"], labels).tolist() == [0, 1, 2]


def test_a_posterior_saves_with_any_labels(tmp_path):
    import arviz as az

    counts = dice.Counts([[7, 3], [2, 8], [5, 5]], DAYS.date, [1, "tails"])
    tree = dice.posterior(dice.Multinomial(), counts, "svi")
    tree.to_netcdf(tmp_path / "tree.nc")
    saved = xr.load_datatree(tmp_path / "tree.nc")
    assert saved["log_likelihood"]["row"].values.tolist() == ["2020-01-01", "2020-01-02", "2020-01-03"]
    assert az.summary(saved, "mean", kind="stats").index.tolist() == ["mean[1]", "mean[tails]"]
    assert dice.from_posterior(dice.Multinomial(), saved).score(counts[:, ::-1]).index.equals(counts.rows)


def test_damaged_and_newer_files_are_refused(tmp_path):
    dice.rates([1, 123456], [5, 200_000], (1, 1)).save(path := tmp_path / "rates.nc")
    content = path.read_bytes()
    for damaged in (
        content[: len(content) // 2],
        content.replace(np.float64(123456).tobytes(), np.float64(123457).tobytes()),
    ):
        path.write_bytes(damaged)
        with pytest.raises(dice.InputError, match="damaged"):
            dice.load(path)
    xr.Dataset(attrs={"format_version": 3}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(dice.InputError, match="upgrade"):
        dice.load(path)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_alone(failure, tmp_path, monkeypatch):
    def fail(_):
        raise failure

    (path := tmp_path / "rates.nc").write_text("precious")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        dice.rates([1], [5], (1, 1)).save(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["precious"]


def test_unusual_labels_and_metadata_come_back(tmp_path):
    days = pd.date_range("2020", periods=3)
    metadata = pd.DataFrame(
        {"paths": [["a", "b"], [], None], "day": days.date, "local": days.tz_localize("Europe/Oslo")}
    )
    counts = dice.Counts(np.eye(3), pd.interval_range(0, 3), None, metadata)
    dice.fit(dice.Multinomial(), counts).save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(dice.load(tmp_path / "fit.nc").counts.row_metadata, counts.row_metadata)
