"""Marginal likelihood beside prediction, on real tables. Usage: DICEFACTORY_DATA=FOLDER tables.py NAME ...

NAME is held_out, for the Twins split by person, or a file in the folder's tables/. A file gets the default comparison;
then each family's best and the winner's neighbours are cross-validated. NAME may also be averaged, which asks whether
BCI's networks predict better when their parameters are averaged over, as the marginal likelihood has them.
"""

import os
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

import dicefactory as dice
from dicefactory.inference.comparing.checks import assign_folds, held_out, summed
from dicefactory.inference.fitting.rows import Average, Member
from dicefactory.inference.integrating.marginal import Integrator
from dicefactory.inference.variational import typical_gaussian


def people(counts):
    return counts.rows.str.extract(r"TS(\d+)", expand=False).astype(int).to_numpy()


def twins_split():
    counts = dice.example("twins").without_rare(min_rows=10)
    held = (people(counts) - 1) // 12 % 4 == 0
    result = dice.compare(counts[~held])
    scores = {name: fit.score(counts[held]) for name, fit in result.fits.items() if "scatter" in name or "Dir" in name}
    print(result.verdict)
    for name, own in (scores | {"averaged": result.score(counts[held])}).items():
        print(f"  {name}: {(own - scores['Dirichlet']).mean():+.2f} ± {(own - scores['Dirichlet']).sem():.2f} a sample")


def ranking(name):
    counts, start = dice.read_counts(Path(os.environ["DICEFACTORY_DATA"]) / "tables" / name), time.perf_counter()
    result = dice.compare(counts)
    print(f"{name}: {time.perf_counter() - start:.0f} s\n{result}", flush=True)
    if counts.shape[1] > 1000:
        return
    families = {fit.model.family: own for own, fit in reversed(result.fits.items())}
    models = {own: fit.model for k, (own, fit) in enumerate(result.fits.items()) if k < 3 or own in families.values()}
    groups = people(counts) if name.startswith("twins") else None
    fold = assign_folds(counts, dice.Multinomial(), 5, groups, 0)
    table = summed(held_out(counts, models, fold, 0, 0.5), "held_out", groups)
    print(table.join(result.to_frame()["log_marginal_likelihood"]).round(1).to_string(), flush=True)


def averaged():
    counts = dice.read_counts(Path(os.environ["DICEFACTORY_DATA"]) / "tables/bci.csv")
    fold = assign_folds(counts, dice.Multinomial(), 5, None, 0)
    for model in (dice.DensityNetwork(size, scatter=True, learn_priors=False) for size in (3, 5)):
        totals = np.zeros(2)
        for train, test in ((counts[fold != k], counts[fold == k]) for k in range(5)):
            peak = Integrator(train, 0).peaks(model)[0]
            gaussian = typical_gaussian(peak)
            draws = gaussian.place(np.random.default_rng(0).normal(size=(64, gaussian.size)))
            for k, points in enumerate(([peak.gaussian.mean], draws)):
                members = [Member(model, peak.density.layout.unflatten(point), 1.0) for point in points]
                totals[k] += Average(members, counts.categories).score(test).sum()
        print(f"{model.name}: {totals[0]:.0f} at the MAP, {totals[1]:.0f} over 64 variational draws", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        {"held_out": twins_split, "averaged": averaged}.get(name, partial(ranking, name))()
