"""A fitted factor model."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from ...data import InputError, Ratings
from ...data.errors import require_integer
from ...data.files import PathLike
from ...models import FactorModel
from ..labels import versions
from ..runtime import in_parallel
from ..text import Printable
from .belief import Canonical, SideBelief, canonical, entry_moments

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, eq=False, repr=False)
class Factorization(Printable):
    """The result of `factorize`. It is immutable.

    Attributes
    ----------
    model : FactorModel
    ratings : Ratings
    method : {"gibbs", "variational"}
    noise : float
        The standard deviation of the noise.
    converged : bool
        For Gibbs sampling, whether every R-hat in `tree` is under 1.1.
    tree : DataTree or None
        For Gibbs sampling, draws for ArviZ of what no rotation changes: the noise, and a few entries.
    bounds : array or None
        For variational Bayes, the bound on the log marginal likelihood after each sweep.
    """

    model: FactorModel
    ratings: Ratings
    method: str
    noise: float
    converged: bool
    seed: int
    _sides: tuple[SideBelief, SideBelief]
    tree: xr.DataTree | None = None
    bounds: np.ndarray | None = None
    versions: dict[str, str] = field(default_factory=versions)

    # -- Factors

    @property
    def rank(self) -> int:
        """The number of factors; variational Bayes keeps only those that raise its bound."""
        return self._sides[0].vectors.shape[2] - 1

    @cached_property
    def _canonical(self) -> Canonical:
        return canonical(self._sides, rotate=self.model.source_df is None)

    @property
    def row_factors(self) -> pd.DataFrame:
        """U, or the sources: centred, with unit variance, in falling order of strength."""
        return pd.DataFrame(self._canonical.rows.copy(), self.ratings.rows).rename_axis(columns="factor")

    @property
    def column_factors(self) -> pd.DataFrame:
        """V, or the mixing matrix, in the values' units. With Gaussian priors, U and V have orthogonal columns."""
        return pd.DataFrame(self._canonical.columns * self.ratings.moments[1], self.ratings.columns).rename_axis(
            columns="factor"
        )

    @property
    def offsets(self) -> tuple[float, pd.Series, pd.Series]:
        """The overall level, and each row's and each column's offset from it."""
        (mean, scale), own = self.ratings.moments, self._canonical
        rows, columns = (
            pd.Series(scale * own.row_offsets, self.ratings.rows),
            pd.Series(scale * own.column_offsets, self.ratings.columns),
        )
        return mean + scale * own.overall, rows, columns

    # -- Entries

    def _moments(self, rows: Any, columns: Any) -> tuple[pd.MultiIndex, np.ndarray, np.ndarray]:
        labels = [pd.Index(own if pd.api.types.is_list_like(own) else [own]) for own in (rows, columns)]
        size = max(map(len, labels)) if all(map(len, labels)) else 0
        if any(len(own) not in (1, size) for own in labels):
            raise InputError(f"There are {len(labels[0])} rows for {len(labels[1])} columns; they come in pairs.")
        labels = [own.repeat(size) if len(own) == 1 else own for own in labels]
        places = np.stack(
            [
                _positions(known, own)
                for known, own in zip((self.ratings.rows, self.ratings.columns), labels, strict=True)
            ]
        )
        each = max(len(self._sides[0].vectors), self.rank + 1) * (self.rank + 1)
        chunks = np.array_split(places, max(min(size * each // 2**21, size), 1), axis=1)
        mean, variance = np.hstack(in_parallel(lambda own: entry_moments(self._sides, *own), chunks))
        centre, scale = self.ratings.moments
        index = pd.MultiIndex.from_arrays(labels, names=["row", "column"])
        return index, centre + scale * mean, np.sqrt(scale**2 * variance + self.noise**2)

    def _on_scale(self, values: np.ndarray) -> np.ndarray:
        return values if (levels := self.ratings.levels) is None else values.clip(levels[0], levels[-1])

    def predict(self, rows: Any, columns: Any, level: float = 0.9) -> pd.DataFrame:
        """For each pair, the predictive ``mean`` and ``sd`` of a new value, and the ``lower`` and ``upper`` ends of a
        normal interval. On a discrete scale, the mean and the ends are kept within it.

        A row or column that was never seen is drawn from its prior, and ``known`` is then false.
        """
        if not 0 < level < 1:
            raise InputError(f"level must lie between 0 and 1, as 0.9 does, not {level!r}.")
        index, mean, sd = self._moments(rows, columns)
        reach = ndtri((1 + level) / 2) * sd
        known = [
            _positions(own, index.get_level_values(k)) >= 0
            for k, own in enumerate((self.ratings.rows, self.ratings.columns))
        ]
        mean, lower, upper = map(self._on_scale, (mean, mean - reach, mean + reach))
        return pd.DataFrame(
            {"mean": mean, "sd": sd, "lower": lower, "upper": upper, "known": known[0] & known[1]}, index
        )

    def probabilities(self, rows: Any, columns: Any, levels: Any = None) -> pd.DataFrame:
        """For each pair, the probability that a new value is nearest to each of the `levels`, by default those seen."""
        if (levels := self.ratings.levels if levels is None else np.unique(np.asarray(levels, float))) is None:
            raise InputError("These values form no discrete scale; give its levels.")
        index, mean, sd = self._moments(rows, columns)
        edges = np.r_[-np.inf, (levels[1:] + levels[:-1]) / 2, np.inf]
        return pd.DataFrame(np.diff(ndtr((edges - mean[:, None]) / sd[:, None])), index, pd.Index(levels, name="value"))

    def top(self, row: Any, size: int = 10) -> pd.DataFrame:
        """The columns with no value in this row whose predicted means are highest, as `predict` gives them."""
        require_integer("size", size, 1)
        matrix, place = self.ratings.matrix, _positions(self.ratings.rows, pd.Index([row]))[0]
        seen = matrix.indices[matrix.indptr[place] : matrix.indptr[place + 1]] if place >= 0 else []
        unseen = self.ratings.columns.delete(seen)
        best = np.argsort(-self._moments([row], unseen)[1], kind="stable")[:size]
        return self.predict([row], unseen[best]).droplevel("row")

    def save(self, path: PathLike) -> None:
        """Write a netCDF file, atomically, that `load` reads. It holds the ratings."""
        from .saved import write  # slow to import

        write(self, path)

    def __repr__(self) -> str:
        if self.tree is not None:
            chains, draws = self.tree["posterior"]["noise"].shape
            run = f"Gibbs sampling, {chains} × {draws} sweeps, R-hat {self.tree.attrs['r_hat']:.3f}"
        elif self.bounds is not None:
            run = f"variational Bayes, {len(self.bounds)} sweeps, bound {self.bounds[-1]:,.1f}"
        strengths = np.sqrt(np.mean(self.column_factors.to_numpy() ** 2, 0))
        lines = [
            f"Factor model of {self.ratings!r}",
            f"  {run}; {'converged' if self.converged else 'NOT CONVERGED'}; seed {self.seed}",
            f"  noise: {self.noise:.4g}",
            f"  {self.rank} of {self.model.rank} factors; strengths: {', '.join(map('{:.3g}'.format, strengths))}",
        ]
        if self.ratings.n_repeats:
            lines.append(
                f"Note: {self.ratings.n_repeats:,} values repeat a pair; each counts as a separate observation."
            )
        return "\n".join(lines)


def _positions(known: pd.Index, labels: pd.Index) -> np.ndarray:
    """A label read as text from one file may have been read as a number from another."""
    if (known.dtype.kind == "O") != (labels.dtype.kind == "O") and known.astype(str).is_unique:
        known, labels = known.astype(str), labels.astype(str)
    return known.get_indexer(labels)
