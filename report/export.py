"""Results as JSON values and as CSV."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..data import Counts

if TYPE_CHECKING:
    import xarray as xr

    from ..inference.comparing.groups import GroupComparison
    from ..inference.comparing.result import Comparison
    from ..inference.fitting.result import Fit


def counts_record(counts: Counts) -> dict[str, Any]:
    return {
        "rows": counts.shape[0],
        "categories": counts.shape[1],
        "total": float(counts.totals.sum()),
        "first_rows": counts.rows[:4].tolist(),
        "first_categories": counts.categories[:4].tolist(),
    }


def fit_record(fit: Fit) -> dict[str, Any]:
    summary = (
        "objective",
        "log_evidence",
        "log_evidence_error",
        "converged",
        "n_runs",
        "n_agreeing",
        "remarks",
        "priors",
        "seed",
        "versions",
    )
    return {
        "model": fit.model.name,
        **{name: getattr(fit, name) for name in summary},
        "categories": fit.categories.tolist(),
        "params": dataset_record(fit.params),
    }


def dataset_record(dataset: xr.Dataset) -> dict[str, Any]:
    return {str(name): values.values.tolist() for name, values in dataset.items()}


def comparison_record(comparison: Comparison) -> dict[str, Any]:
    lines = _lines(comparison.to_frame())
    return {
        "verdict": comparison.verdict,
        "decided": comparison.decided,
        "best": lines[0]["model"],
        "notes": comparison.remarks,
        "models": [line | {"priors": comparison.fits[line["model"]].priors} for line in lines],
        "seed": comparison.seed,
        "versions": comparison.versions,
    }


def groups_record(comparison: GroupComparison) -> dict[str, Any]:
    return {
        "verdict": comparison.verdict,
        "decided": comparison.decided,
        "log_bayes_factor": _finite(comparison.log_bayes_factor),
        "error": _finite(comparison.error),
        "groups": {str(label): comparison_record(group) for label, group in comparison.groups.items()},
        "pooled": comparison_record(comparison.pooled),
    }


def frame_record(frame: pd.DataFrame) -> dict[str, Any]:
    return {
        "rows": frame.index.tolist(),
        "columns": frame.columns.tolist(),
        "values": frame.to_numpy().tolist(),
    }


def to_csv(frame: pd.DataFrame) -> str:
    """CSV in which a label that a spreadsheet would run as a formula is marked as text."""

    def as_text(label: Any) -> Any:
        return f"'{label}" if isinstance(label, str) and label.startswith(("=", "+", "-", "@", "\t", "\r")) else label

    return frame.rename(index=as_text, columns=as_text).to_csv()


def _lines(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return [{name: _finite(value) for name, value in line.items()} for line in frame.reset_index().to_dict("records")]


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
