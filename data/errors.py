"""The error that names a user's mistake."""

import math
from collections.abc import Iterable
from importlib import import_module
from itertools import islice
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """Data or settings that cannot be used. The message says why, and what to do."""


def shortened(label: str, limit: int = 60) -> str:
    """A long label without its middle, since lineages differ at their ends and sequences at their starts."""
    return label if len(label) <= limit else f"{label[: limit // 3]}…{label[limit // 3 + 1 - limit :]}"


def first_names(names: Iterable[object], limit: int = 4) -> str:
    """Quote the first few names, so that control characters in them stay text."""
    shown = [repr(shortened(str(name))) for name in islice(names, limit + 1)]
    return ", ".join(shown[:limit] + ["..."] * (len(shown) > limit))


def require_integer(name: str, value: object, minimum: int) -> None:
    """Refuse anything but a whole number of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")


def require_positive(name: str, value: object) -> None:
    """Refuse anything but a positive, finite number."""
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise InputError(f"{name} must be a positive number, not {value!r}.")


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    """Refuse anything but one of `choices`."""
    choices = list(choices)
    if value not in choices:
        raise InputError(f"{name} must be one of {first_names(choices, len(choices))}, not {value!r}.")


def require_at_most(what: str, size: float, limit: float, advice: str = "") -> None:
    """Refuse a job past a stated limit, before anything is allocated for it."""
    if size > limit:
        raise InputError(f"That is {size:,.0f} {what}, and the limit is {limit:,.0f}. {advice}".strip())


def optional(module: str, extra: str) -> Any:
    """Import a library that only an extra installs."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f'This needs the extra "{extra}": pip install "dicefactory[{extra}]"') from None
