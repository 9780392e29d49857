"""Parts as plain JSON values. `decoding` is the inverse, and docs/file-format.md the specification."""

import json
import math
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.parts import Part
from hmmkit.files.registry import type_name


def encoded(value: Any, place: str = "model") -> Any:
    if isinstance(value, np.generic) and not isinstance(value, np.datetime64 | np.timedelta64):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"@float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Part):
        return _part(value, place)
    if isinstance(value, tuple | range):
        return _items(value, place)
    if isinstance(value, np.ndarray):
        return _array(value, place)
    if hasattr(value, "tocsr"):
        matrix = value.tocsr()
        layout = {name: getattr(matrix, name).tolist() for name in ("indices", "indptr")}
        return {"@sparse": {"shape": list(matrix.shape), "data": _entries(matrix.data, place), **layout}}
    return _tagged(value, place)


def _items(values: Any, place: str) -> list[Any]:
    return [item if type(item) in (str, int) else encoded(item, f"{place}[{i}]") for i, item in enumerate(values)]


def _tagged(value: Any, place: str) -> dict[str, Any]:
    match value:
        case list():
            return {"@list": _items(value, place)}
        case frozenset():
            return {"@frozenset": sorted(_items(value, place), key=json.dumps)}
        case Mapping():
            return {"@dict": _items(value.items(), place)}
        case bytes():
            return {"@bytes": value.hex()}
        case datetime():
            return {"@datetime": value.isoformat()}
        case date():
            return {"@date": value.isoformat()}
        case time():
            return {"@time": value.isoformat()}
        case timedelta():
            return {"@timedelta": [value.days, value.seconds, value.microseconds]}
        case Fraction():
            return {"@fraction": [value.numerator, value.denominator]}
        case Decimal():
            return {"@decimal": str(value)}
        case complex():
            return {"@complex": str(value)}
    if callable(value):
        raise ModelError(
            f"cannot save {place}: it is a Python function, and a model file holds no code. "
            "Save the chain alone, or write the family as a subclass of Scalar, whose parameters can be saved"
        )
    raise ModelError(
        f"cannot save {place}: {value!r:.60} is a {type(value).__name__}, not plain data such as a number, "
        "a string or a tuple of them"
    )


def _part(part: Part, place: str) -> dict[str, Any]:
    document: dict[str, Any] = {"@type": type_name(type(part))}
    for name in part.field_names():
        value, where = getattr(part, name), f"{place}.{name}"
        # A parameter is known to be an array of floats, so it is written as a reader would expect to see it.
        plain = name in part.parameter_names() and isinstance(value, np.ndarray) and value.size
        document[name] = value.tolist() if plain and np.isfinite(value).all() else encoded(value, where)
    if part.constraints:
        document["constraints"] = {
            name: {key: encoded(mark, f"{place}.{name}") for key, mark in vars(constraint).items() if mark is not None}
            for name, constraint in part.constraints.items()
        }
    return document


def _entries(array: Any, place: str) -> list[Any]:
    flat = array.ravel().tolist()
    plain = array.dtype.kind in "biuU" or (array.dtype.kind == "f" and np.isfinite(array).all())
    return flat if plain else _items(flat, place)


def _array(array: Any, place: str) -> dict[str, Any]:
    if array.dtype.kind not in "biufUO":
        raise ModelError(f"cannot save {place}: it is an array of {array.dtype}")
    kind = "str" if array.dtype.kind == "U" else array.dtype.name
    return {"@array": {"dtype": kind, "shape": list(array.shape), "data": _entries(array, place)}}


def laid_out(value: Any, indent: str = "") -> str:
    """JSON with a line for each field and for each row of a matrix."""
    inner = indent + "  "
    if isinstance(value, dict) and ("@type" in value or not all(key.startswith("@") for key in value)):
        lines = [f"{inner}{json.dumps(key)}: {laid_out(item, inner)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], list | dict):
        return "[\n" + ",\n".join(inner + laid_out(item, inner) for item in value) + f"\n{indent}]"
    return json.dumps(value, allow_nan=False)
