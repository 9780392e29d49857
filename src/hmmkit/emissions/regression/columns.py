"""Which columns a regression reads, and in what role: its response, the model's other columns, or covariates."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from hmmkit.core.arrays import Bools, read_only
from hmmkit.core.data.columns import Columns
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.formula.inputs import Use, regressor
from hmmkit.core.protocols import Emission
from hmmkit.emissions.regression.linked import Design
from hmmkit.emissions.regression.paths import observed
from hmmkit.emissions.regression.predictor import Predictor


class ReadsColumns(Emission):
    """The half of `Regression` that does not depend on the values of its parameters."""

    family: Any
    predictors: tuple[Predictor, ...]
    response: Any
    modelled: tuple[Any, ...]

    @cached_property
    def uses(self) -> tuple[Use, ...]:
        return tuple(dict.fromkeys(use for p in self.predictors for use in p.formula.uses))

    @cached_property
    def look_back(self) -> int:
        return max((lag for _, lag in self.uses), default=0)

    @property
    def column_names(self) -> tuple[str, ...] | None:
        return None if self.response is None else (self.response,)

    def covariate_names(self) -> tuple[str, ...]:
        """Until the response is known, any column that is only read lagged might be it."""
        names = (name for name, lag in self.uses if not lag or self.response is not None)
        modelled = (self.response, *self.modelled)
        return (*(name for name in dict.fromkeys(names) if name not in modelled), *self.family.covariate_names())

    def check_response(self, name: Any) -> None:
        if (name, 0) in self.uses:
            raise ModelError(f"a formula reads its own response; write lag({name}) for the row before")

    def among(self, modelled: tuple[str, ...], own: tuple[str, ...]) -> Self:
        if len(own) != 1 or self.response not in (None, own[0]):
            raise ModelError(f"a regression of {self.response or 'one column'!r} cannot model the columns {own}")
        self.check_response(own[0])
        for name in modelled[modelled.index(own[0]) :]:
            if (name, 0) in self.uses:  # an order rules out columns that would each explain the other
                raise ModelError(f"{own[0]!r} is regressed on {name!r} in the same row, so list {name!r} before it")
        return self.with_values(response=own[0], modelled=tuple(modelled) if len(modelled) > 1 else ())

    @cached_property
    def own_name(self) -> Any:
        """What the formulas call the response. With nothing else to go by, a lone lagged column is taken to be it."""
        names = {name for name, _ in self.uses}
        alone = self.response is None and len(names) == 1 and all(lag for _, lag in self.uses)
        return names.pop() if alone else self.response

    def read(self, columns: Columns) -> tuple[Any, dict[Any, Any]]:
        """The response's name, and the values of the model's columns that the formulas may read."""
        data = columns.data
        if columns.width != 1 and data.names is not None:
            choices = f"could be any of {columns.keys}" if columns.width else "is not among the columns left to model"
            raise DataError(f"the response {choices}; name it before the ~ of the formula, as in 'y ~ x'")
        columns.expect_width(1)
        name = self.own_name if data.names is None else (columns.keys or ())[0]
        self.check_response(name)

        def column(used: Any) -> Any:
            return Columns(data, (self.modelled.index(used),)).raw() if data.names is None else data.column(used)

        others = {used: regressor(column(used)) for used, _ in self.uses if used in self.modelled and used != name}
        return name, others | {name: observed(columns)[:, 0]}

    def adapted(self, columns: Columns) -> Self:
        name, modelled = self.read(columns)
        predictors = tuple(p.adapted(columns.data, modelled) for p in self.predictors)
        response = self.response if columns.data.names is None else name
        return self.with_values(predictors=predictors, response=response)

    def prepare(self, columns: Columns) -> Design:
        modelled, data, trials = self.read(columns)[1], columns.data, None
        blocks = [p.regressors(p.formula.design(data, modelled)) for p in self.predictors]
        if counted := self.family.covariate_names():
            trials = Columns(data, counted).numbers(1)[:, 0]
        return Design(read_only(np.column_stack([*blocks, columns.numbers(1)])), self.family.prepare(columns), trials)

    def usable(self, prepared: Design) -> Bools:
        return np.asarray(~np.isnan(prepared.z[:, :-1]).any(1))[:, None]
