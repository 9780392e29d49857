import io
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pytest

from hmmkit.cli import run

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


class Result(NamedTuple):
    out: str
    err: str

    @property
    def table(self):
        return pl.read_csv(self.out.encode(), infer_schema_length=None)


@pytest.fixture
def hmmkit(tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, in a scratch folder that holds the sample files."""
    for sample in EXAMPLES.glob("*.csv"):
        shutil.copy(sample, tmp_path)
    monkeypatch.chdir(tmp_path)

    def call(line, stdin="", status=0):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        found = run(shlex.split(line))
        result = Result(*capsys.readouterr())
        assert found == status, result.err
        return result

    return call
