"""Models and their priors as plain JSON values, so that they compare and save without pickle."""

import dataclasses
import inspect
import json
from collections.abc import Callable
from typing import Any

import numpy as np
from numpyro import distributions
from numpyro.distributions import transforms

from ..data import InputError

#: The classes that a saved file may name, and what each name at the command line makes.
CLASSES: dict[str, type] = {}
COMMAND_NAMES: dict[str, Callable[..., Any]] = {}


def register[T: type](command_name: str | None = None) -> Callable[[T], T]:
    """A decorator that lets a dataclass be saved and loaded and, given a `command_name`, chosen with ``-m``.

    A model's fields may be numbers, text, arrays, NumPyro distributions and other registered classes. A fit of your own
    model loads once the module that registers it has been imported.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> import dicefactory as dice
    >>> @register("my-dirichlet")
    ... @dataclass(frozen=True, eq=False)
    ... class MyDirichlet(dice.Dirichlet):
    ...     pass
    """

    def add(kind: T) -> T:
        if command_name in COMMAND_NAMES and (owner := _package(COMMAND_NAMES[command_name])) != _package(kind):
            raise InputError(f"{owner} has already registered the name {command_name!r}.")
        CLASSES[_key(kind)] = kind
        if command_name:
            COMMAND_NAMES[command_name] = kind
        return kind

    return add


def _package(kind: Any) -> str:
    return getattr(kind, "func", kind).__module__.partition(".")[0]


def _key(kind: type) -> str:
    return f"{_package(kind)}.{kind.__qualname__}"


def to_spec(value: Any, *, portable: bool = True) -> Any:
    """Describe a model or prior. If not `portable`, code that cannot be described is named by its address."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [to_spec(item, portable=portable) for item in value]
    if hasattr(value, "__array__"):
        return {"array": np.asarray(value).tolist()}
    kind = type(value)
    if (names := _setting_names(value)) is not None:
        settings = {name: to_spec(getattr(value, name), portable=portable) for name in names}
        if portable and _key(kind) not in CLASSES and _numpyro_class(kind.__name__) is not kind:
            raise InputError(f"{kind.__name__} cannot be saved until it is decorated with dicefactory.register().")
        # A class that is defined again, as in a notebook, must not share the old one's compiled code.
        return {"from": _package(kind) if portable else id(kind), "class": kind.__qualname__, "settings": settings}
    if portable:
        raise InputError(f"A model that holds a {kind.__name__} cannot be saved, because that is code.")
    return {"address": id(value)}


def from_spec(spec: Any) -> Any:
    """Rebuild a model from `to_spec`. Only registered classes and NumPyro's distributions are ever constructed."""
    if isinstance(spec, list):
        return [from_spec(item) for item in spec]
    if not isinstance(spec, dict):
        return spec
    if "array" in spec:
        return np.asarray(spec["array"])
    package, name = spec["from"], spec["class"]
    kind = _numpyro_class(name) if package == "numpyro" else CLASSES.get(f"{package}.{name}")
    if kind is None:
        raise InputError(f"No {name!r} is registered. Import the module of {package!r} that defines it, or upgrade.")
    return kind(**{name: from_spec(value) for name, value in spec["settings"].items()})


def identity(value: Any) -> str:
    """A string that is equal for models with equal settings."""
    return json.dumps([id(type(value)), to_spec(value, portable=False)])


def in_words(value: Any) -> str:
    """A prior as its constructor call."""
    if (names := _setting_names(value)) is not None:
        return f"{type(value).__name__}({', '.join(in_words(getattr(value, name)) for name in names)})"
    if isinstance(value, float) or hasattr(value, "__array__"):
        return np.array2string(np.asarray(value), precision=4, threshold=6)
    return str(value) if isinstance(value, int | tuple) else type(value).__name__


def _numpyro_class(name: str) -> Any:
    kind = getattr(distributions, name, None) or getattr(transforms, name, None)
    allowed = isinstance(kind, type) and issubclass(kind, distributions.Distribution | transforms.Transform)
    return kind if allowed else None


def _setting_names(value: Any) -> list[str] | None:
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value) if field.init]
    if _numpyro_class(type(value).__name__) is type(value):
        names = [name for name in inspect.signature(type(value)).parameters if name != "validate_args"]
        if all(hasattr(value, name) for name in names):
            return names
    return None
