"""Tables on which a rigid scatter or a fixed prior finds the wrong structure. Usage: traps.py"""

import numpy as np
from scipy.special import softmax

import dicefactory as dice


def traps(rng):
    """Each table's description, its true structure, its counts and the effort to spend."""
    base = rng.normal(0, 1, 15)
    centres = softmax(base + rng.normal(0, 1, (2, 15)), 1)
    clusters = rng.multinomial(500, [rng.dirichlet(60 * centres[row % 2]) for row in range(100)])
    yield "5 empty columns", "clusters", np.pad(clusters, [(0, 0), (0, 5)]), 1
    yield "10 singleton columns", "clusters", np.hstack([clusters, np.eye(100, 10, dtype=int)]), 1
    noisy = softmax(base + rng.normal(0, np.linspace(0.2, 1.5, 15), (100, 15)), 1)
    yield "uneven log-normal noise", "blob", rng.multinomial(500, noisy), 1
    dirichlet = rng.multinomial(500, rng.dirichlet(60 * softmax(base), 100))
    yield "a tenth of the cells set to zero", "blob", dirichlet * (rng.random(dirichlet.shape) > 0.1), 1
    plain = softmax(base[:10] + rng.normal(size=(110, 5)) @ rng.normal(0, 0.5, (5, 10)), 1)
    yield "five plain latents, at a low effort", "factors", rng.multinomial(2000, plain), 0.1


if __name__ == "__main__":
    for description, structure, counts, effort in traps(np.random.default_rng(0)):
        result = dice.compare(counts, effort=effort)
        print(f"{description}: {structure} -> {result.structure}, by {result.criterion}", flush=True)
