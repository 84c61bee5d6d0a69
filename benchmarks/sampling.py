"""Effective samples a second, beside the same model in NumPyro's stock distributions.

Usage: DICEFACTORY_DATA=FOLDER python benchmarks/sampling.py

Nine components on 10,000 protein columns, one chain each. Our time covers everything: the search, the
curvature, compiling, warm-up and building the DataTree. The stock sampler is handed our optimum for free.
"""

import os
import time
import warnings
from pathlib import Path

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, init_to_value

import dicefactory as dice

SIZE, PRIOR = 9, dist.LogNormal(-1.0, 2.0)


def stock(counts):
    weight = numpyro.sample("weight", dist.Dirichlet(jnp.ones(SIZE)))
    u = numpyro.sample("concentration", PRIOR.expand([SIZE, counts.shape[1]]).to_event())
    rows = dist.DirichletMultinomial(u, counts.sum(1)[:, None]).log_prob(counts[:, None])
    numpyro.factor("counts", jax.nn.logsumexp(rows + jnp.log(weight), axis=1))


def rate(name, posterior, seconds):
    sizes = np.concatenate([np.ravel(az.ess(posterior[site])) for site in ("weight", "concentration")])
    print(f"{name}: {seconds:.0f} s; effective samples, least {sizes.min():.0f} and median {np.median(sizes):.0f}")
    return np.array([sizes.min(), np.median(sizes)]) / seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # one short chain does not reach an R-hat of 1.01
    table = dice.read_counts(Path(os.environ["DICEFACTORY_DATA"]) / "protein/train.csv.gz")
    counts = table[np.random.default_rng(0).choice(len(table), 10_000, replace=False)]
    model, length = dice.DirichletMixture(SIZE, PRIOR), {"warmup": 150, "draws": 150}

    start = time.perf_counter()
    tree = dice.posterior(model, counts, chains=1, **length)
    ours = rate("dicefactory", tree.posterior, time.perf_counter() - start)

    optimum = {name: values.values for name, values in dice.fit(model, counts).params.items()}
    numpyro.enable_x64()
    start = time.perf_counter()
    kernel = NUTS(stock, init_strategy=init_to_value(values=optimum))
    mcmc = MCMC(kernel, num_warmup=length["warmup"], num_samples=length["draws"], progress_bar=False)
    mcmc.run(jax.random.key(0), counts.to_frame().to_numpy())
    posterior = az.from_dict({"posterior": jax.device_get(mcmc.get_samples(group_by_chain=True))}).posterior
    theirs = rate("stock NumPyro", posterior, time.perf_counter() - start)
    print("Ratio of effective samples a second: least {:.0f}, median {:.0f}".format(*ours / theirs))
