"""`hmmkit watch`: a live filter from standard input to standard output."""

import codecs
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from hmmkit.cli import inputs
from hmmkit.cli.inputs import Layout
from hmmkit.cli.options import ModelPath
from hmmkit.cli.output import check_outputs, harmless, say
from hmmkit.core.atomic import replacing
from hmmkit.core.errors import DataError, ModelError

MAX_LINE = 2**20
CHECKPOINT_SECONDS = 10


def watch(
    model_path: ModelPath,
    lag: Annotated[int, Option(min=0, metavar="N", help="Also give the revised probabilities of N steps ago.")] = 0,
    checkpoint: Annotated[
        Path | None, Option(metavar="FILE", help="Resume from this file if it exists, and keep it up to date.")
    ] = None,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Report a bad line and go on, in place of stopping.")] = False,
    date_format: Annotated[str | None, Option(metavar="FORMAT", help="Such as %d/%m/%Y.")] = None,
    *,
    layout: Layout,
) -> None:
    """Follow a feed: answer each line of standard input as soon as it arrives.

    Lines are CSV with a header, bare values in the model's order of columns, or JSON objects. Each comes back with
    its state, the states' probabilities given the rows so far, and its surprise (minus its log-probability).

    \b
    tail -f -n +1 counts.csv | hmmkit watch model.json
    feed | hmmkit watch model.json --by sensor --checkpoint state.json
    """
    from hmmkit.cli.follower import Follower

    check_outputs([checkpoint], [model_path])
    model, saved = inputs.load_model(model_path, layout.columns)
    follower = Follower(model, layout, saved, lag, date_format, _resumed(checkpoint))
    write, shown = sys.stdout.write, harmless if sys.stdout.isatty() else str
    due = time.monotonic() + CHECKPOINT_SECONDS
    try:
        for first, lines in _arrivals():
            quick = len(lines) == 1 and follower.answer_quickly(lines[0])
            for answer in (quick,) if quick else _answers(follower, first, lines, skip_bad):
                write(shown(answer))
                sys.stdout.flush()
            if checkpoint is not None and time.monotonic() > due:
                _save(follower, checkpoint)
                due = time.monotonic() + CHECKPOINT_SECONDS
    finally:
        if checkpoint is not None:
            _save(follower, checkpoint)


def _arrivals() -> Iterator[tuple[int, list[str]]]:
    """All the whole lines that have come, with the number of the first. Never waits for more while it holds one."""
    decode = codecs.getincrementaldecoder("utf-8-sig")("replace").decode
    read, number, rest = sys.stdin.buffer.read1, 1, ""  # type: ignore[union-attr]
    while chunk := read(2**18):
        *lines, rest = (rest + decode(chunk)).replace("\r\n", "\n").split("\n")
        if lines:
            yield number, lines
            number += len(lines)
        if len(rest) > MAX_LINE:
            raise DataError(f"line {number} is longer than {MAX_LINE:,} characters")
    if rest := rest + decode(b"", True):
        yield number, [rest]


def _answers(follower: Any, first: int, lines: list[str], skip_bad: bool) -> Iterator[str]:
    while follower.feed is None and lines:
        if lines[0].strip():
            heading, is_header = follower.begin(lines[0])
            yield heading
            if not is_header:
                break
        first, lines = first + 1, lines[1:]
    try:
        yield follower.answer(lines)
    except DataError as error:
        # A refused block changes nothing, so halving it finds the line and answers all those before it.
        if len(lines) > 1:
            half = len(lines) // 2
            yield from _answers(follower, first, lines[:half], skip_bad)
            yield from _answers(follower, first + half, lines[half:], skip_bad)
        elif skip_bad:
            say(f"skipped line {first}: {error}")
        else:
            raise DataError(f"line {first}: {error}") from None


def _resumed(path: Path | None) -> Any:
    if path is None or not path.exists():
        return None
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise ModelError(f"{path} is not a checkpoint; remove it to start afresh") from None


def _save(follower: Any, path: Path) -> None:
    if follower.stream is not None:
        with replacing(path) as file:
            file.write(json.dumps(follower.stream.checkpoint()).encode())
