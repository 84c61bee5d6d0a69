import re
from dataclasses import replace

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import truth
from numpy.testing import assert_allclose
from scipy.special import log_softmax, logsumexp, softmax
from test_marginal import one_die

import dicefactory as dice
from dicefactory.inference.comparing import candidates, ladder
from dicefactory.inference.comparing.checks import assign_folds, row_labels

SIMPLE = [dice.Multinomial(), dice.Dirichlet()]
FIXED = [model.with_priors(fixed=True) for model in SIMPLE]


@pytest.fixture(scope="module")
def searched(clustered):
    return dice.compare(clustered, effort=0.3)


def test_search_finds_clusters(searched):
    frame = searched.to_frame()
    assert searched.best.model == dice.DirichletMixture(2, learn_priors=False)
    assert searched.decided
    assert "favour DirichletMixture(2)" in searched.verdict
    assert {"Multinomial", "Dirichlet", "DirichletMixture(3)", "DensityNetwork(1)"} <= set(frame.index)
    assert_allclose(frame["probability"], softmax(frame["log_marginal_likelihood"]))
    assert_allclose(frame["log_evidence"] + frame["log_occam_factor"], frame["log_marginal_likelihood"])
    assert frame["method"].iloc[0].startswith("annealing")
    assert frame.loc["Multinomial", "method"] == "Laplace"


def test_search_finds_factors():
    factory = dice.from_params(
        dice.DensityNetwork(1), {"bias": np.zeros(4), "loadings": [[1.0], [0.3], [-0.3], [-1.0]]}
    )
    assert dice.compare(factory.simulate([60] * 120), effort=0.3).best.model == dice.DensityNetwork(
        1, learn_priors=False
    )


def test_edge_of_the_search_is_named(clustered, monkeypatch):
    monkeypatch.setattr(ladder, "_MAX_GROWN", 10)
    assert "edge of the search" in repr(dice.compare(clustered, method="laplace", effort=0.3))


def test_predictions_are_averaged_by_probability():
    toy, new = dice.example("toy1"), np.array([[3, 0, 0, 1, 0]])
    result = dice.compare(toy, SIMPLE, prior={"Multinomial": 30})
    odds = result.probabilities["Multinomial"] / result.probabilities["Dirichlet"]
    assert np.log(odds) == pytest.approx(np.log(30) + result.log_bayes_factor("Multinomial", "Dirichlet"))
    joint = [np.log(p) + truth.log_prob(result.fits[name].params, new)[0] for name, p in result.probabilities.items()]
    assert result.score(new).item() == pytest.approx(logsumexp(joint), abs=1e-3)
    means = [fit.predict(new).iloc[0] for fit in result.fits.values()]
    assert_allclose(result.predict(new).iloc[0], softmax(joint) @ means, atol=1e-3)


def test_the_verdict_owns_up_to_a_prior():
    assert dice.compare(dice.example("toy1"), SIMPLE, prior={"Dirichlet": 1e-9}).verdict.startswith(
        "The data and the prior"
    )


def test_equivalent_models_are_undecided():
    result = dice.compare(dice.example("toy1"), [dice.Multinomial(), dice.DensityNetwork(0)])
    assert not result.decided
    assert result.verdict.startswith("Undecided")


def test_a_failed_estimate_gives_no_confident_ranking(searched):
    name = searched.best.model.name
    failed = replace(searched, marginals=searched.marginals | {name: replace(searched.marginals[name], reliable=False)})
    assert not failed.decided
    assert "undecided" in failed.verdict.lower()


def test_more_components_than_rows_still_compete():
    result = dice.compare(dice.example("toy1"), [dice.Multinomial(), dice.DirichletMixture(7)])
    assert result.best.model == dice.DirichletMixture(7)


def test_a_lost_estimate_leaves_the_verdict_open(searched):
    lost = replace(searched.marginals["Multinomial"], error=15.0, reliable=False)
    assert not replace(searched, marginals=searched.marginals | {"Multinomial": lost}).decided


def plated(counts):
    u = numpyro.sample("u", dist.LogNormal(0, 1)) + np.ones(counts.shape[1])
    with numpyro.plate("rows", len(counts)):
        numpyro.sample("counts", dist.Multinomial(counts.sum(1), numpyro.sample("q", dist.Dirichlet(u))), obs=counts)


def test_a_hierarchical_program_against_quadrature():
    rng = np.random.default_rng(0)
    table = rng.multinomial(20, rng.dirichlet([2] * 5, 30))
    log_u = np.linspace(-8, 8, 801)
    rows = truth.log_dirichlet_multinomial(table[:, None], (1 + np.exp(log_u))[:, None] * np.ones(5))
    fit = dice.fit(dice.Custom(plated), table)
    marginal = dice.marginal_likelihood(fit)
    assert marginal.reliable
    assert marginal.log_value == pytest.approx(
        logsumexp(rows.sum(0) + log_softmax(-(log_u**2) / 2)), abs=3 * marginal.error
    )
    with pytest.raises(dice.InputError, match="for each row"):
        fit.score(table[::-1])


def test_labels_follow_their_rows():
    shuffled, labels = dice.Counts(np.eye(4))[[2, 0, 3, 1]], pd.Series(list("aabb"))
    for given in (labels, labels.to_dict(), list("baba")):
        assert row_labels(shuffled, given, "by").tolist() == list("baba")


def test_loo_passes_over_empty_rows():
    assert np.isfinite(dice.compare([[3, 1], [0, 0], [1, 4], [2, 2]], SIMPLE, loo="svi").to_frame()["loo"]).all()


def test_second_opinions(clustered):
    groups = np.arange(120) // 10
    result = dice.compare(clustered, FIXED, folds=3, groups=groups, loo="svi", sensitivity=True)
    frame, fold = result.to_frame(), assign_folds(clustered, SIMPLE[0], 3, groups, 0)
    assert all(len(set(fold[groups == group])) == 1 for group in range(12))
    by_hand = sum(dice.fit(FIXED[1], clustered[fold != k]).score(clustered[fold == k]).sum() for k in range(3))
    assert frame.loc["Dirichlet", "held_out"] == pytest.approx(by_hand)
    assert frame.loc["Dirichlet", "loo"] == pytest.approx(by_hand, abs=4)
    # With a well-determined optimum, doubling the widths costs about log 2 for each of the four parameters.
    cost = frame.loc["Dirichlet", "log_marginal_likelihood"] - frame.loc["Dirichlet", "wide_prior"]
    assert cost == pytest.approx(4 * np.log(2), abs=0.6)
    assert all(words in repr(result) for words in ("Held-out scores agree", "LOO scores agree", "survives"))


def test_groups_that_differ_and_groups_that_do_not(two_clusters, clustered):
    classes = two_clusters.latents(clustered).idxmax(axis=1).map({0: "first", 1: "second"})
    differ = dice.compare(clustered, SIMPLE, by=classes)
    assert differ.verdict.startswith("The groups differ")
    assert differ.classify([[30, 10, 2, 2], [2, 2, 10, 20]]).idxmax(axis=1).tolist() == ["first", "second"]
    assert differ.best["first"].model == dice.Dirichlet()
    assert dice.compare(clustered, SIMPLE, by=np.arange(120) % 2).log_bayes_factor < -3


def test_a_custom_model_joins_the_table():
    result = dice.compare(dice.example("toy1"), [dice.Dirichlet(), dice.Custom(one_die, name="<mine>")])
    assert result.to_frame().loc["<mine>", "method"].startswith("annealing")
    assert "<mine>" not in result._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": [dice.Dirichlet(), dice.Dirichlet()]}, "same name"),
        ({"models": []}, "no models"),
        ({"models": SIMPLE, "prior": {"Dirichlett": 2}}, "'Dirichlett'"),
        ({"groups": range(6)}, "needs folds"),
        ({"folds": 7}, "7 folds"),
        ({"by": [1, 2]}, "2 labels for 6 rows"),
        ({"by": [1] * 6}, "two groups"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(dice.InputError, match=message):
        dice.compare(dice.example("toy1"), **options)


def test_annealing_takes_a_family_past_where_laplace_stopped_it(monkeypatch):
    u = 20 + 150 * np.eye(4)[:3]
    counts = dice.from_params(dice.DirichletMixture(3), {"weight": [1, 1, 1], "concentration": u}).simulate([60] * 60)

    def stopped_early(integrator):
        sizes = ladder.Ladder(
            integrator.counts, 1.0, dice.DirichletMixture(2, learn_priors=False).clusters.resized, 60, {1: 0.0, 2: 1.0}
        )
        return [sizes.make(1), sizes.make(2)], [sizes]

    monkeypatch.setattr("dicefactory.inference.comparing.compare.grow", stopped_early)
    result = dice.compare(counts, effort=0.3)
    assert result.best.model == dice.DirichletMixture(3, learn_priors=False)
    assert "DirichletMixture(4)" in result.fits
    assert "edge" not in repr(result)


def test_heavy_scatter_rules_out_networks_without(monkeypatch):
    monkeypatch.setattr(candidates, "_MANY_CELLS", 400)
    counts = dice.from_params(dice.Dirichlet(), {"alpha": 30, "mean": [4, 3, 2, 2]}).simulate([600] * 120)
    result = dice.compare(counts, method="laplace", effort=0.3)
    assert result.best.model == dice.Dirichlet(learn_priors=False)
    assert "DensityNetwork(1)" not in result.fits
    stated = float(re.search(r"left out: the counts vary ([0-9.]+) times", " ".join(result.notes))[1])
    assert 3 < stated < 1.2 * (600 + 30) / (1 + 30)  # the latent takes a share
