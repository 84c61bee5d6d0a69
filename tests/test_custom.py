"""Users' own NumPyro programs, against closed forms and quadrature."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import truth
from scipy import stats
from scipy.special import gammaln, log_softmax, logsumexp

import dicefactory as dice


def one_die(counts):
    q = numpyro.sample("q", dist.Dirichlet(np.ones(counts.shape[1])))
    numpyro.sample("counts", dist.Multinomial(counts.sum(1), q), obs=counts)


def test_custom_program_against_its_closed_form():
    counts = dice.example("toy1").to_frame().to_numpy()
    exact = truth.log_coefficient(counts).sum() + gammaln(5) + gammaln(counts.sum(0) + 1).sum() - gammaln(47)
    fit = dice.fit(dice.Custom(one_die), counts)
    marginal = dice.marginal_likelihood(fit, effort=0.1)
    assert marginal.log_value == pytest.approx(exact, abs=3 * marginal.error)
    assert fit.score(counts[:2]).tolist() == pytest.approx(truth.log_prob({"mean": fit.params["q"]}, counts[:2]))
    assert fit.predict(counts[:2]).iloc[1].tolist() == pytest.approx(fit.params["q"].values)


def test_custom_program_with_mirrored_modes():
    def mirrored(counts):
        root = numpyro.sample("root", dist.Normal())
        numpyro.sample("heads", dist.Binomial(counts.sum(1), logits=root**2), obs=counts[:, 0])

    counts, root = np.array([[90, 10], [85, 15]]), np.linspace(-6, 6, 6001)
    rows = stats.binom.logpmf(counts[:, :1], 100, 1 / (1 + np.exp(-(root**2))))
    marginal = dice.marginal_likelihood(dice.fit(dice.Custom(mirrored), counts), effort=0.1)
    assert marginal.log_value == pytest.approx(
        logsumexp(rows.sum(0) + log_softmax(-(root**2) / 2)), abs=3 * marginal.error
    )


def test_discrete_latents_are_refused():
    def coin(counts):
        numpyro.sample("which", dist.Bernoulli(0.5))

    with pytest.raises(dice.InputError, match="'which' is discrete"):
        dice.fit(dice.Custom(coin), dice.example("toy1"))


def test_a_program_that_observes_nothing_is_refused():
    with pytest.raises(dice.InputError, match="observes nothing"):
        dice.compare(
            dice.example("toy1"), [dice.Dirichlet(), dice.Custom(lambda _: numpyro.sample("x", dist.Normal()))]
        )


def test_latents_for_each_row_against_quadrature(tmp_path):
    """The joint density has no top: it grows without bound as the rows' dice close in on one."""

    def plated(counts):
        u = numpyro.sample("u", dist.LogNormal(2, 3)) * np.ones(counts.shape[1])
        with numpyro.plate("rows", len(counts)):
            q = numpyro.sample("q", dist.Dirichlet(u))
            numpyro.sample("counts", dist.Multinomial(counts.sum(1), q), obs=counts)

    rng = np.random.default_rng(0)
    table, log_u = rng.multinomial(20, rng.dirichlet([2] * 5, 30)), np.linspace(-10, 14, 801)
    rows = truth.log_dirichlet_multinomial(table[:, None], np.exp(log_u)[:, None] * np.ones(5))
    result = dice.compare(table, [dice.Custom(plated, "<mine>")])
    assert result.log_value == pytest.approx(
        logsumexp(rows.sum(0) + log_softmax(-((log_u - 2) ** 2) / 18)), abs=3 * result.error
    )
    assert result.error < 0.5
    assert 1 < result.best.params["u"] < 4
    assert "<mine>" not in result._repr_html_()
    with pytest.raises(dice.InputError, match="for each row"):
        result.score(table[::-1])
    with pytest.raises(dice.InputError, match="that is code"):
        result.save(tmp_path / "result.nc")


def test_it_gets_the_same_data_beside_any_model():
    def coin(throws):
        assert throws.ndim == 1
        numpyro.sample("throws", dist.Bernoulli(numpyro.sample("p", dist.Beta(1, 1))), obs=throws)

    result = dice.compare([1, 0, 0, 1, 1, 1, 0, 1], [dice.UnknownDie(), dice.Custom(coin)], effort=0.1)
    assert result.log_bayes_factor("coin", "UnknownDie") == pytest.approx(0, abs=3 * result.marginals["coin"].error)


def test_a_refit_sees_captured_arrays_as_they_are_now():
    centre, table = np.zeros(2), dice.Counts([[3, 4]])

    def shifted(counts):
        mean = numpyro.sample("mean", dist.Normal(centre, 1).to_event(1))
        numpyro.sample("counts", dist.Normal(mean, 1), obs=counts)

    model = dice.Custom(shifted)
    for centre[:] in (0, 10):
        assert dice.fit(model, table).params["mean"].values == pytest.approx((centre + table.matrix[0]) / 2, abs=0.01)


def test_real_measurements_against_the_closed_form():
    def line(data):
        slope = numpyro.sample("slope", dist.Normal(0, 2))
        numpyro.sample("y", dist.Normal(slope * data["x"], data["noise"]), obs=data["y"])

    x = np.linspace(-1, 1, 8)
    data = {"x": x, "y": np.random.default_rng(0).normal(-x, 0.1), "noise": 0.1}
    result = dice.compare(data, [dice.Custom(line)], sensitivity=True)
    exact = stats.multivariate_normal(cov=4 * np.outer(x, x) + 0.01 * np.eye(8)).logpdf(data["y"])
    assert exact > 0
    assert result.log_value == pytest.approx(exact, abs=3 * result.error + 1e-6)
    assert result.notes == ("No other priors were tried: these models keep their own.",)
    new = stats.norm(result.best.params["slope"].item() * 0.5, 0.1).logpdf(-0.4)
    assert result.best.score({"y": [-0.4], "noise": 0.1, "x": [0.5]}).item() == pytest.approx(new)


def test_a_frame_of_measurements_keeps_its_labels_and_the_order_of_its_columns():
    def means(values):
        numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(0, 5).expand([2])), 1), obs=values)

    frame = pd.DataFrame({"a": [-1.5, -2.5], "site": ["x", "y"], "b": [3.0, 3.5]}, ["first", "second"])
    fit = dice.fit(dice.Custom(means), frame)
    pd.testing.assert_series_equal(fit.score(frame[["b", "a"]]), fit.score(frame))
    assert fit.score(frame).index.tolist() == ["first", "second"]
