"""A comparison as one self-contained HTML page."""

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ..data.files import PathLike, write_atomically
from ..inference.comparing import wording
from ..inference.labels import family_of
from ..inference.predictive import N_REPLICATES
from ..inference.text import plain
from ..models.parts.factory import CountModel
from . import plot
from .kinds import takes
from .plot.rows import MOST_ROWS
from .plot.style import COLOURS

if TYPE_CHECKING:
    from ..inference.comparing.result import Comparison

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #1a1a1a; }
h2 { margin-top: 2.2rem; border-bottom: 1px solid #ddd; }
.verdict { font-size: 1.15rem; padding: 0.8rem 1rem; background: #eef5fa; border-left: 4px solid #0072b2; }
.wide { overflow-x: auto; }
table { border-collapse: collapse; font-size: 0.88rem; font-variant-numeric: tabular-nums; }
th, td { padding: 0.25rem 0.6rem; border-bottom: 1px solid #eee; text-align: right; white-space: nowrap; }
th:first-child, .words td, .words th { text-align: left; }
.words td { white-space: normal; }
summary { cursor: pointer; color: #0072b2; } details .wide { max-height: 24rem; }
figure { margin: 1.5rem 0; } img { max-width: 100%; } figcaption { color: #555; font-size: 0.9rem; }
pre { white-space: pre-wrap; overflow-wrap: anywhere; }
"""
#: The most gradients whose loadings are drawn, and columns of metadata that colour an ordination.
_MOST_GRADIENTS, _MOST_COLOURINGS = 4, 3

type Draw = Callable[..., Any]


@takes("Comparison")
def write_report(comparison: Comparison, path: PathLike) -> None:
    """Write the verdict, the best of each structure, the gradients, the checks, the models and their priors.

    The page loads nothing from elsewhere, and runs no script. It shows the names of rows and categories.
    """
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f"<title>Model comparison</title><style>{_STYLE}</style><h1>Model comparison</h1>",
        f'<p class="verdict">{_text(comparison.verdict)}</p>',
        *(f"<p>{_text(note)}</p>" for note in comparison.notes),
        f"<h2>What was read</h2><pre>{escape(repr(comparison.counts))}</pre>",
        *_structures(comparison),
        *_gradients(comparison),
        *_clusters(comparison),
        *_checks(comparison),
        *_models(comparison),
        "</html>",
    ]
    write_atomically(path, "\n".join(parts).encode())


def _structures(comparison: Comparison) -> Iterator[str]:
    if wording.has_structures(comparison):
        yield (
            "<h2>The structures</h2><p>A higher total is better. The verdict takes the simplest structure that no "
            "other beats by 3 nats, which are odds of 20 to 1, plus two standard errors (±).</p>"
        )
        table, best = wording.structure_table(comparison), comparison.best_of_structures
        if comparison.search:
            table["noise"] = [wording.noise_of(comparison, best[own]) if own in best else "" for own in table.index]
        else:
            table["best model"] = table.index.map(best).fillna("")
        yield _table(table)


def _gradients(comparison: Comparison) -> Iterator[str]:
    if (found := comparison.gradients) is None:
        return
    yield "<h2>The gradients</h2>"
    if comparison.structure != "factors":
        yield "<p>The verdict does not name these gradients, so take this only as a map of the rows.</p>"
    spread = (
        "bars are one standard deviation" if len(found.shares) == 1 else "an ellipse holds half a row's probability"
    )
    for title, labels in _colourings(comparison).items() or [(None, None)]:
        colours = "" if title is None else f", coloured by {title}"
        caption = f"The rows along the strongest gradients{colours}; {spread}."
        yield _figure([partial(plot.ordination, comparison, by=labels)], caption, 5.4)
    draws = [partial(plot.loadings, comparison, gradient=k) for k in found.shares.index[:_MOST_GRADIENTS]]
    yield _figure(draws, "The categories that most surely change along each, with two standard deviations.", 3.2)
    row_errors = np.sqrt(np.diagonal(found.covariances, axis1=1, axis2=2))
    for title, values, errors in (
        ("The rows' scores", found.scores, row_errors),
        ("The categories' loadings", found.loadings, found.loading_errors.to_numpy()),
    ):
        cells = values[:MOST_ROWS].map("{:.2f} ± ".format) + np.char.mod("%.2f", errors[:MOST_ROWS])
        first = f" (the first {MOST_ROWS:,})" * (len(values) > MOST_ROWS)
        yield f"<details><summary>{title}{first}</summary>{_table(cells.add_prefix('gradient '))}</details>"


def _colourings(comparison: Comparison) -> dict[Any, Any]:
    """The columns of metadata that a picture can show, and the rows' clusters if the verdict has any."""
    metadata, usable = comparison.counts.row_metadata, {}
    for title, column in metadata.items():
        if column.dtype.kind in "iuf" and column.notna().all() and column.nunique() > 1:
            usable[title] = column.to_numpy()
        elif 1 < column.nunique() <= min(len(COLOURS), len(column) // 2):
            usable[title] = column.astype(object).fillna("unknown").to_numpy()
    usable = dict(list(usable.items())[:_MOST_COLOURINGS])
    if comparison.structure in ("clusters", "both") and comparison.best.model.n_components > 1:
        usable["their most probable cluster"] = comparison.best.latents(comparison.counts).idxmax(axis=1).map(str).array
    return usable


def _clusters(comparison: Comparison) -> Iterator[str]:
    """The best model of clusters, and of clusters with gradients if that is the verdict."""
    for structure in ("clusters", "both")[: 1 + (comparison.structure == "both")]:
        name = comparison.best_of_structures.get(structure)
        if name is None or (fit := comparison.fits[name]).model.n_components < 2:
            continue
        yield f"<h2>The best model of {wording.NAMES[structure]}</h2><p>{_text(name)}."
        if comparison.structure != structure:
            yield "A mixture will cut anything into clusters, and the verdict does not name these."
        yield "</p>" + _figure([partial(plot.clusters, fit)], "The rows, grouped by their most probable cluster.")
        if "mean" in fit.params:
            yield _figure([partial(plot.components, fit)], "Each cluster's mean, in the commonest categories.")


def _checks(comparison: Comparison) -> Iterator[str]:
    if not (checks := comparison.checks).empty:
        yield (
            f"<h2>Does the winner fit?</h2><p>The table is set among {N_REPLICATES} simulated from "
            f"{_text(comparison.winner)}. A check fails if the real one is the most extreme of all.</p>"
        )
        outcomes = ("FAILED: it misses " + checks["finding"]).mask(checks["passed"], "passed")
        yield _table(pd.DataFrame({"p-value": checks["p_value"].map("{:.2f}".format), "outcome": outcomes}), "words")
    if isinstance(comparison.best.model, CountModel):
        draws = [partial(plot.predictive_check, comparison.best, statistic=own) for own in ("richness", "entropy")]
        yield _figure(draws, "The real rows against tables simulated from the winner's fit.", 3.2)


def _models(comparison: Comparison) -> Iterator[str]:
    fits = comparison.fits
    yield f"<h2>The models</h2><p>{_text(wording.legend(comparison))}</p>{_table(comparison.formatted())}"
    if comparison.to_frame()["log_evidence"].notna().sum() > 1:
        yield _figure([partial(plot.evidence, comparison)], "Best fit and marginal likelihood, against size.")
    diagnostics = {
        name: {
            "converged": "yes" if fit.converged else "NO",
            "estimate": "FAILED" if name in comparison.failed else comparison.marginals[name].method,
            "notes": "; ".join(fit.remarks),
        }
        for name, fit in fits.items()
    }
    yield f"<h2>Diagnostics</h2>{_table(pd.DataFrame.from_dict(diagnostics, orient='index'), 'words')}"
    priors = {(family_of(fit.model), site): prior for fit in fits.values() for site, prior in fit.priors.items()}
    table = _table(pd.Series(priors, name="prior", dtype=str).to_frame(), "words")
    versions = ", ".join(f"{name} {version}" for name, version in comparison.versions.items())
    yield f"<details><summary>The priors</summary>{table}</details>"
    yield f"<details><summary>The winner's fit</summary><pre>{escape(repr(comparison.best))}</pre></details>"
    yield f"<p>Seed {comparison.seed}; {escape(versions)}.</p>"


def _text(words: str) -> str:
    return escape(plain(words))


def _figure(draws: Sequence[Draw], caption: str, height: float = 4.6) -> str:
    """The pictures two abreast, each `height` inches high."""
    n_columns, n_lines = min(len(draws), 2), -(-len(draws) // 2)
    figure, image = Figure((8, height * n_lines), layout="constrained"), io.BytesIO()
    for place, draw in enumerate(draws, 1):
        draw(figure.add_subplot(n_lines, n_columns, place))
    figure.savefig(image, format="png", dpi=160)
    source, caption = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}", _text(caption)
    return f'<figure><img width="800" alt="{caption}" src="{source}"><figcaption>{caption}</figcaption></figure>'


def _table(frame: pd.DataFrame, kind: str = "numbers") -> str:
    table = frame.rename_axis(index=lambda _: None, columns=None).to_html(border=0, classes=kind, escape=True)
    return f'<div class="wide">{table}</div>'
