"""A user's own NumPyro program, as a model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers
from numpyro.distributions import biject_to

from ..data import Counts, InputError
from .base import Model, Params, site_log_prob, trace_program


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Concrete:
    """Counts that stay concrete under jit, so that a program may use NumPy on them."""

    counts: Counts


@dataclass(frozen=True, eq=False, init=False)
class Custom(Model):
    """Wrap a NumPyro program, so that it can be fitted, sampled and compared like any other model.

    Parameters
    ----------
    program : callable
        Takes the counts as a dense NumPy array, (row, category). Its latent sites must be continuous, with
        proper priors. To be comparable, it must give the probability of the counts with the multinomial
        coefficient and given the rows' totals, as NumPyro's ``Multinomial`` does. Scoring rows needs observed
        sites whose first axis is the row, and no latents that belong to a single row.
    name : str

    Examples
    --------
    >>> import numpyro, numpyro.distributions as dist
    >>> def one_die(counts):
    ...     q = numpyro.sample("q", dist.Dirichlet(np.ones(counts.shape[1])))
    ...     numpyro.sample("counts", dist.Multinomial(counts.sum(1), q), obs=counts)
    >>> Custom(one_die, name="one die").name
    'one die'
    """

    function: Callable[[np.ndarray], Any]
    label: str

    symmetries_known = False

    def __init__(self, program: Callable[[np.ndarray], Any], name: str | None = None) -> None:
        if not callable(program):
            raise InputError("Custom takes a NumPyro program: a function of the counts.")
        vars(self).update(function=program, label=name or getattr(program, "__name__", "Custom"))

    def __call__(self, counts: Any) -> Any:
        return self.function(counts.to_frame().to_numpy() if isinstance(counts, Counts) else counts)

    @property
    def name(self) -> str:
        return self.label

    def prepare(self, counts: Counts) -> _Concrete:
        return _Concrete(counts)

    def program(self, table: _Concrete) -> None:
        self(table.counts)

    def draw_prior(self, key: Array, table: _Concrete) -> Params:
        params = {}
        for name, site in trace_program(handlers.seed(self.program, key), table).items():
            if site["type"] == "param":
                raise InputError(f"{self.name}: give {name!r} a prior; a param site cannot be integrated out.")
            if site["type"] == "sample" and not site["is_observed"]:
                if site["fn"].support.is_discrete:
                    raise InputError(f"{self.name}: the site {name!r} is discrete; sum it out in the program.")
                params[name] = biject_to(site["fn"].support).inv(site["value"])
        if not params:
            raise InputError(f"{self.name} has no latent sites to infer.")
        return params

    def shapes(self, counts: Counts) -> dict[str, tuple[int, ...]]:
        try:
            with jax.enable_x64(True):
                sites = jax.eval_shape(lambda: self.draw_prior(jax.random.key(0), self.prepare(counts)))
        except NotImplementedError as error:
            raise InputError(f"{self.name} has a prior that cannot be sampled; all must be proper.") from error
        return {name: site.shape for name, site in sites.items()}

    def starts(self, counts: Counts, rng: np.random.Generator) -> Iterator[Params]:
        shapes = self.shapes(counts)
        while True:
            yield {name: rng.uniform(-2, 2, shape) for name, shape in shapes.items()}

    def require_independent_rows(self, counts: Counts) -> None:
        try:
            independent = self.shapes(counts[[0, 0]]) == self.shapes(counts[[0, 0, 0]])
        except (TypeError, ValueError):  # it holds something else of the fitted table's length
            independent = False
        if not independent:
            raise InputError(f"{self.name} has latents or covariates for each row, so it cannot score new rows.")

    def row_log_prob(self, params: Params, table: _Concrete) -> Array:
        n_rows, rows = len(table.counts), jnp.zeros(len(table.counts))
        for site in self._trace(params, table)[0].values():
            if site["type"] == "sample" and site["is_observed"]:
                log_prob = site_log_prob(site)
                if log_prob.shape[:1] != (n_rows,):
                    raise InputError(f"{self.name}: the site {site['name']!r} has no term for each row.")
                rows += log_prob.reshape(n_rows, -1).sum(1)
        return rows

    def row_means(self, params: Params, table: _Concrete) -> Array:
        """The paper's ratio of evidences, P(i | F) = P(F with one more i) / P(F), for ordered sequences."""
        cells = table.counts.matrix.toarray()
        more = (_Concrete(Counts(cells + one, weighted=True)) for one in np.eye(cells.shape[1]))
        log_probs = jnp.stack([self.row_log_prob(params, each) for each in more], axis=1)
        return jax.nn.softmax(log_probs + np.log(cells + 1))

    def draw_counts(self, key: Array, params: Params, totals: Array, table: Any = None) -> Array:
        if table is not None:
            for site in self._trace(params, table)[0].values():
                if site["type"] == "sample" and site["is_observed"] and np.shape(site["value"]) == table.counts.shape:
                    rows = site["fn"].expand(table.counts.shape[: 2 - len(site["fn"].event_shape)])
                    return rows.sample(key)
        return super().draw_counts(key, params, totals)

    def describe(self, params: Params, table: Any = None) -> dict[str, Array]:
        sites = self._trace(params, table)[0].items()
        return {name: site["value"] for name, site in sites if name in params or site["type"] == "deterministic"}
