"""One blob in which each category has its own dispersion."""

from dataclasses import dataclass

from ..parts.factory import Factory, Parts
from ..parts.intercepts import on_bias
from ..parts.scatter import ScaledScatter
from ..specs import register


@register("scaled-dirichlet")
@dataclass(frozen=True, eq=False)
class ScaledDirichlet(Factory):
    """q = g / Σg, where each g_i is a gamma variable with mean exp(b_i) and its own shape exp(c_i).

    With c = b it is the Dirichlet, which ties a category's dispersion to its abundance. Real tables seldom obey that.

    Sites: ``bias`` (b) and ``log_shape`` (c), both by category, and ``counts``; deterministic: ``mean``, the softmax
    of b.

    Parameters
    ----------
    bias_scale : float, optional
        The standard deviation of a fixed normal prior on b. By default the priors' scales are learnt.

    Examples
    --------
    >>> import dicefactory as dice
    >>> factory = dice.from_params(ScaledDirichlet(), {"bias": [0, 0], "log_shape": [0, 0]})
    >>> round(float(factory.score([3, 0]).item()), 3)  # q is uniform, so this is log ¼
    -1.386
    """

    bias_scale: float | None = None

    def parts(self) -> Parts:
        return Parts(ScaledScatter(), intercept_prior=on_bias(self.bias_scale))
