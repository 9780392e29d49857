"""The linear predictor of one parameter of a family."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import ModelError
from hmmkit.core.formula.design import Formula
from hmmkit.core.parameters.constraints import Constraint, Marked
from hmmkit.core.parameters.domains import Real
from hmmkit.core.parameters.parts import Part
from hmmkit.emissions.base.links import interval
from hmmkit.emissions.regression.line import mean_of_rows
from hmmkit.emissions.regression.steps import checked_origin, repeat_for_states


@dataclass(frozen=True)
class Predictor(Part):
    """link(parameter) = intercept[k] + slopes[k] @ x in state k, where x holds the formula's columns, `labels`.

    Give one to `Regression` in place of a bare formula to set, fix or share coefficients, as in
    `Predictor("~ dose", slopes=hk.shared())`. The regression names the `parameter`. Fitting sets `origin`, a point near
    the data that sums are taken about; it has no effect on the law.
    """

    formula: Any
    intercept: Real = None
    slopes: Real = None
    parameter: str | None = None
    origin: Any = None

    def settle(self) -> None:
        formula = self.__dict__["formula"] = Formula.of(self.formula)
        if not formula.has_intercept:
            if self.intercept is not None and self.intercept.any():
                raise ModelError(f"formula {formula.text!r} has no intercept, but one is given")
            self.__dict__["intercept"] = np.zeros(np.shape(self.intercept))
            self.__dict__["constraints"] = {**self.constraints, "intercept": Constraint(fixed=np.array(True))}
        (size,) = self._shapes().get("slopes", (None,))
        if size == 1 and np.ndim(self.slopes) == 1:
            self.__dict__["slopes"], marks = self.slopes[:, None], self.constraint("slopes")
            if np.ndim(marks.fixed) == 1:
                self.__dict__["constraints"]["slopes"] = replace(marks, fixed=marks.fixed[:, None])
        if size == 0 and self.slopes is None:
            self.__dict__["slopes"] = np.zeros(())
        self.__dict__["origin"] = checked_origin(self.origin, size)
        repeat_for_states(self, self._shapes())

    def _shapes(self) -> dict[str, tuple[int, ...]]:
        try:
            return {"intercept": (), "slopes": (len(self.labels),)}
        except ModelError:  # only the training data can tell how many columns there are
            return {"intercept": ()} | ({"slopes": self.slopes.shape[-1:]} if np.ndim(self.slopes) else {})

    def __repr__(self) -> str:
        values = ((name, getattr(self, name)) for name in self.parameter_names())
        shown = (f", {name}={np.array2string(v, separator=', ', precision=6)}" for name, v in values if v is not None)
        return " ".join(f"Predictor({self.formula!r}{''.join(shown)})".split())

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The names of the columns of `slopes`."""
        return self.formula.labels[self.formula.has_intercept :]

    @property
    def n_states(self) -> int | None:
        return next((len(value) for value in (self.intercept, self.slopes) if np.ndim(value)), None)

    def for_states(self, n_states: int) -> Self:
        """With each single number repeated for every state, once the formula's columns are known."""
        copy = self.with_values()
        repeat_for_states(copy, self._shapes(), n_states)
        return copy

    def adapted(self, data: Sequences, modelled: Mapping[str, Any]) -> Self:
        if self.origin is not None:
            return self
        copy = self.with_values(formula=self.formula.adapted(data, modelled))
        origin = mean_of_rows(copy.regressors(copy.formula.design(data, modelled)))
        return copy.with_values(origin=tuple(origin.tolist()))

    def regressors(self, design: Floats) -> Floats:
        x = design[:, self.formula.has_intercept :]
        if np.ndim(self.slopes) and self.slopes.shape[1] != x.shape[1]:
            raise ModelError(f"slopes has shape {self.slopes.shape}, but the formula gives the columns {self.labels}")
        return x


def predictors_for(family: Part, name: str, given: Any) -> list[Predictor]:
    """One parameter's predictors. A value or a mark that the family has for it passes to the intercept."""
    if name not in (names := family.parameter_names()):
        raise ModelError(f"{type(family).__name__} has no parameter {name!r}; it has {', '.join(names)}")
    listed = given if isinstance(given, list | tuple) and given else [given]
    found = [(each if isinstance(each, Predictor) else Predictor(each)).with_values(parameter=name) for each in listed]
    value, marks = getattr(family, name), family.constraint(name)
    if value is None and name not in family.constraints:
        return found
    position = next((i for i, each in enumerate(found) if each.formula.has_intercept), 0)
    leading = found[position]
    if leading.intercept is not None or "intercept" in leading.constraints or marks.prior is not None:
        raise ModelError(f"{name} has a formula, so set it through Predictor(intercept=...) alone")
    intercept = None if value is None else interval(family, name).link(value)
    slopes = Marked(leading.slopes, leading.constraint("slopes")) if "slopes" in leading.constraints else leading.slopes
    marked = Marked(intercept, marks) if name in family.constraints else intercept
    found[position] = Predictor(leading.formula, marked, slopes, name, leading.origin)
    return found
