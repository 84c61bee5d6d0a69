"""What a series does between two changes, and the sums over all ways to cut it."""

from .base import Segment
from .counts import NegativeBinomial, Poisson
from .die import Die
from .normal import Normal

SEGMENTS: dict[str, type[Segment]] = {kind.name: kind for kind in (Die, Poisson, NegativeBinomial, Normal)}

__all__ = ["SEGMENTS", "Die", "NegativeBinomial", "Normal", "Poisson", "Segment"]
