"""What a program's trace gives: its sites' shapes and constraints, its log density, and draws from its prior.

Here `sites` are unconstrained values. A site that is left out of them is zero.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist
from numpyro import handlers
from numpyro.distributions import biject_to

from ...models.base import Params, Program, Table, is_latent, site_log_prob, trace_program


@dataclass(frozen=True)
class Layout:
    """Where each site lies in the flat vector. It works on NumPy and JAX arrays, with leading batch axes."""

    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    #: The sites on which only other priors depend, those with a normal prior, and those with a constraint.
    hyperparameters: frozenset[str] = frozenset()
    normal: frozenset[str] = frozenset()
    constrained: frozenset[str] = frozenset()

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.shapes)

    @property
    def of_likelihood(self) -> Layout:
        """The layout without the hyperparameters."""
        return Layout(tuple(site for site in self.shapes if site[0] not in self.hyperparameters))

    def unflatten(self, point: Any) -> Params:
        # Under JAX a split's derivative is one concatenation, where slices would each be padded and added.
        ends = np.cumsum([math.prod(shape) for _, shape in self.shapes], dtype=int)
        parts = (np if isinstance(point, np.ndarray) else jnp).split(point, ends[:-1], axis=-1)[: len(ends)]
        return {
            name: part.reshape((*point.shape[:-1], *shape))
            for (name, shape), part in zip(self.shapes, parts, strict=True)
        }

    def flatten(self, sites: Params, xp: Any = np) -> Any:
        parts = (sites[name] if name in sites else xp.zeros(shape) for name, shape in self.shapes)
        return xp.concatenate([xp.zeros(0), *map(xp.ravel, parts)])

    def where(self, names: Any) -> np.ndarray:
        """Which places belong to the named sites."""
        return self.flatten({name: np.ones(shape) for name, shape in self.shapes if name in names}) > 0


class Frame(NamedTuple):
    """Coordinates in which a hierarchical prior has no funnel. Each field is a flat vector.

    Take the likelihood of a site θ ~ N(μ, σ²) to be a Gaussian at `anchor`, whose precision is `information`. Given the
    hyperparameters, θ then has some posterior mean m and standard deviation s. Its coordinate z is defined by

        θ = m + (z − mean) × s / exp(log_sd),

    so z equals θ wherever m is `mean` and log s is `log_sd`. A weakly informed site follows its prior's scale, as in a
    non-centred model, and a well-informed one stays put. The Jacobian is the site's Occam factor, so a mode in these
    coordinates sets the hyperparameters by the evidence, with θ integrated out, as MacKay does.
    """

    information: Any
    anchor: Any
    mean: Any
    log_sd: Any

    @staticmethod
    def non_centred(size: int) -> Frame:
        """Every normal site is measured in standard deviations of its prior."""
        return Frame(*np.zeros((4, size)))

    def conditional(self, loc: Any, scale: Any, xp: Any = np) -> tuple[Any, Any]:
        """m and log s, given μ and σ."""
        prior_share = 1 / (1 + self.information * scale**2)
        return self.anchor + prior_share * (loc - self.anchor), xp.log(scale * xp.sqrt(prior_share))


class Run(NamedTuple):
    """One pass through a program."""

    log_prior: Array  # of the coordinates, with every Jacobian
    log_likelihood: Array
    sites: Params
    result: Any
    trace: dict[str, Any]


def _unwrapped(prior: dist.Distribution) -> tuple[dist.Distribution, Any]:
    """The distribution of one element, and which elements are in use."""
    mask: Any = True
    while isinstance(prior, dist.Independent | dist.ExpandedDistribution | dist.MaskedDistribution):
        mask = mask & prior._mask if isinstance(prior, dist.MaskedDistribution) else mask
        if isinstance(prior, dist.Independent) and np.ndim(mask):
            mask = mask[(..., *[None] * prior.reinterpreted_batch_ndims)]
        prior = prior.base_dist
    return prior, mask


def run(
    function: Callable[[Any], Any],
    argument: Any,
    coordinates: Params,
    frames: dict[str, Frame] | None = None,
    nudges: Params | None = None,
) -> Run:
    """Run a program, or its prior, at unconstrained `coordinates`. Those are the sites, unless there are `frames`.

    `nudges` move sites for everything but their own priors, so the gradient in them is what the data say of each.
    """
    sites, values, jacobians = {}, {}, []

    def constrained(site: dict[str, Any]) -> Array | None:
        if not is_latent(site):
            return None
        name, (element, mask) = site["name"], _unwrapped(site["fn"])
        transform = biject_to(element.support)
        shape = transform.inverse_shape(site["fn"].shape(site["kwargs"].get("sample_shape") or ()))
        value, log_jacobian = coordinates[name] if name in coordinates else jnp.zeros(shape), 0.0
        if frames and name in frames:
            mean, log_sd = frames[name].conditional(element.loc, element.scale, jnp)
            log_jacobian = log_sd - frames[name].log_sd
            value = mean + (value - frames[name].mean) * jnp.exp(log_jacobian)
        result = transform(value)
        sites[name], values[name] = value, result
        jacobians.append(jnp.sum(jnp.where(mask, log_jacobian + transform.log_abs_det_jacobian(value, result), 0)))
        return result if nudges is None else transform(value + nudges[name])

    trace, result = trace_program(handlers.substitute(function, substitute_fn=constrained), argument)
    terms: tuple[list[Array], list[Array]] = jacobians, []
    for name, site in trace.items():
        if site["type"] == "sample":
            term = site_log_prob(site | {"value": values.get(name, site["value"])})
            terms[site["is_observed"]].append(jnp.sum(term))
    log_prior, log_likelihood = (jnp.asarray(sum(own, 0.0)) for own in terms)
    return Run(log_prior, log_likelihood, sites, result, trace)


def run_at(
    function: Callable[[Any], Any],
    argument: Any,
    layout: Layout,
    point: Array,
    frame: Frame | None,
    nudge: Array | None = None,
) -> Run:
    """`run` at a flat point."""
    frames = None
    if frame is not None:
        fields = [layout.unflatten(field) for field in frame]
        frames = {name: Frame(*(own[name] for own in fields)) for name in layout.normal}
    return run(function, argument, layout.unflatten(point), frames, None if nudge is None else layout.unflatten(nudge))


def log_joint(
    program: Program, table: Table, layout: Layout, point: Array, frame: Frame | None, nudge: Array | None = None
) -> Array:
    ran = run_at(program, table, layout, point, frame, nudge)
    return ran.log_prior + ran.log_likelihood


def params_at(program: Program, design: Any, sites: Params) -> Params:
    """The constrained values on which the likelihood depends."""
    return run(program.prior, design, sites).result


def sites_of(program: Program, params: Params, design: Any) -> Params:
    """The inverse of `params_at`."""
    trace = run(handlers.condition(program.prior, params), design, {}).trace
    return {name: biject_to(trace[name]["fn"].support).inv(value) for name, value in params.items()}


def draw_prior(program: Program, design: Any, key: Array) -> Params:
    trace = trace_program(handlers.seed(program.prior, key), design)[0]
    return {name: biject_to(site["fn"].support).inv(site["value"]) for name, site in trace.items() if is_latent(site)}


def normal_moments(program: Program, design: Any, layout: Layout, point: Array) -> tuple[Array, Array]:
    """Each normal site's prior mean and standard deviation, given the sites at `point`. Others get 0 and 1."""
    return moments_in(run_at(program.prior, design, layout, point, None).trace, layout)


def moments_in(trace: dict[str, Any], layout: Layout) -> tuple[Array, Array]:
    """The same, from a trace."""
    locs, scales = {}, {name: jnp.ones(shape) for name, shape in layout.shapes}
    for name, shape in layout.shapes:
        if name in layout.normal:
            prior, mask = _unwrapped(trace[name]["fn"])
            locs[name] = jnp.broadcast_to(jnp.where(mask, prior.loc, 0), shape)
            scales[name] = jnp.broadcast_to(jnp.where(mask, prior.scale, 1.0), shape)
    return layout.flatten(locs, jnp), layout.flatten(scales, jnp)


def layout_of(program: Program, design: Any) -> Layout:
    leaves, structure = jax.tree.flatten(design)
    return _layout(program, structure, tuple(np.shape(leaf) for leaf in leaves))


@lru_cache(256)
def _layout(program: Program, structure: Any, shapes: tuple[tuple[int, ...], ...]) -> Layout:
    found = []

    def inspect() -> None:
        ran = run(program.prior, jax.tree.unflatten(structure, [np.ones(shape, bool) for shape in shapes]), {})
        elements = {name: _unwrapped(ran.trace[name]["fn"])[0] for name in ran.sites}
        real = dist.constraints.real, dist.constraints.real_vector
        found.append(
            Layout(
                tuple((name, value.shape) for name, value in ran.sites.items()),
                frozenset(name for name in ran.sites if ran.trace[name]["infer"].get("hyperparameter")),
                frozenset(name for name, element in elements.items() if type(element) is dist.Normal),
                frozenset(
                    name for name, element in elements.items() if not any(element.support is own for own in real)
                ),
            )
        )

    with jax.enable_x64(True):
        jax.eval_shape(inspect)
    return found[0]
