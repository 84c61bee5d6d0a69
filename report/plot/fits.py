"""Pictures of a fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.font_manager import FontProperties
from matplotlib.patches import PathPatch
from matplotlib.textpath import TextPath
from matplotlib.transforms import Affine2D
from scipy.optimize import isotonic_regression

from ...data import Counts, CountsLike, InputError, as_counts
from ...data.errors import require_choice
from ...inference.comparing.checks import row_labels
from .style import COLOURS, GREY, MARKERS, axes, text

if TYPE_CHECKING:
    from ...inference.fitting.result import Fit

_CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(0.75)]])
_MOST_ROWS = 2000
#: Amino acids by their chemistry: hydrophobic, positive, polar, negative, aromatic, and the helix breakers.
_CHEMISTRY = {
    letter: COLOURS[k] for k, kind in enumerate(("AVILMC", "KRH", "STNQ", "DE", "FWY", "GP")) for letter in kind
}


def _rows(fit: Fit, counts: CountsLike | None) -> Counts:
    """At most a few thousand, evenly spaced, since a picture can show no more."""
    table = fit.fitted_counts() if counts is None else as_counts(counts).matched_to(fit.categories)
    return table[:: -(-len(table) // _MOST_ROWS)]


def _shares(counts: Counts) -> np.ndarray:
    return counts.matrix.toarray() / np.maximum(counts.totals, 1e-300)[:, None]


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


def simplex(
    fit: Fit, ax: Axes | None = None, *, faces: Sequence[Any] | None = None, counts: CountsLike | None = None
) -> Axes:
    """The density of the dice on a triangle, with the rows' own shares as dots.

    With more than three categories, the corners are the three `faces`, by default the commonest, rescaled to add up
    to one.
    """
    if len(fit.categories) < 3 or (faces is not None and len(faces) != 3):
        raise InputError("A triangle needs three faces.")
    ax, dice = axes(ax, (4.4, 4.0)), fit.simulate(np.full(min(60_000, 2**22 // len(fit.categories)), 10**9))
    faces = list(fit.categories[np.sort(np.argsort(-dice.matrix.sum(0))[:3])] if faces is None else faces)
    places = dice[:, fit.categories.get_indexer(faces) if set(faces) <= set(fit.categories) else faces]

    def on_triangle(table: Counts) -> np.ndarray:
        return (_shares(table)[table.totals > 0] @ _CORNERS).T

    shades = LinearSegmentedColormap.from_list("", ["#f2f7fb", COLOURS[0], "#002a45"])
    cells = ax.hexbin(
        *on_triangle(places), gridsize=(60, 35), extent=(0, 1, 0, _CORNERS[2, 1]), mincnt=1, cmap=shades, linewidths=0.1
    )
    cells.set_norm(PowerNorm(0.6, 0, np.percentile(np.asarray(cells.get_array()), 99)))
    cells.set_clip_path(ax.fill(*_CORNERS.T, fill=False, color=GREY)[0])
    if counts is not None or fit.counts is not None:
        rows = _rows(fit, counts)[:, fit.categories.get_indexer(faces)]
        ax.scatter(
            *on_triangle(rows), s=np.clip(1500 / len(rows), 3, 30), color=COLOURS[1], linewidths=0, clip_on=False
        )  # type: ignore[misc]
    for (x, y), face in zip(_CORNERS, faces, strict=True):
        ax.text(x, y + (0.04 if y else -0.05), text(face, 18), ha="center", va="center")
    ax.set(aspect="equal", xlim=(-0.12, 1.12), ylim=(-0.1, 0.96))
    ax.set_axis_off()
    return ax


def _heat_map(ax: Axes, shares: np.ndarray, overall: np.ndarray, categories: pd.Index, top: int, label: str) -> None:
    """The commonest categories, down the side."""
    shown = np.argsort(-overall, kind="stable")[:top]
    image = ax.imshow(
        shares[:, shown].T, cmap="viridis", norm=PowerNorm(0.5, 0), aspect="auto", interpolation="nearest"
    )
    ax.set_yticks(range(len(shown)), [text(name) for name in categories[shown]], fontsize="small")
    ax.figure.colorbar(image, ax=ax, label=label)


def components(fit: Fit, ax: Axes | None = None, *, top: int = 20) -> Axes:
    """A mixture's components side by side, in the `top` commonest categories."""
    ax, (weights, means) = axes(ax, (6.4, 4.6)), _means(fit)
    _heat_map(ax, means, weights @ means, fit.categories, top, "mean probability")
    if len(weights) <= 12:
        ax.set_xticks(range(len(weights)), [f"{k}\n{weight:.0%}" for k, weight in enumerate(weights)])
    ax.set_xlabel("component, by weight")
    return ax


def clusters(fit: Fit, ax: Axes | None = None, *, counts: CountsLike | None = None, top: int = 20) -> Axes:
    """The rows, grouped by their most probable component, in the `top` commonest categories."""
    if fit.model.n_components < 2:
        raise InputError(f"{fit.model.name} has no clusters.")
    ax, rows = axes(ax, (8.0, 4.6)), _rows(fit, counts)
    classes, shares = fit.latents(rows).to_numpy(), _shares(rows)
    best = classes.argmax(1)
    _heat_map(ax, shares[np.lexsort((-classes.max(1), best))], shares.mean(0), fit.categories, top, "share of the row")
    used, sizes = np.unique(best, return_counts=True)
    for edge in np.cumsum(sizes)[:-1]:
        ax.axvline(edge - 0.5, color="white")
    ax.set_xticks(np.cumsum(sizes) - sizes / 2 - 0.5, used)
    ax.set_xlabel("rows, by component")
    return ax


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
    ax, font = axes(ax, (min(1.5 + 0.45 * len(means), 12), 2.8)), FontProperties("monospace", weight="bold")
    bits = np.log2(len(letters)) + np.sum(means * np.log2(np.maximum(means, 1e-300)), 1)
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
    ax, rows = axes(ax, (6.4, 5.2)), _rows(fit, None)
    x = fit.latents(rows).to_numpy()[:, latents]
    labels = (
        np.zeros(len(rows))
        if by is None
        else row_labels(fit.fitted_counts(), by, "by").to_numpy()[:: -(-len(fit.fitted_counts()) // _MOST_ROWS)]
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
    loadings, frequency = params["loadings"].values[:, latents], _shares(rows).mean(0)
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
        ax.text(*place, text(name, 20), fontsize="small", ha="left" if tip[0] > 0 else "right", va="center")


def predictive_check(
    fit: Fit, ax: Axes | None = None, *, statistic: str = "richness", counts: CountsLike | None = None, seed: int = 0
) -> Axes:
    """The distribution of a statistic over the rows, against twenty tables simulated from the fit.

    `statistic` is "richness", the number of categories seen; "dominance", the largest share; or "entropy".
    """
    statistics = {
        "richness": ("categories seen in a row", lambda q: np.sum(q > 0, 1)),
        "dominance": ("a row's largest share", lambda q: q.max(1)),
        "entropy": ("a row's entropy, in nats", lambda q: -np.sum(q * np.log(q + 1e-300), 1)),
    }
    require_choice("statistic", statistic, statistics)
    ax, rows, (label, of) = axes(ax), _rows(fit, counts), statistics[statistic]
    for k in range(20):
        replica = fit.simulate(rows.totals.round(), 20 * seed + k)
        ax.ecdf(of(_shares(replica)), color=COLOURS[5], alpha=0.4, linewidth=1, label="simulated" if k == 0 else None)
    ax.ecdf(of(_shares(rows)), color="black", label="observed")
    ax.legend(frameon=False)
    ax.set(xlabel=label, ylabel="share of rows at or below")
    return ax
