"""A glob of Parquet files as shards, and labelled shards back to files."""

import glob
import os
import re
import shutil
from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from hmmkit.core.atomic import FilePath, replacing
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.data.sharded import LocalStore, Sharded
from hmmkit.core.data.shards import Roles, Shard, Source
from hmmkit.core.errors import DataError

# A larger file is read as several shards, and files that are small together as one.
SHARD_ROWS, SHARD_CELLS, JOINED_ROWS = 2**21, 2**24, 2**21
# Data of up to this many cells stays packed through a fit. More is read again at every pass.
HELD_CELLS = 2**25
# A path, with the first row and the number of rows to take, or None for all.
type Piece = tuple[str, tuple[int, int] | None]
UNREADABLE = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


def _natural_order(path: str) -> list[Any]:
    """part-2 comes before part-10."""
    return [int(piece) if position % 2 else piece for position, piece in enumerate(re.split(r"(\d+)", path))]


def _scanned(path: str, keys: Iterable[str] = ()) -> pl.LazyFrame:
    """Folders named like ticker=SPY stand for columns, of which only `keys` are wanted."""
    scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    named = dict(folder.split("=", 1) for folder in Path(path).parent.parts if "=" in folder)
    absent = [key for key in keys if key in named and key not in scan.collect_schema()]
    return scan.with_columns(pl.lit(unquote(named[key])).alias(key) for key in absent) if absent else scan


def _rows(pieces: list[Piece], keys: list[str], schema: dict[str, Any], columns: list[str] | None) -> pl.DataFrame:
    wanted = [pl.col(name).cast(schema[name]) for name in columns or schema]
    try:
        # A slice makes Polars read small files five times as slowly, even if it takes all their rows.
        scans = [_scanned(path, keys) if span is None else _scanned(path, keys).slice(*span) for path, span in pieces]
        return pl.concat(scan.select(wanted) for scan in scans).collect()
    except UNREADABLE as error:
        others = f", or one of the {len(pieces) - 1} files after it," * (len(pieces) > 1)
        raise DataError(f"cannot read {pieces[0][0]}{others} as Parquet: {error}") from None


def _files(pattern: FilePath) -> list[str]:
    given, matches = Path(pattern).expanduser(), list[str]()
    within = [os.path.join(glob.escape(str(given)), inner) for inner in ("*.parquet", "*=*/**/*.parquet")]
    for own in within if given.is_dir() else [str(given)]:
        matches = matches or glob.glob(own, recursive=True)
    if not matches:
        raise DataError(f"no Parquet file matches {pattern}")
    return sorted(map(os.path.abspath, matches), key=_natural_order)


def _common_type(one: Any, other: Any) -> Any:
    """None if values would change their meaning: 1 and "1" are not one id, nor 9:00 here and in UTC one time."""
    if one == other or pl.Null in (one, other):
        return other if one == pl.Null else one
    if all(kind in (pl.String, pl.Categorical, pl.Enum) for kind in (one, other)):
        return pl.String
    if all(kind.is_numeric() for kind in (one, other)) and not all(kind.is_integer() for kind in (one, other)):
        return pl.Float64
    zones = {getattr(kind, "time_zone", None) for kind in (one, other)}
    dated = all(kind in (pl.Date, pl.Datetime) for kind in (one, other)) and len(zones) == 1
    if not (dated or all(kind.is_integer() for kind in (one, other))):
        return None
    return pl.concat([pl.DataFrame(schema={"": kind}) for kind in (one, other)], how="vertical_relaxed").dtypes[0]


def _surveyed(paths: list[str], keys: list[str]) -> tuple[dict[str, int], dict[str, Any]]:
    """The rows of each file that has any, and for each column a type that holds it in all of them."""
    sizes, schema = dict[str, int](), dict[str, Any]()
    for path in paths:
        try:
            own, n_rows = (scan := _scanned(path, keys)).collect_schema(), scan.select(pl.len()).collect().item()
        except UNREADABLE as error:
            raise DataError(f"only Parquet files can be read as shards, and {path} is not one: {error}") from None
        if not n_rows:
            continue
        # pandas saves an index with no name as a column, but only in the files where it is not a plain range.
        types = {name: kind for name, kind in own.items() if name in keys or not name.startswith("__index_level_")}
        if types.keys() != (schema := schema or types).keys():
            raise DataError(f"{path} has the columns {list(types)}, but the first file has {list(schema)}")
        for name, kind in types.items():
            if (common := _common_type(schema[name], kind)) is None:
                raise DataError(f"column {name!r} is of type {kind} in {path}, but {schema[name]} in earlier files")
            schema[name] = common
        sizes[path] = n_rows
    if not sizes:
        raise DataError("the data has no rows")
    return sizes, schema


def read_shards(pattern: FilePath, roles: Roles, columns: list[str]) -> Sharded:
    sizes, schema = _surveyed(paths := _files(pattern), keys := roles.columns())
    root, most = os.path.commonpath(list(map(os.path.dirname, paths))), min(SHARD_ROWS, SHARD_CELLS // len(schema))
    shards, held = list[Shard](), 0
    for path, n_rows in sizes.items():
        count = -(-n_rows // most)
        for begin, end in pairwise(n_rows * part // count for part in range(count + 1)):
            if not shards or held + end - begin > min(most, JOINED_ROWS):
                pieces, held = list[Piece](), 0
                shards.append(Shard(partial(_rows, pieces, keys, schema), [], roles))
            pieces.append((path, None if count == 1 else (begin, end - begin)))
            shards[-1].sources.append(Source(os.path.relpath(path, root), begin, end - begin))
            held += end - begin
    room = len(shards) if sum(sizes.values()) * len(schema) <= HELD_CELLS else 2
    data = Sharded.over(LocalStore(shards, room), list(schema), roles)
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
