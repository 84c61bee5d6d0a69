from collections import Counter
from functools import cache
from itertools import combinations, pairwise, product, starmap
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import truth
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density
from scipy import integrate, stats
from scipy.special import betaln, logsumexp, xlogy

import dicefactory as dice

COAL = dice.datasets.coal() > 0
SHORT = "0001001000011011110111"


def placed(length, n_changes, weights, log_probability):
    """The log joint of the series with each placement, by its steps counted from 0."""
    placements = list(combinations(range(1, length), n_changes))
    prior = np.array([1.0 if weights is None else np.prod(weights[list(places)]) for places in placements])
    values = [log_probability(list(pairwise([0, *places, length]))) for places in placements]
    return dict(zip(placements, values + np.log(prior / prior.sum()), strict=True))


def enumerated(table, n_changes, alpha=1.0, weights=None):
    @cache
    def stretch(low, high):
        total = table[low:high].sum(0)
        return truth.log_dirichlet_multinomial(total, alpha * np.ones(len(total))) - truth.log_coefficient(total)

    constant = truth.log_coefficient(table).sum()
    return placed(len(table), n_changes, weights, lambda ends: constant + sum(starmap(stretch, ends)))


def assert_equals_enumeration(result, joints, tolerance):
    for k, joint in enumerate(joints):
        total = logsumexp(list(joint.values()))
        assert result.log_marginal_likelihood[k] == pytest.approx(total, abs=tolerance)
        if k:
            at = np.zeros(len(result.throws))
            for places, value in joint.items():
                at[list(places)] += np.exp(value - total)
            assert_allclose(result.positions(k), at[1:], atol=tolerance)
            assert joint[tuple(result.to_frame(k)["position"] - 1)] == pytest.approx(max(joint.values()))


@pytest.mark.parametrize("kind", ["throws", "table", "fractions"])
@pytest.mark.parametrize("length", [2, 3, 9, 60])
def test_exact_results_equal_enumeration(length, kind):
    rng, most = np.random.default_rng(length), min(length - 1, 2)
    codes, alpha, weights = rng.integers(3, size=length), np.array([0.5, 1, 2]), rng.uniform(0.5, 2, length)
    table = np.eye(3)[codes] if kind == "throws" else rng.poisson(2, (length, 3)) * (1.3 if kind == "fractions" else 1)
    data = codes if kind == "throws" else table
    result = dice.change_points(data, most, faces=[0, 1, 2], alpha=alpha, position_prior=weights)
    assert_equals_enumeration(result, [enumerated(table, k, alpha, weights) for k in range(most + 1)], 1e-9)
    assert result.positions().index.tolist() == list(range(2, length + 1))


def by_quadrature(model, series, exposure, prior):
    """The log probability of a segmentation, from SciPy's densities and none of the conjugate formulas."""
    if model == "normal":  # given its variance, a segment is jointly normal, and so without it is Student

        @cache
        def student(low, high):
            shape = prior["sd"] ** 2 * (np.eye(high - low) + 1 / prior["weight"])
            return stats.multivariate_t(np.full(high - low, prior["mean"]), shape, prior["df"]).logpdf(series[low:high])

        return lambda ends: sum(starmap(student, ends))
    log_rate, log_root = np.linspace(-18, 18, 361)[:, None], np.linspace(-11, 4, 51)
    rate, shape = np.exp(log_rate), prior["shape"]
    if model == "poisson":
        steps = stats.poisson.logpmf(series[:, None, None], rate * exposure[:, None, None])
        log_prior, log_weights = stats.gamma.logpdf(rate, shape, 0, prior["mean"] / shape), np.zeros(1)
    else:
        size = np.exp(-2 * log_root) / exposure.mean()
        steps = stats.nbinom.logpmf(series[:, None, None], size * exposure[:, None, None], size / (size + rate))
        a, b = shape * (1 + prior["harmonic_mean"] / size), shape * (1 + size / prior["mean"])
        log_prior = stats.betaprime.logpdf(rate, a, b, 0, size)
        log_weights = stats.halfcauchy.logpdf(np.exp(log_root), 0, prior["dispersion_scale"]) + log_root + np.log(0.3)
    segment = cache(lambda low, high: logsumexp(steps[low:high].sum(0) + log_prior + log_rate, 0) + np.log(0.1))
    return lambda ends: logsumexp(sum(starmap(segment, ends)) + log_weights)


@pytest.mark.parametrize("most", [1, 5])
@pytest.mark.parametrize("model", ["poisson", "negative-binomial", "normal"])
def test_each_model_equals_enumeration(model, most):
    rng, series = np.random.default_rng(0), np.array([3, 0, 5, 2, 19, 9, 25, 1])
    exposure, weights = None if model == "normal" else rng.uniform(0.5, 2, 8), rng.uniform(0.5, 2, 8)
    given = {} if most == 1 else {"mean": 4, "df": 3} if model == "normal" else {"mean": 4, "shape": 2}
    result = dice.change_points(
        series, most, model=model, exposure=exposure, position_prior=weights, segment_prior=given
    )
    assert result.segment_prior.items() >= given.items()
    log_probability = by_quadrature(model, series, exposure, result.segment_prior)
    assert_equals_enumeration(result, [placed(8, k, weights, log_probability) for k in range(most + 1)], 3e-4)


@pytest.mark.parametrize("spread", [0.001, 0.5])
def test_the_dispersion_is_integrated_where_its_peaks_are_narrow(spread):
    """With no change the peak is far from that with one. The tiles of several changes must agree with a single sum."""
    rng = np.random.default_rng(0)
    series = rng.poisson(np.repeat([300, 3000], 100) * rng.gamma(spread**-2, spread**2, 200))
    result = dice.change_points(series, 5)
    prior, roots = result.segment_prior, (np.arange(2000) + 0.5) / 1000
    size = roots[:, None] ** -2
    a, b = prior["shape"] * (1 + prior["harmonic_mean"] / size), prior["shape"] * (1 + size / prior["mean"])
    counts, n = np.cumsum(series), np.arange(1, 201)
    first, second = (
        betaln(a + y, b + size * m) - betaln(a, b) for y, m in ((counts, n), (counts[-1] - counts, 200 - n))
    )
    shared = -(betaln(size, series + 1) + np.log(size + series)).sum(1) + stats.halfcauchy.logpdf(roots) - np.log(1000)
    expected = logsumexp(shared + first[:, -1]), logsumexp(shared[:, None] + (first + second)[:, :-1]) - np.log(199)
    assert_allclose(result.log_marginal_likelihood[:2], expected, atol=1e-3, rtol=0)
    assert result.dispersion == pytest.approx(spread**2, rel=0.3, abs=2e-4)


@pytest.mark.parametrize(
    ("series", "options", "model", "offers"),
    [
        ("0120", {}, "die", False),
        ([True, False], {}, "die", False),
        ([True, False], {"faces": [False, True], "alpha": {True: 1, False: 2}}, "die", False),
        ([1, 0], {"faces": [False, True]}, "die", False),
        ([[30, 1], [0, 50]], {}, "die", False),
        ([1, 20.0, 3], {}, "die", True),
        ([100, 300], {"alpha": 1}, "die", False),
        ([100, 300], {"model": "die"}, "die", False),
        ([0, 20, 3], {}, "negative-binomial", False),
        ([1, 2, 3], {"exposure": 2}, "negative-binomial", False),
        ([0, 0, 0], {"model": "poisson"}, "poisson", False),
        ([170, 171, 169, 175], {}, "normal", False),
        ([100, 100, 100], {}, "normal", False),
        ([-40, 5, 70], {}, "normal", False),
        ([0.5, 1.7], {}, "normal", False),
    ],
)
def test_the_model_is_chosen_and_printed(series, options, model, offers):
    result = dice.change_points(series, **options)
    assert result.model == model
    assert f"Model: {model}" in repr(result)
    assert ('model="poisson"' in repr(result)) == offers
    assert result.probabilities.sum() == pytest.approx(1)


def test_weekly_cases():
    result = dice.change_points(Path(__file__).parent / "files/cases/weekly_cases.csv", 5)
    assert result.probabilities[0] < 1e-20
    assert result.to_frame().to_numpy().tolist() == [[31, pytest.approx(1), 31, 31]]
    assert_allclose(result.segments()["rate"], result.throws.values.reshape(2, 30).mean(1), rtol=1e-3)


@pytest.mark.parametrize("level", [1e2, 1e4, 1e6, 1e8, 1e10])
def test_counts_of_any_size(level):
    """On Poisson counts the negative binomial agrees with the Poisson, less a few nats for its dispersion."""
    series = np.random.default_rng(0).poisson(level + 10 * np.sqrt(level) * np.repeat([0, 1], 30))
    default, poisson = dice.change_points(series), dice.change_points(series, model="poisson")
    assert default.positions()[31] == pytest.approx(1)
    occam = poisson.log_marginal_likelihood[1] - default.log_marginal_likelihood[1]
    assert occam == pytest.approx(np.log(level) / 2, abs=2)  # √φ must be below about 1 / √level


def test_the_answer_does_not_depend_on_units():
    rng = np.random.default_rng(0)
    values, exposure = rng.normal(np.repeat([0, 1], 20)), rng.uniform(1, 3, 40)
    counts = rng.poisson(30 * exposure * np.exp(values / 3))
    for first, second in (
        (dice.change_points(values, 5), dice.change_points(1e3 - 1e-4 * values, 5)),
        *(
            [dice.change_points(counts, 5, model=model, exposure=unit * exposure) for unit in (1, 1e6)]
            for model in ("poisson", "negative-binomial")
        ),
    ):
        assert_allclose(first.probabilities, second.probabilities, atol=1e-6)
        assert_allclose(first.positions(), second.positions(), atol=1e-6)


def test_overdispersion_is_not_taken_for_change():
    rng = np.random.default_rng(0)
    all_series = [rng.poisson(200 * rng.lognormal(0, 0.6, 50)) for _ in range(20)]
    default, poisson = (
        sum(dice.change_points(series, model=model).probabilities[1] > 0.95 for series in all_series)
        for model in (None, "poisson")
    )
    assert default <= 1
    assert poisson >= 18


def test_a_change_of_variance_alone():
    values = np.random.default_rng(0).normal(0, np.repeat([1, 4], 60))
    result = dice.change_points(values, 5)
    assert result.to_frame()["position"].tolist() == [pytest.approx(61, abs=3)]
    assert_allclose(result.segments()["sd"], values.reshape(2, 60).std(1), rtol=0.15)


def test_skewed_measurements_are_pointed_out():
    logs = np.random.default_rng(0).normal(np.repeat([0, 2], 60))
    assert "heavier tails" in repr(dice.change_points(np.exp(logs)))
    assert "heavier tails" not in repr(dice.change_points(logs))


def test_no_position_is_listed_twice():
    """Either of two changes may be the certain one, so it is the likeliest place of both."""
    result = dice.change_points(np.repeat([0, 1], 30), 2, faces=[0, 1, 2])
    positions = result.to_frame(2)["position"]
    assert positions.is_unique
    assert 31 in positions.tolist()


def test_drawn_segmentations_follow_the_posterior():
    table = np.eye(2)[list(map(int, "001110"))]
    joint = {places: value for k in range(3) for places, value in enumerated(table, k).items()}
    drawn = Counter(tuple(step - 1 for step in own) for own in dice.change_points("001110", 2).draw(20_000))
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
    counted = dice.change_points(dice.datasets.coal(), model="poisson", segment_prior={"mean": 1, "shape": 1})
    assert_allclose(counted.log_marginal_likelihood, [-206.4498, -177.5076], atol=1e-4)
    assert counted.to_frame().loc[1, ["position", "probability"]].tolist() == pytest.approx([1892, 0.2450], abs=1e-4)


@pytest.mark.parametrize("model", [None, "normal"])
def test_the_nile_changes_in_1899(model):
    result = dice.change_points(dice.datasets.nile(), 5, model=model)
    assert result.to_frame()["position"].tolist() == [1899]
    assert result.probabilities[0] < 1e-6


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


#: Short and weak, so that the priors matter.
SERIES = {
    "die": list(map(int, SHORT)),
    "poisson": [1, 0, 2, 1, 0, 1, 4, 6, 3, 5, 4, 7],
    "negative-binomial": [31, 8, 22, 15, 40, 19, 160, 75, 210, 98, 130, 66],
    "normal": [0.1, -0.6, 0.4, 0.3, -0.2, 0.0, 2.9, 1.2, 3.5, 2.0, 2.6, 1.7],
}


@pytest.mark.parametrize(
    ("model", "method"), [*product(SERIES, ["gibbs"]), ("die", "nuts"), ("negative-binomial", "nuts")]
)
def test_samplers_agree_with_the_exact_answer(model, method):
    exact, sampled = (dice.change_points(SERIES[model], model=model, method=own) for own in ("exact", method))
    draws, sizes = sampled.tree.posterior, az.ess(sampled.tree, method="tail")
    assert sampled.converged
    assert sampled.tree.attrs["ess"] >= 400
    for (segment, name), (mean, lower, upper) in exact.parameters().iterrows():
        key = segment if model == "die" else f"{segment}_{name}"
        own, size = draws[key].sel(category=name) if model == "die" else draws[key], float(sizes[key].min())
        assert float(own.mean()) == pytest.approx(mean, abs=4 * float(own.std()) / np.sqrt(size))
        for end, level in ((lower, 0.05), (upper, 0.95)):
            assert float((own < end).mean()) == pytest.approx(level, abs=4 * np.sqrt(0.05 * 0.95 / size))
    error = 1 / np.sqrt(sampled.tree.attrs["ess"])
    assert np.abs(np.cumsum(sampled.positions() - exact.positions())).max() < 2 * error
    if model == "negative-binomial":
        given = dice.change_points(SERIES[model], changes_prior=[0, 1]).dispersion
        assert float(draws["dispersion"].mean()) == pytest.approx(
            given, abs=4 * error * float(draws["dispersion"].std())
        )


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("model", SERIES)
def test_the_prior_that_nuts_uses_obeys_bayes_rule(model):
    """At any θ, prior × likelihood / marginal likelihood is the posterior, whose first marginal is known."""
    result = dice.change_points(SERIES[model], model=model)
    segment, rng = result._exact.segment.given(np.float64(0.3)), np.random.default_rng(0)
    statistics = segment.statistics(result.throws).sum(0)
    params = {name: np.asarray(own) for name, own in segment.draw(statistics, rng).items()}
    found = (
        segment.log_prior(params) + segment.natural(params) @ statistics - segment.log_marginals(statistics[None])[0]
    )
    family, arguments = segment.marginals(statistics)[-1]
    expected = getattr(stats, family).logpdf([*params.values()][-1], *arguments)[0]
    if model == "normal":
        weight = result.segment_prior["weight"] + 12
        expected += stats.norm.logpdf(params["mean"], np.mean(SERIES[model]), params["sd"] / np.sqrt(weight))
    assert float(found) == pytest.approx(expected)


def test_cold_chains_burn_in():
    series = np.random.default_rng(0).poisson(np.repeat([30, 45], 100))
    result = dice.change_points(series, method="gibbs", model="poisson", start="cold", warmup=50, draws=200)
    assert result.tree.warmup_posterior["position"][:, 0].values.tolist() == [2, 68, 134, 200]
    assert np.abs(result.tree.posterior["position"] - 101).max() < 10
    unburnt = dice.change_points(series, method="gibbs", model="poisson", start="cold", warmup=0, draws=10)
    assert "NOT CONVERGED" in repr(unburnt)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("model", SERIES)
def test_the_variational_bound_rises_and_stays_below(model, seed):
    rng = np.random.default_rng(seed)
    series = np.concatenate([rng.poisson(rng.gamma(2, 2), rng.integers(3, 40)) for _ in range(2)])
    result = dice.change_points(series % 2 if model == "die" else series, method="variational", model=model)
    assert result.converged
    assert np.all(np.diff(result.bounds) > -1e-9)
    assert result.log_marginal_likelihood[1] - 3 < result.bounds[-1] <= result.log_marginal_likelihood[1] + 1e-9


@pytest.mark.parametrize("model", SERIES)
def test_with_one_place_the_bound_is_exact(model):
    weights = np.arange(len(SERIES[model])) == 6
    exact, rough = (
        dice.change_points(SERIES[model], 1, method, model=model, position_prior=weights)
        for method in ("exact", "variational")
    )
    assert rough.bounds[-1] == pytest.approx(exact.log_marginal_likelihood[1])
    assert_allclose(rough.parameters(), exact.parameters(), rtol=1e-5)


@pytest.mark.usefixtures("float64")
def test_the_program_sums_the_position_out():
    dice_, throws = {"first": np.array([0.7, 0.3]), "second": np.array([0.2, 0.8])}, np.array(list(SHORT), int)
    each = [np.prod(dice_["first"][throws[:a]]) * np.prod(dice_["second"][throws[a:]]) for a in range(1, len(throws))]
    assert log_density(dice.ChangeOfDie(), (SHORT,), {}, dice_)[0] == pytest.approx(np.log(np.mean(each)))


def test_the_three_models_in_compare_and_posterior():
    models = [dice.KnownDie([0.3, 0.7]), dice.UnknownDie(), dice.ChangeOfDie()]
    frame, expected = dice.compare(COAL, models).to_frame(), dice.change_points(COAL, known=[0.3, 0.7]).models()
    assert_allclose(frame.loc[expected.index, "probability"], expected["probability"])
    known, unknown = (dice.posterior(model, COAL, draws=1000) for model in models[:2])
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


@pytest.mark.parametrize("model", ["poisson", "negative-binomial", "normal"])
def test_the_ratio_test_keeps_its_level(model):
    rng = np.random.default_rng(0)
    rates = 30 * (np.ones((100, 20)) if model == "poisson" else rng.lognormal(0, 0.5, (100, 20)))
    p_values = [
        dice.likelihood_ratio_test(own, 99, model=model, seed=k).p_value for k, own in enumerate(rng.poisson(rates))
    ]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01
    test = dice.likelihood_ratio_test(SERIES[model], model=model)
    assert (test.position, test.p_value < 0.02) == (7, True)


@pytest.mark.parametrize(
    ("sequence", "options", "message"),
    [
        ([1], {}, "two throws"),
        ("AAAA", {}, "faces="),
        (pd.Series([0, None, 1], [7, 8, 9]), {}, "at '8' is missing"),
        ([0.5, 1.7], {"model": "die"}, "measurements"),
        ([0.5, 1.7], {"model": "poisson"}, "0.5 at '1' is not a count"),
        ([0.5, np.inf], {}, "at '2' is inf"),
        ("ABAB", {"model": "normal"}, "symbols"),
        ([[1, 2], [3, 4]], {"model": "poisson"}, "one number a step"),
        ([1, 2], {"model": "poisson", "alpha": 1}, "for a die"),
        ([1, 2], {"model": "normal", "exposure": 2}, "exposure is for"),
        ([1, 2], {"exposure": [1, -1]}, "exposure at '2'"),
        ([1, 2], {"exposure": [1, 0]}, "at '2' has no exposure"),
        ([1, 2], {"model": "poisson", "segment_prior": {"rate": 1}}, "has 'mean', 'shape'"),
        ([1, 2], {"model": "normal", "segment_prior": {"sd": 0}}, "sd must be a positive"),
        (np.arange(10**5), {"model": "negative-binomial", "max_changes": 3}, "the limit is"),
        ("010", {"max_changes": 3}, "at most 2 changes"),
        ("010", {"max_changes": 2, "method": "gibbs"}, "for one change"),
        ("010", {"alpha": [1, 2, 3]}, "each of the 2 faces"),
        ("absent.txt", {}, "no file"),
    ],
)
def test_mistakes_are_named(sequence, options, message):
    with pytest.raises(dice.InputError, match=message):
        dice.change_points(sequence, **options)
