"""The jobs that speed.py times. Each function prepares its input, and returns a call that reports its quality."""

import gzip
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd

import dicefactory as dice


def data(name):
    return Path(os.environ["DICEFACTORY_DATA"]) / name


def protein_like(n_rows):
    """Columns from a published prior that nothing here was tuned to, as deep as the real ones."""
    rng, params = np.random.default_rng(0), dice.load(data("protein/priors/recode3.20comp")).params
    depths, weight = dice.read_counts(data("protein/test.csv.gz")).totals.astype(int), params["weight"].values
    dice_ = rng.gamma(params["concentration"].values[rng.choice(20, n_rows, p=weight)]) + 1e-300
    return rng.multinomial(rng.choice(depths, n_rows), dice_ / dice_.sum(1, keepdims=True))


def write_inputs(folder):
    from scipy import sparse

    train, rng = dice.read_counts(data("protein/train.csv.gz")), np.random.default_rng(0)
    frame, many = train.to_frame(), protein_like(3_000_000)
    # A count is then the sum of that many sequence weights, each of mean one.
    weighted = pd.DataFrame(rng.gamma(4 * frame.to_numpy(), 0.25).round(4), frame.index, frame.columns)
    for name, table in (("protein", frame), ("weighted", weighted), ("twins", dice.example("twins").to_frame())):
        table.to_csv(folder / f"{name}.csv")
        np.savetxt(folder / f"{name}.txt", table, fmt="%.10g")
    # No real column is as deep as the paper's, so the deepest are rolled 177 times.
    deep = np.argsort(-train.totals)[:2000]
    shares = frame.iloc[rng.choice(deep, 60, replace=False)]
    pd.DataFrame(rng.multinomial(177, shares.div(shares.sum(axis=1), axis=0)), shares.index, shares.columns).to_csv(
        folder / "sixty.csv"
    )
    pd.DataFrame(many[:1_000_000], columns=frame.columns).rename("c{}".format).to_csv(folder / "million.csv")
    for size in (300_000, 3_000_000):
        sparse.save_npz(folder / f"{size}.npz", sparse.csr_array(many[:size].astype(np.int16)), compressed=False)


def read(folder):
    return lambda: dice.read_counts(folder / "million.csv").shape


def read_pandas(folder):
    return lambda: pd.read_csv(folder / "million.csv", index_col=0).shape


def twins(folder):
    counts = dice.example("twins")
    return lambda: [
        round(dice.fit(dice.DirichletMixture(size), counts, "evidence").log_evidence, 1) for size in range(1, 8)
    ]


def bigrams(folder):
    from scipy import sparse

    text = gzip.decompress(data("text/pride_and_prejudice.txt.gz").read_bytes()).decode().lower()
    words = np.unique(re.findall(r"[a-z]+(?:'[a-z]+)?", text), return_inverse=True)[1]
    counts = sparse.coo_array((np.ones(len(words) - 1), (words[:-1], words[1:])), (words.max() + 1,) * 2)
    return lambda: round(dice.fit(dice.Dirichlet(), counts, "evidence").log_evidence, 2)


def _many(size, folder):
    from scipy import sparse

    counts = dice.Counts(sparse.load_npz(folder / f"{size}.npz"))
    return lambda: round(dice.fit(dice.DirichletMixture(20, learn_priors=False), counts).log_evidence / size, 4)


def columns_300k(folder):
    return _many(300_000, folder)


def columns_3m(folder):
    return _many(3_000_000, folder)


def _prior_and_columns():
    return dice.load(data("protein/priors/dist20.mixdchlet")), dice.read_counts(data("protein/train.csv.gz")).to_frame()


def score(folder):
    prior, frame = _prior_and_columns()
    return lambda: round(prior.score(frame).mean(), 4)


def predict(folder):
    prior, frame = _prior_and_columns()
    return lambda: round(prior.predict(frame)["W"].mean(), 6)


def _stock_rows(predicting):
    import jax
    import numpyro.distributions as dist

    jax.config.update("jax_enable_x64", True)
    prior, frame = _prior_and_columns()
    u, weight = prior.params["concentration"].values, prior.params["weight"].values

    @jax.jit
    def run(counts):
        joint = dist.DirichletMultinomial(u, counts.sum(1)[:, None]).log_prob(counts[:, None]) + np.log(weight)
        shares = jax.nn.softmax(joint) / (counts.sum(1)[:, None] + u.sum(1))
        return shares @ u + counts * shares.sum(1)[:, None] if predicting else jax.nn.logsumexp(joint, 1)

    return lambda: round(
        float(np.asarray(run(frame.to_numpy()))[..., -2 if predicting else slice(None)].mean()), 6 if predicting else 4
    )


def score_stock(folder):
    return _stock_rows(False)


def predict_stock(folder):
    return _stock_rows(True)


def marginal(folder):
    from numpyro.distributions import LogNormal

    model, counts = dice.DirichletMixture(2, LogNormal(-3, 2)), dice.example("twins")
    return lambda: round(dice.marginal_likelihood(dice.fit(model, counts)).log_value, 2)


def _posterior(method):
    from numpyro.distributions import LogNormal

    model, counts = dice.Dirichlet(LogNormal(-1, 2)), dice.example("pfam")
    return lambda: round(float(dice.posterior(model, counts, method).posterior["alpha"].mean()), 2)


def nuts(folder):
    return _posterior("nuts")


def svi(folder):
    return _posterior("svi")


def _stock_posterior(method):
    import jax
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, autoguide

    numpyro.enable_x64()
    counts, key = dice.example("pfam").to_frame().to_numpy(), jax.random.key(0)

    def model():
        u = numpyro.sample("u", dist.LogNormal(-1, 2).expand([20]).to_event())
        numpyro.sample("counts", dist.DirichletMultinomial(u, counts.sum(1)), obs=counts)

    def run():
        if method == "nuts":
            mcmc = MCMC(
                NUTS(model),
                num_warmup=500,
                num_samples=1000,
                num_chains=4,
                chain_method="sequential",
                progress_bar=False,
            )
            mcmc.run(key)
            return mcmc.get_samples()
        guide = autoguide.AutoMultivariateNormal(model)
        params = SVI(model, guide, numpyro.optim.Adam(0.01), Trace_ELBO()).run(key, 3000, progress_bar=False).params
        return guide.sample_posterior(key, params, sample_shape=(4000,))

    return lambda: round(float(run()["u"].sum(1).mean()), 2)


def nuts_stock(folder):
    return _stock_posterior("nuts")


def svi_stock(folder):
    return _stock_posterior("svi")


def rates(folder):
    table = dice.datasets.kidney_cancer(data("rates/KidneyCancerClean.csv"))
    return lambda: round(dice.rates(table["deaths"], table["person_years"]).log_evidence, 3)


def rates_scipy(folder):
    from scipy import optimize, stats

    table = dice.datasets.kidney_cancer(data("rates/KidneyCancerClean.csv"))

    def loss(log_u):
        return -stats.betabinom.logpmf(table["deaths"], table["person_years"], *np.exp(log_u)).sum()

    return lambda: round(-optimize.minimize(loss, [0, 8], method="Nelder-Mead").fun, 3)


def one_change(folder):
    throws = (np.random.default_rng(0).random(10**7) < np.repeat([0.5, 0.51], 5 * 10**6)).astype(int)
    return lambda: int(dice.change_points(throws).positions().idxmax())


def phage(folder):
    genome = dice.datasets.phage_lambda()

    def run():
        result = dice.change_points(genome, 30)
        return result.n_changes, round(result.positions().sum(), 2)

    return run


def phage_ruptures(folder):
    import ruptures

    signal = np.eye(4)[dice.datasets.phage_lambda().codes]
    return lambda: ruptures.KernelCPD().fit(signal).predict(n_bkps=8)[:-1]
