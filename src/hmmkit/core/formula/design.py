"""Formulas: from a table's columns to a design matrix.

formulaic expands the terms, chooses a full-rank coding and supplies the spline bases. It is shown placeholders alone,
and the expressions behind them are worked out here, so a formula cannot run code.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from math import prod
from typing import Any, Self

import numpy as np

from hmmkit.core.arrays import Floats, Ints, read_only
from hmmkit.core.data.forms import factorise
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.formula import bases
from hmmkit.core.formula.inputs import Inputs, Use, absent, covariate, places
from hmmkit.core.formula.syntax import BASES, ELEMENTWISE, Node, Syntax, parse
from hmmkit.core.names import checked_names, sorted_names
from hmmkit.core.parameters.parts import Part

MAX_COLUMNS = 2000


@dataclass(frozen=True)
class Formula(Part):
    """The right-hand side of a regression, such as "~ lag(rate) + C(season) * bs(depth, df=4)".

    Terms combine with + - * : / and ^. The functions are lag, C, center, scale, poly, bs, cr, cc, I and the usual
    ones of arithmetic. `adapted` fixes `learned` (levels, knots and centres, by the label of their expression) and
    `terms` (for each term its factors' labels, and whether each leaves out its first level).
    """

    text: str
    learned: Any = None
    terms: Any = None

    @classmethod
    def of(cls, formula: Any) -> "Formula":
        return formula if isinstance(formula, Formula) else cls(formula)

    def settle(self) -> None:
        if not isinstance(self.text, str):
            raise ModelError(f"a formula is text, such as '~ x + lag(y)', not {self.text!r:.80}")
        factors = self._factors
        if self.learned is None and self.terms is None:
            return
        try:
            self.__dict__["learned"] = tuple((label, tuple(state)) for label, state in self.learned)
            self.__dict__["terms"] = tuple(tuple((label, cut) for label, cut in term) for term in self.terms)
            cuts = ((cut, self._is_category(factors[label])) for term in self.terms for label, cut in term)
            if any(cut is not False and not (cut is True and category) for cut, category in cuts):
                raise ValueError("only a category has a first level to leave out")
            pending = [factors[label] for term in self.terms for label, _ in term]
            for node in pending:
                pending.extend(node.arguments)
                if node.kind in bases.LEARNING:
                    bases.check(node, self._states[node.label])
                elif node.kind == "C" or node.label in self._states:
                    checked_names(f"the levels of {node.label}", self._states[node.label], None)
        except ModelError:
            raise
        except (TypeError, ValueError, KeyError):
            raise ModelError(f"formula {self.text!r:.120}: `learned` and `terms` do not belong to it") from None
        self._check_size()

    def __repr__(self) -> str:
        return repr(self.text)

    @cached_property
    def _syntax(self) -> Syntax:
        return parse(self.text)

    @cached_property
    def _factors(self) -> dict[str, Node]:
        return {factor.label: factor for factor in self._syntax.factors}

    @cached_property
    def _states(self) -> dict[str, tuple[Any, ...]]:
        return dict(self.learned)

    @property
    def response(self) -> str | None:
        """The name before the ~, if there is one."""
        return self._syntax.response

    @cached_property
    def uses(self) -> tuple[Use, ...]:
        return tuple(dict.fromkeys(use for factor in self._syntax.factors for use in factor.uses()))

    @property
    def names(self) -> tuple[str, ...]:
        """The columns that it reads."""
        return tuple(dict.fromkeys(name for name, _ in self.uses))

    @property
    def look_back(self) -> int:
        """The longest lag."""
        return max((lag for _, lag in self.uses), default=0)

    @cached_property
    def _complete(self) -> "Formula":
        """A formula that has seen no data takes its columns to be numbers, and must leave nothing to learn."""
        if self.terms is not None:
            return self
        return self._learning(Inputs(0, dict.fromkeys(self.uses, np.empty(0)), lambda row, lag: ""))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The names of the design's columns. The intercept, if there is one, comes first."""
        whole = self._complete
        columns = (product(*(whole._factor_labels(*factor) for factor in term)) for term in whole.terms)
        return tuple(":".join(parts) or "Intercept" for term in columns for parts in term)

    @cached_property
    def has_intercept(self) -> bool:
        terms = _coding(self._syntax.algebra, len(self._factors), ()) if self.terms is None else self.terms
        return terms[:1] == ((),)

    def _is_category(self, node: Node) -> bool:
        return node.kind not in bases.LEARNING and node.label in self._states

    def _factor_labels(self, label: str, cut: bool) -> list[str]:
        node = self._factors[label]
        if self._is_category(node):
            name = node.arguments[0].label if node.kind == "C" else label
            return [f"{name}[{level}]" for level in self._states[label][cut:]]
        if node.kind in BASES:
            return [f"{label}[{k + 1}]" for k in range(bases.width(node, self._states[label]))]
        return [label]

    def _check_size(self) -> None:
        widths = {factor: len(self._factor_labels(*factor)) for factor in {f for term in self.terms for f in term}}
        size = sum(prod(widths[factor] for factor in term) for term in self.terms)
        if not 1 <= size <= MAX_COLUMNS:
            raise ModelError(f"formula {self.text!r:.120} gives {size:,} columns; it must give 1 to {MAX_COLUMNS:,}")

    def adapted(self, data: Sequences, responses: Mapping[str, Any] | None = None) -> Self:
        """The formula with its levels, knots and centres taken from `data`, unless it has them already."""
        if self.terms is not None:
            return self
        inputs, _ = self._read(data, responses or {})
        if not inputs.size:
            raise DataError(f"no row has all the earlier values that the formula {self.text!r} needs")
        return self._learning(inputs)

    def _learning(self, inputs: Inputs) -> Self:
        states: dict[str, tuple[Any, ...]] = {}
        categories = []
        for position, node in enumerate(self._syntax.factors):
            values = _evaluate(node, 0, inputs, states)
            if node.kind == "C" or values.dtype == object:
                categories.append(position)
                levels = node.value.get("levels") if node.kind == "C" else None
                if levels is None and not inputs.size:
                    raise ModelError(f"{node.label} takes its levels from data; fit the model, or give levels=[...]")
                levels = sorted_names(factorise(values)[0]) if levels is None else levels
                states[node.label] = checked_names(f"the levels of {node.label}", levels, None)
        labels = list(self._factors)
        coding = _coding(self._syntax.algebra, len(labels), tuple(categories))
        terms = tuple(tuple((labels[factor], cut) for factor, cut in term) for term in coding)
        learned = self.with_values(learned=tuple(states.items()), terms=terms)
        learned._check_size()
        return learned

    def design(self, data: Sequences, responses: Mapping[str, Any] | None = None) -> Floats:
        """(T, F) in sorted order. A row is NaN if a lag reaches before its sequence, or a response is missing.

        `responses` holds the modelled columns by name, sorted. A missing value in any other column is an error.
        """
        inputs, rows = self._read(data, responses or {})
        if len(rows) == data.n_rows:
            return read_only(self.evaluate(inputs))
        design = np.full((data.n_rows, len(self.labels)), np.nan)
        if len(rows):
            design[rows] = self.evaluate(inputs)
        return read_only(design)

    def _read(self, data: Sequences, responses: Mapping[str, Any]) -> tuple[Inputs, Ints]:
        columns = {name: responses[name] if name in responses else covariate(data, name) for name in self.names}
        gaps_in = {name: absent(values) for name, values in columns.items()}
        rows = np.flatnonzero(places(data.offsets) >= self.look_back)
        for name, lag in self.uses:
            if name not in responses and (gaps := gaps_in[name][rows - lag]).any():
                place = data.where(int(rows[gaps.argmax()]) - lag)
                raise DataError(f"{place}, column {name!r}: the covariate is missing; fill it in, or drop the row")
        for name, lag in self.uses:
            rows = rows[~gaps_in[name][rows - lag]]
        values = {(name, lag): columns[name][rows - lag] for name, lag in self.uses}
        return Inputs(len(rows), values, lambda row, lag: data.where(int(rows[row]) - lag)), rows

    def apart_from(self, unknown: Set[str], inputs: Inputs) -> tuple[Floats, list[list[Node]]]:
        """The design without the factors that read an `unknown` column, and for each of its columns those factors."""
        whole = self._complete
        waiting = {label for label, node in self._factors.items() if any(name in unknown for name, _ in node.uses())}
        terms = (
            [[self._factors[label] for label, _ in term if label in waiting]]
            * prod(len(whole._factor_labels(*factor)) for factor in term)
            for term in whole.terms
        )
        return self.evaluate(inputs, waiting), [factors for term in terms for factors in term]

    def evaluate(self, inputs: Inputs, as_ones: Set[str] = frozenset()) -> Floats:
        """(n, F), from values that have been gathered already. The factors `as_ones` are not worked out."""
        whole, blocks = self._complete, []
        factors = {
            label: np.ones((inputs.size, len(whole._factor_labels(label, False))))
            if label in as_ones
            else whole._factor(label, inputs)
            for label in {f[0]: 0 for term in whole.terms for f in term}
        }
        for term in whole.terms:
            block = np.ones((inputs.size, 1))
            for label, cut in term:
                block = (block[:, :, None] * factors[label][:, None, cut:]).reshape(inputs.size, -1)
            blocks.append(block)
        return np.concatenate(blocks, axis=1)

    def _factor(self, label: str, inputs: Inputs) -> Any:
        node = self._factors[label]
        if not self._is_category(node):
            return _numbers(node, 0, inputs, self._states).reshape(inputs.size, -1)
        levels, (distinct, codes) = self._states[label], factorise(_evaluate(node, 0, inputs, self._states))
        position = {level: i for i, level in enumerate(levels)}
        found = np.array([position.get(value, -1) for value in distinct])[codes]
        if (found < 0).any():
            row, (name, lag) = int(found.argmin()), next(node.uses())
            place, value = inputs.where(row, lag), distinct[codes[row]]
            raise DataError(f"{place}, column {name!r}: {value!r} is not one of the model's levels {levels!r:.200}")
        return found[:, None] == np.arange(len(levels))


def _evaluate(node: Node, lag: int, inputs: Inputs, states: dict[str, tuple[Any, ...]]) -> Any:
    """A node's values. What `states` lacks is learned and added to it."""
    if node.kind == "column":
        return inputs.values[node.value, lag]
    if node.kind == "number":
        return np.full(inputs.size, node.value)
    if node.kind in ("lag", "C"):
        return _evaluate(node.arguments[0], lag + (node.kind == "lag") * node.value.get("offset", 1), inputs, states)
    arguments = [_numbers(argument, lag, inputs, states) for argument in node.arguments]
    if node.kind in bases.LEARNING and node.label not in states:
        if not inputs.size and not bases.is_spelled_out(node):
            raise ModelError(f"{node.label} takes something from the training data; fit the model first")
        states[node.label] = bases.learn(node, arguments[0])
    if not inputs.size:
        return np.empty(0)
    with np.errstate(all="ignore"):
        if node.kind in bases.LEARNING:
            return bases.apply(node, states[node.label], arguments[0])
        return np.asarray(ELEMENTWISE.get(node.kind, node.value)(*arguments), float)


def _numbers(node: Node, lag: int, inputs: Inputs, states: dict[str, tuple[Any, ...]]) -> Floats:
    values = _evaluate(node, lag, inputs, states)
    if values.dtype == object:
        bad, reason = np.array([not isinstance(value, int | float) for value in values], bool), "a number"
    else:
        bad, reason = ~np.isfinite(values), "finite"
    if bad.any():
        row, (name, back) = int(np.argwhere(bad)[0, 0]), next(node.uses(lag), ("", 0))
        value = values[bad].tolist()[0]
        raise DataError(f"{inputs.where(row, back)}, column {name!r}: {node.label} is {value!r}, which is not {reason}")
    return np.asarray(values, float)


@lru_cache(256)
def _coding(algebra: str, n_factors: int, categories: tuple[int, ...]) -> tuple[tuple[tuple[int, bool], ...], ...]:
    """The terms of a full-rank design, read off the one that formulaic builds for a table of placeholders."""
    import formulaic
    import pandas

    table = pandas.DataFrame(
        {f"f{i}": pandas.Categorical(["a"], ["a"]) if i in categories else [1.0] for i in range(n_factors)}, index=[0]
    )
    try:
        structure: Any = formulaic.Formula(algebra).get_model_matrix(table, output="numpy").model_spec.structure
    except formulaic.errors.FormulaicError:
        raise ModelError("the formula's terms cannot be combined; write it like '~ x + C(group) * z'") from None
    return tuple(
        tuple((int(factor.factor.expr[1:]), bool(factor.reduced)) for factor in scoped.factors)
        for term in structure
        for scoped in term.scoped_terms
    )
