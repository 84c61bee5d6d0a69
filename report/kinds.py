"""Say which kind of result a picture or a page needs, when it is given another."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from ..data import InputError

#: How to get the kind that is needed from the kind that was given.
_WAYS = {
    ("Comparison", "Fit"): " Pass its .best, or one of its .fits.",
    ("GroupComparison", "Fit"): " Pass its .pooled.best, or one of its .best.",
    ("GroupComparison", "Comparison"): " Pass its .pooled, or one of its .groups.",
    ("MarginalLikelihood", "Fit"): " Pass its .fit.",
}


def takes[**P, R](*kinds: str, several: bool = False) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Check the first argument, or with `several` each of a list. Kinds are names, so that none need be imported."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def checked(*arguments: P.args, **options: P.kwargs) -> R:
            first: Any = arguments[0] if arguments else options.get(function.__code__.co_varnames[0])
            for given in first if several and isinstance(first, list | tuple) else [first]:
                if not any(kind.__name__ in kinds for kind in type(given).__mro__):
                    name = type(given).__name__
                    raise InputError(
                        f"{function.__name__} takes a {' or a '.join(kinds)}, not this {name}."
                        + _WAYS.get((name, kinds[0]), "")
                    )
            return function(*arguments, **options)

        return checked

    return decorate
