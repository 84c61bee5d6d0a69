"""The likelihood-ratio test for a change, against a simulated null."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import chdtrc, xlogy

from ...data import InputError, as_throws
from ...data.errors import require_at_most, require_integer
from ..runtime import in_parallel
from ..text import Printable, plain


@dataclass(frozen=True, eq=False, repr=False)
class RatioTest(Printable):
    """The result of `likelihood_ratio_test`.

    Attributes
    ----------
    statistic : float
        Twice the log of the ratio of maximum likelihoods.
    position : label
        The first step of the second die, at that maximum.
    null : array
        The statistic in sequences simulated from the one best die.
    p_value, error : float
        The share of those, and the observed one, that are at least as large; and its Monte Carlo error.
    chi_squared_p_value : float
        What counting parameters would give. It is wrong, since without a change its position does not exist.
    """

    statistic: float
    position: Any
    null: np.ndarray
    p_value: float
    error: float
    chi_squared_p_value: float
    seed: int

    def __repr__(self) -> str:
        return (
            f"Twice the log likelihood ratio is {self.statistic:,.2f}, for a change at {plain(self.position)}.\n"
            f"p = {self.p_value:.3g} ± {self.error:.1g} from {len(self.null):,} simulations of one die "
            f"(χ² would claim {self.chi_squared_p_value:.2g})."
        )


def _statistics(counts: np.ndarray) -> np.ndarray:
    """For each place, from counts of shape (…, step, face)."""

    def best(seen: np.ndarray) -> np.ndarray:
        return xlogy(seen, seen).sum(-1) - xlogy(seen.sum(-1), seen.sum(-1))

    cumulative = np.cumsum(counts, -2, float)
    before, totals = cumulative[..., :-1, :], cumulative[..., -1:, :]
    return 2 * (best(before) + best(totals - before) - best(totals))


def likelihood_ratio_test(sequence: Any, simulations: int = 1999, *, seed: int = 0) -> RatioTest:
    """Test one die against a change of die, with the dice and the position at their maximum likelihood.

    >>> likelihood_ratio_test("0000000000011111111111").p_value < 0.001
    True
    """
    require_integer("simulations", simulations, 1)
    require_integer("seed", seed, 0)
    throws = as_throws(sequence)
    size = len(throws) * len(throws.faces)
    require_at_most("steps × faces × simulations", size * simulations, 2e10, "Ask for fewer simulations.")
    throws.counts.require_dense()
    if np.any(throws.counts.matrix.data % 1) or not throws.totals.any():
        raise InputError("The test simulates throws, so it needs whole counts, and some.")
    observed, sizes = _statistics(throws.counts.matrix.toarray()), throws.counts.totals.astype(int)

    def simulate(job: tuple[np.ndarray, np.random.Generator]) -> np.ndarray:
        return _statistics(
            job[1].multinomial(sizes, throws.totals / throws.totals.sum(), (len(job[0]), len(sizes)))
        ).max(1)

    batches = np.array_split(np.arange(simulations), min(-(-size * simulations // 2**20), simulations))
    jobs = zip(batches, np.random.default_rng(seed).spawn(len(batches)), strict=True)
    null, top = np.concatenate(in_parallel(simulate, jobs, "Simulating")), float(observed.max())
    p_value = float(1 + np.sum(null >= top - 1e-9)) / (1 + simulations)
    error = float(np.sqrt(p_value * (1 - p_value) / simulations))
    return RatioTest(
        top, throws.steps[observed.argmax() + 1], null, p_value, error, float(chdtrc(len(throws.faces), top)), seed
    )
