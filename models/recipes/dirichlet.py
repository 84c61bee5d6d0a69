"""One blob: the dice are drawn from a Dirichlet distribution."""

from dataclasses import dataclass

from ..parts.factory import Factory, Parts
from ..parts.intercepts import AnyConcentrationPrior, on_concentration
from ..parts.scatter import DirichletScatter
from ..specs import register


@register("dirichlet")
@dataclass(frozen=True, eq=False)
class Dirichlet(Factory):
    """Each row has its own q ~ Dirichlet(u), with u = αm. Integrating q out gives MacKay's equation 8:

    P(F | u) ∝ Γ(α) / Γ(F + α) × Π_i Γ(F_i + u_i) / Γ(u_i).

    Sites: ``log_concentration`` (category), ``counts``; deterministic: ``concentration`` (u), ``mean`` (m)
    and ``alpha``.

    Parameters
    ----------
    concentration_prior : NumPyro distribution or ConcentrationPrior, optional
        A fixed distribution for each u_i, or for α and m. By default log u is normal, with a learnt mean and scale.

    Examples
    --------
    >>> import dicefactory as dice
    >>> fit = dice.fit(Dirichlet(), dice.example("toy1"), objective="evidence")
    >>> round(float(fit.params["alpha"]), 2)
    4.85
    """

    concentration_prior: AnyConcentrationPrior = None

    def parts(self) -> Parts:
        return Parts(DirichletScatter(), intercept_prior=on_concentration(self.concentration_prior))
