"""A fit in words and small tables."""

from typing import TYPE_CHECKING, Any

from hmmkit.core.data.lagged import Lagged
from hmmkit.core.parameters.priors import has_priors
from hmmkit.emissions.by_column import ByColumn
from hmmkit.models.display import Grid, counted, model_kind, parameter_grids

if TYPE_CHECKING:
    from hmmkit.learn.observed import ChainFit
    from hmmkit.learn.result import Fit


def headline(fit: "Fit") -> list[str]:
    model, data = fit.model, fit.data.whole if isinstance(fit.data, Lagged) else fit.data
    updates = counted(len(fit.history) - 1, "update")
    ending = f"Converged after {updates}" if fit.converged else f"Stopped after {updates}, without converging"
    if fit.n_starts > 1:
        ending += f"; {fit.n_starts} starts, {fit.n_finished} finalists, of which {fit.n_agreed} agreed"
    return [
        f"{model_kind(model)}, fitted to {counted(data.n_given, 'row')} in {counted(len(data), 'sequence')}"
        + " at the posterior mode" * has_priors(model),
        _criteria(fit),
        ending,
    ]


def _criteria(fit: "Fit | ChainFit") -> str:
    return (
        f"Log-likelihood {fit.loglik:.4f}, {counted(fit.n_params, 'parameter')}, AIC {fit.aic:.2f}, BIC {fit.bic:.2f}"
    )


def choice_lines(choice: Any) -> list[str]:
    if choice is None:
        return []
    families = dict(choice.emission.items()) if isinstance(choice.emission, ByColumn) else {}
    lines = [
        f"Column {name!r}: {type(families.get(name, choice.emission)).__name__} ({reason})"
        for name, reason in choice.reasons.items()
    ]
    return lines + [f"Column {name!r} is left out: it {reason}" for name, reason in choice.left_out.items()]


def fit_page(fit: "Fit") -> tuple[list[str], list[Grid], list[str]]:
    notes = [f"Warning: {message}" for message in fit.warnings]
    return headline(fit) + choice_lines(fit.choice), list(parameter_grids(fit.model)), notes


def chain_fit_page(fit: "ChainFit") -> tuple[list[str], list[Grid], list[str]]:
    heading = [f"{model_kind(fit.model)}, fitted to {counted(float(fit.counts.sum()), 'move')}", _criteria(fit)]
    left_out = f"Left out: {counted(len(fit.left_out), 'state')} and {1 - fit.share_kept:.2%} of the moves"
    grids = [grid for grid in parameter_grids(fit.model) if grid.header[0] != "start"]
    return heading, grids, [left_out] * bool(fit.left_out)
