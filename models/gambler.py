"""The sly gambler's three stories: a known die, one unknown die, and a change of die.

Their data are a sequence of throws, or a table whose rows are counts in time order.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpy.typing import ArrayLike
from numpyro import distributions as dist
from scipy.special import gammaln, logsumexp, xlogy

from ..data import Counts, InputError, Throws, as_throws
from .base import Curvature, Design, Model, Params, Program, Rows, Summary, Symmetry, Table
from .parts.factory import require_precision
from .segments.die import Die, per_face, pseudocounts
from .segments.recursion import log_splits
from .specs import register


class Steps(NamedTuple):
    counts: Any  # (step, face)
    before: Any  # (step − 1, face): the first die's counts, for each place of the change
    log_coefficient: Any  # (step,)
    log_position_prior: Any  # (step − 1,)


def log_position_weights(weights: ArrayLike | None, n_steps: int) -> np.ndarray:
    """For a change at each step but the first. They are not normalised."""
    if weights is None:
        return np.zeros(n_steps - 1)
    array = np.asarray(weights, float)
    array = array[1:] if array.shape == (n_steps,) else array
    if array.shape != (n_steps - 1,) or not (np.all(np.isfinite(array) & (array >= 0)) and array.any()):
        raise InputError(
            f"position_prior needs a weight, zero or more, for each of the {n_steps} steps or all but the first."
        )
    with np.errstate(divide="ignore"):
        return np.log(array)


def log_coefficients(throws: Throws) -> np.ndarray:
    """Each step's multinomial coefficient; an ordered sequence has none."""
    if throws.codes is not None:
        return np.zeros(len(throws))
    cells = throws.counts.matrix.copy()
    cells.data = gammaln(cells.data + 1)
    return gammaln(throws.counts.totals + 1) - cells.sum(1)


class _Gambler(Model):
    """Each step is multinomial, given the die in play."""

    #: The names of the unknown dice.
    dice: tuple[str, ...] = ()

    def __call__(self, sequence: Any) -> None:
        """The NumPyro program. The site ``throws`` is a factor that holds their log probability."""
        counts = self.as_counts(sequence)
        require_precision(counts.totals, counts.shape[1])
        self.program(Table(self.design(counts), self.prepare(counts)))

    @property
    def name(self) -> str:
        return type(self).__name__

    def as_counts(self, data: Any) -> Counts:
        return as_throws(data).counts

    def prepare(self, counts: Counts) -> Steps:
        throws = Throws(counts.rows, counts.categories, None, counts)
        weights = log_position_weights(getattr(self, "position_prior", None), max(len(counts), 2))
        cumulative = throws.cumulative
        return Steps(
            np.diff(cumulative, axis=0), cumulative[1:-1], log_coefficients(throws), weights - logsumexp(weights)
        )

    def design(self, counts: Counts) -> Design:
        return Design(np.ones(counts.shape[1], bool))

    @property
    def program(self) -> Program:
        return _Program(self)

    @property
    def rows(self) -> Rows:
        return _Rows(self)

    @property
    def curvature(self) -> Curvature:
        return _Curvature()

    @property
    def summary(self) -> Summary:
        return _Summary(self)

    def symmetry(self, design: Design) -> Symmetry:
        return Symmetry(known=True, unimodal=len(self.dice) < 2)

    def log_likelihood(self, dice: Params, table: Steps) -> Array:
        return self.step_log_probs(dice, table).sum()

    def step_log_probs(self, dice: Params, table: Steps) -> Array:
        return table.log_coefficient + jax.scipy.special.xlogy(table.counts, self.step_dice(dice, table)).sum(-1)

    def step_dice(self, dice: Params, table: Steps) -> Array:
        """The probabilities in play, (step or 1, face)."""
        return dice["q"][None]

    def draw_dice(self, key: Array, dice: Params, table: Steps) -> Array:
        """The probabilities in play in one replicate of the steps."""
        return self.step_dice(dice, table)

    def starts(self, counts: Counts, rng: np.random.Generator) -> Iterator[Params]:
        yield {name: _unconstrained(counts.matrix.sum(0) + 1) for name in self.dice}

    @property
    def exact_log_marginal(self) -> Callable[[Counts], float]:
        return lambda counts: self.log_marginal(Throws(counts.rows, counts.categories, None, counts))

    def log_marginal(self, throws: Throws) -> float:
        """log P(throws | this model), exactly."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class _Program(Program):
    model: _Gambler

    def prior(self, design: Design) -> Params:
        prior = dist.Dirichlet(pseudocounts(getattr(self.model, "alpha", 1.0), range(len(design.categories))))
        return {name: numpyro.sample(name, prior) for name in self.model.dice}

    def __call__(self, table: Table) -> None:
        numpyro.factor("throws", self.model.log_likelihood(self.prior(table.design), table.rows))


@dataclass(frozen=True, eq=False)
class _Rows(Rows):
    model: _Gambler

    def table(self, counts: Counts, design: Design) -> Steps:
        return self.model.prepare(counts)

    def log_prob(self, params: Params, table: Steps) -> Array:
        return self.model.step_log_probs(params, table)

    def means(self, params: Params, table: Steps) -> Array:
        return jnp.broadcast_to(self.model.step_dice(params, table), table.counts.shape)

    def simulate(self, key: Array, params: Params, totals: Array, table: Any = None) -> Array:
        if table is None:
            return super().simulate(key, params, totals)
        dice_key, roll_key = jax.random.split(key)
        dice = jnp.broadcast_to(self.model.draw_dice(dice_key, params, table), table.counts.shape)
        return jax.random.multinomial(roll_key, totals, dice).astype(int)

    def require_independent(self, counts: Counts) -> None:
        if len(self.model.dice) > 1:
            raise InputError("The steps of ChangeOfDie are in order, so it cannot score others; see change_points.")


@dataclass(frozen=True, eq=False)
class _Curvature(Curvature):
    def measure(self, params: Params, table: Steps, floor: Params) -> tuple[Params, Params]:
        return {name: table.counts.sum() / len(params) / die for name, die in params.items()}, {}


@dataclass(frozen=True, eq=False)
class _Summary(Summary):
    model: _Gambler

    def priors(self) -> dict[str, str]:
        return dict.fromkeys(self.model.dice, f"Dirichlet({getattr(self.model, 'alpha', 1.0)})")

    def dims(self) -> Mapping[str, tuple[str, ...]]:
        return dict.fromkeys(("q", "first", "second"), ("category",))

    def describe_draw(self, params: Params, design: Design) -> dict[str, Array]:
        if isinstance(self.model, KnownDie):
            return {"q": jnp.asarray(self.model._q(len(design.categories)))}
        return params


@register()
@dataclass(frozen=True, eq=False)
class KnownDie(_Gambler):
    """Every throw is of one die whose `probabilities` are known, in the order of the faces. By default it is fair.

    >>> round(KnownDie().log_marginal(as_throws("0110")), 3)
    -2.773
    """

    probabilities: ArrayLike = 1.0

    def _q(self, n_faces: int) -> np.ndarray:
        weights = per_face("probabilities", self.probabilities, range(n_faces))
        if not weights.any() or (np.ndim(self.probabilities) == 0 and self.probabilities != 1):
            raise InputError("A known die needs a probability for each face, such as [0.3, 0.7].")
        return weights / weights.sum()

    def step_dice(self, dice: Params, table: Steps) -> Array:
        return jnp.asarray(self._q(table.counts.shape[1]))[None]

    def log_marginal(self, throws: Throws) -> float:
        return float(xlogy(throws.totals, self._q(len(throws.faces))).sum() + log_coefficients(throws).sum())


@register()
@dataclass(frozen=True, eq=False)
class UnknownDie(_Gambler):
    """Every throw is of one die, q ~ Dirichlet(alpha). Sites: ``q`` (face), ``throws``.

    >>> round(float(np.exp(UnknownDie().log_marginal(as_throws("0110")))), 4)
    0.0333
    """

    alpha: ArrayLike = 1.0

    dice = ("q",)

    def log_marginal(self, throws: Throws) -> float:
        die = Die(pseudocounts(self.alpha, throws.faces))
        return float(die.log_marginals(throws.totals[None])[0] + log_coefficients(throws).sum())


@register()
@dataclass(frozen=True, eq=False)
class ChangeOfDie(_Gambler):
    """Throws 1 to a − 1 are of one die and throws a to N of another, each Dirichlet(alpha).

    The program sums a out, over 2 to N. Its prior is uniform, or in proportion to `position_prior`. Sites: ``first``
    and ``second`` (face), ``throws``. A step's pointwise log likelihood is given all the other steps.

    >>> round(float(np.exp(ChangeOfDie().log_marginal(as_throws("01")))), 4)
    0.25
    """

    alpha: ArrayLike = 1.0
    position_prior: ArrayLike | None = None

    dice = ("first", "second")

    def _log_joint(self, dice: Params, table: Steps) -> Array:
        """log P(a) + log P(throws | a, the dice), for each a, without the coefficients."""
        log_first, log_second = (jnp.log(dice[name]) for name in self.dice)
        return table.log_position_prior + table.before @ (log_first - log_second) + table.counts.sum(0) @ log_second

    def log_likelihood(self, dice: Params, table: Steps) -> Array:
        return jax.nn.logsumexp(self._log_joint(dice, table)) + table.log_coefficient.sum()

    def _changed(self, dice: Params, table: Steps) -> Array:
        """The probability that each step is of the second die."""
        return jnp.pad(jnp.cumsum(jax.nn.softmax(self._log_joint(dice, table))), (1, 0)).clip(0, 1)

    def step_dice(self, dice: Params, table: Steps) -> Array:
        return dice["first"] + self._changed(dice, table)[:, None] * (dice["second"] - dice["first"])

    def step_log_probs(self, dice: Params, table: Steps) -> Array:
        changed = self._changed(dice, table)
        first, second = (table.counts @ jnp.log(dice[name]) for name in self.dice)
        return table.log_coefficient - jnp.logaddexp(jnp.log1p(-changed) - first, jnp.log(changed) - second)

    def draw_dice(self, key: Array, dice: Params, table: Steps) -> Array:
        changed = self._changed(dice, table) > jax.random.uniform(key)
        return jnp.where(changed[:, None], dice["second"], dice["first"])

    def starts(self, counts: Counts, rng: np.random.Generator) -> Iterator[Params]:
        throws = Throws(counts.rows, counts.categories, None, counts)
        log_joint = self.log_marginals(throws)
        place = log_joint.argmax()
        while True:
            before = throws.cumulative[place + 1]
            yield {"first": _unconstrained(before + 1), "second": _unconstrained(throws.totals - before + 1)}
            place = np.argmax(log_joint + 2 * rng.gumbel(size=len(log_joint)))

    def log_marginals(self, throws: Throws) -> np.ndarray:
        """log P(a, throws) for each a, with the dice integrated out."""
        die, weights = (
            Die(pseudocounts(self.alpha, throws.faces)),
            log_position_weights(self.position_prior, len(throws)),
        )
        return log_splits(die, throws)[1] + weights - logsumexp(weights) + log_coefficients(throws).sum()

    def log_marginal(self, throws: Throws) -> float:
        return float(logsumexp(self.log_marginals(throws)))


def _unconstrained(weights: np.ndarray) -> np.ndarray:
    """The inverse of stick breaking, in NumPy."""
    rest = np.cumsum(weights[::-1])[::-1][1:]
    return np.log(weights[:-1] / rest * np.arange(len(rest), 0, -1))
