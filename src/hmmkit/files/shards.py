"""A glob of Parquet files as shards, and labelled shards back to files."""

import glob
import os
import re
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from hmmkit.core.atomic import FilePath, replacing
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.data.sharded import LocalStore, Sharded
from hmmkit.core.data.shards import Roles, Shard
from hmmkit.core.errors import DataError

# A larger file is read as several shards.
SHARD_ROWS, SHARD_CELLS = 2**21, 2**24


def _natural_order(path: str) -> list[Any]:
    """part-2 comes before part-10."""
    return [int(piece) if position % 2 else piece for position, piece in enumerate(re.split(r"(\d+)", path))]


def _scanned(path: str) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False)


def _rows(path: str, begin: int, count: int, order: list[str], columns: list[str] | None) -> pl.DataFrame:
    try:
        return _scanned(path).select(columns or order).slice(begin, count).collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise DataError(f"cannot read {path} as Parquet: {error}") from None


def read_shards(pattern: FilePath, roles: Roles, columns: list[str]) -> Sharded:
    given = Path(pattern).expanduser()
    matches = glob.glob(
        os.path.join(glob.escape(str(given)), "*.parquet") if given.is_dir() else str(given), recursive=True
    )
    if not matches:
        raise DataError(f"no Parquet file matches {pattern}")
    shards, names = [], list[str]()
    for path in map(os.path.abspath, sorted(matches, key=_natural_order)):
        try:
            own, n_rows = _scanned(path).collect_schema().names(), _scanned(path).select(pl.len()).collect().item()
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise DataError(f"only Parquet files can be read as shards, and {path} is not one: {error}") from None
        if set(own) != set(names := names or own):
            raise DataError(f"{path} has the columns {own}, but the first file has {names}")
        count = -(-n_rows // min(SHARD_ROWS, SHARD_CELLS // len(names)))
        for part in range(count):
            begin, end = (n_rows * n // count for n in (part, part + 1))
            shards.append(Shard(partial(_rows, path, begin, end - begin, names), Path(path).name, begin, roles))
    data = Sharded.over(LocalStore(shards), names, roles)
    data.names = tuple(columns) or data.names
    return data


def _labelled(model: Any, probabilities: bool, shard: Shard, tables: dict[str, pl.DataFrame]) -> pl.DataFrame:
    from hmmkit.files.labels import beside, label_columns

    path, laws = tables.pop("viterbi", None), next(iter(tables.values()), None)
    return beside(shard.read(None), label_columns(model, path, laws, probabilities))


def _written(folder: str, label: Any, shard: Shard, tables: dict[str, pl.DataFrame]) -> str:
    path = os.path.join(folder, f"{os.urandom(8).hex()}.part")
    label(shard, tables).write_parquet(path)
    return path


def decode(
    model: Any,
    data: Any,
    path: FilePath,
    *,
    causal: bool = False,
    pointwise: bool = False,
    probabilities: bool = True,
) -> None:
    """Write data in shards back out with each row's state and the states' probabilities, a shard at a time.

    `path` is a new folder, which gets a Parquet file for each shard, or a single .parquet file. It appears only once it
    is whole, and on a cluster every worker must be able to reach it. States are Viterbi's and probabilities smoothed;
    with `pointwise` the state is each row's likeliest, and with `causal` both come from the filter.
    """
    data, target = Sequences.of(data), Path(path).expanduser().resolve()
    if not data.in_shards:
        raise DataError("decode() is for data in shards; for data in memory use model.viterbi and model.smooth")
    single = target.suffix.lower() in (".parquet", ".pq")
    if not single and (target.suffix or (target.exists() and (target.is_file() or any(target.iterdir())))):
        raise DataError(f"shards are written to a new folder or to a .parquet file, and {path} is neither")
    queries = ("filter",) if causal else ("smooth",) if pointwise else ("viterbi", "smooth")[: 1 + probabilities]
    draft = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.part")
    draft.mkdir()
    try:
        write = partial(_written, str(draft), partial(_labelled, model, probabilities))
        parts = list(data.store.gather(model.prepare(data).by_row(model, queries, write)))
        if single:
            with replacing(target) as file:
                pl.concat(map(_scanned, parts), how="vertical_relaxed", parallel=False).sink_parquet(file)
            return
        whole = draft / "whole"  # a task that Dask ran twice leaves a spare file beside it
        whole.mkdir()
        for number, part in enumerate(parts):
            os.replace(part, whole / f"part-{number:06}.parquet")
        whole.replace(target)
    finally:
        shutil.rmtree(draft)
