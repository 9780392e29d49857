"""Shards on the workers of a Dask cluster. Calls go to them, and only the results come back."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import polars as pl

from hmmkit.core.data.sharded import Sharded
from hmmkit.core.data.shards import Roles, Shard, Source
from hmmkit.core.errors import DataError
from hmmkit.core.threads import one_thread


class Partition:
    """Reads a pandas partition as a shard's rows."""

    def __init__(self, table: Any) -> None:
        self.table = table

    def __call__(self, columns: list[str] | None) -> pl.DataFrame:
        return pl.from_pandas(self.table if columns is None else self.table[columns])


def _from_partition(table: Any, index: int, roles: Roles) -> Shard:
    return Shard(Partition(table), [Source(f"partition {index}", 0, len(table))], roles)


def _changed(shard: Shard, fields: dict[str, Any]) -> Shard:
    return replace(shard, **fields, packed={})


def _run(shard: Shard, function: Callable[..., Any], *arguments: Any) -> Any:
    # The worker's own threads already fill its cores.
    with one_thread():
        return function(shard, *arguments)


def _as_partition(shard: Shard, table: pl.DataFrame) -> Any:
    return table.to_pandas().set_axis(shard.read.table.index)  # type: ignore[attr-defined]


class Promise:
    def __init__(self, future: Any, index: int) -> None:
        self.future, self.index = future, index

    @cached_property
    def result(self) -> Any:
        return self.future.result()

    def __call__(self) -> Any:
        return self.result


class ClusterStore:
    """The interface of `LocalStore`. Every shard is the result of a task, so Dask rebuilds any that a worker loses."""

    def __init__(self, client: Any, shards: list[Any], from_frame: bool) -> None:
        self.client, self.shards, self.from_frame = client, shards, from_frame

    @classmethod
    def of_shards(cls, client: Any, shards: list[Shard]) -> "ClusterStore":
        return cls(client, client.map(_changed, shards, [{}] * len(shards), pure=False), False)

    @cached_property
    def _homes(self) -> list[Any]:
        from distributed import wait

        wait(self.shards)
        homes = self.client.who_has(self.shards)
        return [list(homes[shard.key]) or None for shard in self.shards]

    def _beside(self, index: int, function: Callable[..., Any], *arguments: Any) -> Any:
        """An idle worker would otherwise steal the task, and have the rows sent after it."""
        where = {"workers": self._homes[index], "allow_other_workers": bool(self._homes[index])}
        return self.client.submit(function, self.shards[index], *arguments, pure=False, **where)

    def submit(self, index: int, function: Callable[..., Any], *arguments: Any) -> Promise:
        return Promise(self._beside(index, _run, function, *arguments), index)

    def gather(self, promises: Iterable[Promise]) -> Iterator[Any]:
        return iter(self.client.gather([promise.future for promise in promises]))

    def changed(self, changes: dict[int, dict[str, Any]]) -> "ClusterStore":
        shards = [self._beside(index, _changed, fields) for index, fields in changes.items()]
        return ClusterStore(self.client, shards, self.from_frame)

    def joined(self, promises: Iterable[Promise]) -> Any:
        """A Dask DataFrame for one, which stays on the workers; a Polars table for files."""
        import dask.dataframe

        if not self.from_frame:
            return pl.concat(self.gather(promises))
        parts = [self._beside(promise.index, _as_partition, promise.future) for promise in promises]
        meta = self.client.submit(lambda part: part.iloc[:0], parts[0]).result()
        return dask.dataframe.from_delayed(parts, meta)


def connected(address: str) -> Any:
    try:
        from distributed import Client

        return Client(address, timeout=10, set_as_default=False)
    except ImportError:
        raise DataError("a cluster needs Dask; install the cluster extra (pip install 'hmmkit[cluster]')") from None
    except (OSError, ValueError) as error:
        raise DataError(f"cannot reach a Dask scheduler at {address!r}: {error}") from None


def from_dask(frame: Any, given: dict[str, Any]) -> Sharded:
    from distributed import futures_of, get_client

    if given.pop("lengths", None) is not None:
        raise DataError("a Dask DataFrame is cut into sequences by a column, given as by=, and not by lengths")
    roles = Roles(**given)
    try:
        client = get_client()
    except ValueError:
        raise DataError("a Dask DataFrame runs on its cluster; create a distributed.Client first") from None
    if frame.ndim == 1:
        frame = frame.to_frame("value" if frame.name is None else frame.name)
    partitions = sorted(futures_of(client.persist(frame)), key=lambda future: future.key[-1])
    shards = [client.submit(_from_partition, part, index, roles, pure=False) for index, part in enumerate(partitions)]
    return Sharded.over(ClusterStore(client, shards, True), list(frame.columns), roles)
