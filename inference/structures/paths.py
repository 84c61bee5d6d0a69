"""Single runs of annealing, in either direction. Each one's log weight estimates a log ratio of integrals."""

import math
from itertools import pairwise

import numpy as np
from scipy.special import expit, logit

from ...models.parts.nested import OFF, SCALES
from ...models.parts.priors import LOGITS
from ..sampling.chain import LENGTH
from .classes import ClassChain

#: A quarter of a Gaussian's period, which gives an independent draw.
_QUARTER_TURN = math.pi / 2


def from_reference(home: ClassChain, n_moves: int, *, forward: bool) -> float:
    """Between the chain's reference and its posterior, so that the ratio is the marginal likelihood."""
    chain, log_weight = home.fork(), 0.0
    # Steps are geometric at both ends, and reach furthest near one, where the slowest directions are let go.
    betas = np.r_[0, expit(1.5 + 2 * logit(np.arange(1, n_moves + 1) / (n_moves + 1))), 1]
    if forward:
        chain.draw_reference()
    for old, chain.beta in pairwise(betas if forward else betas[::-1]):
        log_weight += abs(chain.beta - old) * chain.log_ratio
        if 0 < chain.beta < 1:
            chain.move(min(_QUARTER_TURN / math.sqrt(1 - chain.beta), LENGTH), slide=chain.beta > 0.5)
    # Runs keep the reference's labels for the clusters that have rows of their own, and so miss the other labellings.
    return log_weight + math.log(math.perm(home.n_clusters, int(np.sum(home.membership.max(0) > 0.9))))


def from_nested(simpler: ClassChain, richer: ClassChain, n_moves: int, *, forward: bool) -> float:
    """Along the strength of the one part that the `richer` chain adds, so that the ratio is their Bayes factor.

    That strength multiplies the prior of the part's scale. Until the prior is as narrow as the posterior, the scale
    itself need not change, so its coordinate is moved to make up for the strength.
    """
    chain, log_weight, layout = richer.fork(), 0.0, richer.space.layout
    (part,) = np.flatnonzero(simpler.design.strengths < richer.design.strengths)
    place = layout.where(SCALES[part : part + 1])
    knee = min(math.exp(richer.frame.anchor @ place), 1.0)
    # The rows notice a scale over several powers of ten.
    below, above = knee * np.linspace(0, 1, n_moves) ** 3, np.geomspace(knee, 1, 2 + n_moves // 8)
    steps = np.r_[OFF, below[1:-1], above]

    def set_strength(strength: float) -> None:
        chain.design = chain.design._replace(strengths=np.where(np.arange(3) == part, strength, chain.design.strengths))

    if forward:
        set_strength(OFF)
        chain.design = chain.design._replace(classes=simpler.design.classes)
        if simpler.n_clusters < chain.n_clusters:
            chain.draw_classes(simpler.sites[LOGITS][: chain.n_clusters])
        if simpler.space is chain.space:
            chain.place(simpler.sites)
        for _ in range(n_moves // 4):  # a chain from another program cannot lend its state, so this one must forget
            chain.move()
    for old, new in pairwise(steps if forward else steps[::-1]):
        set_strength(new)
        before = chain.position
        chain.position = chain.evaluate(before.point + place * math.log(max(old, knee) / max(new, knee)))
        log_weight += chain.position.log_joint - before.log_joint
        chain.move(2 * _QUARTER_TURN)
    return float(log_weight if forward else -log_weight)
