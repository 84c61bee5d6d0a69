"""Priors for protein columns. Usage: DICEFACTORY_DATA=FOLDER python benchmarks/proteins.py sizes | test | sequences

sizes      scores candidates on homology groups held out of the training table; it never reads the test table
test       fits the winner to the whole training table, times that, saves it, and scores the test table
sequences  finds how many sequences each prior needs to predict the rest of a test family equally well

The networks have fixed priors, unless --learn comes last.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import dicefactory as dice

FOLDER = Path(os.environ["DICEFACTORY_DATA"]) / "protein"
SAVED = Path(tempfile.gettempdir()) / "protein_networks.nc"
LEARN = "--learn" in sys.argv


def networks(n_latents, n_components, scatter=True):
    return dice.Mixture(dice.DensityNetwork(n_latents, scatter=scatter, learn_priors=LEARN), n_components)


# Shapes of about equal cost.
CANDIDATES = [networks(6, 24), networks(10, 12), networks(14, 7), networks(12, 10, False), networks(19, 10, False)]
CHOSEN = CANDIDATES[-1]  # the winner of `sizes`


def sizes(train):
    group = pd.read_csv(FOLDER / "families.csv", index_col=0)["homology_group"][train.rows.str.split(":").str[0]]
    held = np.random.default_rng(0).permutation(group.max() + 1)[group] % 5 == 0
    for model in CANDIDATES:
        fit = dice.fit(model, train[~held], effort=0.5)
        print(f"{model.name}: {fit.score(train[held]).mean():.4f} a held-out column", flush=True)


def test(train):
    start = time.perf_counter()
    fit = dice.fit(CHOSEN, train)
    print(f"{CHOSEN.name}: {time.perf_counter() - start:.0f} s; converged: {fit.converged}", flush=True)
    fit.save(SAVED)
    scores = fit.score(dice.read_counts(FOLDER / "test.csv.gz"))
    print(
        f"train {fit.log_evidence / len(train):.4f}; "
        f"test {scores.mean():.4f} ± {scores.attrs['error'] / len(scores):.4f}"
    )


def sequences(train):
    """Each deep column's residues are shuffled; the first n are shown, and all after the 40th are predicted."""
    table, rng, shown = (
        dice.read_counts(FOLDER / "test.csv.gz"),
        np.random.default_rng(0),
        (1, 2, 3, 5, 7, 10, 14, 20, 40),
    )
    deep = table[rng.permutation(np.flatnonzero(table.totals >= 50))[:1000]].to_frame().to_numpy()
    residues = [rng.permutation(np.repeat(np.arange(20), column)) for column in deep]
    rest = np.array([np.bincount(own[40:], minlength=20) / len(own[40:]) for own in residues])
    seen = np.array([np.bincount(own[:n], minlength=20) for n in shown for own in residues])
    priors = {
        "add one": dice.from_params(dice.Dirichlet(), {"concentration": np.ones(20)}),
        "Dirichlet": dice.fit(dice.Dirichlet(learn_priors=False), train),
        "Blocks9": dice.load(FOLDER / "priors/blocks9.mixdchlet"),
        "9 Dirichlets": dice.fit(dice.DirichletMixture(9, learn_priors=False), train),
        "32 Dirichlets": dice.fit(dice.DirichletMixture(32, learn_priors=False), train),
        "networks": dice.load(SAVED),
    }
    logs = {name: np.log(prior.predict(seen).to_numpy()).reshape(len(shown), -1, 20) for name, prior in priors.items()}
    curves = pd.DataFrame({name: np.sum(own * rest, 2).mean(1) for name, own in logs.items()}, shown)
    print(
        f"Nats a residue in {len(deep)} columns, by sequences shown\n{curves.round(3)}\nSequences to match the networks"
    )
    targets = curves["networks"][[2, 5, 10]]
    needed = {name: np.exp(np.interp(targets, curve, np.log(shown), right=np.inf)) for name, curve in curves.items()}
    print(pd.DataFrame(needed, targets.index).round(1))


if __name__ == "__main__":
    for name in sys.argv[1 : len(sys.argv) - LEARN]:
        {"sizes": sizes, "test": test, "sequences": sequences}[name](dice.read_counts(FOLDER / "train.csv.gz"))
