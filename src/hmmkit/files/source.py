"""A file's bytes and text."""

import io
from codecs import BOM_UTF8
from importlib import import_module
from pathlib import Path
from typing import Any

from hmmkit.core.errors import DataError

# For each suffix, the module that opens such files and the bytes that they begin with.
COMPRESSIONS = {
    ".gz": ("gzip", (b"\x1f\x8b",)),
    ".bz2": ("bz2", tuple(b"BZh%d1AY" % level for level in range(1, 10))),
    ".xz": ("lzma", (b"\xfd7zXZ",)),
    ".zst": ("compression.zstd", (b"\x28\xb5\x2f\xfd",)),
}
# A compressed file may unpack to this many bytes, or to this many times its own size if that is more.
MAX_UNPACKED, MAX_RATIO = 2**28, 200
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def size_limit(content: bytes) -> int:
    return max(MAX_UNPACKED, MAX_RATIO * len(content))


def unpacked(path: Path) -> tuple[bytes, str]:
    """The file's content with any compression undone, and the suffix that says what it holds."""
    content, name = path.read_bytes(), path.name.lower()
    limit = size_limit(content)
    module = next((module for module, magic in COMPRESSIONS.values() if content.startswith(magic)), None)
    try:
        if module:
            content = _within(import_module(module).open(io.BytesIO(content)), limit)
        elif content.startswith(b"PK\x03\x04"):
            content, name = _from_archive(content, limit)
    except Exception as error:  # each module has errors of its own
        raise DataError(f"cannot unpack {path}: {error}") from None
    inner = Path(name)
    return content, (Path(inner.stem) if inner.suffix in (*COMPRESSIONS, ".bgz") else inner).suffix


def _too_large(limit: int) -> DataError:
    return DataError(f"it holds more than {limit >> 20:,} MiB, the limit for a file of its size; unpack it first")


def _within(file: Any, limit: int) -> bytes:
    content = io.BytesIO()
    while block := file.read(2**22):
        content.write(block)
        if content.tell() > limit:
            raise _too_large(limit)
    return content.getvalue()


def _from_archive(content: bytes, limit: int) -> tuple[bytes, str]:
    from zipfile import ZipFile

    archive = ZipFile(io.BytesIO(content))
    if sum(member.file_size for member in archive.infolist()) > limit:
        raise _too_large(limit)
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        return content, "workbook.xlsx"
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(names) != 1:
        raise DataError(f"it holds {len(names)} files; unpack the one to read")
    return _within(archive.open(names[0]), limit), names[0].lower()


def as_utf8(content: bytes, encoding: str | None, title: str, notes: list[str]) -> bytes:
    """Valid UTF-8, with every line ending in a newline alone."""
    if encoding is None and (not content.isascii() or b"\0" in content[:4]):
        import chardet

        encoding = chardet.detect(content, max_bytes=len(content), include_encodings=ENCODINGS)["encoding"] or "utf-8"
        if not encoding.lower().startswith("utf"):
            notes.append(f"{title} is not Unicode, and was read as {encoding}; if names look wrong, give its encoding")
    try:
        content = content if encoding is None else content.decode(encoding).encode().removeprefix(BOM_UTF8)
    except (UnicodeError, LookupError) as error:
        raise DataError(f"cannot read {title} as text ({error}); give its encoding or its format") from None
    return content.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in content else content
