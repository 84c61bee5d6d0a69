"""A comparison as one self-contained HTML page."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable, Iterator
from functools import partial
from html import escape
from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib.figure import Figure

from ..data.files import PathLike, write_atomically
from ..inference.labels import family_of
from ..inference.text import plain
from ..models.parts.factory import CountModel
from . import plot
from .kinds import takes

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
figure { margin: 1.5rem 0; } img { max-width: 100%; } figcaption { color: #555; font-size: 0.9rem; }
pre { white-space: pre-wrap; overflow-wrap: anywhere; }
"""


@takes("Comparison")
def write_report(comparison: Comparison, path: PathLike) -> None:
    """Write what was read, the verdict, the table, the best model's pictures, diagnostics, priors and versions.

    The page loads nothing from elsewhere, and runs no script. It shows the names of some rows and categories.
    """
    best, fits, diagnostics = comparison.best, comparison.fits, {}
    for name, marginal in comparison.marginals.items():
        fit = marginal.fit
        diagnostics[name] = {
            "fit converged": "yes" if fit.converged else "NO",
            "runs that agree": f"{fit.n_agreeing} of {fit.n_runs}",
            "estimate reliable": "yes" if marginal.reliable else "NO",
            "notes": "; ".join(fit.remarks),
        }
    priors = {(family_of(fit.model), site): prior for fit in fits.values() for site, prior in fit.priors.items()}
    versions = ", ".join(f"{name} {version}" for name, version in comparison.versions.items())
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f"<title>Model comparison</title><style>{_STYLE}</style><h1>Model comparison</h1>",
        f'<p class="verdict">{escape(plain(comparison.verdict))}</p>',
        *(f"<p>{escape(plain(remark))}</p>" for remark in comparison.remarks),
        f"<h2>What was read</h2><pre>{escape(repr(comparison.counts))}</pre>",
        "<h2>The models</h2><p>All in nats. The <b>evidence</b> is a model's best fit, and always favours larger "
        "models. The <b>Occam</b> factor is the price of its parameters. Their <b>total</b>, the log marginal "
        "likelihood, ranks the models.</p>",
        _table(comparison.formatted()),
        _figure(partial(plot.evidence, comparison), "Best fit and marginal likelihood, against size."),
        f"<h2>The best model: {escape(plain(next(iter(fits))))}</h2><pre>{escape(repr(best))}</pre>",
        *_pictures(best),
        "<h2>Diagnostics</h2>",
        _table(pd.DataFrame.from_dict(diagnostics, orient="index"), "words"),
        "<h2>Priors and versions</h2>",
        _table(pd.Series(priors, name="prior", dtype=str).to_frame(), "words"),
        f"<p>Seed {comparison.seed}; {escape(versions)}.</p></html>",
    ]
    write_atomically(path, "\n".join(parts).encode())


def _pictures(fit: Any) -> Iterator[str]:
    params = fit.params
    if fit.model.n_components > 1:
        yield _figure(partial(plot.clusters, fit), "The rows, grouped by their most probable component.")
    if "mean" in params:
        yield _figure(partial(plot.components, fit), "The mean probabilities of the commonest categories.")
    if "loadings" in params and params["loadings"].dims == ("category", "latent") and params.sizes["latent"] > 1:
        yield _figure(partial(plot.biplot, fit), "The rows on the two strongest latents; arrows are categories.")
    if isinstance(fit.model, CountModel):
        yield _figure(partial(plot.predictive_check, fit), "The real rows against tables simulated from the fit.")


def _figure(draw: Callable[..., Any], caption: str) -> str:
    figure, image = Figure((8, 4.6), layout="constrained"), io.BytesIO()
    draw(figure.subplots())
    figure.savefig(image, format="png", dpi=160)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<figure><img width="800" alt="{caption}" src="{source}"><figcaption>{caption}</figcaption></figure>'


def _table(frame: pd.DataFrame, kind: str = "numbers") -> str:
    table = frame.rename_axis(index=lambda _: None).to_html(border=0, classes=kind, escape=True)
    return f'<div class="wide">{table}</div>'
