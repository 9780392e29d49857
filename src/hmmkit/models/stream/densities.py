"""One row's log-densities, without the cost of building a table. Whatever is doubtful comes out as NaN."""

import math
import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from hmmkit.core.arrays import Floats, log
from hmmkit.core.compiling import kernel
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.forms import ArrayForm
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.data.values import rows_as_array
from hmmkit.core.formula.syntax import ELEMENTWISE
from hmmkit.core.term_values import term_values
from hmmkit.core.terms import Linear, Quadratic, Table
from hmmkit.emissions.base.natural import Featured, Natural
from hmmkit.emissions.base.scalar import Scalar
from hmmkit.emissions.mixture import Mixture
from hmmkit.emissions.multinormal import MultiNormal, Vectors
from hmmkit.emissions.normal import Normal
from hmmkit.emissions.regression.autoregression import Autoregression, VectorAutoregression
from hmmkit.emissions.regression.line import Rows
from hmmkit.emissions.regression.linked import Design
from hmmkit.emissions.regression.model import Regression
from hmmkit.emissions.student_t import StudentT
from hmmkit.emissions.zero_inflated import ZeroInflated

REMEMBERED_FLOATS = 2**18
_ONLY_ROW, _NO_ROWS = np.zeros(1, np.int64), np.empty(0)
_PLAIN_TERM = re.compile(r"(\w+)|lag\((\w+)(?:, (\d+))?\)")
_CALL = re.compile(rf"(?:np\.)?({'|'.join(ELEMENTWISE)})\((.+)\)")
# Each takes a value, or a list of them.
Density = Callable[[Any], Floats]


def line_of(family: Any, own: Sequence[Any], names: Sequence[Any]) -> tuple[list[tuple[int, int]], Density] | None:
    """For a regression on plain and lagged columns, or functions of one: the (position, lag) of each value taken.

    `own` are the positions of its own columns, and `names` those of all.
    """
    if type(family) in (Autoregression, VectorAutoregression):
        picks = [(at, lag) for lag in (*range(1, family.order + 1), 0) for at in own or range(family.constant[0].size)]
        return picks, _quadratic(*family.terms(Rows(_NO_ROWS))[0][1:])
    if type(family) is not Regression or family.family.covariate_names():
        return None
    labels = [label for predictor in family.predictors for label in predictor.labels]
    calls = [_CALL.fullmatch(label) or (label, "I", label) for label in labels]
    found = [_PLAIN_TERM.fullmatch(call[2]) for call in calls]
    uses = [(each[1], 0) if each[1] else (each[2], int(each[3] or 1)) for each in found if each]
    if not all(found) or not all(use in family.uses and use[0] in names for use in uses):
        return None
    picks = [*((names.index(name), lag) for name, lag in uses), (own[0] if own else 0, 0)]
    term = family.terms(Design(_NO_ROWS, None, None))[0]
    functions = [(at, ELEMENTWISE[call[1]]) for at, call in enumerate(calls) if call[1] != "I"]
    if isinstance(term, Quadratic) and not functions:
        return picks, _quadratic(*term[1:])
    doubtful = np.full(family.n_states or 0, np.nan)

    @np.errstate(all="ignore")
    def density(values: Any) -> Floats:
        if not all(isinstance(value, float | int) for value in values):
            return doubtful
        for at, function in functions:
            values[at] = function(float(values[at]))
        return family.row_logpdf(np.array(values, float)) if math.isfinite(sum(values)) else doubtful

    return picks, density


def density_of(family: Any) -> Density | None:
    """None for a family that reads more than its own columns of the row."""
    if family.look_back or family.covariate_names() or _has_formula(family):
        return None
    general = _remembering(family)
    if type(family) is MultiNormal:
        return _quadratic(*family.terms(Vectors(_NO_ROWS, None))[0][1:])
    if (of_number := _of_number(family)) is None:
        return general
    return lambda x: of_number(float(x)) if isinstance(x, float | int) and math.isfinite(x) else general(x)


def _has_formula(family: Any) -> bool:
    return isinstance(family, Regression) or any(_has_formula(child) for _, child in family.children())


def _remembering(family: Any) -> Density:
    """For any value. Those of symbols and counts are remembered, up to a fixed number."""
    seen: dict[Hashable, Floats] = {}

    def density(value: Any) -> Floats:
        key = tuple(value) if isinstance(value, list | np.ndarray) else value
        if (known := seen.get(key)) is not None:
            return known
        terms = family.terms(family.prepare(Columns(Sequences(ArrayForm(rows_as_array([value]))))))
        evidence = np.sum([term_values(term, _ONLY_ROW)[0] for term in terms], 0)
        if all(isinstance(term, Table) for term in terms) and key == key:
            if len(seen) * (len(evidence) + 32) > REMEMBERED_FLOATS:
                seen.clear()
            seen[key] = evidence
        return evidence

    return density


def _of_number(family: Any) -> Density | None:
    """For one finite float, if the family is a density of one."""
    if getattr(family, "discrete", False):
        return None
    if type(family) is Mixture:
        inner: list[Any] = [_of_number(each) for each in family.families]
        shares = log(family.weights.T)
        return (lambda x: np.logaddexp.reduce(shares + [each(x) for each in inner])) if all(inner) else None
    if type(family) is ZeroInflated:
        others: Any = _of_number(family.family)
        zero, other = log([family.zero, 1 - family.zero])
        return (lambda x: other + others(x) if x else zero) if others else None
    if type(family) is Normal:
        gaussian: Any = family.terms(_NO_ROWS)[0]
        _, mean, inverse_sd, constant = gaussian
        return _quadratic(mean, inverse_sd[:, :, None], constant[:, 0]) if mean.shape[1] == 1 else None
    if type(family) is StudentT:
        coefficients, out = family.terms(_NO_ROWS)[0][1], np.empty(len(family.mean))
        return lambda x: _set_student(x, coefficients, out) or out
    if not isinstance(family, Scalar):
        return None
    support, doubtful = family.support, np.full(family.n_states or 0, np.nan)
    if isinstance(family, Natural) and isinstance(term := family.terms(Featured(_NO_ROWS, _NO_ROWS))[0], Linear):
        weights: Any = term.coefficients
        return lambda x: doubtful if support and support.excludes(x) else weights.dot([1.0, *family.sufficient(x)])

    @np.errstate(all="ignore")
    def density(x: float) -> Floats:
        cell = np.array([[x]])
        return doubtful if support and support.excludes(cell).any() else family.logpdf(cell)[0]

    return density


def _quadratic(mean: Floats, whiten: Floats, constant: Floats) -> Density:
    mean, whiten, constant, out = np.array(mean), np.array(whiten, order="C"), np.array(constant), np.empty(len(mean))

    def density(values: Any) -> Floats:
        x = np.array(values, ndmin=1)
        if x.dtype.kind not in "biuf" or x.shape != mean.shape[1:]:
            return np.full(len(out), np.nan)
        _set_quadratic(x.astype(float, copy=False), mean, whiten, constant, out)
        return out

    return density


@kernel
def _set_quadratic(x: Floats, mean: Floats, whiten: Floats, constant: Floats, out: Floats) -> None:
    for c in range(len(out)):
        out[c] = constant[c]
        for r in range(whiten.shape[1]):
            z = 0.0
            for d in range(len(x)):
                z += whiten[c, r, d] * (x[d] - mean[c, d])
            out[c] -= 0.5 * z * z


@kernel
def _set_student(x: float, coefficients: Floats, out: Floats) -> None:
    for c in range(len(out)):
        mean, inverse_scale, df, constant = coefficients[c]
        out[c] = constant - (df + 1) / 2 * math.log1p(((x - mean) * inverse_scale) ** 2 / df)
