"""Small pieces of the two sources, for the classroom. Fits use none of them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special
from scipy.special import gammaln

from .data import CountsLike, InputError, as_counts
from .data.errors import require_positive


def digamma_difference(count: ArrayLike, u: ArrayLike) -> np.ndarray:
    """Equation 10: Ψ(F + u) − Ψ(u) ≈ 1/u + log((F + u − ½) / (u + ½)).

    It is within 2% for every u > 0 and every whole F ≥ 1. At F = 0 the difference is exactly zero.

    Examples
    --------
    >>> digamma_difference([0, 1, 10], 2.0).round(3)
    array([0.   , 0.5  , 2.026])
    """
    count, u = np.asarray(count, dtype=float), np.asarray(u, dtype=float)
    if not (np.all(u > 0) and np.all((count == 0) | (count >= 1))):
        raise InputError("Equation 10 needs u > 0, and counts that are zero or at least one.")
    return np.where(count > 0, 1 / u + np.log1p(np.maximum(count - 1, 0) / (u + 0.5)), 0.0)


def evidence_split(counts: CountsLike, concentration: ArrayLike) -> pd.DataFrame:
    """The appendix's split of each row's Dirichlet evidence into three parts, good for large u = αm.

    With q = (F_i + u_i) / (F + α), the columns are

    - ``best_fit``: Σ F_i log q_i, plus the multinomial coefficient that all our log probabilities include;
    - ``prior_cost``: Σ u_i log(q_i / m_i);
    - ``log_volume``: ½ log((F + α) / α) − ½ Σ log((F_i + u_i) / u_i);
    - ``approximate``, their sum, and ``exact``, the log of equation 8 with the coefficient.

    Examples
    --------
    >>> evidence_split([[30, 10]], [20, 20]).round(2)
         best_fit  prior_cost  log_volume  approximate  exact
    row
    0       -3.35       -1.29       -0.31        -4.96  -4.96
    """
    table = as_counts(counts)
    if isinstance(labelled := getattr(concentration, "to_series", lambda: concentration)(), pd.Series):
        table = table.matched_to(labelled.index)
    cells, u = table.matrix.toarray(), np.asarray(concentration, dtype=float)
    if u.shape != table.shape[1:] or not np.all(np.isfinite(u) & (u > 0)):
        raise InputError(f"concentration must be {table.shape[1]} positive numbers, one for each category.")
    totals, alpha = table.totals, u.sum()
    log_q = np.log(cells + u) - np.log(totals + alpha)[:, None]
    coefficient = gammaln(totals + 1) - gammaln(cells + 1).sum(1)
    parts = {
        "best_fit": np.sum(cells * log_q, 1) + coefficient,
        "prior_cost": (log_q - np.log(u / alpha)) @ u,
        "log_volume": (np.log1p(totals / alpha) - np.log1p(cells / u).sum(1)) / 2,
    }
    exact = coefficient + np.sum(gammaln(cells + u) - gammaln(u), 1) - gammaln(totals + alpha) + gammaln(alpha)
    return pd.DataFrame(parts | {"approximate": sum(parts.values()), "exact": exact}, index=table.rows)


class Coin(NamedTuple):
    """One coin's bias θ, after n heads in N tosses under a Beta(α, β) prior."""

    maximum_likelihood: float  # n / N
    alpha: float  # the posterior is Beta(α + n, β + N − n)
    beta: float
    mean: float
    mode: float  # NaN if there is no single one
    log_normaliser: float  # log Z(α + n, β + N − n), where Z(α, β) = Γ(α) Γ(β) / Γ(α + β)
    log_evidence: float  # of the ordered sequence: log Z(α + n, β + N − n) − log Z(α, β)

    def density(self, theta: ArrayLike) -> np.ndarray:
        """The posterior density."""
        powers = special.xlogy(self.alpha - 1, theta) + special.xlog1py(self.beta - 1, -np.asarray(theta))
        return np.exp(powers - self.log_normaliser)


def coin(heads: float, tosses: float, alpha: float = 1.0, beta: float = 1.0) -> Coin:
    """The lecture's single coin: maximum likelihood, and the conjugate posterior with its mode and normaliser.

    >>> result = coin(3, 5, alpha=2, beta=2)
    >>> result.maximum_likelihood, round(result.mode, 3)
    (0.6, 0.571)
    """
    require_positive("alpha", alpha)
    require_positive("beta", beta)
    if not 0 <= heads <= tosses < np.inf:
        raise InputError(f"There cannot be {heads} heads in {tosses} tosses.")
    a, b = alpha + heads, beta + tosses - heads
    mode = (a - 1) / (a + b - 2) if min(a, b) > 1 else np.nan if max(a, b) < 1 or a == b else float(a > b)
    log_normaliser = float(special.betaln(a, b))
    log_evidence = log_normaliser - float(special.betaln(alpha, beta))
    return Coin(heads / tosses if tosses else np.nan, a, b, a / (a + b), mode, log_normaliser, log_evidence)
