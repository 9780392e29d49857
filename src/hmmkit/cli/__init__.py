"""The `hmmkit` command. Each subcommand imports what it needs when it runs, so that help and mistakes are quick."""

import errno
import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import Annotated, Any, NoReturn

import typer

import hmmkit
from hmmkit.cli.fitting import fit
from hmmkit.cli.options import command
from hmmkit.cli.output import say
from hmmkit.cli.queries import decode, forecast, report, score, simulate
from hmmkit.cli.watching import watch
from hmmkit.core.errors import DataError, DeviceError, ModelError

MISTAKE, FAILURE = 2, 1
MISTAKEN_PATHS = (errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.EACCES, errno.ENAMETOOLONG, errno.EROFS)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for function in (fit, decode, score, forecast, simulate, watch, report):
    app.command()(command(function))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"hmmkit {hmmkit.__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find the hidden states behind a series, label its rows, forecast it, or follow it live.

    \b
    hmmkit fit counts.csv --states 1-6 -o model.json --report report.html
    hmmkit decode model.json counts.csv -o labelled.csv
    hmmkit forecast model.json counts.csv --steps 14

    Results go to standard output, and messages to standard error.
    """


def run(arguments: Sequence[str] | None = None) -> Any:
    """Run a command, and return its exit status."""
    try:
        try:
            app(arguments, prog_name="hmmkit")
        finally:
            sys.stdout.flush()
    except SystemExit as leaving:
        return leaving.code or 0
    except BrokenPipeError:
        return FAILURE
    except (DataError, DeviceError, ModelError) as error:
        hint = " (here: a family such as zero-inflated-gamma)" * ("ZeroInflated" in str(error))
        say(f"error: {error}{hint}")
        return MISTAKE
    except OSError as error:
        say(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error.strerror or error}")
        return MISTAKE if error.errno in MISTAKEN_PATHS else FAILURE
    except MemoryError:
        say("error: there is not enough memory for this job")
        return FAILURE


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        # Tables are UTF-8 wherever they are sent, and a terminal shows what it can.
        stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    # Unwinding, as for Ctrl-C, removes any half-written draft and saves a checkpoint.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    # Importing Numba makes many objects that live for ever, and looking through them is a tenth of a small job.
    gc.set_threshold(200_000)
    status = run()
    gc.freeze()
    if status:
        # Output that could not be written would fail again, noisily, when Python flushes it on leaving.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)
