"""`hmmkit fit`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import hmmkit as hk
from hmmkit.cli import inputs
from hmmkit.cli.inputs import Layout, Spelling
from hmmkit.cli.options import AsJson, DataPath, names_in, panel
from hmmkit.cli.output import check_outputs, say, show, show_json
from hmmkit.cli.templates import ChainOptions, EmissionOptions
from hmmkit.core.errors import ModelError

MOST_STATES = 10_000
_search = panel("How to fit")


def fit(
    path: DataPath,
    states: Annotated[
        str | None, Option("--states", "-k", metavar="N", help="How many states, or counts to compare: 1-6 or 2,4.")
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Save the model as JSON.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write a self-contained HTML report.")] = None,
    as_json: AsJson = False,
    errors: Annotated[bool, Option("--errors", help="Print standard errors and 95% intervals.")] = False,
    names: Annotated[str | None, Option(metavar="A,B", help="Names for the fitted states, lowest first.")] = None,
    *,
    layout: Layout,
    family: EmissionOptions,
    chain: ChainOptions,
    labels: Annotated[str | None, _search("A column of known states, empty where unknown.", "COLUMN")] = None,
    weights: Annotated[str | None, _search("A column with each sequence's weight.", "COLUMN")] = None,
    start: Annotated[Path | None, _search("Start from a saved model, and keep its form.", "MODEL", "--from")] = None,
    criterion: Annotated[str, _search("What picks among counts: bic (default), aic or heldout.", "NAME")] = "bic",
    lag: Annotated[int, _search("How many rows one step of the chain spans.", "N", min=1)] = 1,
    method: Annotated[str, _search("auto (default), em or direct.", "NAME")] = "auto",
    restarts: Annotated[int | None, _search("How many starts to try. Default: as needed.", "N", min=1)] = None,
    max_iter: Annotated[int | None, _search("The most updates from any start.", "N", min=0)] = None,
    tol: Annotated[float, _search("Stop when less log-likelihood than this is left to gain.", "X", min=0)] = 1e-8,
    seed: Annotated[int | None, _search("Seed of the starts. Without one, all runs agree.", "N", min=0)] = None,
    spelling: Spelling,
) -> None:
    """Fit a model to a file, and print what its states are.

    \b
    hmmkit fit counts.csv --columns count --family poisson --states 3 -o model.json
    hmmkit fit prices.csv --by ticker --time date --states 1-5 --report report.html
    hmmkit fit tracks.csv --by id --columns step --states 2 --transitions '~ depth'
    hmmkit fit tagged.tsv --by sentence --labels tag --family words --order 2
    """
    check_outputs([output, report], [path])
    counts = _counts(states)
    search: dict[str, Any] = {
        "method": method,
        "restarts": restarts,
        "max_iter": max_iter,
        "tol": tol,
        "rng": seed,
        "lag": lag,
    }
    if start is not None:
        if chain != ChainOptions() or family != EmissionOptions():
            raise ModelError("--from keeps the saved model's form, so it takes no options for a chain or an emission")
        model, data = inputs.model_and_data(start, path, layout, spelling, labels=labels, weights=weights)
        if counts not in ([], [model.n_states]):
            raise ModelError(f"{start} has {model.n_states} states; leave --states out")
        templates = [model]
    else:
        data = inputs.read(path, layout, spelling, labels=labels, weights=weights)
        templates = [chain.chain(count) for count in counts or _default_counts(data)]
        inputs.say_how_timed(data, templates[-1])
        emission, columns = family.emission(
            data.sample if data.in_shards else data, names_in(layout.columns), templates[-1].covariate_names()
        )
        search |= {"emission": emission, "columns": columns}
    if names and [len(names_in(names))] != [template.n_states for template in templates]:
        raise ModelError("--names needs one name for each state, and one number of states")
    selection = hk.select(data, templates, criterion=criterion, **search) if len(templates) > 1 else None
    best = hk.fit(data, templates[0], **search) if selection is None else selection.best
    if names:
        best = _with_names(best, names_in(names))
    if output is not None:
        hk.save(best.model, output, layout=layout.to_save(data))
        say(f"saved the model to {output}")
    if report is not None:
        hk.report(best if selection is None else selection, report)
        say(f"wrote the report to {report}")
    if as_json:
        show_json(_result(best, selection, errors))
    else:
        parts = [selection, best.summary() if errors else best]
        show("\n\n".join(str(part) for part in parts if part is not None))


def _counts(states: str | None) -> list[int]:
    counts: set[int] = set()
    for item in names_in(states):
        found = re.fullmatch(r"(\d{1,9}) *(?:(?:-|\.\.|:) *(\d{1,9}))?", item)
        if not found or not 1 <= int(found[1]) <= int(found[2] or found[1]) <= MOST_STATES:
            raise ModelError(f"--states takes a number from 1 to {MOST_STATES:,} or a range such as 1-6, not {item!r}")
        counts.update(range(int(found[1]), int(found[2] or found[1]) + 1))
    return sorted(counts)


def _default_counts(data: Any) -> list[int]:
    from hmmkit.core.names import sorted_names

    if data.labels is not None and (seen := sorted_names(data.labels[0])):
        return [len(seen)]
    say("comparing 1 to 4 states; choose others with --states")
    return [1, 2, 3, 4]


def _with_names(fit: Any, names: list[str]) -> Any:
    from hmmkit.core.names import checked_names

    chain = fit.model.chain.with_values(states=checked_names("--names", names, fit.model.n_states))
    return replace(fit, model=fit.model.with_values(chain=chain))


def _result(fit: Any, selection: Any, errors: bool) -> dict[str, Any]:
    from hmmkit.files.encoding import encoded

    model = fit.model
    result = {name: getattr(fit, name) for name in ("loglik", "n_params", "aic", "bic", "n_rows", "warnings")}
    result |= {"converged": bool(fit.converged), "n_states": model.n_states, "n_sequences": len(fit.data)}
    result |= {"columns": model.emission.column_names or model.columns, "model": encoded(model)}
    if selection is not None:
        result["selection"] = selection.table.to_dicts()
    if errors:
        result["estimates"] = fit.summary().table.to_dicts()
    return result
