"""The outcome of a comparison."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from textwrap import fill
from types import MappingProxyType

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from ...data import Counts, CountsLike
from ...models.kernels.tables import distinct_rows
from ..fitting.result import Fit
from ..fitting.rows import Average
from ..integrating.marginal import laplace_allowance
from ..integrating.result import MarginalLikelihood
from ..labels import family_of, versions
from ..text import Printable, plain, table_text
from .ranking import in_doubt

_TITLES = {
    "log_evidence": ("evidence", ",.1f"),
    "log_occam_factor": ("Occam", ",.1f"),
    "log_marginal_likelihood": ("total", ",.1f"),
    "error": ("±", ".2f"),
    "over_null": ("over null", ",.1f"),
    "probability": ("probability", ".3f"),
    "held_out": ("held out", ",.1f"),
    "loo": ("LOO", ",.1f"),
    "loo_bad_rows": ("k > 0.7", ".0f"),
    "narrow_prior": ("narrow prior", ",.1f"),
    "wide_prior": ("wide prior", ",.1f"),
}


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Printable):
    """Models ranked by their posterior probability. It is immutable.

    Attributes
    ----------
    counts : Counts
    marginals : mapping of name to MarginalLikelihood
        Best first.
    log_prior : mapping of name to float
        The models' prior probabilities, normalised, as logarithms.
    notes : tuple of str
        Where the search stopped early, and what other priors would change.
    """

    counts: Counts
    marginals: Mapping[str, MarginalLikelihood]
    log_prior: Mapping[str, float]
    seed: int
    notes: tuple[str, ...] = ()
    _checks: pd.DataFrame = field(default_factory=pd.DataFrame)
    versions: dict[str, str] = field(default_factory=versions)

    def __post_init__(self) -> None:
        ranked = sorted(self.marginals.items(), key=lambda item: -item[1].log_value - self.log_prior[item[0]])
        object.__setattr__(self, "marginals", dict(ranked))

    @property
    def fits(self) -> Mapping[str, Fit]:
        """Each model's MAP fit, by name."""
        return MappingProxyType({name: marginal.fit for name, marginal in self.marginals.items()})

    @property
    def best(self) -> Fit:
        """The fit of the most probable model. See `decided` before relying on the choice."""
        return next(iter(self.marginals.values())).fit

    @property
    def decided(self) -> bool:
        """Whether the estimates are good enough to say which model leads."""
        return not in_doubt(dict(self.marginals), self.log_prior)

    @property
    def _log_joint(self) -> pd.Series:
        return pd.Series({name: marginal.log_value + self.log_prior[name] for name, marginal in self.marginals.items()})

    @property
    def log_value(self) -> float:
        """The log marginal likelihood with the choice of model integrated out too."""
        return float(logsumexp(self._log_joint))

    @property
    def probabilities(self) -> pd.Series:
        return np.exp(self._log_joint - self.log_value).rename("probability")

    def log_bayes_factor(self, first: str, second: str) -> float:
        """log P(D | first) − log P(D | second)."""
        return self.marginals[first].log_value - self.marginals[second].log_value

    def to_frame(self) -> pd.DataFrame:
        """One line for each model, best first. ``over_null`` is the total less the null model's maximum
        evidence, and ``log_bayes_factor`` is against the first line."""
        rows, best = distinct_rows(self.counts), next(iter(self.marginals))
        pooled = self.counts.matrix.sum(0)
        null = rows.multiplicity @ rows.log_coefficient + pooled[pooled > 0] @ np.log(pooled[pooled > 0] / pooled.sum())
        lines = {
            name: {
                "log_evidence": marginal.fit.log_evidence,
                "log_occam_factor": marginal.log_occam_factor,
                "log_marginal_likelihood": marginal.log_value,
                "error": marginal.error,
                "over_null": marginal.log_value - null,
                "log_bayes_factor": self.log_bayes_factor(name, best),
                "probability": probability,
                "method": marginal.method,
                "reliable": marginal.reliable,
                "converged": marginal.fit.converged,
            }
            for (name, marginal), probability in zip(self.marginals.items(), self.probabilities, strict=True)
        }
        return pd.DataFrame.from_dict(lines, orient="index").join(self._checks).rename_axis("model")

    @property
    def verdict(self) -> str:
        """One plain sentence."""
        best, *others = (name for name in self.marginals if self.log_prior[name] > -np.inf)
        if doubtful := in_doubt(dict(self.marginals), self.log_prior):
            family = family_of(self.best.model)
            outside = [name for name in others if family_of(self.marginals[name].fit.model) != family]
            if outside and not set(outside) & set(doubtful) and self._clear_lead(best, outside[0]):
                sizes = f"{', '.join(doubtful)} are level within their errors" if doubtful[1:] else f"{best} leads"
                lead = self._log_joint[best] - self._log_joint[outside[0]]
                return (
                    f"The data favour {family}, by {lead:,.0f} nats over {outside[0]}; the size is undecided: {sizes}."
                )
            if not all(self.marginals[name].reliable for name in doubtful):
                failed = next(name for name in doubtful if not self.marginals[name].reliable)
                return f"Undecided: {best} leads, but the estimate for {failed} is not reliable; try a higher effort."
            level = f"{', '.join(doubtful[:-1])} and {doubtful[-1]}"
            return f"Undecided: {level} are level within the error of their estimates."
        if not others:
            return f"{best} is the only candidate."
        lead = self._log_joint[best] - self._log_joint[others[0]]
        strength = "slightly" if lead < 1 else "moderately" if lead < 3 else "strongly" if lead < 5 else "decisively"
        method = self.marginals[best].method
        caveat = "" if method.startswith(("annealing", "exact")) else f", as far as {method} can tell"
        empty = sum(share for part, share in self.marginals[others[0]].shares.items() if part.endswith("empty"))
        aside = ", which leaves a component empty" if empty > 0.9 else ""
        judges = "The data" if self.log_prior[best] == self.log_prior[others[0]] else "The data and the prior"
        return f"{judges} {strength} favour {best}, by {lead:,.1f} nats over {others[0]}{aside}{caveat}."

    def _clear_lead(self, first: str, second: str) -> bool:
        """Annealing seldom overshoots by more than a few errors, however far short it may fall."""
        doubt = 3 * self.marginals[first].error + laplace_allowance(self.fits[second].model, self.counts)
        return bool(self._log_joint[first] - self._log_joint[second] > doubt + 5)

    @property
    def _average(self) -> Average:
        members = [
            member._replace(weight=member.weight * probability)
            for marginal, probability in zip(self.marginals.values(), self.probabilities, strict=True)
            for member in marginal.average.members
        ]
        return Average([member for member in members if member.weight > 1e-4], self.counts.categories)

    def score(self, new: CountsLike) -> pd.Series:
        """Each row's log probability, averaged over the models and their optima by probability."""
        return self._average.score(new)

    def predict(self, new: CountsLike) -> pd.DataFrame:
        """Each row's posterior mean probabilities, averaged over the models and their optima."""
        return self._average.predict(new)

    @property
    def remarks(self) -> list[str]:
        """The `notes`, and what held-out scores and LOO make of the winner."""
        best, opinions = next(iter(self.marginals)), list(self.notes)
        for column, title in (("held_out", "Held-out scores"), ("loo", "LOO scores")):
            if column in self._checks:
                winner = self._checks[column].idxmax()
                gap, error = (
                    self._checks[column].max() - self._checks[column][best],
                    self._checks[f"{column}_difference_error"][best],
                )
                opinions.append(
                    f"{title} agree."
                    if winner == best
                    else f"{title} prefer {winner}, by {gap:,.1f} ± {error:.1f} nats."
                )
        return opinions

    def formatted(self) -> pd.DataFrame:
        """The table as it is printed, in text."""
        frame = self.to_frame()
        shown = pd.DataFrame(
            {
                title: frame[column].map(f"{{:{spec}}}".format).replace("nan", "")
                for column, (title, spec) in _TITLES.items()
                if column in frame
            }
        )
        flags = np.where(frame["reliable"], "", ", unreliable") + np.where(
            frame["converged"], "", ", fit not converged"
        )
        return shown.assign(method=frame["method"].str.replace(r" from .*|^a | lower bound", "", regex=True) + flags)

    def __repr__(self) -> str:
        table = table_text(self.formatted(), dict.fromkeys((title for title, _ in _TITLES.values()), "s"))
        return "\n".join([table, "", *(fill(plain(line), 110) for line in [self.verdict, *self.remarks])])
