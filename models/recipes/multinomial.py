"""The paper's null model: every die is the same."""

from dataclasses import dataclass

from ..parts.factory import Factory, Parts
from ..parts.intercepts import on_bias
from ..parts.scatter import NoScatter
from ..parts.summaries import MultinomialSummary
from ..specs import register


@register("multinomial")
@dataclass(frozen=True, eq=False)
class Multinomial(Factory):
    """Every row has the same probabilities, q = softmax(b), with b_i ~ N(0, bias_scale²).

    Sites: ``bias`` (category), ``counts``; deterministic: ``mean`` (category).

    Parameters
    ----------
    bias_scale : float, optional
        By default it is learnt.

    Examples
    --------
    >>> import dicefactory as dice
    >>> round(dice.fit(Multinomial(), dice.example("toy1"), objective="evidence").log_evidence, 2)
    -38.19
    """

    bias_scale: float | None = None

    def parts(self) -> Parts:
        return Parts(NoScatter(), intercept_prior=on_bias(self.bias_scale))

    @property
    def summary(self) -> MultinomialSummary:
        return MultinomialSummary(self.program, "multinomials")
