"""The picture of a network's latents."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.optimize import isotonic_regression

from ...data import InputError
from ...inference.comparing.opinions import row_labels
from ..kinds import takes
from .rows import MOST_ROWS, row_shares, shown_rows
from .style import COLOURS, GREY, MARKERS, axes, text

if TYPE_CHECKING:
    from ...inference.fitting.result import Fit


@takes("Fit")
def biplot(
    fit: Fit, ax: Axes | None = None, *, latents: tuple[int, int] = (0, 1), by: Any = None, top: int = 8
) -> Axes:
    """A network's rows at their posterior mean latents, coloured `by` labels, and the `top` categories as arrows.

    Categories are ranked by their loadings' length times the root of their frequency. The arrows share one scale.
    """
    params = fit.params
    if (
        params.get("loadings") is None
        or params["loadings"].dims != ("category", "latent")
        or max(latents) >= params.sizes["latent"]
    ):
        raise InputError(f"A biplot needs a single network with latents {latents}, and no hidden layer.")
    ax, rows = axes(ax, (6.4, 5.2)), shown_rows(fit, None)
    x = fit.latents(rows).to_numpy()[:, latents]
    labels = (
        np.zeros(len(rows))
        if by is None
        else row_labels(fit.fitted_counts(), by, "by").to_numpy()[:: -(-len(fit.fitted_counts()) // MOST_ROWS)]
    )
    for k, label in enumerate(pd.unique(labels)):
        colour = GREY if by is None else COLOURS[k % len(COLOURS)]
        ax.scatter(
            *x[labels == label].T,
            s=14,
            alpha=0.55,
            linewidths=0,
            color=colour,
            marker=MARKERS[k % len(MARKERS)],
            label=text(label),
        )  # type: ignore[misc]
    loadings, frequency = params["loadings"].values[:, latents], row_shares(rows).mean(0)
    loadings = loadings - frequency @ loadings
    shown = np.argsort(-np.linalg.norm(loadings, axis=1) * np.sqrt(frequency))[:top]
    tips = loadings[shown] * 0.9 * np.abs(x).max() / max(np.abs(loadings[shown]).max(), 1e-12)
    ax.update_datalim(1.3 * tips)
    ax.autoscale_view()
    _arrows(ax, tips, fit.categories[shown])
    if by is not None:
        ax.legend(frameon=False, fontsize="small")
    ax.set(xlabel=f"latent {latents[0]}", ylabel=f"latent {latents[1]}")
    return ax


def _arrows(ax: Axes, tips: np.ndarray, names: pd.Index) -> None:
    """Named arrows from the origin. Names on the same side are pushed apart, and keep a line to their tips."""
    places, gap = 1.05 * tips, np.ptp(ax.get_ylim()) * 13 / (ax.bbox.height * 72 / ax.figure.dpi)
    for side in (np.flatnonzero(tips[:, 0] > 0), np.flatnonzero(tips[:, 0] <= 0)):
        order, steps = side[np.argsort(tips[side, 1])], gap * np.arange(len(side))
        places[order, 1] = isotonic_regression(places[order, 1] - steps).x + steps if len(side) else []
    for name, tip, place in zip(names, tips, places, strict=True):
        ax.annotate("", tip, (0, 0), arrowprops={"arrowstyle": "->", "color": "black", "linewidth": 0.7})
        ax.plot(*zip(tip, place, strict=True), color="black", linewidth=0.4, linestyle=":")
        ax.text(place[0], place[1], text(name, 20), fontsize="small", ha="left" if tip[0] > 0 else "right", va="center")
