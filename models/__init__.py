"""The models, each a NumPyro program, and the parts from which new ones are made."""

from .base import Model, Params
from .custom import Custom
from .factors import FactorModel
from .gambler import ChangeOfDie, KnownDie, UnknownDie
from .kernels.latents.rules import DiagonalImportance, PriorSamples
from .parts.factory import Factory, Parts
from .parts.intercepts import ConcentrationPrior
from .parts.priors import Sites
from .parts.scatter import Scatter
from .rates import BetaBinomial
from .recipes.dirichlet import Dirichlet
from .recipes.entropic import Entropic
from .recipes.mixture import DirichletMixture, Mixture
from .recipes.multinomial import Multinomial
from .recipes.network import DensityNetwork
from .recipes.normal import LogisticNormal
from .recipes.scaled import ScaledDirichlet
from .specs import register

__all__ = [
    "BetaBinomial",
    "ChangeOfDie",
    "ConcentrationPrior",
    "Custom",
    "DensityNetwork",
    "DiagonalImportance",
    "Dirichlet",
    "DirichletMixture",
    "Entropic",
    "FactorModel",
    "Factory",
    "KnownDie",
    "LogisticNormal",
    "Mixture",
    "Model",
    "Multinomial",
    "Params",
    "Parts",
    "PriorSamples",
    "ScaledDirichlet",
    "Scatter",
    "Sites",
    "UnknownDie",
    "register",
]
