"""Learning for a part whose one parameter is a table of probabilities."""

from typing import Any, Self

from hmmkit.core.arrays import Floats, ratio, weighted_log_sum
from hmmkit.core.parameters.parts import Part, Path


class LawTable(Part):
    """A subclass declares `probs` as a Simplex. Its statistics are expected counts of the same shape."""

    probs: Any

    def expected(self, stats: Floats) -> float:
        return weighted_log_sum(stats, self.probs)

    def gradient(self, stats: Floats) -> dict[Path, Any]:
        return {("probs",): ratio(stats, self.probs)}

    def closed_form(self, stats: Floats) -> Self:
        return self.with_values(probs=self.best_law("probs", stats))
