"""Held-out gains over one Dirichlet, averaged over the posterior, and the time that the posterior takes.

Usage: DICEFACTORY_DATA=FOLDER python benchmarks/heldout.py twins | bci [MODEL ...]

MODEL is as for the command's -m, or is compare for the default comparison. It defaults to network,scatter=scaled. On
Twins the rows of a quarter of the people are held out, over the genera seen in ten samples; on BCI, every fourth plot.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np

import dicefactory as dice
from dicefactory.cli.tables import parse_model


def people(counts):
    return counts.rows.str.extract(r"TS(\d+)", expand=False).astype(int).to_numpy()


def split(name):
    if name == "twins":
        counts = dice.example("twins").without_rare(min_rows=10)
        held = (people(counts) - 1) // 12 % 4 == 0
    else:
        counts = dice.read_counts(Path(os.environ["DICEFACTORY_DATA"]) / "tables/bci.csv")
        held = np.arange(len(counts)) % 4 == 0
    return counts[~held], counts[held]


if __name__ == "__main__":
    train, test = split(sys.argv[1])
    baseline = dice.fit(dice.Dirichlet(learn_priors=False), train).score(test)
    for name in sys.argv[2:] or ["network,scatter=scaled"]:
        start = time.perf_counter()
        if name == "compare":
            checks = (prior := dice.compare(train)).verdict
        else:
            tree = dice.posterior(model := parse_model(name), train)
            prior = dice.from_posterior(model, tree, 64)
            checks = f"R-hat {tree.attrs['r_hat']:.3f}, {tree.attrs['divergences']} divergences"
        seconds, gains = time.perf_counter() - start, prior.score(test) - baseline
        print(f"{name}: {gains.mean():+.2f} ± {gains.sem():.2f} a row; {seconds:.0f} s. {checks}", flush=True)
