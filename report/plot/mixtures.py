"""Pictures of a mixture's components and clusters."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.font_manager import FontProperties
from matplotlib.patches import PathPatch
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D

from ...data import CountsLike, InputError
from ..kinds import takes
from .rows import row_shares, shown_rows
from .style import COLOURS, GREY, axes, text

if TYPE_CHECKING:
    from ...inference.fitting.result import Fit

#: Amino acids by their chemistry: hydrophobic, positive, polar, negative, aromatic, and the helix breakers.
_CHEMISTRY = {
    letter: COLOURS[k] for k, kind in enumerate(("AVILMC", "KRH", "STNQ", "DE", "FWY", "GP")) for letter in kind
}


def _means(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """Each component's weight and mean probabilities."""
    params = fit.params
    if "weight" in params and "mean" not in params:
        parts = np.random.default_rng(0).normal(size=(256, params["loadings"].shape[-1]))
        if "hidden_weights" in params:
            raise InputError("Components with hidden layers have no simple mean; draw their clusters instead.")
        q = np.exp(params["bias"].values[..., None] + params["loadings"].values @ parts.T)
        return params["weight"].values, np.mean(q / q.sum(1, keepdims=True), -1)
    mean = params["mean"].values if "mean" in params else fit.predict(np.zeros(len(fit.categories))).to_numpy()
    return np.ravel(params.get("weight", 1.0)), np.atleast_2d(mean)


def _heat_map(ax: Axes, shares: np.ndarray, overall: np.ndarray, categories: pd.Index, top: int, label: str) -> None:
    """The commonest categories, down the side."""
    shown = np.argsort(-overall, kind="stable")[:top]
    image = ax.imshow(
        shares[:, shown].T, cmap="viridis", norm=PowerNorm(0.5, 0), aspect="auto", interpolation="nearest"
    )
    ax.set_yticks(range(len(shown)), [text(name) for name in categories[shown]], fontsize="small")
    ax.figure.colorbar(image, ax=ax, label=label)


@takes("Fit")
def components(fit: Fit, ax: Axes | None = None, *, top: int = 20) -> Axes:
    """A mixture's components side by side, in the `top` commonest categories."""
    ax, (weights, means) = axes(ax, (6.4, 4.6)), _means(fit)
    _heat_map(ax, means, weights @ means, fit.categories, top, "mean probability")
    if len(weights) <= 12:
        ax.set_xticks(range(len(weights)), [f"{k}\n{weight:.0%}" for k, weight in enumerate(weights)])
    ax.set_xlabel("component, by weight")
    return ax


@takes("Fit")
def clusters(fit: Fit, ax: Axes | None = None, *, counts: CountsLike | None = None, top: int = 20) -> Axes:
    """The rows, grouped by their most probable component, in the `top` commonest categories."""
    if fit.model.n_components < 2:
        raise InputError(f"{fit.model.name} has no clusters.")
    ax, rows = axes(ax, (8.0, 4.6)), shown_rows(fit, counts)
    classes, shares = fit.latents(rows).to_numpy(), row_shares(rows)
    best = classes.argmax(1)
    _heat_map(ax, shares[np.lexsort((-classes.max(1), best))], shares.mean(0), fit.categories, top, "share of the row")
    used, sizes = np.unique(best, return_counts=True)
    for edge in np.cumsum(sizes)[:-1]:
        ax.axvline(edge - 0.5, color="white")
    ax.set_xticks(np.cumsum(sizes) - sizes / 2 - 0.5, used)
    ax.set_xlabel("rows, by component")
    return ax


@takes("Fit", "DataFrame")
def logos(result: Fit | pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each component of a fit, or each row of a profile from `predict`, as a stack of letters.

    A stack's height is its information in bits, against equal probabilities.
    """
    is_profile = isinstance(result, pd.DataFrame)
    means, letters = (
        (result.to_numpy(), result.columns)
        if isinstance(result, pd.DataFrame)
        else (_means(result)[1], result.categories)
    )
    ax, font = axes(ax, (min(1.5 + 0.45 * len(means), 12), 2.8)), FontProperties(family="monospace", weight="bold")
    bits = np.log2(len(letters)) + (means * np.log2(means.clip(1e-300))).sum(1)
    for x, heights in enumerate(means * bits[:, None]):
        order = np.argsort(heights)
        for k, top in zip(order, np.cumsum(heights[order]), strict=True):
            if heights[k] > 0.004 * bits.max() and str(letters[k]).strip():
                path = TextPath((0, 0), text(letters[k], 4), prop=font)
                box = path.get_extents()
                place = Affine2D().translate(-box.x0, -box.y0).scale(0.9 / box.width, heights[k] / box.height)
                colour = _CHEMISTRY.get(letters[k], GREY) if len(letters) == 20 else COLOURS[k % len(COLOURS)]
                ax.add_patch(
                    PathPatch(
                        place.translate(x - 0.45, top - heights[k]).transform_path(path), color=colour, linewidth=0
                    )
                )
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.set(
        xlim=(-0.6, len(means) - 0.4),
        ylim=(0, 1.03 * bits.max() + 1e-9),
        ylabel="bits",
        xlabel="column" if is_profile else "component",
    )
    return ax
