"""False alarms, and planted changes beside ruptures. Usage: python benchmarks/changes.py alarms | planted"""

import sys
import time
from collections import Counter

import numpy as np

import dicefactory as dice

#: A planted change is found if one is reported within this many steps.
MARGIN = 5


def negative_binomial(rng, mean, spread):
    return rng.poisson(mean * rng.gamma(spread**-2, spread**2, len(mean)))


def log_normal(rng, mean, spread):
    return rng.poisson(mean * rng.lognormal(0, spread, len(mean)))


def zero_inflated(rng, mean, spread):
    return negative_binomial(rng, mean, spread) * (rng.random(len(mean)) > 0.15)


def student(rng, mean, spread):
    return mean * (1 + spread * rng.standard_t(5, len(mean)))


def skewed(rng, mean, spread):
    return mean * rng.lognormal(0, spread, len(mean))


def alarms():
    """200 series from each family, of 30 to 300 steps, with means from 3 to 10,000. Only the first family is ours."""
    for family in (negative_binomial, log_normal, zero_inflated, student, skewed):
        rng, claims = np.random.default_rng(0), Counter()
        calls = {"default": {}} | ({} if family in (student, skewed) else {"Poisson": {"model": "poisson"}})
        calls |= {"up to 5 changes": {"max_changes": 5}} if family is log_normal else {}
        for _ in range(200):
            mean = np.full(rng.integers(30, 300), np.exp(rng.uniform(np.log(3), np.log(10_000))))
            series = family(rng, mean, rng.uniform(0.1, 1))
            for name, options in calls.items():
                result = dice.change_points(series, **options)
                claims[name] += (claimed := bool(result.probabilities[0] < 0.05))
                claims["with a caution"] += claimed and result.model == "normal" and "Caution" in repr(result)
        print(f"{family.__name__}: claims in 200: {dict(claims)}", flush=True)


#: Each maps levels, in units of the noise, to a series.
MEASUREMENTS = {
    "normal": lambda rng, level: 50 + 3 * rng.normal(level),
    "Student, 5 df": lambda rng, level: level + rng.standard_t(5, len(level)) * 0.6**0.5,
}
FAMILIES = MEASUREMENTS | {
    "Poisson": lambda rng, level: rng.poisson((10 + level / 2) ** 2),
    "negative binomial": lambda rng, level: negative_binomial(rng, 200 * np.exp(0.3 * level), 0.3),
    "Poisson log-normal": lambda rng, level: log_normal(rng, 200 * np.exp(0.5 * level), 0.5),
}


def planted_levels(rng, length=200):
    """One to five changes, at least 15 steps apart, of one to three times the noise."""
    n_changes = rng.integers(1, 6)
    gaps = 15 + rng.multinomial(length - 15 * (n_changes + 1), rng.dirichlet(np.ones(n_changes + 1)))
    jumps = rng.uniform(1, 3, n_changes) * rng.choice([-1, 1], n_changes)
    return np.cumsum(gaps)[:-1], np.repeat(np.r_[0, np.cumsum(jumps)], gaps)


def ours(series):
    result = dice.change_points(series, 10)
    return result.to_frame()["position"].to_numpy() - 1 if result.n_changes else []


def pelt(series):
    """Squared error, with BIC's log N for each change's position and level. The noise comes from neighbours' gaps.

    With a penalty, `KernelCPD` is ruptures' PELT in C.
    """
    import ruptures

    noise = np.median(np.abs(np.diff(series))) / 0.9539
    return ruptures.KernelCPD().fit(series / noise).predict(pen=2 * np.log(len(series)))[:-1]


def tally(truth, found):
    """Twice the matches, and the number of changes on both sides. Each reported change matches at most one."""
    return 2 * sum(np.any(np.abs(np.subtract(found, change)) <= MARGIN) for change in truth), len(truth) + len(found)


def planted(seed=0):
    """PELT also gets counts on the scale that makes their noise constant, which we are not told."""
    for name, family in FAMILIES.items():
        methods, n_series = {"ours": ours, "PELT": pelt}, 60 if (counts := name not in MEASUREMENTS) else 500
        if counts:
            methods["PELT, transformed"] = lambda series, name=name: pelt(
                np.sqrt(series) if name == "Poisson" else np.log1p(series)
            )
        rng, tallies, seconds = np.random.default_rng(seed), [], np.zeros(len(methods))
        for _ in range(n_series):
            truth, levels = planted_levels(rng)
            series = family(rng, levels)
            tallies.append([])
            for k, method in enumerate(methods.values()):
                start = time.process_time()
                tallies[-1].append(tally(truth, method(series)))
                seconds[k] += (time.process_time() - start) / n_series
        resampled = np.array(tallies)[rng.integers(n_series, size=(1000, n_series))].sum(1)
        scores = resampled[..., 0] / resampled[..., 1]
        for method, (hits, total), own, cost in zip(methods, np.sum(tallies, 0), scores.T, seconds, strict=True):
            error = np.std(own - scores[:, 0])
            print(f"{name}, {method}: F1 {hits / total:.3f} (± {error:.3f} on the gap); {cost:.3f} CPU s", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        {"alarms": alarms, "planted": planted}[name]()
