"""Plain JSON values back into parts, trusting nothing that they say."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cache
from types import UnionType
from typing import Any, TypeAliasType, Union, get_args, get_origin, get_type_hints

import numpy as np

from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.constraints import Constraint, Marked
from hmmkit.core.parameters.parts import Part
from hmmkit.files.registry import class_named, parts_by_name

MAX_DEPTH, MAX_FIELDS, MAX_PARTS = 64, 1000, 50_000
# Entries that a file may imply without spelling them out: the zeros of sparse matrices, and the padding of text.
MAX_IMPLIED = 2**26
# Different values in one list with the same hash. A set of n of them takes n^2 steps to make.
MAX_ALIKE = 100
# The JSON values that may fill each kind of array.
ENTRY_TYPES: dict[str, set[type]] = {"b": {bool}, "i": {int}, "u": {int}, "f": {int, float}, "U": {str}}
DTYPES = {"bool", "str", "object", "float32", "float64"} | {f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)}
# What Python, NumPy and the parts' own checks raise on a value of the wrong type, shape or size.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, NotImplementedError, MemoryError)


class Misplaced(ModelError):
    """An error whose message already says where in the file it lies."""


def _expect(condition: Any, problem: str) -> None:
    if not condition:
        raise ModelError(problem)


def _integers(body: Any, count: int) -> Any:
    """Libraries would take much else, such as the text "1e999999999", which Fraction spends hours on."""
    _expect(type(body) is tuple and list(map(type, body)) == [int] * count, f"{count} whole numbers are needed")
    return body


def _quick_to_hash(value: Any) -> Any:
    """Settings go into sets and dicts, and anyone can write down many numbers with one hash."""
    items = tuple(value.flat) if getattr(value, "dtype", None) == np.object_ else value
    items = tuple(items.values()) if isinstance(items, dict) else items
    if not isinstance(items, tuple | list) or set(map(type, items)) <= {str}:
        return value
    alike: dict[int, set[Any]] = {}
    for item in items:
        if not isinstance(item, int | float | str):
            _quick_to_hash(item)
        if len(items) > MAX_ALIKE and not (type(item) is int and abs(item) < 2**60):
            with suppress(TypeError):  # what has no hash goes into no set
                alike.setdefault(key := hash(item), set()).add(item)
                _expect(len(alike[key]) <= MAX_ALIKE, f"more than {MAX_ALIKE} values in a list have the same hash")
    return value


def _dict(pairs: Any) -> dict[Any, Any]:
    _quick_to_hash([key for key, _ in pairs])
    return dict(pairs)


def _array(body: dict[str, Any]) -> Any:
    dtype, shape, data = body["dtype"], body["shape"], body["data"]
    _expect(dtype in DTYPES, f"an array cannot be of {dtype!r:.40}")
    fits = len(shape) <= 8 and all(type(size) is int and 0 <= size < 2**31 for size in shape)
    _expect(fits and math.prod(shape) == len(data), f"an array of shape {shape!r:.40} has {len(data)} entries")
    if dtype == "object":
        array = np.fromiter(data, object, len(data))
    else:
        _expect(set(map(type, data)) <= ENTRY_TYPES[np.dtype(dtype).kind], f"an array of {dtype} holds other values")
        array = np.array(data, dtype)
    array.setflags(write=False)
    return array.reshape(shape)


def _sparse(body: dict[str, Any]) -> Any:
    from scipy.sparse import csr_array

    shape = _integers(body["shape"], 2)
    _expect(max(shape) <= 2**24, f"a matrix cannot have shape {shape!r:.40}")
    data, indices, indptr = (
        _array({"dtype": dtype, "shape": (len(body[name]),), "data": body[name]}).copy()
        for name, dtype in (("data", "float64"), ("indices", "int32"), ("indptr", "int32"))
    )
    _expect(len(indptr) and indptr[-1] == len(data) and (np.diff(indptr) >= 0).all(), "indptr does not fit the data")
    matrix = csr_array((data, indices, indptr), shape=shape)
    matrix.check_format(full_check=True)
    return matrix


def _implied(tag: str, body: dict[str, Any]) -> int:
    if tag == "@sparse":
        return math.prod(_integers(body["shape"], 2))
    # NumPy pads every string to the longest.
    return len(body["data"]) * max(map(len, body["data"]), default=0) if body["dtype"] == "str" else 0


# For each tag, the type of its decoded body and the function that finishes it.
TAGS: dict[str, tuple[type, Callable[[Any], Any]]] = {
    "@array": (dict, _array),
    "@sparse": (dict, _sparse),
    "@float": (str, float),
    "@list": (tuple, list),
    "@frozenset": (tuple, lambda body: frozenset(_quick_to_hash(body))),
    "@dict": (tuple, _dict),
    "@bytes": (str, bytes.fromhex),
    "@datetime": (str, datetime.fromisoformat),
    "@date": (str, date.fromisoformat),
    "@time": (str, time.fromisoformat),
    "@timedelta": (tuple, lambda body: timedelta(*_integers(body, 3))),
    "@fraction": (tuple, lambda body: Fraction(*_integers(body, 2))),
    "@decimal": (str, Decimal),
    "@complex": (str, complex),
}


class Decoder:
    """Decodes one document, counting what would take far more time or memory than its size suggests."""

    def __init__(self) -> None:
        self.n_parts, self.n_implied, self.classes = 0, 0, parts_by_name()

    def value(self, found: Any, place: str, depth: int = 0, stays_sparse: bool = False) -> Any:
        if not isinstance(found, list | dict):
            return found
        try:
            _expect(depth < MAX_DEPTH, f"values are nested more than {MAX_DEPTH} deep")
            if isinstance(found, dict):
                return self._object(found, place, depth + 1, stays_sparse)
            if list not in (kinds := set(map(type, found))) and dict not in kinds:
                return tuple(found)
            return tuple(
                self.value(item, f"{place}[{i}]", depth + 1) if type(item) in (list, dict) else item
                for i, item in enumerate(found)
            )
        except Misplaced:
            raise
        except MALFORMED as error:
            problem = error if isinstance(error, ModelError) else f"not valid ({type(error).__name__}: {error})"
            raise Misplaced(f"{place:.100}: {problem!s:.400}") from None

    def _members(self, found: dict[str, Any], place: str, depth: int) -> dict[str, Any]:
        _expect(len(found) <= MAX_FIELDS, f"an object has more than {MAX_FIELDS} keys")
        sparse = "transitions" if found.get("@type") == "Markov" else None
        members = ((key, item) for key, item in found.items() if key != "@type")
        return {key: self.value(item, f"{place}.{key:.40}", depth, key == sparse) for key, item in members}

    def _count_part(self) -> None:
        self.n_parts += 1
        _expect(self.n_parts <= MAX_PARTS, f"the model has more than {MAX_PARTS:,} parts and arrays")

    def _object(self, found: dict[str, Any], place: str, depth: int, stays_sparse: bool) -> Any:
        if "@type" in found:
            self._count_part()
            name = found["@type"]
            cls = class_named(name, self.classes) if isinstance(name, str) else None
            if cls is None or not is_dataclass(cls):
                raise ModelError(f"there is no part called {name!r:.60}; if it is your own, define it before loading")
            return _part(cls, self._members(found, place, depth))
        tag = next(iter(found), "")
        if not tag.startswith("@"):
            return self._members(found, place, depth)
        _expect(tag in TAGS and len(found) == 1, f"{tag!r:.40} is not a kind of value")
        body, (kind, finish) = self.value(found[tag], place, depth), TAGS[tag]
        _expect(type(body) is kind, f"{tag} is malformed")
        if kind is dict:
            self._count_part()
            self.n_implied += 0 if stays_sparse and tag == "@sparse" else abs(_implied(tag, body))
            _expect(
                self.n_implied <= MAX_IMPLIED, f"its arrays imply over {MAX_IMPLIED:,} entries that are not written"
            )
        return finish(body)


def _conforms(value: Any, hint: Any) -> bool:
    """Whether a setting is of its annotated type, as far as that is a class or a union or tuple of classes."""
    origin, arguments = get_origin(hint), get_args(hint)
    if isinstance(alias := origin or hint, TypeAliasType):
        return _conforms(value, alias.__value__)
    if origin in (Union, UnionType):
        return any(_conforms(value, option) for option in arguments)
    if origin is tuple and arguments[1:] == (...,):
        return isinstance(value, tuple) and all(_conforms(item, arguments[0]) for item in value)
    if hint is int:
        return isinstance(value, int) and abs(value) < 2**53
    hint = origin or hint
    return hint is Any or not isinstance(hint, type) or isinstance(value, int | float if hint is float else hint)


def _constraint(name: str, marks: Any) -> Constraint:
    constraint = Constraint(**marks)
    for mark, kinds in ((constraint.fixed, "b"), (constraint.groups, "iu")):
        _expect(mark is None or np.asarray(mark).dtype.kind in kinds, f"the constraint on {name} is malformed")
    return constraint


def _holds_numbers(value: Any) -> bool:
    """NumPy would also take text, true and null as numbers."""
    if isinstance(value, tuple):
        return set(map(type, value)) <= {int, float} or all(map(_holds_numbers, value))
    return type(value) in (int, float) or getattr(value, "dtype", None) == np.float64


_hints = cache(get_type_hints)


def _part(cls: Any, given: dict[str, Any]) -> Part:
    constraints = {name: _constraint(name, marks) for name, marks in given.pop("constraints", {}).items()}
    unknown = (given.keys() - cls.field_names()) | (constraints.keys() - cls.parameter_names())
    _expect(not unknown, f"{cls.__name__} has no field {min(unknown, default='')!r:.60}")
    part: Any = object.__new__(cls)
    for field in fields(cls):
        name = field.name
        if name in cls.parameter_names():
            value = given.get(name)
            _expect(value is None or _holds_numbers(value), f"{name} must hold numbers")
            # To a constructor a whole number may be a size, to be filled out.
            value = float(value) if type(value) is int else value
        else:
            value = _quick_to_hash(given.get(name, field.default))
            _expect(value is not MISSING, f"{cls.__name__} needs {name}")
            # pandas lets a number name a column too.
            conforms = _conforms(value, tuple[str | int, ...] | None if name == "columns" else _hints(cls)[name])
            _expect(conforms, f"{name} cannot be {value!r:.60}")
        part.__dict__[name] = Marked(value, constraints[name]) if name in constraints else value
    part.__post_init__()
    # Building a part holds its zeros, but one that fitting arrived at is free. The file says which are held.
    part.__dict__["constraints"] = constraints
    for name in cls.parameter_names():
        _keep_saved_bits(part, name, given.get(name))
        part._check_constraint(name)
    return part


def _keep_saved_bits(part: Part, name: str, given: Any) -> None:
    """Building a part works out again the parameters that follow from others, such as a stationary start."""
    built = getattr(part, name)
    if given is None or not isinstance(built, np.ndarray) or (saved := np.array(given, float)).shape != built.shape:
        return
    close = np.allclose(saved, built, 1e-4, 1e-9, equal_nan=True)
    _expect(close, f"{name} does not follow from the other parameters, as it must")
    if np.allclose(saved, built, 1e-9, 1e-15, equal_nan=True):
        part.__setstate__({name: saved})
