"""The models, each a NumPyro program that also tells inference what it needs to know."""

from .base import Model, Params
from .custom import Custom
from .dirichlet import Dirichlet
from .kernels.rules import DiagonalImportance, PriorSamples
from .mixture import DirichletMixture, Mixture
from .multinomial import Multinomial
from .network import DensityNetwork
from .priors import ConcentrationPrior

__all__ = [
    "ConcentrationPrior",
    "Custom",
    "DensityNetwork",
    "DiagonalImportance",
    "Dirichlet",
    "DirichletMixture",
    "Mixture",
    "Model",
    "Multinomial",
    "Params",
    "PriorSamples",
]
