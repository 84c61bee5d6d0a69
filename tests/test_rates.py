import hashlib

import numpy as np
import pandas as pd
import pooch
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import expit, logsumexp, softmax

import dicefactory as dice

COUNTIES = dice.datasets.north_carolina()
EVENTS, TRIALS = np.array([0, 3, 9, 2, 0, 14]), np.array([10, 25, 30, 40, 0, 35])


def test_north_carolina():
    result = dice.rates(COUNTIES["deaths"], COUNTIES["births"][::-1])
    assert (result.alpha, result.beta) == pytest.approx((6.342, 2980), rel=3e-4)
    assert result.log_evidence == pytest.approx(-236.185, abs=1e-3)
    assert result.to_frame().index.equals(COUNTIES.index)
    assert set(dice.datasets.north_carolina_shapes()) == set(COUNTIES.index)


def test_real_tables(shared_data):
    kidney = dice.datasets.kidney_cancer(shared_data / "rates/KidneyCancerClean.csv")
    rats, missouri = (
        dice.read_rates(shared_data / f"rates/{name}.csv", "y", trials)
        for name, trials in (("rat_tumours", "K"), ("missouri_stomach_cancer", "n"))
    )
    for columns, prior, log_evidence in [
        ((kidney["deaths"], kidney["person_years"]), (15.706, 303_124), -7745.715),
        ((rats["events"], rats["trials"]), (2.342, 14.11), -156.569),
        ((missouri["events"], missouri["trials"]), (np.inf, np.inf), -26.934),
    ]:
        result = dice.rates(*columns)
        assert (result.alpha, result.beta) == pytest.approx(prior, rel=4e-4)
        assert result.log_evidence == pytest.approx(log_evidence, abs=1e-3)
    assert kidney["fips"].isin(list(dice.datasets.us_county_shapes())).mean() > 0.998


def test_a_given_prior_is_conjugate():
    result = dice.rates(EVENTS, TRIALS, (2, 8), level=0.8, threshold=0.2)
    frame, truth = result.to_frame(), stats.beta(2 + EVENTS, 8 + TRIALS - EVENTS)
    assert_allclose(
        frame[["shrunken", "lower", "upper", "exceeds"]].T, [truth.mean(), *truth.interval(0.8), truth.sf(0.2)]
    )
    assert result.log_evidence == pytest.approx(stats.betabinom.logpmf(EVENTS, TRIALS, 2, 8).sum())
    assert np.isnan(frame["raw"][4])


@pytest.mark.parametrize("events", [EVENTS, TRIALS // 5, 0 * EVENTS], ids=["spread", "pooled", "none"])
def test_the_full_posterior_against_a_plain_grid(events):
    logit, log_spread = (axis.ravel() for axis in np.meshgrid(np.linspace(-22, 8, 500), np.linspace(-9, 8, 120)))
    a, b = (np.exp(-2 * log_spread) / expit(sign * logit) for sign in (-1, 1))
    log_joint = stats.norm.logpdf(logit, 0, 5) + stats.halfcauchy.logpdf(np.exp(log_spread)) + log_spread
    kept = a + b < 1e13  # beyond that SciPy's own value is noise, and the mass is negligible
    log_joint = log_joint[kept] + stats.betabinom.logpmf(events, TRIALS, a[kept, None], b[kept, None]).sum(1)
    result = dice.rates(events, TRIALS, "posterior", threshold=0.15)
    assert result.log_marginal_likelihood == pytest.approx(logsumexp(log_joint) + np.log(30 / 499 * 17 / 119), abs=0.01)
    frame, weights = result.to_frame(), softmax(log_joint)
    heavy = weights > 1e-8
    groups, weights = stats.beta(a[kept][heavy, None] + events, b[kept][heavy, None] + TRIALS - events), weights[heavy]
    assert_allclose(frame["shrunken"], weights @ groups.mean(), atol=2e-3)
    assert_allclose(frame["exceeds"], weights @ groups.sf(0.15), atol=0.01)
    assert_allclose(weights @ groups.cdf(frame["upper"]), 0.95, atol=0.005)


def test_complete_pooling_keeps_its_intervals_open():
    result = dice.rates(TRIALS // 5, TRIALS)
    frame = result.to_frame()
    assert (result.alpha, result.mean) == (np.inf, 0.2)
    assert "complete pooling" in repr(result)
    assert (frame["upper"] - frame["lower"] > np.ptp(stats.beta.interval(0.9, 29, 113))).all()
    assert (dice.rates(TRIALS // 5, TRIALS, plug_in=True).to_frame()["upper"] == 0.2).all()


@pytest.mark.parametrize("prior", ["evidence", "moments", "map"])
def test_no_events_prove_no_excess(prior):
    trials = np.array([10, 20, 30, 5])
    for events in (0 * trials, trials):
        frame = dice.rates(events, trials, prior).to_frame()
        assert frame["exceeds"].between(0.02, 0.98).all()
        assert frame["shrunken"].between(0, 1, "neither").all()


def test_intervals_cover():
    rng, covered = np.random.default_rng(0), []
    for _ in range(10):
        truth = rng.beta(6.342, 2980, len(COUNTIES))
        frame = dice.rates(rng.binomial(COUNTIES["births"], truth), COUNTIES["births"]).to_frame()
        covered.append(np.mean((frame["lower"] < truth) & (truth < frame["upper"])))
    assert np.mean(covered) == pytest.approx(0.9, abs=3 * np.std(covered) / np.sqrt(10))


@pytest.mark.parametrize("prior", ["evidence", "map", "moments", "posterior"])
def test_each_way_recovers_the_prior(prior):
    rng = np.random.default_rng(1)
    trials = rng.integers(50, 150, 1500)
    result = dice.rates(rng.binomial(trials, rng.beta(3, 12, 1500)), trials, prior)
    assert (result.alpha, result.beta) == pytest.approx((3, 12), rel=0.13)  # three standard errors


def test_nuts_agrees_with_the_quadrature():
    result = dice.rates(EVENTS, TRIALS, "posterior")
    draws = result.posterior(draws=600).posterior["alpha"]
    assert float((draws < result.alpha).mean()) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    ("events", "trials", "message"),
    [
        (pd.Series([1, 7], ["Ashe", "Wake"]), [5, 6], "'Wake' has 7 events in only 6"),
        ([1, -2], [5, 6], "'1', category 'events' is '-2'"),
        ([1, 2], [5, 6, 7], "one length"),
        ([0.1, 0.2], [50, 60], "look like rates"),
        ([0, 0], [0, 0], "No group has a trial"),
    ],
)
def test_mistakes_are_named(events, trials, message):
    with pytest.raises(dice.InputError, match=message):
        dice.rates(events, trials)


def test_one_coin():
    coin = dice.teaching.coin(3, 5, 2, 2)
    assert (coin.maximum_likelihood, coin.mode, coin.mean) == pytest.approx((0.6, 4 / 7, 5 / 9))
    assert coin.density(0.3) == pytest.approx(stats.beta.pdf(0.3, 5, 4))
    evidence = integrate.quad(lambda p: p**3 * (1 - p) ** 2 * stats.beta.pdf(p, 2, 2), 0, 1)[0]
    assert np.exp(coin.log_evidence) == pytest.approx(evidence)
    assert dice.teaching.coin(1, 1).mode == 1
    assert np.isnan(dice.teaching.coin(0, 0).mode)


def test_the_kidney_loader_checks_what_it_fetches(tmp_path, monkeypatch):
    content = (
        b'# a comment\n"","state","Location","fips","dc","pop","dc.2","pop.2"\n"1","OHIO","A, Ohio",1001,2,60,1,70\n'
    )
    fetched = []

    def downloader(url, target, _):
        fetched.append(url)
        (tmp_path / target).write_bytes(content)

    monkeypatch.setattr(pooch.core, "choose_downloader", lambda *_, **__: downloader)
    monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path)
    (tmp_path / "copy.csv").write_bytes(content)
    for path in (None, tmp_path / "copy.csv"):
        with pytest.raises(dice.InputError, match="hash"):
            dice.datasets.kidney_cancer(path)
    monkeypatch.setattr(dice.datasets, "_KIDNEY_SHA256", hashlib.sha256(content).hexdigest())
    for path in (None, None, tmp_path / "copy.csv"):
        assert dice.datasets.kidney_cancer(path).loc["A, Ohio"].tolist() == ["Ohio", "01001", 3, 130]
    assert len(fetched) == 2
