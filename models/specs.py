"""Models and their priors as plain JSON values, so that they compare and save without pickle."""

import dataclasses
import inspect
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpyro import distributions
from numpyro.distributions import transforms

from ..data import InputError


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
        return {"from": kind.__module__.partition(".")[0], "class": kind.__qualname__, "settings": settings}
    if portable:
        raise InputError(f"A model that holds a {kind.__name__} cannot be saved, because that is code.")
    return {"address": id(value)}


def from_spec(spec: Any, classes: Mapping[str, Any]) -> Any:
    """Rebuild a model from `to_spec`. Only `classes` and NumPyro's distributions are ever constructed."""
    if isinstance(spec, list):
        return [from_spec(item, classes) for item in spec]
    if not isinstance(spec, dict):
        return spec
    if "array" in spec:
        return np.asarray(spec["array"])
    kind = _numpyro_class(spec["class"]) if spec["from"] == "numpyro" else classes.get(spec["class"])
    if kind is None:
        raise InputError(f"This version has no {spec['class']!r}.")
    return kind(**{name: from_spec(value, classes) for name, value in spec["settings"].items()})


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
