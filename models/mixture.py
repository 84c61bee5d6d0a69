"""Several clusters: each die comes from one of a few factories."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import distributions as dist
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax

from ..data import Counts, InputError
from ..data.errors import require_at_most, require_integer
from ..data.limits import MAX_COMPONENTS, MAX_DENSE
from .base import Padding, Params, Table
from .dirichlet import Dirichlet
from .kernels.compiling import whole_lanes
from .kernels.tables import distinct_rows
from .priors import AnyConcentrationPrior
from .rows import Family, RowModel, log_given

LOGITS = "weight_logits"
#: Nanoseconds a gradient, below which seven idle components cost less than compiling for one alone.
_PAD_ONE_BELOW = 1e5


@dataclass(frozen=True, eq=False)
class Mixture(RowModel):
    """Each row comes from one of C components: P(F) = Σ_c p_c P(F | component c), MacKay's equation 11.

    The weights are Dirichlet(1, …, 1), written as the softmax of the logs of unit exponentials.

    Sites: ``weight_logits`` (component), the component's own sites with a leading component axis, and
    ``counts``; deterministic: ``weight`` (component) and the component's own.

    Examples
    --------
    >>> Mixture(Dirichlet(), 3).name
    'DirichletMixture(3)'
    """

    component: Family
    n_components: int = field()

    latent_name = "component"

    def __post_init__(self) -> None:
        if not isinstance(self.component, Family):
            raise InputError("A mixture's component must be Multinomial(), Dirichlet() or a DensityNetwork.")
        require_integer("The number of components", self.n_components, 1)
        require_at_most("components", self.n_components, MAX_COMPONENTS)
        object.__setattr__(self, "n_components", int(self.n_components))

    @property
    def name(self) -> str:
        if isinstance(self.component, Dirichlet):
            return f"DirichletMixture({self.n_components})"
        return f"Mixture({self.component.name}, {self.n_components})"

    @property
    def family(self) -> str:
        return "Dirichlet mixtures" if isinstance(self.component, Dirichlet) else f"mixtures of {self.component.family}"

    @property
    def unimodal(self) -> bool:  # type: ignore[override]
        return self.n_components == 1 and self.component.unimodal

    @property
    def exact(self) -> bool:  # type: ignore[override]
        return self.component.exact

    @property
    def symmetries_known(self) -> bool:  # type: ignore[override]
        return self.component.symmetries_known

    @property
    def n_redundant(self) -> int:  # type: ignore[override]
        return 1 + self.n_components * self.component.n_redundant

    def with_components(self, n_components: int) -> RowModel:
        return Mixture(self.component, n_components) if n_components > 1 else self.component

    def padding(self, counts: Counts) -> Padding:
        # Idle components up to a multiple of eight cost nothing, since they fill the vector lanes.
        slots = np.arange(whole_lanes(self.n_components))
        if not self.component.exact or (self.n_components == 1 and self.component.work(counts) > _PAD_ONE_BELOW):
            return Padding(self, self.n_components)

        def pad(params: Params) -> Params:
            stack = {name: value[slots % self.n_components] for name, value in params.items()}
            return stack | {LOGITS: stack[LOGITS] - 60.0 * (slots >= self.n_components)}

        return Padding(Mixture(self.component, len(slots)), self.n_components, pad)

    def log_prior_of_padding(self, params: Params, n_used: Array) -> Array:
        stack = stack_of(params)
        own = self.component.log_priors(stack, next(iter(stack.values())).shape[1]) + _logit().log_prob(params[LOGITS])
        return jnp.sum(jnp.where(jnp.arange(self.n_components) < n_used, 0, own))

    def priors(self, n_categories: int) -> dict[str, dist.Distribution]:
        priors = {LOGITS: _logit(), **self.component.priors(n_categories)}
        return {name: prior.expand([self.n_components]).to_event() for name, prior in priors.items()}

    def shapes(self, counts: Counts) -> dict[str, tuple[int, ...]]:
        require_at_most("rows × components", len(counts) * self.n_components, MAX_DENSE, "Use fewer components.")
        shapes = {LOGITS: (), **self.component.shapes(counts)}
        return {name: (self.n_components, *shape) for name, shape in shapes.items()}

    def prepare(self, counts: Counts) -> Table:
        return self.component.prepare(counts)

    def parts(self, counts: Counts, *, accurate: bool = False) -> list[Table]:
        return self.component.unpadded_parts(counts, accurate)

    def replicated(self, function: Callable[[Table], Any], table: Table) -> Any:
        return self.component.replicated(function, table)

    def log_joint(self, params: Params, table: Table) -> Array:
        """log p_c + log P(F | component c), without the multinomial coefficient: (row, component)."""
        rows = self.component.log_sequence_probs(stack_of(params), table)
        return rows + jax.nn.log_softmax(params[LOGITS])

    def log_sequence_prob(self, params: Params, table: Table) -> Array:
        return jax.nn.logsumexp(self.log_joint(params, table), axis=1)

    def row_latents(self, params: Params, table: Table) -> Array:
        return jax.nn.softmax(self.log_joint(params, table))

    def row_means(self, params: Params, table: Table) -> Array:
        def add(total: Array, part: tuple[Params, Array]) -> tuple[Array, None]:
            return total + part[1][:, None] * self.component.row_means(part[0], table), None

        classes = self.row_latents(params, table)
        return jax.lax.scan(add, jnp.zeros((len(classes), table.n_categories)), (stack_of(params), classes.T))[0]

    def draw_log_q(self, key: Array, params: Params, n_rows: int) -> Array:
        class_key, die_key = jax.random.split(key)
        classes = jax.random.categorical(class_key, params[LOGITS], shape=(n_rows,))
        chosen = {name: jnp.asarray(value)[classes] for name, value in stack_of(params).items()}
        draw = jax.vmap(lambda key, own: self.component.draw_log_q(key, own, 1)[0])
        return draw(jax.random.split(die_key, n_rows), chosen)

    def starts(self, counts: Counts, rng: np.random.Generator) -> Iterator[Params]:
        """Each component starts as if it had to explain every row."""
        own = self.component.starts(counts, rng)
        while len(parts := list(islice(own, self.n_components))) == self.n_components:
            yield joined(parts, np.zeros(self.n_components))

    def start_within(self, counts: Counts, rough: Params, classes: np.ndarray, rng: np.random.Generator) -> Params:
        """A start from a mixture of the component's `stand_in`, and its class probabilities for the distinct rows."""
        weights = distinct_rows(counts).multiplicity * classes.T
        starts = (self.component.starts_within(counts, own, part_of(rough, c), rng) for c, own in enumerate(weights))
        return joined([next(own) for own in starts], rough[LOGITS])

    def likelihood_hessian(self, params: Params, counts: Counts) -> np.ndarray | None:
        """MacKay's equation 18: the components' own Hessians, plus the covariance of their gradients."""
        components = [part_of(params, c) for c in range(self.n_components)]
        sizes = [1, *(math.prod(shape) for shape in self.component.shapes(counts).values())]
        width, weight, hessian = sum(sizes), softmax(params[LOGITS]), None
        for multiplicity, parts in self.component.derivatives(components, counts):
            hessian = np.zeros((self.n_components * width,) * 2) if hessian is None else hessian
            classes = softmax([part.log_prob for part in parts] + params[LOGITS][:, None], axis=0)
            # Each component's logit comes before its own parameters, and has a score of one.
            scores = [np.column_stack([np.ones(len(multiplicity)), part.scores]) for part in parts]
            for c, part in enumerate(parts):
                block = hessian[c * width : (c + 1) * width, c * width : (c + 1) * width]
                block += (multiplicity * classes[c] * scores[c].T) @ scores[c]
                block[1:, 1:] += part.hessian(multiplicity * classes[c])
            mean = np.vstack(
                [np.sqrt(multiplicity) * share * own.T for share, own in zip(classes, scores, strict=True)]
            )
            hessian -= mean @ mean.T
        if hessian is None:
            return None
        hessian[::width, ::width] += len(counts) * (np.outer(weight, weight) - np.diag(weight))
        by_site = np.split(np.arange(len(hessian)).reshape(-1, width), np.cumsum(sizes), axis=1)
        order = np.concatenate([site.ravel() for site in by_site])
        return hessian[np.ix_(order, order)]

    def step_scales(self, params: Params, table: Table, floor: Array) -> Params:
        weights = table.multiplicity[:, None] * self.row_latents(params, table)
        own = self.component.stacked_step_scales(stack_of(params), table, weights, floor)
        expected = table.multiplicity.sum() * jax.nn.softmax(params[LOGITS])
        return {LOGITS: 1 / (expected + floor), **own}

    def precondition(self, gradient: Params, scales: Params) -> Params:
        return {
            LOGITS: gradient[LOGITS] * scales[LOGITS],
            **self.component.precondition(stack_of(gradient), scales),
        }

    def work(self, counts: Counts) -> float:
        return self.n_components * (self.component.work(counts) + 3.0 * len(distinct_rows(counts).multiplicity))

    def laplace_allowance(self, counts: Counts) -> float:
        return 3.0 + self.n_components * (self.component.laplace_allowance(counts) - 3.0)

    def canonical(self, params: Params) -> Params:
        order = np.argsort(-params[LOGITS], kind="stable")
        logits = params[LOGITS][order]
        # The prior's mode has exp(logits) summing to the number of components.
        logits = logits - np.logaddexp.reduce(logits) + math.log(self.n_components)
        return joined([self.component.canonical(part_of(params, c)) for c in order], logits)

    def reference(self, params: Params) -> Params:
        parts = [self.component.reference(part_of(params, c)) for c in range(self.n_components)]
        return joined(parts, params[LOGITS])

    def align(self, params: Params, reference: Params) -> Params:
        def signatures(of: Params) -> np.ndarray:
            return np.column_stack([self.component.signature(stack_of(of)), 0.3 * np.sqrt(softmax(of[LOGITS]))])

        # Heavy components are the well-determined ones, so their match counts most.
        distance = np.sum((signatures(reference)[:, None] - signatures(params)) ** 2, axis=-1)
        order = linear_sum_assignment(softmax(reference[LOGITS])[:, None] * distance)[1]
        parts = [self.component.align(part_of(params, c), part_of(reference, k)) for k, c in enumerate(order)]
        return joined(parts, params[LOGITS][order])

    def orbit(self, reference: Params) -> list[Params]:
        return [
            {name: np.multiply.outer(place, value) for name, value in direction.items()}
            for c, place in enumerate(np.eye(self.n_components))
            for direction in self.component.orbit(part_of(reference, c))
        ]

    def log_copies(self, params: Params, reference: Params) -> Any:
        own = self.component.log_copies(stack_of(params), stack_of(reference))
        return math.lgamma(self.n_components + 1) + (own.sum(-1) if np.ndim(own) else self.n_components * own)

    def describe(self, params: Params, table: Any = None) -> dict[str, Array]:
        return {
            "weight": jax.nn.softmax(params[LOGITS]),
            **jax.vmap(self.component.describe)(stack_of(params)),
        }

    def describe_draw(self, params: Params, table: Any = None) -> dict[str, Array]:
        return {
            "weight": jax.nn.softmax(params[LOGITS]),
            **jax.vmap(self.component.describe_draw)(stack_of(params)),
        }

    def describe_pairs(self, params: Params) -> dict[str, Array]:
        return jax.vmap(self.component.describe_pairs)(stack_of(params))

    @property
    def dims(self) -> Mapping[str, tuple[str, ...]]:
        return {name: ("component", *dims) for name, dims in {"weight": (), **self.component.dims}.items()}

    def encode(self, values: Mapping[str, Any]) -> Params:
        arrays = {name: np.asarray(value, dtype=float) for name, value in values.items()}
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

    def describe_priors(self) -> dict[str, str]:
        return {"weight": "Dirichlet(1, …, 1)", **self.component.describe_priors()}

    def with_prior_width(self, factor: float) -> "Mixture":
        return Mixture(self.component.with_prior_width(factor), self.n_components)  # type: ignore[arg-type]


def DirichletMixture(n_components: int, concentration_prior: AnyConcentrationPrior = None) -> Mixture:
    """A mixture of Dirichlet distributions: ``Mixture(Dirichlet(concentration_prior), n_components)``."""
    return Mixture(Dirichlet(concentration_prior), n_components)


def _logit() -> dist.Distribution:
    """Minus a Gumbel variable is the log of a unit exponential."""
    return dist.TransformedDistribution(dist.Gumbel(), dist.transforms.AffineTransform(0.0, -1.0))


def stack_of(params: Params) -> Params:
    """The components' own parameters, without the weights."""
    return {name: value for name, value in params.items() if name != LOGITS}


def part_of(params: Params, component: int) -> Params:
    """One component's parameters."""
    return {name: value[component] for name, value in stack_of(params).items()}


def joined(parts: list[Params], logits: np.ndarray) -> Params:
    """A mixture's parameters, from its components'."""
    return {LOGITS: logits, **{name: np.stack([part[name] for part in parts]) for name in parts[0]}}
