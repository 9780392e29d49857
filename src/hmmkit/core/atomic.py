"""Writing a file so that it is either whole or as it was."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

type FilePath = str | os.PathLike[str]


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only if the block ends without an error or an interrupt."""
    target = Path(path).expanduser()
    if target.exists() and not target.is_file():
        # A pipe or a terminal has no contents to protect, and must not be renamed over.
        with target.open("wb") as file:
            yield file
        return
    target = target.resolve()  # a link keeps pointing at the file
    draft = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # the user never named the draft
    finally:
        draft.unlink(missing_ok=True)
