from dataclasses import replace

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import truth
from scipy import stats
from scipy.special import gammaln, log_softmax, logsumexp

import dicefactory as dice
from dicefactory.inference.integrating.annealing import Chains, mean_error
from dicefactory.inference.integrating.marginal import Integrator

TOY_MODELS = [dice.DirichletMixture(size, dist.LogNormal(0, 1.5)) for size in (1, 2, 3, 4)]
TOY_MODELS += [dice.DensityNetwork(size, bias_scale=1, weight_scale=2) for size in (0, 1, 2, 3)]
TOY_VALUES = {
    "toy1": [-38.91, -37.30, -36.90, -36.72, -42.70, -35.99, -36.22, -37.43],
    "toy2": [-40.90, -39.27, -38.61, -38.26, -45.62, -40.65, -38.62, -39.50],
}


@pytest.fixture
def from_optima(monkeypatch):
    """Take the route that large problems take, on problems small enough to know the answer."""
    monkeypatch.setattr(Integrator, "_prior_is_near", lambda *_: False)


@pytest.mark.parametrize("index", range(8), ids=[model.name for model in TOY_MODELS])
def test_toy_marginal_likelihoods(index):
    for toy, values in TOY_VALUES.items():
        fit = dice.fit(TOY_MODELS[index], dice.example(toy))
        marginal = dice.marginal_likelihood(fit)
        assert marginal.reliable
        assert marginal.log_value == pytest.approx(values[index], abs=0.1)
        assert marginal.log_occam_factor == pytest.approx(marginal.log_value - fit.log_evidence)


@pytest.mark.parametrize("index", [0, 1, 5])
def test_variational_bound_lies_a_little_below(index):
    bound = dice.marginal_likelihood(dice.fit(TOY_MODELS[index], dice.example("toy1")), "variational")
    assert -1 < bound.log_value - TOY_VALUES["toy1"][index] < 3 * bound.error


def test_errors_are_honest_across_seeds():
    fit = dice.fit(TOY_MODELS[1], dice.example("toy1"))
    estimates = [dice.marginal_likelihood(fit, seed=seed, effort=0.05) for seed in range(20)]
    values, errors = np.array([(estimate.log_value, estimate.error) for estimate in estimates]).T
    assert np.sum(np.abs(values + 37.30) < 3 * np.hypot(errors, 0.02)) >= 18
    assert np.median(errors) < 2 * values.std(ddof=1)
    assert dice.marginal_likelihood(fit, seed=0, effort=0.05).log_value == values[0]


def test_error_grows_when_a_few_weights_dominate():
    rng = np.random.default_rng(0)
    misses = []
    for _ in range(200):
        log_weights = rng.normal(-18, 6, 16)  # their true mean is one
        misses.append(abs(logsumexp(log_weights) - np.log(16)) / mean_error(log_weights))
    assert np.mean(np.array(misses) < 3) > 0.8


@pytest.mark.parametrize(("size", "laplace", "annealed"), [(1, -39157.5, -39156.4), (2, -38762.3, -38758.9)])
def test_twins(size, laplace, annealed):
    fit = dice.fit(dice.DirichletMixture(size, dist.LogNormal(-3, 2)), dice.example("twins"))
    assert dice.marginal_likelihood(fit, "laplace").log_value == pytest.approx(laplace, abs=0.1)
    marginal = dice.marginal_likelihood(fit, effort=0.25)
    assert marginal.log_value == pytest.approx(annealed, abs=3 * np.hypot(marginal.error, 0.1))


@pytest.mark.usefixtures("from_optima")
@pytest.mark.parametrize("size", [2, 3, 4])
def test_relabellings_and_surplus_components_against_enumeration(size):
    counts = np.array([[38, 2], [36, 4], [37, 5], [3, 41], [5, 33], [2, 36]])
    fit = dice.fit(dice.Mixture(dice.Multinomial(bias_scale=2), size), counts)
    marginal = dice.marginal_likelihood(fit, effort=1.0 if size == 2 else 0.25)
    exact = truth.log_marginal_of_multinomial_mixture(counts, size)
    assert marginal.log_value == pytest.approx(exact, abs=0.02 + 3 * marginal.error)
    assert marginal.error < 0.3
    assert ("1 empty" in marginal.shares) or size == 2


def test_annealing_from_the_prior_also_weighs_the_optima():
    counts = np.array([[16, 4]] * 2 + [[10, 10]] * 2 + [[4, 16]] * 2) * 6
    marginal = dice.marginal_likelihood(dice.fit(dice.Mixture(dice.Multinomial(bias_scale=2), 2), counts))
    assert marginal.method == "annealing from the prior"
    assert [member.weight for member in marginal.average.members] == pytest.approx([0.5, 0.5], abs=0.1)


@pytest.mark.usefixtures("from_optima")
def test_distinct_optima_add_and_are_averaged():
    """Two components for three clumps: the middle one can join either side."""
    counts = np.array([[160, 40]] * 2 + [[100, 100]] * 2 + [[40, 160]] * 2)
    fit = dice.fit(dice.Mixture(dice.Multinomial(bias_scale=2), 2), counts)
    marginal = dice.marginal_likelihood(fit, effort=0.25)
    assert marginal.log_value == pytest.approx(
        truth.log_marginal_of_multinomial_mixture(counts, 2), abs=0.02 + 3 * marginal.error
    )
    assert [marginal.shares[f"optimum {rank}"] for rank in (1, 2)] == pytest.approx([0.5, 0.5], abs=0.05)
    assert marginal.predict([[5, 5]]).iloc[0, 0] == pytest.approx(0.5, abs=0.01)
    assert abs(fit.predict([[5, 5]]).iloc[0, 0] - 0.5) > 0.03


@pytest.mark.parametrize(("true_size", "size"), [(2, 2), (1, 2), (3, 3)])
def test_dividing_out_rotations_agrees_with_annealing_through_them(true_size, size, monkeypatch):
    loadings = 0.8 * np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])[:, :true_size]
    counts = dice.from_params(dice.DensityNetwork(true_size), {"bias": np.zeros(4), "loadings": loadings}).simulate(
        [30] * 12
    )
    fit, estimates = dice.fit(dice.DensityNetwork(size, learn_priors=False), counts), []
    for from_prior in (True, False):
        monkeypatch.setattr(Integrator, "_prior_is_near", lambda *_, answer=from_prior: answer)
        estimates.append(dice.marginal_likelihood(fit, effort=0.1))
    error = np.hypot(*(estimate.error for estimate in estimates))
    assert error < 0.2
    assert estimates[0].log_value == pytest.approx(estimates[1].log_value, abs=3 * error)


def test_laplace_and_bic_against_quadrature():
    counts = np.array([[300, 100], [280, 140], [350, 90]])
    gap = np.linspace(-10, 10, 20001)
    log_likelihood = (
        log_softmax(np.column_stack([gap, 0 * gap]), 1) @ counts.sum(0) + truth.log_coefficient(counts).sum()
    )
    exact = logsumexp(log_likelihood + log_softmax(stats.norm.logpdf(gap, 0, 2 * np.sqrt(2))))
    fit = dice.fit(dice.Multinomial(bias_scale=2), counts, "evidence")
    assert dice.marginal_likelihood(fit, "laplace").log_value == pytest.approx(exact, abs=0.002)
    assert dice.marginal_likelihood(fit, "bic").log_value == pytest.approx(
        log_likelihood.max() - np.log(3) / 2, abs=0.001
    )
    with pytest.raises(dice.InputError, match="holds none"):
        dice.marginal_likelihood(replace(fit, counts=None))


def one_die(counts):
    q = numpyro.sample("q", dist.Dirichlet(np.ones(counts.shape[1])))
    numpyro.sample("counts", dist.Multinomial(counts.sum(1), q), obs=counts)


def test_custom_program_against_its_closed_form():
    counts = dice.example("toy1").to_frame().to_numpy()
    exact = truth.log_coefficient(counts).sum() + gammaln(5) + gammaln(counts.sum(0) + 1).sum() - gammaln(47)
    fit = dice.fit(dice.Custom(one_die), counts)
    marginal = dice.marginal_likelihood(fit)
    assert marginal.log_value == pytest.approx(exact, abs=3 * marginal.error)
    assert fit.score(counts[:2]).tolist() == pytest.approx(truth.log_prob({"mean": fit.params["q"]}, counts[:2]))
    assert fit.predict(counts[:2]).iloc[1].tolist() == pytest.approx(fit.params["q"].values)


def test_custom_program_with_mirrored_modes():
    def mirrored(counts):
        root = numpyro.sample("root", dist.Normal())
        numpyro.sample("heads", dist.Binomial(counts.sum(1), logits=root**2), obs=counts[:, 0])

    counts, root = np.array([[90, 10], [85, 15]]), np.linspace(-6, 6, 6001)
    rows = stats.binom.logpmf(counts[:, :1], 100, 1 / (1 + np.exp(-(root**2))))
    marginal = dice.marginal_likelihood(dice.fit(dice.Custom(mirrored), counts))
    assert marginal.log_value == pytest.approx(
        logsumexp(rows.sum(0) + log_softmax(-(root**2) / 2)), abs=3 * marginal.error
    )


def test_discrete_latents_are_refused():
    def coin(counts):
        numpyro.sample("which", dist.Bernoulli(0.5))

    with pytest.raises(dice.InputError, match="'which' is discrete"):
        dice.fit(dice.Custom(coin), dice.example("toy1"))


def test_weights_that_agree_by_luck_keep_their_error():
    gains = np.random.default_rng(0).normal(0, 0.7, (16, 20))
    lucky = gains - 0.9 * gains.mean(1, keepdims=True)
    assert mean_error(lucky.sum(1)) < 0.2
    assert Chains(lucky, np.zeros((16, 1))).error > 1
