"""The protocol between models and inference.

Inference sees a model as a density over a dictionary of unconstrained arrays. Everything else that it needs,
such as starting points and symmetries, it asks for through the methods here; it never asks for a class.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from threading import RLock
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.distributions import biject_to

from ..data import Counts, InputError, Throws, as_counts
from .specs import identity

type Params = dict[str, Any]
type Table = Any  # a model's own arrangement of the counts: any pytree

_HANDLERS = RLock()


class Padding(NamedTuple):
    """A model as a wider one with idle components or latents, so that several sizes share compiled code."""

    model: Model
    n_used: int = 0
    params: Callable[[Params], Params] = dict  # each number is a constant, plus at most one of the originals
    table: Callable[[Table], Table] = lambda table: table


class Explicit(NamedTuple):
    """A table on which the program has one more site, ``noise``, whose prior is standard normal."""

    table: Table
    shape: tuple[int, ...]
    work: float


class Model(ABC):
    """A NumPyro program for a table of counts. Models are immutable and compare by their settings."""

    #: Rows are shared among this many interchangeable components.
    n_components = 1
    #: Whether the posterior is known to have one mode and no symmetry.
    unimodal = False
    #: Whether `align` and `log_copies` account for every symmetry.
    symmetries_known = True
    #: Directions in the parameters along which the likelihood never changes.
    n_redundant = 0
    #: Whether `row_log_prob` is final, or `replicated` gives a better value.
    exact = True
    #: Whether `exact_log_marginal` is there.
    has_exact_marginal = False
    #: What `row_latents` has one column for.
    latent_name = "latent"

    # -- The program

    @property
    @abstractmethod
    def name(self) -> str:
        """A short name for tables."""

    @property
    def family(self) -> str:
        """What this model and its other sizes are called, in the plural."""
        return self.name

    def as_counts(self, data: Any) -> Counts:
        """What a user's data mean to this model."""
        return data.counts if isinstance(data, Throws) else as_counts(data)

    def exact_log_marginal(self, counts: Counts) -> float:
        raise NotImplementedError

    @abstractmethod
    def prepare(self, counts: Counts) -> Table:
        """Arrange the counts for `program`."""

    @abstractmethod
    def program(self, table: Table) -> None:
        """The NumPyro program, on prepared counts."""

    @abstractmethod
    def shapes(self, counts: Counts) -> dict[str, tuple[int, ...]]:
        """The unconstrained shape of each latent site."""

    def log_terms(self, params: Params, table: Table) -> tuple[Array, Array]:
        """The log prior, with its Jacobian, and the log likelihood, by running the program."""
        trace, log_prior = self._trace(params, table)
        log_likelihood = jnp.zeros(())
        for site in trace.values():
            if site["type"] == "sample":
                term = jnp.sum(site_log_prob(site))
                if site["is_observed"]:
                    log_likelihood += term
                else:
                    log_prior += term
        return log_prior, log_likelihood

    def _trace(self, params: Params, table: Table) -> tuple[dict[str, Any], Array]:
        """The program's sites at unconstrained `params`, and the log Jacobian of constraining them."""
        jacobians = [jnp.zeros(())]

        def constrained(site: dict[str, Any]) -> Array | None:
            if site["type"] != "sample" or site["name"] not in params:
                return None
            transform, free = biject_to(site["fn"].support), params[site["name"]]
            value = transform(free)
            jacobians.append(jnp.sum(transform.log_abs_det_jacobian(free, value)))
            return value

        trace = trace_program(handlers.substitute(self.program, substitute_fn=constrained), table)
        return trace, sum(jacobians[1:], jacobians[0])

    @abstractmethod
    def draw_prior(self, key: Array, table: Table) -> Params:
        """One unconstrained draw from the prior."""

    # -- Rows

    @abstractmethod
    def row_log_prob(self, params: Params, table: Table) -> Array:
        """The log probability of each of the table's rows, with its latents integrated out."""

    def require_independent_rows(self, counts: Counts) -> None:
        """Refuse to go on unless the parameters apply to any rows, and not only to those fitted."""
        return

    def row_index(self, counts: Counts) -> np.ndarray:
        """For each row of the counts, its position in the prepared table."""
        return np.arange(len(counts))

    def parts(self, counts: Counts, *, accurate: bool = False) -> list[Table]:
        """Tables for the `padding`'s model that share out the rows in order. The last may end in rows of no weight.

        The `accurate` ones are for `replicated`.
        """
        return [self.prepare(counts)]

    def replicated(self, function: Callable[[Table], Any], table: Table) -> Any:
        """Stack `function` over independent, accurate rules for the rows' integrals; over one if they are exact."""
        return jax.tree.map(lambda value: value[None], function(table))

    def explicit(self, counts: Counts, near: Params | None) -> Explicit | None:
        """The program with the rows' latents as sites, if that is cheaper to anneal `near` there, or anywhere."""
        return None

    def row_means(self, params: Params, table: Table) -> Array:
        """Each row's posterior mean probabilities, (row, category)."""
        raise InputError(f"{self.name} does not predict probabilities.")

    def row_latents(self, params: Params, table: Table) -> Array:
        """Each row's class probabilities, or the posterior means of its latents."""
        raise InputError(f"{self.name} has no latents; predict gives each row's probabilities.")

    def draw_counts(self, key: Array, params: Params, totals: Array, table: Table = None) -> Array:
        """New rows with the given totals. `table` is given if they are to replicate its rows."""
        raise InputError(f"{self.name} cannot simulate new rows.")

    # -- Search

    @abstractmethod
    def starts(self, counts: Counts, rng: np.random.Generator) -> Iterator[Params]:
        """Starting points for an optimiser, the most promising first. There may be no end to them."""

    def step_scales(self, params: Params, table: Table, floor: Array) -> Params:
        """What `precondition` needs near `params`: by default, one over each parameter's curvature.

        `floor` is the least curvature that any direction has.
        """
        return {name: jnp.ones_like(value) for name, value in params.items()}

    def precondition(self, gradient: Params, scales: Params) -> Params:
        """A guess at the Newton step. It takes NumPy or JAX arrays, with any leading axes."""
        return {name: slope * scales[name] for name, slope in gradient.items()}

    def likelihood_hessian(self, params: Params, counts: Counts) -> np.ndarray | None:
        """The log likelihood's Hessian in the flattened sites, if there is a quicker way than differencing.

        It may be approximate unless the model is `exact`.
        """
        return None

    def work(self, counts: Counts) -> float:
        """Roughly the nanoseconds that one gradient takes. Budgets use this, and never the clock."""
        return 50.0 * counts.shape[0] * counts.shape[1]

    def laplace_allowance(self, counts: Counts) -> float:
        """How far below the truth Laplace's value may lie. Mixtures on Twins need 0.025 nats a parameter."""
        return 3.0 + 0.05 * sum(math.prod(shape) for shape in self.shapes(counts).values())

    # -- Symmetries

    def canonical(self, params: Params) -> Params:
        """The conventional one among the parameters that give the same likelihood."""
        return params

    def reference(self, params: Params) -> Params:
        """A point at or near `params` that no symmetry leaves in place, for others to be aligned to."""
        return params

    def align(self, params: Params, reference: Params) -> Params:
        """The relabelling or rotation of `params` that lies closest to `reference`."""
        return params

    def orbit(self, reference: Params) -> list[Params]:
        """Directions along which a continuous symmetry moves `reference`. Sites left out do not move."""
        return []

    def log_copies(self, params: Params, reference: Params) -> Any:
        """The log number, or volume, of the copies that a point aligned to `reference` stands for.

        It takes NumPy or JAX arrays, with any leading axes. A constant may come back as a plain number.
        """
        return 0.0

    def with_components(self, n_components: int) -> Model:
        """The same mixture with another number of components."""
        raise NotImplementedError

    # -- Sharing compiled code

    def padding(self, counts: Counts) -> Padding:
        return Padding(self)

    def log_prior_of_padding(self, params: Params, n_used: Array) -> Array:
        """What the idle components or latents add to the log prior."""
        return jnp.zeros(())

    # -- Reporting

    @abstractmethod
    def describe(self, params: Params, table: Table = None) -> dict[str, Array]:
        """The quantities that users read, such as means and concentrations."""

    def describe_draw(self, params: Params, table: Table = None) -> dict[str, Array]:
        """The quantities to keep from a posterior draw."""
        return self.describe(params, table)

    def describe_pairs(self, params: Params) -> dict[str, Array]:
        """Quantities for each pair of categories, kept from draws where they are not too large."""
        return {}

    @property
    def dims(self) -> Mapping[str, tuple[str, ...]]:
        """The axis names of the described quantities."""
        return {}

    def encode(self, values: Mapping[str, Any]) -> Params:
        """The inverse of `describe`."""
        raise InputError(f"The parameters of {self.name} cannot be set by hand.")

    def remarks(self, params: Params, counts: Counts) -> list[str]:
        """Sentences on anything in a fit that a user could misread."""
        return []

    def describe_priors(self) -> dict[str, str]:
        """Each prior, in words."""
        return {}

    def with_prior_width(self, factor: float) -> Model:
        """The same model with its priors `factor` times as wide, where it knows how."""
        return self

    # -- Identity: equal models share compiled code

    @cached_property
    def _identity(self) -> str:
        return identity(self)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self._identity == other._identity


def trace_program(program: Callable[..., None], table: Table) -> dict[str, Any]:
    """Run a program and return its sites. NumPyro's handlers are shared, so threads take turns."""
    with _HANDLERS:
        return handlers.trace(program).get_trace(table)


def site_log_prob(site: Mapping[str, Any]) -> Array:
    """The scaled log density of one sample site, before summing."""
    log_prob = site["fn"].log_prob(site["value"])
    return log_prob if site["scale"] is None else site["scale"] * log_prob
