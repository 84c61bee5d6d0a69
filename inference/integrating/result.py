"""A marginal likelihood, with its method and its error."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ...data import CountsLike
from ..fitting.result import Fit
from ..fitting.rows import Average
from ..labels import versions
from ..text import Printable


@dataclass(frozen=True, eq=False, repr=False)
class MarginalLikelihood(Printable):
    """log P(D | model), with every unknown integrated out.

    Attributes
    ----------
    log_value : float
    error : float
        The Monte Carlo standard error. It is NaN for BIC and Laplace, whose error is a bias that they cannot
        measure. For the variational bound it is the error of the bound, not its distance from the truth.
    method : str
    reliable : bool
        False if the method could tell that it had failed. Do not rank models by such a value.
    fit : Fit
    shares : dict
        The part of the total that each optimum holds, and that is held with components left empty.
    """

    log_value: float
    error: float
    method: str
    reliable: bool
    fit: Fit
    seed: int
    shares: dict[str, float]
    average: Average
    versions: dict[str, str] = field(default_factory=versions)

    @property
    def log_occam_factor(self) -> float:
        """The log of the marginal likelihood over the fit's evidence: the price of its hyperparameters."""
        return self.log_value - self.fit.log_evidence

    @property
    def priors(self) -> dict[str, str]:
        return self.fit.priors

    def score(self, new: CountsLike) -> pd.Series:
        """Each row's log probability, averaged over the optima by their mass."""
        return self.average.score(new)

    def predict(self, new: CountsLike) -> pd.DataFrame:
        """Each row's posterior mean probabilities, averaged over the optima by their mass."""
        return self.average.predict(new)

    def __repr__(self) -> str:
        error = "" if np.isnan(self.error) else f" ± {self.error:.2g}"
        lines = [
            f"{self.fit.model.name}, by {self.method}",
            f"  log evidence:             {self.fit.log_evidence:>12,.2f}",
            f"  log Occam factor:         {self.log_occam_factor:>12,.2f}",
            f"  log marginal likelihood:  {self.log_value:>12,.2f}{error}",
        ]
        if len(self.shares) > 1:
            lines.append("  shares: " + ", ".join(f"{name} {share:.0%}" for name, share in self.shares.items()))
        if not self.reliable:
            lines.append("NOT RELIABLE: use annealing with a higher effort before ranking models by this.")
        return "\n".join(lines)
