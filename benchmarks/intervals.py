"""Do 90% intervals hold 90% of the true rates? 200 tables from North Carolina's sizes and fitted prior."""

import numpy as np

import dicefactory as dice

if __name__ == "__main__":
    counties, rng, covered = dice.datasets.north_carolina(), np.random.default_rng(0), []
    fitted = dice.rates(counties["deaths"], counties["births"])
    for _ in range(200):
        truth = rng.beta(fitted.alpha, fitted.beta, len(counties))
        frame = dice.rates(rng.binomial(counties["births"], truth), counties["births"]).to_frame()
        covered.append(np.mean((frame["lower"] < truth) & (truth < frame["upper"])))
    print(f"{np.mean(covered):.1%} ± {np.std(covered) / np.sqrt(200):.1%}")
