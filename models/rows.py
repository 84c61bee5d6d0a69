"""What all dice factories share: rows are independent and multinomial, given their probability vectors."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpy.typing import ArrayLike
from numpyro import distributions as dist

from ..data import Counts, CountsLike, InputError, as_counts
from .base import Model, Params, Table
from .kernels.tables import distinct_rows

#: The most rounding error, in nats, that a program accepts from float32.
_FLOAT32_TOLERANCE = 0.02


class RowModel(Model):
    """A distribution for the rows' probability vectors q, with priors on its parameters."""

    def __call__(
        self,
        counts: CountsLike | None = None,
        *,
        totals: ArrayLike | None = None,
        categories: int | None = None,
    ) -> None:
        """The NumPyro program.

        Given `counts`, it observes them: the site ``counts`` is a factor that holds each row's log
        probability. Given `totals` and a number of `categories` instead, it draws new rows at that site.
        """
        if counts is not None:
            if isinstance(counts, jax.core.Tracer):
                raise InputError("The counts are tabulated before tracing; leave jit_model_args off.")
            counts = as_counts(counts)
            require_precision(counts.totals, counts.shape[1])
            params = self._sample_sites(counts.shape[1])
            # Copies, because JAX ties an array that a trace has closed over to that trace's precision.
            table = jax.tree.map(np.array, self.prepare(counts))
            numpyro.factor("counts", self.row_log_prob(params, table)[np.array(self.row_index(counts))])
        elif totals is not None and categories is not None:
            params = self._sample_sites(categories)
            numpyro.sample("counts", _NewRows(self, params, jnp.atleast_1d(jnp.asarray(totals)), categories))
        else:
            raise InputError("Pass counts to observe them, or totals= and categories= to draw new rows.")
        for name, value in self.describe(params).items():
            if name not in params:
                numpyro.deterministic(name, value)

    def program(self, table: Table) -> None:
        params = self._sample_sites(table.n_categories)
        numpyro.factor("counts", table.multiplicity * self.row_log_prob(params, table))

    def _sample_sites(self, n_categories: int) -> Params:
        return {name: numpyro.sample(name, prior) for name, prior in self.priors(n_categories).items()}

    @abstractmethod
    def priors(self, n_categories: int) -> dict[str, dist.Distribution]:
        """The prior of each site. All are real-valued."""

    @abstractmethod
    def log_sequence_prob(self, params: Params, table: Table) -> Array:
        """log ∫ Π q_i^F_i P(q) dq for each row: its log probability without the multinomial coefficient."""

    @abstractmethod
    def draw_log_q(self, key: Array, params: Params, n_rows: int) -> Array:
        """Log probability vectors, (row, category)."""

    def prepare(self, counts: Counts) -> Table:
        return distinct_rows(counts).pairs

    def parts(self, counts: Counts, *, accurate: bool = False) -> list[Table]:
        return distinct_rows(counts).pair_parts

    def row_index(self, counts: Counts) -> np.ndarray:
        return distinct_rows(counts).inverse

    def row_log_prob(self, params: Params, table: Table) -> Array:
        return table.log_coefficient + self.log_sequence_prob(params, table)

    def draw_prior(self, key: Array, table: Table) -> Params:
        priors = self.priors(table.n_categories)
        keys = jax.random.split(key, len(priors))
        return {name: prior.sample(key) for (name, prior), key in zip(priors.items(), keys, strict=True)}

    def draw_counts(self, key: Array, params: Params, totals: Array, table: Table = None) -> Array:
        die_key, roll_key = jax.random.split(key)
        q = jnp.exp(self.draw_log_q(die_key, params, len(totals)))
        return jax.random.multinomial(roll_key, totals.astype(q.dtype), q).astype(int)


class Derivatives(NamedTuple):
    """One component's derivatives on some rows, in its flattened sites."""

    log_prob: np.ndarray  # (row,)
    scores: np.ndarray  # (row, parameter)
    hessian: Callable[[np.ndarray], np.ndarray]  # of the sum, given each row's weight


class Family(RowModel):
    """A row model that can also be a mixture's component.

    A `stack` is parameters with a leading component axis. `weights`, (row, component), is each distinct
    row's multiplicity times the probability that it belongs to each component.
    """

    @abstractmethod
    def stacked_step_scales(self, stack: Params, table: Table, weights: Array, floor: Array) -> Params:
        """`step_scales` for each component."""

    @property
    def stand_in(self) -> Family:
        """The family by which a mixture's search clusters the rows. It needs `improve`."""
        return self

    def unpadded_parts(self, counts: Counts, accurate: bool) -> list[Table]:
        """`parts`, for use as a component."""
        return self.parts(counts, accurate=accurate)

    def starts_within(self, counts: Counts, weights: np.ndarray, rough: Params, rng: Any) -> Iterator[Params]:
        """Starting points for a cluster, given its weights on the distinct rows and its fit by the `stand_in`."""
        yield rough

    def improve(self, stack: Params, table: Table, weights: Array, prior_weight: Array) -> Params:
        """One step uphill on the weighted log likelihood plus `prior_weight` × the log prior."""
        raise NotImplementedError

    def derivatives(self, components: list[Params], counts: Counts) -> Iterator[tuple[np.ndarray, list[Derivatives]]]:
        """For one share of the distinct rows after another, their multiplicities and each component's derivatives.

        There are none if the family has no closed form.
        """
        return iter(())

    def likelihood_hessian(self, params: Params, counts: Counts) -> np.ndarray | None:
        total = None
        for multiplicity, (own,) in self.derivatives([params], counts):
            total = own.hessian(multiplicity) if total is None else total + own.hessian(multiplicity)
        return total

    @abstractmethod
    def signature(self, params: Params) -> np.ndarray:
        """For each component of a stack, a vector by whose distances components are matched."""

    def log_sequence_probs(self, stack: Params, table: Table) -> Array:
        """`log_sequence_prob` for a stack of components: (row, component)."""
        return jax.vmap(self.log_sequence_prob, (0, None), 1)(stack, table)

    def refit_gains(self, stack: Params, table: Table, shares: Array) -> Array:
        """Roughly what to add to `log_sequence_probs` if components were refitted as a row joins or leaves."""
        return jnp.zeros_like(shares)

    def step_scales(self, params: Params, table: Table, floor: Array) -> Params:
        stack = jax.tree.map(lambda value: value[None], params)
        scales = self.stacked_step_scales(stack, table, table.multiplicity[:, None], floor)
        return jax.tree.map(lambda value: value[0], scales)

    def log_priors(self, stack: Params, n_categories: int) -> Array:
        """Each component's log prior."""
        return jnp.stack([prior.log_prob(stack[name]) for name, prior in self.priors(n_categories).items()]).sum(0)

    def prior_gradient(self, stack: Params, n_categories: int) -> Params:
        return jax.grad(lambda at: self.log_priors(at, n_categories).sum())(stack)


class _NewRows(dist.Distribution):
    """A model's rows at given parameters and totals."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = dist.constraints.independent(dist.constraints.nonnegative_integer, 1)
    pytree_data_fields = ("params", "totals")
    pytree_aux_fields = ("model",)

    def __init__(self, model: RowModel, params: Params, totals: Array, n_categories: int) -> None:
        self.model, self.params, self.totals = model, params, totals
        super().__init__(totals.shape, (n_categories,))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        totals = jnp.broadcast_to(self.totals, self.shape(sample_shape)[:-1])
        return self.model.draw_counts(key, self.params, totals.ravel()).reshape(self.shape(sample_shape))

    def log_prob(self, value: Array) -> Array:
        if isinstance(value, jax.core.Tracer):
            raise InputError("To observe counts, pass them to the model: model(counts).")
        counts = as_counts(value)
        rows = self.model.row_log_prob(self.params, self.model.prepare(counts))[self.model.row_index(counts)]
        return jnp.where(counts.totals == self.totals, rows, -jnp.inf)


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


def require_precision(totals: np.ndarray, n_categories: int) -> None:
    if jax.config.jax_enable_x64:
        return
    # Each row cancels terms of size F log F, and the sum over rows is rounded once more.
    sizes = totals * np.log(totals + n_categories)
    error = np.finfo(np.float32).eps * (4 * np.linalg.norm(sizes) + sizes.sum() / 2)
    if error > _FLOAT32_TOLERANCE:
        raise InputError(
            f"In float32 the log likelihood of these counts could be off by {error:.2g} nats. "
            "Call numpyro.enable_x64() before running the model."
        )
