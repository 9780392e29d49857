"""What a fit knows about itself."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.arrays import Floats, Seed
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.hints import FIT_HINTS, with_hints
from hmmkit.core.parameters.space import Space
from hmmkit.learn.estimate import Estimate
from hmmkit.models.hmm import HMM

if TYPE_CHECKING:
    from hmmkit.learn.bootstrap import Bootstrap
    from hmmkit.learn.summary import Summary
    from hmmkit.learn.uncertainty import Uncertainty


@with_hints(FIT_HINTS)
@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A fitted model, and how it was reached. `loglik` is the log-likelihood of `model` on `data`.

    `history` is the winning start's objective, at first and after each update: the log-likelihood, plus the
    log-density of any priors. Of `n_starts` starts, `n_finished` were finalists, and `n_agreed` of those reached
    this maximum. `choice` tells how the families were chosen, if they were, and `degenerate` numbers the states that
    have collapsed onto a point or a plane.
    """

    model: Any
    loglik: float
    converged: bool
    history: Floats
    data: Sequences
    n_starts: int = 1
    n_finished: int = 1
    n_agreed: int = 1
    warnings: tuple[str, ...] = ()
    choice: Any = None
    degenerate: tuple[int, ...] = ()

    @cached_property
    def n_params(self) -> int:
        """The number of free parameters. Fixed entries and structural zeros do not count, and tied ones count once."""
        return Space(self.model).size

    @cached_property
    def n_rows(self) -> float:
        """The number of rows that give evidence, each counted with its sequence's weight. BIC uses it."""
        if isinstance(self.model, HMM):
            return self.model.prepare(self.data).evidence_rows(self.model)
        data, seen = self.data, ~np.isnan(self.model.prepare(self.data).observed.y).all(1)
        counts = np.add.reduceat(seen, data.offsets[:-1], dtype=np.int64)
        return int(counts.sum()) if data.weights is None else float(counts @ data.weights)

    @property
    def _overlap(self) -> int:
        """At a lag, the interleaved sequences count each stretch of time this often. AIC and BIC count it once."""
        return getattr(self.data, "overlap", 1)

    @property
    def aic(self) -> float:
        """Akaike's criterion, 2 n_params - 2 loglik. Lower is better."""
        return 2 * self.n_params - 2 * self.loglik / self._overlap

    @property
    def bic(self) -> float:
        """Schwarz's criterion, n_params log(n_rows) - 2 loglik. Lower is better."""
        return float(np.log(max(self.n_rows / self._overlap, 1)) * self.n_params - 2 * self.loglik / self._overlap)

    @cached_property
    def uncertainty(self) -> "Uncertainty":
        """The observed information, worked out on first use."""
        from hmmkit.learn.uncertainty import Uncertainty

        return Uncertainty(self.model, self.data, self.loglik)

    def stat(self, function: Callable[[Any], Any] | str, level: float = 0.95) -> Estimate:
        """Any function of the model, or a parameter by name, with its standard error and an interval within its range.

        The last three are NaN where the value rests on a parameter that is on its boundary or not identified.
        """
        return self.uncertainty.stat(function, level).estimate

    def summary(self, level: float = 0.95) -> "Summary":
        """Every parameter with its standard error and interval. `.table` is a Polars table."""
        from hmmkit.learn.summary import summarise

        return summarise(self, level)

    def bootstrap(self, draws: int = 200, *, rng: Seed = None) -> "Bootstrap":
        """Refit to `draws` data sets simulated from the model. The result has `.stat` and `.models`."""
        from hmmkit.learn.bootstrap import bootstrap

        return bootstrap(self, draws, rng)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __repr__(self) -> str:
        from hmmkit.learn.describe import fit_page
        from hmmkit.models.display import page_text

        return page_text(*fit_page(self))

    def _repr_html_(self) -> str:
        from hmmkit.learn.describe import fit_page
        from hmmkit.models.display import page_html

        return page_html(*fit_page(self))
