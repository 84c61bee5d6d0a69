"""Continuous structure: each row has latents x, which move its categories by the linear predictor η = Wx."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpyro import distributions as dist

from ..base import Params
from ..kernels.latents import starts
from ..kernels.latents.rules import PriorSamples
from ..kernels.tables import DistinctRows
from .priors import Sites

#: The hyperparameter that makes one category's loadings larger than another's, as a logarithm.
CATEGORY_SCALE = "log_category_scale"

#: The decay starts near its prior's median, as a logit. From one half, the later latents would have no room to grow.
HYPERPARAMETER_START = {"weight_decay": np.array(1.7)}


@dataclass(frozen=True)
class Factors:
    """The kind of latents. Their number is in the design."""

    n_hidden: int = 0
    latent_df: float | None = None
    estimator: PriorSamples | None = None

    @property
    def follows_modes(self) -> bool:
        """Whether each row has its own nodes, which turn with W. Otherwise all share nodes that cover the prior."""
        return self.estimator is None and not self.n_hidden

    def sites(self, sites: Sites, strength: Any = 1.0) -> None:
        """W_ih ~ N(0, (τ δ^h λ_i)²). The decay δ leaves little room for surplus latents, so their number is learnt.

        A learnt τ is multiplied by `strength`.
        """
        n_latents, inputs = len(sites.mask("latent")), self.n_hidden or "latent"
        scale, words = sites.prior.weight_scale * sites.prior.width, "N(0, (weight_scale × weight_decay^h × λ_i)²)"
        if sites.prior.learnt and n_latents:
            scale = strength * sites.scale("weight_scale", 1.0, 0.0)
            if not self.n_hidden:  # hidden units are interchangeable
                scale = scale * sites.hyperparameter("weight_decay", dist.Beta(4.0, 1.0), 1.0) ** np.arange(n_latents)
            scale = scale * sites.category_scales("category")
        else:
            words = f"N(0, {scale:.3g}²)"
        loadings = sites.parameter("loadings", dist.Normal(0.0, scale), ("category", inputs), words)
        if self.n_hidden:
            sites.parameter("hidden_bias", dist.Normal(), (self.n_hidden,), "N(0, 1)")
            sites.parameter("hidden_weights", dist.Normal(), (self.n_hidden, "latent"), "N(0, 1)")
        else:
            sites.params["loadings"] = loadings * sites.mask("latent")

    def starts(
        self,
        rows: DistinctRows,
        weights: np.ndarray,
        blob: Params,
        log_u: np.ndarray,
        n_latents: int,
        rng: np.random.Generator,
    ) -> Iterator[Params]:
        """Add loadings to a start for one `blob`, from the rows' principal components when smoothed by exp(log_u)."""
        if self.n_hidden:
            found = starts.curved_starts(rows, weights, blob["bias"], log_u, (self.n_hidden, n_latents), rng)
        else:
            found = starts.linear_starts(rows, weights, blob["bias"], log_u, n_latents, rng)
        return (blob | start for start in found)
