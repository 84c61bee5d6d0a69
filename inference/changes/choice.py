"""Which model a series gets."""

from typing import Any

import numpy as np

from ...data import InputError, Throws
from ...data.errors import require_choice
from ...models.segments import SEGMENTS
from ...models.segments.counts import MAX_TOTAL
from ...models.segments.normal import noise_of


def choose_model(throws: Throws, model: str | None, exposure: Any, *, die_options: bool) -> tuple[Throws, str]:
    """The model's name, and the series as it reads it. That is still `numbers` if only the default made it a die."""
    if model is not None:
        require_choice("model", model, SEGMENTS)
    if exposure is not None:
        throws = throws.with_exposure(exposure)
    if die_options and model not in (None, "die"):
        raise InputError(f"faces, alpha and known are for a die, and not for the model {model!r}.")
    name = "die" if die_options else model or _default(throws)
    if throws.exposure is not None and name in ("die", "normal"):
        raise InputError('An exposure is for the models "poisson" and "negative-binomial".')
    if name != "die":
        return throws.as_numbers(), name
    die = throws.as_die()
    return die if model or die_options else throws, name


def _default(throws: Throws) -> str:
    """For numbers, a model that learns their noise, and so cannot take it for change."""
    if throws.exposure is not None:
        return "negative-binomial"
    if throws.fits_a_die:
        return "die"
    values = throws.values
    may_be_counts = throws.faces.dtype.kind != "f" and values.min() >= 0 and values.sum() <= MAX_TOTAL
    # Whole numbers that are far steadier than Poisson counts are rounded measurements, such as heights.
    steady = noise_of(values) ** 2 < min(values.mean(), np.median(values)) / 4
    return "negative-binomial" if may_be_counts and not steady else "normal"
