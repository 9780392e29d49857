"""A stream's state as plain data that survives JSON bit for bit. Reading it back runs no code."""

import datetime
import hashlib
import math
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hmmkit.core.errors import ModelError
from hmmkit.models.stream.bank import Bank
from hmmkit.models.stream.filters import PackedGraph
from hmmkit.models.stream.gaps import Gap
from hmmkit.models.stream.rows import Cells
from hmmkit.models.stream.steps import COUNT

if TYPE_CHECKING:
    from hmmkit.models.hmm import HMM

FORMAT = "hmmkit stream 2"
_READERS: dict[str, Any] = {
    "float": float,
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "tuple": lambda items: tuple(map(_value, items)),
}


def fingerprint(model: "HMM") -> str:
    """Of the kinds of part and their parameters, in single precision so that it survives saving and loading."""
    digest = hashlib.sha256()
    for path, owner, name in model.parameters():
        value = getattr(owner, name)
        with np.errstate(over="ignore"):
            numbers = np.asarray(value.data if hasattr(value, "tocsr") else value, "<f4")
        digest.update(repr((path, type(owner).__name__, numbers.shape)).encode() + numbers.tobytes())
    return digest.hexdigest()[:16]


def checkpoint(bank: Bank, ids: list[Hashable] | None, keyed: bool) -> dict[str, Any]:
    with bank.lock:
        ids = [id_ for id_ in (bank.slots if ids is None else ids) if id_ in bank.slots]
        slots = [bank.slots[id_] for id_ in ids]
        return {
            "format": FORMAT,
            "model": fingerprint(bank.model),
            "lag": bank.lag,
            "by": bank.by if keyed else None,
            "time": bank.time,
            "step": str(bank.step) if bank.step else bank.step,
            "ids": [_plain(id_) if keyed else None for id_ in ids],
            "carried": plain_array(bank.carried[slots]),
            "tails": plain_cells({name: values[slots] for name, values in bank.tails.cells.items() if slots}),
            "gaps": [
                gap and [plain_cells(gap.cells), gap.since, plain_array(gap.law)] for gap in map(bank.gaps.get, ids)
            ],
        }


def restore(model: "HMM", saved: Any, lag: int, by: str | None, time: str | None, step: Any) -> Bank:
    if not isinstance(saved, Mapping) or saved.get("format") != FORMAT:
        raise ModelError("resume must be what a stream's checkpoint() returned")
    if saved.get("model") != fingerprint(model):
        raise ModelError("the checkpoint was made with another model")
    try:
        bank = Bank(model, saved["lag"], saved["by"], saved["time"], saved["step"])
        bank.slots = {_value(id_): slot for slot, id_ in enumerate(saved["ids"])}
        bank.tails.cells, carried = cells_from(saved["tails"]), array_from(saved["carried"]).astype(float)
        for id_, gap in zip(bank.slots, saved["gaps"], strict=True):
            if gap is not None:
                bank.gaps[id_] = Gap(cells_from(gap[0]), int(gap[1]), array_from(gap[2]).astype(float))
        if bank.slots:
            while bank.packed is not None and bank.packed.width < carried.shape[1]:
                bank.use(bank.packed.deepened(model, bank.packed.size + 1))
            bank.carried = carried
            if bank.packed is None:
                bank.use(PackedGraph.of(model, bank.trellis_of_tail(next(iter(bank.slots))).graph, bank.lag))
            counts = bank.carried[:, COUNT]
            # The kernels index by these, unchecked.
            sound = bank.carried.shape == (len(bank.slots), bank.packed.width) and (counts >= 0) & (counts < 2**53)
            tails = (values.shape[:2] == (len(bank.slots), bank.tails.depth) for values in bank.tails.cells.values())
            if not (np.all(sound) and all(tails)) or np.isnan(bank.carried).any():
                raise ValueError("its numbers do not fit the model")
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ModelError(f"the checkpoint is damaged: {error}") from None
    asked = Bank(model, lag, by, time, step)
    for name, default in (("lag", 0), ("by", None), ("time", None), ("step", None)):
        wanted, held = getattr(asked, name), getattr(bank, name)
        if wanted != default and str(wanted) != str(held):
            raise ModelError(f"the checkpoint was made with {name}={held}, not {wanted}")
    return bank


def plain_array(array: Any) -> dict[str, Any]:
    values = (array.astype(np.int64) if array.dtype.kind in "mM" else array).ravel().tolist()
    return {"type": array.dtype.str, "shape": list(array.shape), "values": list(map(_plain, values))}


def array_from(saved: Mapping[str, Any]) -> Any:
    kind, values = np.dtype(saved["type"]), list(map(_value, saved["values"]))
    if kind.kind not in "biufmMUO":
        raise ValueError(f"it holds an array of {kind}")
    flat = np.fromiter(values, object, len(values)).astype({"U": str, "m": int, "M": int}.get(kind.kind, kind))
    return (flat.astype(kind) if kind.kind in "mM" else flat).reshape(saved["shape"])


def plain_cells(cells: Cells) -> list[Any]:
    return [[name, plain_array(values)] for name, values in cells.items()]


def cells_from(saved: Any) -> Cells:
    return {name: array_from(values) for name, values in saved}


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": repr(value)}
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, tuple):
        return {"tuple": list(map(_plain, value))}
    if isinstance(value, datetime.date):
        return {"datetime" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
    raise ModelError(f"a checkpoint holds numbers, text, dates and tuples of them, not {value!r:.80}")


def _value(plain: Any) -> Any:
    if not isinstance(plain, dict):
        return plain
    ((kind, content),) = plain.items()
    return _READERS[kind](content)
