"""The quadrature that integrates out the negative binomial's dispersion φ.

It is the trapezoid rule in v, where √φ = unit × sinh v. The integrand is smooth and even in v, so the rule converges
exponentially. Counts that look Poisson have a peak at v = 0, and from N steps no peak is narrower than 1 / 2√N.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import logsumexp

from ...data import Throws
from ...models.segments import NegativeBinomial
from ..runtime import in_parallel, report

#: About how many nodes are tried.
USUAL_NODES = 64
#: Nodes are kept within this many nats of the top, for any number of changes.
_DEPTH = 14.0
#: Halving the spacing takes the error to about its fourth power, so a change this small leaves none that matters.
_TOLERANCE = 1e-3
_FIRST_CELLS = 8


def dispersion_nodes(
    segment: NegativeBinomial, throws: Throws, cuts_given: Callable[[float], Any]
) -> tuple[np.ndarray, np.ndarray, list[Any]]:
    """The dispersions, their log weights with the prior's, and their cuts.

    Each number of changes has its own peak, since too few leave the rest to the dispersion. The spacing is halved
    around all of them.
    """
    seen = throws.exposures > 0
    largest = np.max(throws.values[seen] / throws.exposures[seen]) * segment.average_exposure
    unit = min(segment.dispersion_scale, (1 + largest) ** -0.5)
    end = np.arcsinh(1e4 * max(segment.dispersion_scale, 1) / unit)
    fractions, spacing, previous = np.linspace(0, 1, _FIRST_CELLS + 1), 1 / _FIRST_CELLS, np.inf
    cuts: dict[float, Any] = {}
    while True:
        report("Integrating over the dispersion")
        v = np.maximum(end * fractions, 1e-5)  # the formulas cannot reach the Poisson itself
        dispersions = (unit * np.sinh(v)) ** 2
        log_weights = segment.given(dispersions).log_dispersion_prior() + np.log(unit * np.cosh(v) * end * spacing)
        log_weights -= np.log(2) * (fractions == 0)
        cuts = {key: cuts.get(key) or cuts_given(own) for key, own in zip(fractions, dispersions, strict=True)}
        values = np.array(in_parallel(lambda own: own.log_totals, cuts.values())) + log_weights[:, None]
        totals, kept = logsumexp(values, 0), np.any(values > values.max(0) - _DEPTH, 1)
        if np.abs(totals - previous).max() < _TOLERANCE or end * spacing < 0.7 / np.sqrt(len(throws) + 10):
            return dispersions[kept], log_weights[kept], [cuts[key] for key in fractions[kept]]
        spacing, previous = spacing / 2, totals
        fractions = np.unique(np.clip(fractions[kept, None] + [-spacing, 0, spacing], 0, 1))
