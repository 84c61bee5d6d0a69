"""Save one small file of each kind in format 1, and record in figures.json what the release reports for it.

This must be run with commit ebc4bc2 (release 0.1.0) installed. Files made by later code would prove nothing about
the files that users already have.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from numpyro.distributions import LogNormal

import dicefactory as dice

FOLDER = Path(__file__).parent
TOY1, TOY2 = dice.example("toy1"), dice.example("toy2")
EVENTS = pd.DataFrame({"events": [2, 5, 8, 0, 3, 11], "others": [8, 5, 2, 9, 14, 6]}, list("abcdef"))
THROWS = list("aabaaaabaaabbbabbbbb")
NEW_ROWS = {5: [[3, 1, 0, 0, 1], [0, 0, 2, 5, 3], [0, 1, 0, 0, 0]], 2: [[3, 1], [0, 7], [1, 0]]}
GIVEN = {"weight": [0.7, 0.3], "concentration": [[8, 4, 2, 1, 1], [0.5, 1, 2, 3, 6]]}

FITS = {
    "multinomial": lambda: dice.fit(dice.Multinomial(), TOY1),
    "dirichlet": lambda: dice.fit(dice.Dirichlet(), TOY1),
    "dirichlet_lognormal": lambda: dice.fit(dice.Dirichlet(LogNormal(0, 1.5)), TOY1),
    "dirichlet_mixture": lambda: dice.fit(dice.DirichletMixture(2), TOY1),
    "network": lambda: dice.fit(dice.DensityNetwork(2), TOY2),
    "network_scatter": lambda: dice.fit(dice.DensityNetwork(1, scatter=True), TOY1),
    "network_hidden": lambda: dice.fit(dice.DensityNetwork(1, n_hidden=2), TOY1),
    "network_student": lambda: dice.fit(dice.DensityNetwork(1, latent_df=5), TOY1),
    "network_prior_samples": lambda: dice.fit(dice.DensityNetwork(1, estimator=dice.PriorSamples(20)), TOY1),
    "network_mixture": lambda: dice.fit(dice.Mixture(dice.DensityNetwork(1), 2), TOY2),
    "multinomial_mixture": lambda: dice.fit(dice.Mixture(dice.Multinomial(), 2), TOY1),
    "beta_binomial": lambda: dice.fit(dice.BetaBinomial(), EVENTS),
    "unknown_die": lambda: dice.fit(dice.UnknownDie(), THROWS),
    "change_of_die": lambda: dice.fit(dice.ChangeOfDie(), THROWS),
    "evidence": lambda: dice.fit(dice.Dirichlet(), TOY1, objective="evidence"),
    "from_params": lambda: dice.from_params(dice.DirichletMixture(2), GIVEN, list("vwxyz")),
    "without_counts": lambda: dice.fit(dice.Dirichlet(), TOY2),
}
#: Standard errors and Laplace's value depend on the prior, so they show whether a loaded model has kept it.
WITH_CURVATURE = (
    "multinomial",
    "dirichlet",
    "dirichlet_lognormal",
    "dirichlet_mixture",
    "network",
    "network_scatter",
    "multinomial_mixture",
    "beta_binomial",
    "evidence",
)


def reloaded(name, result, **options):
    result.save(path := FOLDER / f"{name}.nc", **options)
    return dice.load(path)


def arrays(dataset):
    return {name: {"dims": value.dims, "values": value.values.tolist()} for name, value in dataset.items()}


def fit_figures(name):
    fit = reloaded(name, FITS[name](), with_counts=name != "without_counts")
    figures = {
        "objective": fit.objective,
        "converged": fit.converged,
        "n_optima": len(fit.optima),
        "categories": fit.categories.tolist(),
        "counts": None if fit.counts is None else fit.counts.to_frame().to_dict("split"),
        "params": arrays(fit.params),
        "log_evidence": None if np.isnan(fit.log_evidence) else fit.log_evidence,
        "priors": fit.priors,
    }
    if name != "change_of_die":  # its steps are in order, so it cannot score others
        scores = fit.score(rows := NEW_ROWS[len(fit.categories)])
        figures |= {
            "new_rows": rows,
            "scores": scores.tolist(),
            "score_error": scores.attrs["error"],
            "predictions": fit.predict(rows).to_numpy().tolist(),
        }
    if name in WITH_CURVATURE:
        figures |= {"errors": arrays(fit.errors), "laplace": dice.marginal_likelihood(fit, "laplace").log_value}
    return figures


def rates_figures():
    rates = reloaded("rates", dice.rates(EVENTS["events"], EVENTS.sum(axis=1), threshold=0.3))
    names = ("alpha", "beta", "mean", "log_evidence", "log_marginal_likelihood")
    return {"numbers": {name: getattr(rates, name) for name in names}, "frame": rates.to_frame().to_dict("split")}


def change_figures():
    throws = pd.Series(THROWS, range(2001, 2021))
    changes = reloaded("change_points", dice.change_points(throws, max_changes=2, alpha=[1, 2]))
    return {
        "log_marginal_likelihood": changes.log_marginal_likelihood.tolist(),
        "probabilities": changes.probabilities.tolist(),
        "positions": changes.positions().tolist(),
        "biases": changes.biases().to_numpy().tolist(),
        "frame": changes.to_frame().to_dict("split"),
    }


def factor_figures():
    rng = np.random.default_rng(0)
    matrix = 3 + rng.normal(size=(8, 1)) * rng.normal(size=6) + rng.normal(0, 0.2, (8, 6))
    matrix[rng.random(matrix.shape) < 0.2] = np.nan
    ratings = pd.DataFrame(matrix, list("abcdefgh"), list("uvwxyz"))
    factors = reloaded("factorize", dice.factorize(ratings, 2, draws=10))
    pairs = [["a", "c", "new"], ["u", "z", "v"]]
    return {
        "rank": factors.rank,
        "noise": factors.noise,
        "row_factors": factors.row_factors.to_dict("split"),
        "column_factors": factors.column_factors.to_dict("split"),
        "pairs": pairs,
        "predictions": factors.predict(*pairs).to_dict("list"),
    }


if __name__ == "__main__":
    figures = {name: fit_figures(name) for name in FITS}
    figures |= {"rates": rates_figures(), "change_points": change_figures(), "factorize": factor_figures()}
    # One line for each figure keeps the file short and its differences readable.
    blocks = [
        f' "{name}": {{\n'
        + ",\n".join(f'  "{key}": {json.dumps(value, allow_nan=False)}' for key, value in own.items())
        + "\n }"
        for name, own in figures.items()
    ]
    (FOLDER / "figures.json").write_text("{\n" + ",\n".join(blocks) + "\n}\n")
