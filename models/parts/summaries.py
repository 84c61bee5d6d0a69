"""What users read of a blob, a network and a mixture, and how they set one by hand."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logsumexp

from ...data import Counts, InputError
from ..base import Design, Params, Summary
from ..kernels.latents.integrand import log_normal
from ..kernels.latents.rules import grid_rule
from .priors import LOGITS, Sites
from .program import FactoryProgram
from .rows.clusters import intercepts_of, joined, part_of, stack_of

#: A latent counts towards the effective dimension if it carries this share of the logits' variance.
_USED_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class BlobSummary(Summary):
    """The sites as they are, and ``mean``, the softmax of the intercepts."""

    program: FactoryProgram
    plural: str | None = None

    @cached_property
    def _declared(self) -> Sites:
        return self.program.declare(None, mixed=False)

    def family(self) -> str | None:
        return self.plural

    def priors(self, *, mixed: bool = False) -> dict[str, str]:
        return self.program.declare(None, mixed=mixed).words

    def dims(self) -> Mapping[str, tuple[str, ...]]:
        return self._declared.dims | {"mean": ("category",)}

    def describe(self, params: Params, design: Design) -> dict[str, Array]:
        return {"mean": jax.nn.softmax(params["bias"]), **params}

    def encode(self, values: Mapping[str, Any]) -> Params:
        if "bias" not in values:
            values = {**values, "bias": log_given(values, "mean", 1, normalise=True)}
        return {name: given(values, name, len(dims)) for name, dims in self._declared.dims.items()}


@dataclass(frozen=True, eq=False)
class MultinomialSummary(BlobSummary):
    def describe(self, params: Params, design: Design) -> dict[str, Array]:
        return {"mean": jax.nn.softmax(params["bias"])}


@dataclass(frozen=True, eq=False)
class ConcentrationSummary(BlobSummary):
    """The intercepts are log u, and are shown as u = αm."""

    def priors(self, *, mixed: bool = False) -> dict[str, str]:
        words = super().priors(mixed=mixed)
        if self.program.priors.learnt:
            return words
        return {"concentration" if name == self.program.intercept else name: text for name, text in words.items()}

    def dims(self) -> Mapping[str, tuple[str, ...]]:
        return {**super().dims(), "alpha": (), "concentration": ("category",)}

    def describe(self, params: Params, design: Design) -> dict[str, Array]:
        u = jnp.exp(intercepts_of(params))
        others = {name: value for name, value in params.items() if name != self.program.intercept}
        return {"alpha": u.sum(), "mean": jax.nn.softmax(intercepts_of(params)), "concentration": u, **others}

    def encode(self, values: Mapping[str, Any]) -> Params:
        forms = []
        if "concentration" in values or "alpha" not in values:
            forms.append(log_given(values, "concentration", 1))
        if "alpha" in values and ("mean" in values or not forms):
            forms.append(log_given(values, "alpha", 0) + log_given(values, "mean", 1, normalise=True))
        if not np.allclose(np.exp(forms[0]), np.exp(forms[-1])):
            raise InputError("'concentration' is not 'alpha' × 'mean'; give one form or the other.")
        return super().encode({**values, "bias": forms[0], "log_concentration": forms[0]})

    def remarks(self, params: Params, counts: Counts) -> list[str]:
        if logsumexp(intercepts_of(params)) > np.log(100 * max(counts.totals.max(), 1)):
            return ["the rows show no overdispersion, so α has no upper bound and this acts as a multinomial"]
        return []


@dataclass(frozen=True, eq=False)
class NetworkSummary(BlobSummary):
    n_hidden: int = 0
    #: None where the network learns how many latents it needs.
    n_latents: int | None = None

    def priors(self, *, mixed: bool = False) -> dict[str, str]:
        words = super().priors(mixed=mixed)
        if words["bias"].startswith("m = "):
            words["bias"] = f"exp(b) = αm, {words['bias']}"
        return {
            name: text for name, text in words.items() if name == "bias" or self.n_latents != 0 or name != "loadings"
        }

    def dims(self) -> Mapping[str, tuple[str, ...]]:
        inputs = "unit" if self.n_hidden else "latent"
        return self._declared.dims | {
            "loadings": ("category", inputs),
            "hidden_bias": ("unit",),
            "hidden_weights": ("unit", "latent"),
            "centre": ("category",),
            "singular_values": (inputs,),
            "variance_share": (inputs,),
            "effective_dimension": (),
            "n_latents": (),
            "covariance": ("category", "other_category"),
        }

    def describe(self, params: Params, design: Design) -> dict[str, Array]:
        centred = self._centred(params)
        variances = jnp.maximum(jnp.linalg.eigvalsh(centred.T @ centred)[::-1], 0)
        used = variances > jnp.maximum(_USED_SHARE * variances.sum(), 1e-3)
        described = {**params, "singular_values": jnp.sqrt(variances + 1e-30), "effective_dimension": used.sum()}
        if self.n_latents is None:
            described["variance_share"] = variances / (variances.sum() + 1e-30)
        return described

    def describe_draw(self, params: Params, design: Design) -> dict[str, Array]:
        described = self.describe(params, design)
        if self.n_hidden:  # many settings of the units draw the same curve
            return {"centre": self._moments(params)[0], "singular_values": described["singular_values"]}
        return {name: value for name, value in described.items() if name != "effective_dimension"}

    def describe_pairs(self, params: Params) -> dict[str, Array]:
        """The centred WWᵀ, which is the same in every rotation."""
        return {"covariance": self._centred(params) @ self._centred(params).T}

    def describe_support(self, params: Params, information: Callable[[], Params], n_rows: int) -> dict[str, Any]:
        if self.n_latents is not None:
            return {}
        return {"n_latents": count_latents(params["loadings"], information()["bias"], n_rows)}

    def _centred(self, params: Params) -> Array:
        loadings = self._moments(params)[1] if self.n_hidden else params["loadings"]
        return loadings - loadings.mean(0)

    def _moments(self, params: Params) -> tuple[Array, Array]:
        """With a hidden layer, the mean of the logits under a normal x, and a root of their covariance."""
        n_latents = params["hidden_weights"].shape[1]
        rule = grid_rule(n_latents, 64 * 4**n_latents, np.random.default_rng(0))
        weights = jnp.exp(rule.log_weights + log_normal(rule.nodes))
        units = jnp.tanh(params["hidden_bias"][:, None] + params["hidden_weights"] @ rule.nodes)
        centred = units - units @ weights[:, None]
        root = jnp.linalg.cholesky(weights * centred @ centred.T + 1e-7 * jnp.eye(self.n_hidden))
        centre = params["bias"] + params["loadings"] @ units @ weights
        return centre if self.program.scatter.sets_concentration else centre - centre.mean(), params["loadings"] @ root

    def encode(self, values: Mapping[str, Any]) -> Params:
        return {name: given(values, name, len(dims)) for name, dims in self._declared.dims.items()}


@dataclass(frozen=True, eq=False)
class MixtureSummary(Summary):
    component: BlobSummary
    n_components: int
    plural: str

    def family(self) -> str:
        return self.plural

    def priors(self) -> dict[str, str]:
        return {"weight": "Dirichlet(1, …, 1)", **self.component.priors(mixed=True)}

    def dims(self) -> Mapping[str, tuple[str, ...]]:
        return {name: ("component", *dims) for name, dims in {"weight": (), **self.component.dims()}.items()}

    def _with_weights(self, describe: Any, params: Params, design: Design) -> dict[str, Array]:
        return {"weight": jax.nn.softmax(params[LOGITS]), **jax.vmap(describe, (0, None))(stack_of(params), design)}

    def describe(self, params: Params, design: Design) -> dict[str, Array]:
        return self._with_weights(self.component.describe, params, design)

    def describe_draw(self, params: Params, design: Design) -> dict[str, Array]:
        return self._with_weights(self.component.describe_draw, params, design)

    def describe_pairs(self, params: Params) -> dict[str, Array]:
        return jax.vmap(self.component.describe_pairs)(stack_of(params))

    def encode(self, values: Mapping[str, Any]) -> Params:
        arrays = {name: np.asarray(value, dtype=float) for name, value in values.items() if name in self.dims()}
        for name, array in arrays.items():
            if array.shape[:1] != (self.n_components,):
                raise InputError(f"{name!r} must have {self.n_components} components along its first axis.")
        parts = [self.component.encode(part_of(arrays, c)) for c in range(self.n_components)]
        return joined(parts, log_given(arrays, "weight", 1, normalise=True))

    def remarks(self, params: Params, counts: Counts) -> list[str]:
        remarks = [
            f"in component {c}, {remark}"
            for c in range(self.n_components)
            for remark in self.component.remarks(part_of(params, c), counts)
        ]
        if self.n_components > len(counts):
            remarks.insert(0, "there are more components than rows, so some hold no data")
        return remarks


def count_latents(loadings: np.ndarray, information: np.ndarray, n_rows: int) -> np.ndarray:
    """Count the directions of the centred W that correlate the categories more than noise alone would.

    The correlation matrix of pure noise, in N rows of I categories, has its largest eigenvalue at (1 + √(I / N))²,
    the edge of the Marchenko–Pastur law. The strongest direction is tested against that and taken out, and so on.
    Only correlations count, so a latent that merely stands in for one category's scatter does not.
    `information` is the precision that the rows lend each intercept, and the `loadings` may have leading axes.
    """
    rest, known = loadings, information[:, None]
    # A category that the rows hardly hold adds no noise either.
    edge, noise = (1 + np.sqrt(np.minimum(known, 1).sum() / n_rows)) ** 2, n_rows / (known + 1e-12)
    passed = []
    for _ in range(rest.shape[-1]):
        precision = 1 / (noise + np.sum(rest**2, -1, keepdims=True))
        rest = rest - np.sum(precision * rest, -2, keepdims=True) / precision.sum(-2, keepdims=True)
        scaled = rest / np.sqrt(noise + np.sum(rest**2, -1, keepdims=True))
        direction = np.linalg.eigh(scaled.mT @ scaled)[1][..., -1:]
        squares = (scaled @ direction)[..., 0] ** 2
        own = np.sum(squares * np.sum(scaled**2, -1), -1) / (squares.sum(-1) + 1e-300)
        passed.append(1 + squares.sum(-1) - own > edge)
        rest = rest - rest @ direction @ direction.mT
    return np.sum(passed, 0)


def given(values: Mapping[str, Any], name: str, ndim: int, *, lowest: float = -np.inf) -> np.ndarray:
    """A hand-set parameter, checked."""
    if name not in values:
        raise InputError(f"The parameters lack {name!r}; they have {list(values)}.")
    array = np.asarray(values[name], dtype=float)
    if array.ndim != ndim:
        raise InputError(f"{name!r} must have {ndim} axes, not shape {array.shape}.")
    if not np.all(np.isfinite(array) & (array >= lowest)):
        raise InputError(f"{name!r} must be finite{' and not negative' if lowest == 0 else ''}.")
    return array


def log_given(values: Mapping[str, Any], name: str, ndim: int, *, normalise: bool = False) -> np.ndarray:
    """The logarithm of a hand-set, non-negative parameter. Zero becomes the smallest positive number."""
    array = given(values, name, ndim, lowest=0)
    if not array.sum() > 0:
        raise InputError(f"{name!r} must not be all zero.")
    scaled = array / array.sum() if normalise else array
    return np.log(scaled.clip(np.finfo(float).tiny))
