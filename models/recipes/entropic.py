"""One blob under the entropic prior, which MacKay names beside the Dirichlet."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..base import Params
from ..kernels.special import bounded_exp, log_omega
from ..parts.factory import Factory, Parts
from ..parts.intercepts import AnyConcentrationPrior, on_concentration
from ..parts.scatter import Scatter
from ..specs import register

#: The integrals are trapezoid rules in asinh(z), for z standard deviations of log g from the mode. The left tail falls
#: only like √g, so it reaches much further.
_ENDS = (-4.2, 2.4)
#: Draws invert the distribution function on a grid this fine.
_DRAW_NODES = 1024


def _mode(power: Array | float, log_u: Array) -> tuple[Array, Array, Array]:
    """For the integrand g^power exp(g − g log(g / u)) in log g: g at its mode, its log there, and its width."""
    log_g = jnp.log(power) - log_omega(jnp.log(power) - log_u)
    g = jnp.exp(log_g)
    return g, power * (log_g - 1) + g, (power + g) ** -0.5


def _log_ratio(power: Array | float, g: Array, step: Array) -> Array:
    """The log integrand a `step` in log g from its mode, less that at the mode."""
    rise = jnp.expm1(step)
    return power * (step - rise) + g * (rise - step * (1 + rise))


@dataclass(frozen=True, eq=False)
class EntropicScatter(Scatter):
    """g has a density in proportion to g^(−1/2) exp(g − g log(g / u)), with u = exp(b + η)."""

    sets_concentration = follows_predictor = True
    n_nodes = 28

    def _log_integral(self, power: Array | float, log_u: Array) -> Array:
        g, peak, width = _mode(power, log_u)
        nodes, spacing = np.linspace(*_ENDS, self.n_nodes, retstep=True)
        z, weights = (own.reshape(-1, *[1] * g.ndim) for own in (np.sinh(nodes), spacing * np.cosh(nodes)))
        terms = weights.astype(g.dtype) * jnp.exp(_log_ratio(power, g, z.astype(g.dtype) * width))
        return peak + jnp.log(width * terms.sum(0))

    def log_cell(self, params: Params, counts: Array, eta: Array, t: Array) -> Array:
        # The Poisson probability adds F to the power, and its exp(−e^t g) lowers log u by e^t.
        log_u = params["bias"] + eta
        return counts * t + self._log_integral(counts + 0.5, log_u - bounded_exp(t)) - self._log_integral(0.5, log_u)

    def rough_log_cell(self, params: Params, counts: Array, eta: Array, t: Array) -> Array:
        log_u = params["bias"] + eta
        (_, peak, width), (_, prior_peak, prior_width) = _mode(counts + 0.5, log_u - bounded_exp(t)), _mode(0.5, log_u)
        return counts * t + peak - prior_peak + jnp.log(width / prior_width)

    def draw(self, key: Array, params: Params, eta: Array) -> Array:
        nodes = np.linspace(*_ENDS, _DRAW_NODES)

        def of_category(log_u: Array, levels: Array) -> Array:
            g, _, width = _mode(0.5, log_u)
            density = np.cosh(nodes) * jnp.exp(_log_ratio(0.5, g, width * np.sinh(nodes)))
            cumulative = (jnp.cumsum(density) - density / 2) / density.sum()
            return jnp.log(g) + width * jnp.sinh(jnp.interp(levels, cumulative, nodes))

        # The model is one blob, so η is zero and all the rows share each category's distribution.
        return jax.vmap(of_category)(params["bias"][:, 0], jax.random.uniform(key, eta.shape))


@register("entropic")
@dataclass(frozen=True, eq=False)
class Entropic(Factory):
    """q = g / Σg, where each g_i has a density in proportion to g^(−1/2) exp(α(g − m_i − g log(g / m_i))).

    Only u = αm matters to q. Unlike the Dirichlet, it never piles up at q_i = 0 faster than q_i^(−1/2).

    Sites: ``bias`` (log u, by category) and ``counts``; deterministic: ``concentration`` (u), ``mean`` (m) and
    ``alpha``. m is near the mean of q only where α is large.

    Parameters
    ----------
    concentration_prior : NumPyro distribution or ConcentrationPrior, optional
        As for `Dirichlet`.

    Examples
    --------
    >>> import dicefactory as dice
    >>> factory = dice.from_params(Entropic(), {"alpha": 4, "mean": [1, 1]})
    >>> round(float(factory.score([1, 0]).item()), 3)  # by symmetry this is log ½
    -0.693
    """

    concentration_prior: AnyConcentrationPrior = None

    def parts(self) -> Parts:
        return Parts(EntropicScatter(), intercept_prior=on_concentration(self.concentration_prior))
