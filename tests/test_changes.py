from collections import Counter
from itertools import combinations, pairwise, product

import arviz as az
import numpy as np
import pandas as pd
import pytest
import truth
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density
from scipy import integrate, stats
from scipy.special import logsumexp, xlogy

import dicefactory as dice

COAL = dice.datasets.coal() > 0
SHORT = "0001001000011011110111"


def enumerated(table, n_changes, alpha=1.0, weights=None):
    """The log joint of the counts with each placement, by its steps counted from 0."""
    placements = list(combinations(range(1, len(table)), n_changes))
    prior = np.array([1.0 if weights is None else np.prod(weights[list(places)]) for places in placements])

    def stretch(low, high):
        total = table[low:high].sum(0)
        return truth.log_dirichlet_multinomial(total, alpha * np.ones(len(total))) - truth.log_coefficient(total)

    values = [sum(stretch(*ends) for ends in pairwise([0, *places, len(table)])) for places in placements]
    return dict(zip(placements, values + np.log(prior / prior.sum()) + truth.log_coefficient(table).sum(), strict=True))


@pytest.mark.parametrize("kind", ["throws", "table", "fractions"])
@pytest.mark.parametrize("length", [2, 3, 9, 60])
def test_exact_results_equal_enumeration(length, kind):
    rng, most = np.random.default_rng(length), min(length - 1, 2 if length > 9 else 4)
    codes, alpha, weights = rng.integers(3, size=length), np.array([0.5, 1, 2]), rng.uniform(0.5, 2, length)
    table = np.eye(3)[codes] if kind == "throws" else rng.poisson(2, (length, 3)) * (1.3 if kind == "fractions" else 1)
    data = codes if kind == "throws" else table
    result = dice.change_points(data, most, faces=[0, 1, 2], alpha=alpha, position_prior=weights)
    for k in range(most + 1):
        joint = enumerated(table, k, alpha, weights)
        total = logsumexp(list(joint.values()))
        assert result.log_marginal_likelihood[k] == pytest.approx(total, abs=1e-9)
        if k:
            at = [
                sum(np.exp(value - total) for places, value in joint.items() if step in places)
                for step in range(1, length)
            ]
            assert_allclose(result.positions(k), at, atol=1e-10)
    assert result.positions().index.tolist() == list(range(2, length + 1))


def test_drawn_segmentations_follow_the_posterior():
    table = np.eye(2)[list(map(int, "001110"))]
    joint = {places: value for k in range(4) for places, value in enumerated(table, k).items()}
    drawn = Counter(tuple(step - 1 for step in own) for own in dice.change_points("001110", 3).draw(20_000))
    expected = 20_000 * np.exp(list(joint.values()) - logsumexp(list(joint.values())))
    assert stats.chisquare([drawn[places] for places in joint], expected).pvalue > 0.001


def test_the_recursion_survives_extreme_odds_and_unknown_throws(tmp_path):
    text = "A" * 700 + "C" * 500 + "NN" + "G" * 300
    (tmp_path / "runs.fa").write_text(f">runs\n{text}")
    result = dice.change_points(tmp_path / "runs.fa", 2, alpha=1e-6)
    single = dice.change_points(result.throws.counts, alpha=1e-6)
    assert_allclose(result.log_marginal_likelihood[:2], single.log_marginal_likelihood, rtol=1e-11)
    assert_allclose(result.positions(1), single.positions(), atol=1e-9)
    assert_allclose(result.positions(2)[[701, 1201, 1202, 1203]], [1, 1 / 3, 1 / 3, 1 / 3], atol=1e-4)


def test_coal():
    result = dice.change_points(COAL)
    assert_allclose(result.log_marginal_likelihood, [-70.1326, -64.2936], atol=1e-4)
    assert result.to_frame().loc[1, ["position", "probability"]].tolist() == pytest.approx([1897, 0.2857], abs=1e-4)
    assert dice.change_points(COAL.tolist()).positions().idxmax() == 47
    assert result.models().loc["KnownDie", "log_marginal_likelihood"] == pytest.approx(112 * np.log(0.5))


def test_phage_lambda():
    result = dice.change_points(dice.datasets.phage_lambda(), 30)
    expected = [-67205.7929, -66788.3649, -66694.8143, -66586.3631, -66585.3270, -66587.8189, -66602.2138]
    assert_allclose(result.log_marginal_likelihood[[0, 1, 2, 10, 14, 20, 30]], expected, atol=1e-4, rtol=0)
    assert (result.n_changes, result.positions(1).idxmax()) == (14, 21_843)
    assert result.positions(14).sum() == pytest.approx(14)


def test_biases_are_mixtures_of_betas():
    result, throws = dice.change_points(SHORT), np.array(list(SHORT), int)
    heads = np.cumsum(throws)[:-1]
    first, weights = stats.beta(1 + heads, 1 + np.arange(1, len(throws)) - heads), result.positions().to_numpy()
    mean, lower, upper = result.biases().loc["first", 1]
    assert [mean, 0.05, 0.95] == pytest.approx(
        [own @ weights for own in (first.mean(), first.cdf(lower), first.cdf(upper))], abs=1e-4
    )
    grid = np.linspace(0, 1, 401)
    density = result.bias_density(grid)
    assert density["first", 1].iloc[100] == pytest.approx(first.pdf(0.25) @ weights)
    assert_allclose(integrate.simpson(density, x=grid, axis=0), 1, atol=1e-5)


@pytest.mark.parametrize("method", ["gibbs", "nuts"])
def test_samplers_agree_with_the_exact_answer(method):
    exact, sampled = dice.change_points(COAL), dice.change_points(COAL, method=method, draws=1500)
    draws, errors = sampled.tree.posterior, az.mcse(sampled.tree)
    assert sampled.converged
    for die in ("first", "second"):
        miss = float(draws[die].sel(category=1).mean()) - exact.biases().loc[(die, 1), "mean"]
        assert abs(miss) < 4 * float(errors[die].sel(category=1))
    assert np.abs(np.cumsum(sampled.positions() - exact.positions())).max() < 2 / np.sqrt(
        float(az.ess(sampled.tree)["second"].min())
    )


@pytest.mark.parametrize("seed", range(12))
def test_the_variational_bound_rises_and_stays_below(seed):
    rng = np.random.default_rng(seed)
    throws = np.concatenate([rng.choice(3, rng.integers(1, 40), p=rng.dirichlet(np.ones(3))) for _ in range(2)])
    result = dice.change_points(throws, method="variational", faces=[0, 1, 2], alpha=rng.uniform(0.3, 3))
    assert result.converged
    assert np.all(np.diff(result.bounds) > -1e-10)
    assert result.log_marginal_likelihood[1] - 2 < result.bounds[-1] <= result.log_marginal_likelihood[1] + 1e-10


def test_with_one_place_the_bound_is_exact():
    result = dice.change_points([1, 0], method="variational")
    assert result.bounds[-1] == pytest.approx(np.log(0.25))


@pytest.mark.usefixtures("float64")
def test_the_program_sums_the_position_out():
    dice_, throws = {"first": np.array([0.7, 0.3]), "second": np.array([0.2, 0.8])}, np.array(list(SHORT), int)
    each = [np.prod(dice_["first"][throws[:a]]) * np.prod(dice_["second"][throws[a:]]) for a in range(1, len(throws))]
    assert log_density(dice.ChangeOfDie(), (SHORT,), {}, dice_)[0] == pytest.approx(np.log(np.mean(each)))


def test_the_three_models_in_compare_and_posterior():
    models = [dice.KnownDie([0.3, 0.7]), dice.UnknownDie(), dice.ChangeOfDie()]
    frame, expected = dice.compare(COAL, models).to_frame(), dice.change_points(COAL, known=[0.3, 0.7]).models()
    assert_allclose(frame.loc[expected.index, "probability"], expected["probability"])
    known, unknown = (dice.posterior(model, COAL, draws=400) for model in models[:2])
    assert float(known.log_likelihood["counts"][0, 0].sum()) == pytest.approx(expected.iloc[0, 0])
    assert float(unknown.posterior["q"].sel(category=1).mean()) == pytest.approx((COAL.sum() + 1) / 114, abs=0.008)


def test_the_ratio_test_against_every_sequence():
    def statistic(throws):
        def best(own):
            return xlogy(sum(own), np.mean(own)) + xlogy(len(own) - sum(own), 1 - np.mean(own))

        return 2 * max(best(throws[:a]) + best(throws[a:]) - best(throws) for a in range(1, len(throws)))

    observed = (0, 0, 0, 1, 0, 1, 1, 1)
    exact = np.mean([statistic(each) >= statistic(observed) - 1e-9 for each in product((0, 1), repeat=8)])
    test = dice.likelihood_ratio_test(observed, 20_000)
    assert test.statistic == pytest.approx(statistic(observed))
    assert test.p_value == pytest.approx(exact, abs=4 * test.error)


@pytest.mark.parametrize(
    ("sequence", "options", "message"),
    [
        ([1], {}, "two throws"),
        ("AAAA", {}, "faces="),
        (pd.Series([0, None, 1], [7, 8, 9]), {}, "at '8' is missing"),
        ([0.5, 1.7], {}, "measurements"),
        ("010", {"max_changes": 3}, "at most 2 changes"),
        ("010", {"max_changes": 2, "method": "gibbs"}, "for one change"),
        ("010", {"alpha": [1, 2, 3]}, "each of the 2 faces"),
        ("absent.txt", {}, "no file"),
    ],
)
def test_mistakes_are_named(sequence, options, message):
    with pytest.raises(dice.InputError, match=message):
        dice.change_points(sequence, **options)
