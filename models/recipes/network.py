"""A few continuous factors: MacKay's density network."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from ...data import Counts, InputError
from ...data.errors import require_at_most, require_integer
from ...data.limits import MAX_LATENTS
from ..base import Design
from ..kernels.latents.rules import PriorSamples
from ..parts.factory import Factory, Parts
from ..parts.intercepts import ConcentrationPrior, on_bias, require_scale
from ..parts.scatter import DirichletScatter, NormalScatter, NoScatter, ScaledScatter, Scatter
from ..parts.structure import Factors
from ..parts.summaries import NetworkSummary
from ..specs import COMMAND_NAMES, register

#: The latents on offer to a network that learns how many it needs.
GENEROUS = 12
#: A hidden layer can fold a row's posterior into several modes, which only a grid is sure to find.
_MOST_CURVED_LATENTS = 3
_SCATTERS: dict[Any, tuple[Scatter, str]] = {
    False: (NoScatter(), "density networks"),
    True: (DirichletScatter(), "scatter networks"),
    "scaled": (ScaledScatter(), "scaled networks"),
    "normal": (NormalScatter(), "logistic-normal networks"),
}


@register("network")
@dataclass(frozen=True, eq=False)
class DensityNetwork(Factory):
    """Each row has latents x ~ N(0, I), and q = softmax(b + Wx): MacKay's equation 19.

    The program integrates each row's x out, by importance sampling around the row's mode.

    Sites: ``bias`` (category), ``loadings`` (W: category, latent), the scatter's own, and ``counts``; deterministic:
    ``singular_values`` (latent) of the centred W.

    Parameters
    ----------
    n_latents : int, optional
        By default the network has up to twelve, and learns how many it needs. Its results then hold ``n_latents`` and
        each latent's ``variance_share``.
    bias_scale, weight_scale : float, optional
        The standard deviations of fixed normal priors on b and W. By default the priors' scales are learnt. If one
        is given, the other defaults to 2 or 1.
    scatter : {False, True, "scaled", "normal"}
        How q lies around the surface. True draws q ~ Dirichlet(exp(b + Wx)), and `bias_scale` may then be a
        `ConcentrationPrior`. "scaled" and "normal" are as in `ScaledDirichlet` and `LogisticNormal`. Under "scaled" a
        category's shape is exp(c + ρWx), with the site ``shape_exponent`` for ρ.
    n_hidden : int
        Bend the surface by a layer of this many units: the logits are b + W tanh(c + Vx), with the further
        sites ``hidden_bias`` (c) and ``hidden_weights`` (V), both N(0, 1). It takes one to three latents.
    latent_df : float, optional
        Draw x from Student's multivariate t with this many degrees of freedom, two or more, to allow for outliers.
    estimator : PriorSamples or DiagonalImportance, optional
        One of the paper's estimators, in place of the accurate integral.

    Examples
    --------
    >>> import dicefactory as dice
    >>> fit = dice.fit(DensityNetwork(3), dice.example("toy2"), objective="evidence")
    >>> int(fit.params["effective_dimension"])
    2
    """

    n_latents: int | None = None
    bias_scale: float | ConcentrationPrior | None = None
    weight_scale: float | None = None
    scatter: bool | str = False
    n_hidden: int = field(default=0, kw_only=True)
    latent_df: float | None = field(default=None, kw_only=True)
    estimator: PriorSamples | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.n_latents is not None:
            require_integer("The number of latents", self.n_latents, 0)
            require_at_most("latents", self.n_latents, MAX_LATENTS)
            object.__setattr__(self, "n_latents", int(self.n_latents))
        if self.scatter not in list(_SCATTERS):
            raise InputError(f"scatter must be False, True, 'scaled' or 'normal', not {self.scatter!r:.40}.")
        require_scale("weight_scale", self.weight_scale)
        if not isinstance(self.estimator, PriorSamples | None):
            raise InputError("estimator must be PriorSamples(n) or DiagonalImportance(n).")
        require_integer("n_hidden", self.n_hidden, 0)
        require_at_most("hidden units", self.n_hidden, MAX_LATENTS)
        object.__setattr__(self, "n_hidden", int(self.n_hidden))
        if self.n_hidden and not 0 < (self.n_latents or 0) <= _MOST_CURVED_LATENTS:
            raise InputError(f"A hidden layer takes 1 to {_MOST_CURVED_LATENTS} latents, not {self.n_latents}.")
        require_scale("latent_df", self.latent_df)
        if self.latent_df is not None and (self.latent_df < 2 or self.n_latents == 0 or self.estimator):
            raise InputError("latent_df must be 2 or more, and needs a latent and the default estimator.")
        super().__post_init__()
        if self.n_latents is None and not self.learn_priors:
            raise InputError("Only a network with learnt priors can learn its size; give the number of latents.")
        if (self.n_hidden or self.estimator) and self.program.scatter.integrand.has_t:
            raise InputError(
                "A hidden layer or an estimator needs scatter to be False or True, with no zero inflation."
            )

    def parts(self) -> Parts:
        given: Any = self.bias_scale
        intercept = given if self.scatter == 1 and isinstance(given, ConcentrationPrior) else on_bias(given)
        factors = Factors(self.n_hidden, self.latent_df, self.estimator)
        return Parts(_SCATTERS[self.scatter][0], factors, intercept, self.weight_scale)

    @property
    def _has_latents(self) -> bool:
        return self.n_latents != 0

    @property
    def name(self) -> str:
        options = {name: getattr(self, name) for name in ("scatter", "n_hidden", "latent_df", "zero_inflated")}
        words = [
            f"{name}={value!r}" if isinstance(value, str) else f"{name}={value}"
            for name, value in options.items()
            if value
        ]
        return f"DensityNetwork({', '.join([str(self.n_latents)] * (self.n_latents is not None) + words)})"

    @cached_property
    def summary(self) -> NetworkSummary:
        plural = "zero-inflated " * self.zero_inflated + _SCATTERS[self.scatter][1]
        return NetworkSummary(self.program, plural, self.n_hidden, self.n_latents)

    def design(self, counts: Counts) -> Design:
        size = min(GENEROUS, counts.shape[1]) if self.n_latents is None else self.n_latents
        return super().design(counts)._replace(latents=np.ones(size, bool))

    def with_priors(self, *, width: float = 1.0, fixed: bool = False) -> Self:
        if fixed and self.n_latents is None:
            raise InputError(
                "This ignores the priors, so it cannot learn a network's size; give the number of latents."
            )
        return super().with_priors(width=width, fixed=fixed)


COMMAND_NAMES["scatter"] = partial(DensityNetwork, scatter=True)
