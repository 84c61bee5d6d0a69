"""Pictures of rates, change points and sources."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from scipy import stats

from ...data import InputError
from ...data.errors import require_choice
from ..kinds import takes
from .style import COLOURS, GREY, axes, text

if TYPE_CHECKING:
    from ...inference.changes.result import ChangePoints
    from ...inference.factors.result import Factorization
    from ...inference.rates.result import Rates

_MOST_POINTS = 1500


@takes("Rates")
def funnel(rates: Rates, ax: Axes | None = None) -> Axes:
    """Raw and shrunken rates against the groups' sizes, and the band in which one common rate keeps 95% of raw ones."""
    ax, frame = axes(ax), rates.to_frame().query("trials > 0")
    sizes = np.geomspace(frame["trials"].min(), frame["trials"].max(), 200)
    band = (stats.beta.ppf(tail, sizes * rates.mean + 0.5, sizes * (1 - rates.mean) + 0.5) for tail in (0.025, 0.975))
    ax.fill_between(sizes, *band, color=GREY, alpha=0.15, linewidth=0, label="chance alone")
    area = np.clip(2500 / len(frame), 4, 25)
    ax.vlines(frame["trials"], frame["raw"], frame["shrunken"], GREY, linewidth=0.4 if len(frame) < 500 else 0)
    ax.scatter(
        frame["trials"], frame["raw"], area, facecolors="none", edgecolors=COLOURS[1], linewidths=0.7, label="raw"
    )
    ax.scatter(frame["trials"], frame["shrunken"], area, color=COLOURS[0], linewidths=0, label="shrunken")
    ax.legend(frameon=False)
    ax.set(xscale="log", xlabel="trials", ylabel="rate")
    return ax


@takes("Rates")
def rate_map(
    rates: Rates, shapes: Mapping[Any, Sequence[np.ndarray]], ax: Axes | None = None, *, show: str = "shrunken"
) -> Axes:
    """Colour each group's outlines, given as (longitude, latitude), by its "raw" or "shrunken" rate or by "exceeds".

    Raw and shrunken rates share one colour scale, so that two maps can be set side by side.
    """
    require_choice("show", show, ("raw", "shrunken", "exceeds"))
    ax, frame = axes(ax, (8.0, 3.0)), rates.to_frame()
    drawn = [(ring, value) for group, value in frame[show].items() for ring in shapes.get(group, ())]
    if not drawn:
        raise InputError("No group has a shape; the shapes' keys must be the groups' labels.")
    rings, values = zip(*drawn, strict=True)
    limits = (0, 1) if show == "exceeds" else (0, max(frame["raw"].quantile(0.99), frame["shrunken"].max()))
    regions = PolyCollection(rings, array=values, cmap="viridis", clim=limits, edgecolors="white", linewidths=0.3)
    ax.add_collection(regions)
    ax.autoscale_view()
    ax.set_aspect(1 / np.cos(np.radians(np.clip(np.vstack(rings)[:, 1].mean(), -80, 80))))
    ax.set_axis_off()
    ax.figure.colorbar(regions, ax=ax, shrink=0.8, label="probability" if show == "exceeds" else f"{show} rate")
    return ax


def _several[T](results: T | Sequence[T]) -> Sequence[T]:
    return results if isinstance(results, Sequence) else [results]


@takes("ChangePoints", several=True)
def positions(results: ChangePoints | Sequence[ChangePoints], ax: Axes | None = None) -> Axes:
    """The probability of a change at each step. Several results, such as exact, Gibbs and variational, are overlaid."""
    ax = axes(ax, (7.0, 3.2))
    for k, result in enumerate(_several(results)):
        series = result.positions()
        starts = np.arange(0, len(series), width := -(-len(series) // _MOST_POINTS))
        steps, values = series.index[starts], np.add.reduceat(series.to_numpy(), starts)
        if not (numeric := steps.dtype.kind in "iufM"):
            ax.set_xticks(starts[:: -(-len(starts) // 6)], [text(step, 12) for step in steps[:: -(-len(starts) // 6)]])
        x, colour = steps if numeric else starts, COLOURS[k % len(COLOURS)]
        if k == 0:
            ax.fill_between(x, values, step="mid", color=colour, alpha=0.45, linewidth=0.8, label=result.method)
        else:
            ax.step(
                x,
                values,
                where="mid",
                color=colour,
                linewidth=1.2,
                linestyle=("-", "--", ":")[(k - 1) % 3],
                label=result.method,
            )
        ax.set(xlabel="first step of the new die", ylabel="probability" + f" in {width:,} steps" * (width > 1))
    if len(_several(results)) > 1:
        ax.legend(frameon=False)
    ax.set_ylim(bottom=0)
    return ax


@takes("ChangePoints", several=True)
def biases(results: ChangePoints | Sequence[ChangePoints], ax: Axes | None = None, *, face: Any = None) -> Axes:
    """Given one change, the density of a face's probability on each die. It is the last face by default."""
    ax = axes(ax, (7.0, 3.2))
    for k, result in enumerate(_several(results)):
        face = result.throws.faces[-1] if face is None else face
        ends = result.biases(0.9999).xs(face, level="face")
        grid = np.linspace(max(ends["lower"].min(), 1e-6), min(ends["upper"].max(), 1 - 1e-6), 300)
        for (die, density), colour in zip(
            result.bias_density(grid).xs(face, axis=1, level="face").items(), COLOURS, strict=False
        ):
            ax.plot(grid, density, color=colour, linestyle=("-", "--", ":")[k % 3], label=f"{die} die, {result.method}")
    ax.legend(frameon=False)
    ax.set(xlabel=f"probability of {text(face)}", ylabel="density", ylim=(0, None))
    return ax


@takes("Factorization", "DataFrame")
def sources(result: Factorization | pd.DataFrame, ax: Axes | None = None, *, first: int = _MOST_POINTS) -> Axes:
    """The `first` steps of each unmixed source, or of each column of a table, one above another."""
    frame = (result if isinstance(result, pd.DataFrame) else result.row_factors).iloc[:first]
    ax = axes(ax, (7.0, 1.0 + 0.8 * frame.shape[1]))
    for k, (_, values) in enumerate(frame.items()):
        centred = (values - values.mean()).to_numpy()
        ax.plot(
            0.48 * centred / max(np.nanmax(np.abs(centred)), 1e-300) - k, color=COLOURS[k % len(COLOURS)], linewidth=0.7
        )
    ax.set_yticks(-np.arange(frame.shape[1]), [text(name) for name in frame.columns])
    ax.set(xlabel="step", ylabel=text(frame.columns.name or ""))
    return ax
