"""Model files: `save` and `load`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hmmkit.core.atomic import FilePath, replacing
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.parts import Part
from hmmkit.files.decoding import MAX_DEPTH, Decoder
from hmmkit.files.encoding import encoded, laid_out

FORMAT, VERSION = "hmmkit", 1
MAX_BYTES = 2**28
# Parsed, a value takes up to 60 bytes and a key, list or object up to 200, however few it took in the file.
MAX_VALUES = 16_000_000
MAX_CONTAINERS = 2_000_000


def save(model: Any, path: FilePath, *, layout: Mapping[str, str] | None = None) -> None:
    """Write a model, a part of one or a fit's model as JSON that `load` reads back bit for bit.

    The file is replaced in one step, so an interrupted save leaves the old one whole. `layout` records the columns
    that sort the data into sequences, such as `{"by": "ticker", "time": "date"}`, as defaults for the command line.
    """
    part = model if isinstance(model, Part) else getattr(model, "model", None)
    if not isinstance(part, Part):
        raise ModelError(f"cannot save a {type(model).__name__}; call save(model, path)")
    document = {"format": FORMAT, "version": VERSION, "model": encoded(part)}
    content = (laid_out(document | ({"layout": dict(layout)} if layout else {})) + "\n").encode()
    # Better to hear now than when the model is needed.
    _parsed(content, f"cannot save {path}, since it could not be loaded again")
    with replacing(path) as file:
        file.write(content)


def load(path: FilePath) -> Any:
    """Read a model that `save` wrote. Every value is checked, and nothing in the file is run or imported."""
    return load_with_layout(path)[0]


def load_with_layout(path: FilePath) -> tuple[Any, dict[str, str]]:
    with Path(path).expanduser().open("rb") as file:
        # Some blocks at a time, since asking for the limit at once would set that much memory aside.
        content = bytearray()
        while len(content) <= MAX_BYTES and (block := file.read(2**22)):
            content += block
    return _parsed(content, f"cannot load {path}")


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _parsed(content: bytes | bytearray, failure: str) -> tuple[Any, dict[str, str]]:
    try:
        document = _document(content)
        model, layout = Decoder().value(document.get("model"), "model"), document.get("layout", {})
        if not isinstance(model, Part):
            raise ModelError("it holds no model")
        if not isinstance(layout, dict) or not all(isinstance(name, str) for name in layout.values()):
            raise ModelError("layout must hold column names")
    except ModelError as error:
        raise ModelError(f"{failure}: {error}") from None
    return model, layout


def _document(content: bytes | bytearray) -> dict[str, Any]:
    if len(content) > MAX_BYTES:
        raise ModelError(f"it is larger than {MAX_BYTES >> 20} MiB, the limit for a model file")
    n_values, n_containers = content.count(b",") + 3 * content.count(b":"), content.count(b"[") + content.count(b"{")
    if n_values > MAX_VALUES or n_containers > MAX_CONTAINERS:
        raise ModelError(f"it has more than {MAX_VALUES:,} values or {MAX_CONTAINERS:,} lists and objects")
    try:
        document = json.loads(content, parse_constant=_refuse_constant)
    except RecursionError:
        raise ModelError(f"values are nested more than {MAX_DEPTH} deep") from None
    except ValueError as error:
        if content[:100].lstrip()[:1] not in b"{":
            raise ModelError("it is not a model file, which is JSON") from None
        raise ModelError(f"it is damaged, or is not a model file ({error!s:.200})") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ModelError("it is not an hmmkit model file")
    if document.get("version") != VERSION:
        raise ModelError(f"its format has version {document.get('version')!r:.20}; this release reads {VERSION}")
    return document
