"""The columns that a formula reads, as numbers or as categories."""

from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Bools, Ints
from hmmkit.core.data.forms import factorise, is_missing
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError

# A column's name, and how many rows back it is read.
type Use = tuple[str, int]


class Inputs(NamedTuple):
    """What a formula reads, for n rows in which nothing is missing."""

    size: int
    values: Mapping[Use, Any]  # each (n,): numbers, or objects for a column of categories
    where: Callable[[int, int], str]  # the place of row i, so many rows back


def places(offsets: Ints) -> Ints:
    """(T,): each row's position within its sequence."""
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))


def covariate(data: Sequences, name: str) -> Any:
    """A column in sorted order: floats, or objects if it holds categories."""
    if name == "pi" and not data.has(name):
        raise DataError("there is no column 'pi'; in a formula, write the number as np.pi")
    values = data.covariate(name)
    if data.has(name) and data.form.is_categorical(data.require(name)):
        return values.astype(object)
    if values.dtype.kind in "mM":
        raise DataError(f"column {name!r} holds dates or durations; turn them into numbers to use them in a formula")
    return regressor(values)


def regressor(values: Any) -> Any:
    """Floats, NaN where missing, unless the values hold something else."""
    if values.dtype.kind in "biuf":
        return values.astype(float, copy=False)
    distinct, codes = factorise(values)
    if all(is_missing(value) or isinstance(value, Number) for value in distinct):
        return np.array([np.nan if is_missing(value) else value for value in distinct], float)[codes]
    return values.astype(object, copy=False)


def absent(values: Any) -> Bools:
    if values.dtype.kind not in "OSUT":
        return np.isnan(values)
    distinct, codes = factorise(values)
    return np.array(list(map(is_missing, distinct)))[codes]
