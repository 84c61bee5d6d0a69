"""Hierarchical Bayesian models of counts, compared by their marginal likelihoods.

Names are imported when first used, so that the command line starts without loading JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import teaching
    from .data import Counts, InputError, example, read_counts
    from .inference.comparing.compare import compare
    from .inference.comparing.groups import GroupComparison
    from .inference.comparing.result import Comparison
    from .inference.fitting.fit import fit, from_params
    from .inference.fitting.result import Fit
    from .inference.fitting.storage import load
    from .inference.integrating.marginal import marginal_likelihood
    from .inference.integrating.result import MarginalLikelihood
    from .inference.runtime import progress
    from .inference.sampling.posterior import from_posterior, posterior
    from .models import (
        ConcentrationPrior,
        Custom,
        DensityNetwork,
        DiagonalImportance,
        Dirichlet,
        DirichletMixture,
        Mixture,
        Model,
        Multinomial,
        PriorSamples,
    )

_HOMES = {
    ".data": "Counts InputError example read_counts",
    ".inference.comparing.compare": "compare",
    ".inference.comparing.groups": "GroupComparison",
    ".inference.comparing.result": "Comparison",
    ".inference.fitting.fit": "fit from_params",
    ".inference.fitting.result": "Fit",
    ".inference.fitting.storage": "load",
    ".inference.integrating.marginal": "marginal_likelihood",
    ".inference.integrating.result": "MarginalLikelihood",
    ".inference.runtime": "progress",
    ".inference.sampling.posterior": "from_posterior posterior",
    ".models": "ConcentrationPrior Custom DensityNetwork DiagonalImportance Dirichlet DirichletMixture "
    "Mixture Model Multinomial PriorSamples",
}

__all__ = [
    "Comparison",
    "ConcentrationPrior",
    "Counts",
    "Custom",
    "DensityNetwork",
    "DiagonalImportance",
    "Dirichlet",
    "DirichletMixture",
    "Fit",
    "GroupComparison",
    "InputError",
    "MarginalLikelihood",
    "Mixture",
    "Model",
    "Multinomial",
    "PriorSamples",
    "compare",
    "example",
    "fit",
    "from_params",
    "from_posterior",
    "load",
    "marginal_likelihood",
    "posterior",
    "progress",
    "read_counts",
    "teaching",
]


def __getattr__(name: str) -> Any:
    if name == "teaching":
        return import_module(".teaching", __name__)
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(home, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
