"""The models, each a NumPyro program that also tells inference what it needs to know."""

from .base import Model, Params
from .custom import Custom
from .dirichlet import Dirichlet
from .factors import FactorModel
from .gambler import ChangeOfDie, KnownDie, UnknownDie
from .kernels.rules import DiagonalImportance, PriorSamples
from .mixture import DirichletMixture, Mixture
from .multinomial import Multinomial
from .network import DensityNetwork
from .priors import ConcentrationPrior
from .rates import BetaBinomial

__all__ = [
    "BetaBinomial",
    "ChangeOfDie",
    "ConcentrationPrior",
    "Custom",
    "DensityNetwork",
    "DiagonalImportance",
    "Dirichlet",
    "DirichletMixture",
    "FactorModel",
    "KnownDie",
    "Mixture",
    "Model",
    "Multinomial",
    "Params",
    "PriorSamples",
    "UnknownDie",
]
