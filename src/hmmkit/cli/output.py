"""Results to standard output or a file, and messages to standard error. Users' text stays text in all of them."""

import io
import json
import os
import re
import sys
from pathlib import Path
from typing import Any

from hmmkit.core.errors import DataError

# What a terminal would obey rather than show: control characters, and those that turn the direction of text.
CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    return CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def say(message: str) -> None:
    print(f"hmmkit: {harmless(message)}", file=sys.stderr, flush=True)


def show(text: Any) -> None:
    print(harmless(str(text)))


def show_json(result: dict[str, Any]) -> None:
    # JSON has no infinity, so the log-likelihood of impossible data is null.
    print(json.dumps(json.loads(json.dumps(result, default=str), parse_constant=lambda _: None)))


def deliver(table: Any, path: Path | None) -> None:
    from hmmkit.files.writing import write_csv, write_table

    if path is not None and str(path) != "-":
        write_table(table, path)
        say(f"wrote {len(table):,} rows to {path}")
    elif sys.stdout.isatty():
        write_csv(table, content := io.BytesIO())
        print(harmless(content.getvalue().decode()), end="")
    else:
        write_csv(table, sys.stdout.buffer)


def check_outputs(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    """Before the work, so that a slip costs neither the time nor an input file."""
    taken = {path.expanduser().resolve() for path in inputs if path and path.expanduser().is_file()}
    for path in filter(None, outputs):
        target = path.expanduser().resolve()
        if target in taken:
            raise DataError(f"{path} is already read or written by this command; choose another name")
        if target.is_dir() or not (target.exists() or os.access(target.parent, os.W_OK)):
            problem = "it is a folder" if target.is_dir() else "its folder is missing, or cannot be written to"
            raise DataError(f"cannot write {path}: {problem}")
        taken.add(target)
