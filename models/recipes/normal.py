"""One blob whose log weights are normal."""

from dataclasses import dataclass

from ..parts.factory import Factory, Parts
from ..parts.intercepts import on_bias
from ..parts.scatter import NormalScatter
from ..specs import register


@register("logistic-normal")
@dataclass(frozen=True, eq=False)
class LogisticNormal(Factory):
    """q = softmax(y), with independent y_i ~ N(b_i, σ_i²).

    Sites: ``bias`` (b) and ``log_sd`` (log σ), both by category, and ``counts``; deterministic: ``mean``, the softmax
    of b.

    Parameters
    ----------
    bias_scale : float, optional
        The standard deviation of a fixed normal prior on b. By default the priors' scales are learnt.

    Examples
    --------
    >>> import dicefactory as dice
    >>> factory = dice.from_params(LogisticNormal(), {"bias": [0, 0], "log_sd": [0, 0]})
    >>> round(float(factory.score([1, 0]).item()), 3)  # by symmetry this is log ½
    -0.693
    """

    bias_scale: float | None = None

    def parts(self) -> Parts:
        return Parts(NormalScatter(), intercept_prior=on_bias(self.bias_scale))
