"""How soon does a network reach a held-out score, beside stock NumPyro SVI? Usage: networks.py twins | protein

The model is a scatter network with four latents and normal priors. SVI has a point estimate for b and W and a normal
guide for each row's latents, and gets the best of three learning rates. On the Twins split by person, the score to
reach is within 0.1 nats a sample of ours; on the protein tables, within 0.01 a column. SVI is stopped at twelve times
our time. Scoring is not timed.
"""

import os
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from heldout import people
from numpyro.infer import SVI, Trace_ELBO, autoguide

import dicefactory as dice

MODEL, STEPS = dice.DensityNetwork(4, bias_scale=3, scatter=True), 50


def stock(counts):
    bias = numpyro.sample("bias", dist.Normal(0, 3).expand([counts.shape[1]]).to_event())
    loadings = numpyro.sample("loadings", dist.Normal().expand([counts.shape[1], 4]).to_event())
    x = numpyro.sample("x", dist.Normal().expand([len(counts), 4]).to_event())
    numpyro.sample("counts", dist.DirichletMultinomial(jnp.exp(bias + x @ loadings.T), counts.sum(1)), obs=counts)


def race(train, test, goal, rate, patience):
    """Seconds with and without compiling, and the score, when the goal was reached or the patience ran out."""
    start, guide = time.perf_counter(), autoguide.AutoGuideList(stock)
    for kind, sites in ((autoguide.AutoDelta, ["bias", "loadings"]), (autoguide.AutoNormal, ["x"])):
        guide.append(
            kind(
                numpyro.handlers.block(numpyro.handlers.seed(stock, 0), expose=sites),
                init_loc_fn=numpyro.infer.init_to_median,
            )
        )
    svi = SVI(stock, guide, numpyro.optim.Adam(rate), Trace_ELBO(), counts=train)
    state = svi.init(jax.random.key(0))
    advance = (
        jax.jit(lambda state: jax.lax.scan(lambda at, _: svi.update(at), state, length=STEPS)[0]).lower(state).compile()
    )
    setup, running = time.perf_counter() - start, 0.0
    while running < patience:
        start, state = time.perf_counter(), jax.block_until_ready(advance(state))
        running += time.perf_counter() - start
        params = {name: np.asarray(svi.get_params(state)[f"{name}_auto_loc"]) for name in ("bias", "loadings")}
        if (score := dice.from_params(MODEL, params).score(test).mean()) >= goal:
            break
    return setup + running, running, score


def split(name):
    """The rows to fit, the rows to score, and the margin."""
    if name == "protein":
        folder = Path(os.environ["DICEFACTORY_DATA"]) / "protein"
        return dice.read_counts(folder / "train.csv.gz"), dice.read_counts(folder / "test.csv.gz")[::5], 0.01
    counts = dice.example("twins").without_rare(min_rows=10)
    held = (people(counts) - 1) // 12 % 4 == 0
    return counts[~held], counts[held], 0.1


if __name__ == "__main__":
    (train, test, margin), times = split(sys.argv[1]), []
    for _ in range(2):
        start, fit = time.perf_counter(), dice.fit(MODEL, train, effort=0.1)
        times.append(time.perf_counter() - start)
    goal = fit.score(test).mean() - margin
    print(f"dicefactory: {times[0]:.1f} s cold, {times[1]:.2f} s warm; the goal is {goal:.3f}", flush=True)
    numpyro.enable_x64()
    for rate in (0.1, 0.03, 0.01):
        cold, warm, score = race(train.to_frame().to_numpy(), test, goal, rate, 12 * times[1])
        print(f"SVI at {rate}: {cold:.1f} s cold, {warm:.1f} s warm; {score:.3f}, reached: {score >= goal}", flush=True)
