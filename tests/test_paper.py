"""MacKay's examples, against values computed by dense quadrature."""

import numpy as np
import pytest
import truth
from numpy.testing import assert_allclose
from scipy.special import digamma, log_softmax, logsumexp

import dicefactory as dice

NULL = {"toy1": -38.186, "toy2": -41.018}
TABLE_1 = {"bias": [-0.45, 0.86, 0.72, -0.26, -1.11], "loadings": [[2.62], [1.59], [0.09], [-2.10], [-2.78]]}


@pytest.mark.parametrize(
    ("model", "over_null"),
    [
        (dice.Multinomial(), (0, 0)),
        (dice.DensityNetwork(0), (0, 0)),
        (dice.Dirichlet(), (4.463, 5.285)),
        (dice.DensityNetwork(1), (11.507, 8.372)),
        (dice.DensityNetwork(2), (11.742, 11.406)),
        (dice.DensityNetwork(3), (11.742, 11.406)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_maximum_evidence(model, over_null):
    for toy, expected in zip(NULL, over_null, strict=True):
        fit = dice.fit(model, dice.example(toy), objective="evidence")
        assert fit.converged
        assert fit.log_evidence - NULL[toy] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("toy", "alpha", "values"), [("toy1", 4.847, [4.06, 0.79, 0]), ("toy2", 3.894, [2.58, 1.69, 0])]
)
def test_fitted_hyperparameters(toy, alpha, values):
    counts = dice.example(toy)
    assert float(dice.fit(dice.Dirichlet(), counts, "evidence").params["alpha"]) == pytest.approx(alpha, abs=0.01)
    params = dice.fit(dice.DensityNetwork(3), counts, "evidence").params
    assert_allclose(params["singular_values"], values, atol=0.01)
    assert params["effective_dimension"] == 2
    loadings = params["loadings"].values
    assert_allclose(loadings.T @ loadings, np.diag(params["singular_values"] ** 2), atol=1e-9)


@pytest.mark.parametrize(
    ("toy", "params", "over_null"),
    [
        ("toy1", TABLE_1, 11.410),
        (
            "toy1",
            {
                "bias": [-0.53, 0.87, 0.72, -0.16, -0.94],
                "loadings": [[-1.79, 1.92], [-1.42, 0.62], [-0.48, -0.29], [1.44, -1.07], [2.05, -1.14]],
            },
            11.680,
        ),
        (
            "toy2",
            {
                "bias": [-0.09, 0.18, -0.09, -0.12, 0.07],
                "loadings": [[-1.09, -1.22], [-1.32, 0.87], [-0.48, 1.20], [1.51, -0.10], [1.18, -0.70]],
            },
            11.347,
        ),
    ],
)
def test_table_one(toy, params, over_null):
    fit = dice.from_params(dice.DensityNetwork(len(params["loadings"][0])), params)
    assert fit.score(dice.example(toy)).sum() - NULL[toy] == pytest.approx(over_null, abs=0.01)


def test_simple_estimator_is_the_papers_average():
    counts = dice.example("toy1").to_frame().to_numpy()
    fit = dice.fit(dice.DensityNetwork(2, estimator=dice.PriorSamples(20, seed=5)), counts, "evidence")
    x = np.random.default_rng(5).normal(size=(20, 2))
    log_q = log_softmax(fit.params["bias"].values + x @ fit.params["loadings"].values.T, 1)
    expected = logsumexp(counts @ log_q.T, 1) - np.log(20) + truth.log_coefficient(counts)
    assert fit.log_evidence == pytest.approx(expected.sum(), abs=1e-9)


def test_importance_sampling_beats_the_simple_estimator():
    counts = 10 * dice.example("toy1").to_frame().to_numpy()
    exact = dice.from_params(dice.DensityNetwork(1), TABLE_1).score(counts)

    def typical_miss(kind):
        fits = [dice.from_params(dice.DensityNetwork(1, estimator=kind(200, seed)), TABLE_1) for seed in range(4)]
        return np.mean([np.abs(fit.score(counts) - exact).mean() for fit in fits])

    assert typical_miss(dice.DiagonalImportance) < min(1 / np.sqrt(200), typical_miss(dice.PriorSamples) / 3)


def test_equation_ten():
    count, u = np.arange(1, 2000)[:, None], np.logspace(-4, 5, 200)
    assert_allclose(dice.teaching.digamma_difference(count, u), digamma(count + u) - digamma(u), rtol=0.012)


def test_evidence_split_converges_on_the_exact_evidence():
    counts = dice.example("toy1").to_frame().to_numpy()
    for scale in (1.0, 10.0, 100.0):
        u = scale * np.array([1, 2, 1.5, 1, 1])
        split = dice.teaching.evidence_split(counts, u)
        assert_allclose(split["exact"], truth.log_dirichlet_multinomial(counts, u))
        assert_allclose(split["approximate"], split["exact"], atol=5 / (12 * scale))  # Stirling's next term
        assert (split[["prior_cost", "log_volume"]] < 0).all(axis=None)
