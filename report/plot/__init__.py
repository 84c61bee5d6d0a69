"""Pictures of results, in matplotlib. Each function takes the axes to draw on, or makes its own, and returns them."""

from .comparisons import evidence
from .fits import predictive_check, simplex
from .gradients import loadings, ordination
from .lecture import biases, funnel, positions, rate_map, sources
from .mixtures import clusters, components, logos
from .networks import biplot

__all__ = [
    "biases",
    "biplot",
    "clusters",
    "components",
    "evidence",
    "funnel",
    "loadings",
    "logos",
    "ordination",
    "positions",
    "predictive_check",
    "rate_map",
    "simplex",
    "sources",
]
