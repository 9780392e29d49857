"""The options that commands share, and what every command does around its own work."""

import inspect
import re
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import is_dataclass
from functools import cache, wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hmmkit.cli.output import say

# What is left here is closed when the command ends.
when_done = ExitStack()

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file, from `fit -o` or `hk.save`.")]
DataPath = Annotated[
    Path,
    Argument(
        metavar="DATA", help="CSV, TSV, Parquet, JSON Lines, xlsx, FASTA/Q or text, compressed or not; - for stdin."
    ),
]
TablePath = Annotated[
    Path | None,
    Option("--output", "-o", metavar="FILE", help="Write .csv, .tsv, .parquet, .jsonl or .xlsx, not standard output."),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]


def panel(title: str) -> Callable[..., Any]:
    """A maker of options that help lists under `title`."""

    def option(help: str, metavar: str | None = None, *names: str, **more: Any) -> Any:
        return Option(*names, help=help, metavar=metavar, rich_help_panel=title, show_default=False, **more)

    return option


def names_in(listed: str | None) -> list[str]:
    """Names between commas. A comma inside brackets is part of its name."""
    return [name.strip() for name in re.split(r",(?![^(\[]*[)\]])", listed or "") if name.strip()]


@cache
def _say_compiling() -> None:
    say("compiling for this machine; this takes some seconds, and is done only once")


def command(function: Callable[..., None]) -> Callable[..., None]:
    """`function` as Typer needs it: a parameter that is a dataclass becomes one option for each of its fields."""
    own = inspect.signature(function).parameters
    groups = {name: given.annotation for name, given in own.items() if is_dataclass(given.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}  # type: ignore[arg-type]

    @wraps(function)
    def flat(**values: Any) -> None:
        from hmmkit.core.compiling import on_compile

        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in members[name]})  # type: ignore[operator]
        if _say_compiling not in on_compile:
            on_compile.append(_say_compiling)
        with warnings.catch_warnings(), when_done:
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            function(**values)

    parameters = [field for name, given in own.items() for field in members.get(name, {name: given}).values()]
    flat.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])  # type: ignore[attr-defined]
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flat
