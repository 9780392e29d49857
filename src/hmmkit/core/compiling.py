"""How kernels are compiled and cached.

Numba's own cache watches only the file that defines a kernel, and sits beside it. This one lives in the user's cache
folder, so a read-only install works, and is keyed on the text of that file and of every file that a helper or a
constant may come from.
"""

import hashlib
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import caching
from numba.extending import overload

PACKAGE = __name__.partition(".")[0]
_IMPORT = re.compile(rf"^from ({PACKAGE}[\w.]*) import (\([^)]*|.*)", re.MULTILINE)
INLINE: dict[str, Any] = {"forceinline": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
# Called before each compilation that the cache could not spare.
on_compile: list[Callable[[], None]] = []


def _modules_used(name: str, found: set[str]) -> set[str]:
    """A file that has kernels or helpers, or is of an engine, takes in whatever it imports."""
    found.add(name)
    if ".engine." in name or b"core.compiling" in _source(name):
        for origin, names in _IMPORT.findall(_source(name).decode()):
            members = [f"{origin}.{member}" for member in re.findall(r"\w+", names)]
            for module in [member for member in members if member in sys.modules] or [origin]:
                if module not in found:
                    _modules_used(module, found)
    return found


@cache
def _source(module: str) -> bytes:
    return Path(str(sys.modules[module].__file__)).read_bytes()


@cache
def _fingerprint(module: str) -> str:
    sources = (name.encode() + _source(name) for name in sorted(_modules_used(module, set())))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:16]


class _Locator(caching._CacheLocator):
    def __init__(self, function: Any, file: str) -> None:
        self.function, self._py_file = function, file

    @classmethod
    def from_function(cls, function: Any, file: str) -> "_Locator":
        return cls(function, file)

    def get_cache_path(self) -> str:
        home = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        return os.path.join(home, PACKAGE, _fingerprint(self.function.__module__))

    def get_source_stamp(self) -> str:
        return _fingerprint(self.function.__module__)

    def get_disambiguator(self) -> str:
        return str(self.function.__code__.co_firstlineno)


class _Storage(caching.CompileResultCacheImpl):
    _locator_classes: Any = (_Locator,)


class _Cache(caching.FunctionCache):
    _impl_class = _Storage

    def load_overload(self, signature: Any, context: Any) -> Any:
        found = None
        with suppress(OSError):
            found = super().load_overload(signature, context)
        if found is None:
            for listener in on_compile:
                listener()
        return found

    def save_overload(self, signature: Any, result: Any) -> None:
        # With nowhere to write, kernels still work; they are compiled again next time.
        with suppress(OSError):
            super().save_overload(signature, result)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, cache on disk, and release the GIL."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher = njit(**options)(function)
    dispatcher._cache = _Cache(function)
    return dispatcher


@cache
def _callable_by_address(function: Callable[..., Any]) -> Any:
    dispatcher = njit(error_model="numpy", _nrt=False, no_cfunc_wrapper=True, no_cpython_wrapper=True)(function)
    dispatcher._cache = _Cache(function)
    return dispatcher


@cache
def address_of(function: Callable[..., Any], kinds: tuple[Any, ...]) -> int:
    """Of a function compiled for these types, for kernels alone to call. Like a helper, it may not allocate."""
    dispatcher = _callable_by_address(function)
    dispatcher.compile(kinds)
    compiled = dispatcher.overloads[kinds]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def inlined(function: Callable[..., Any]) -> Any:
    """A helper for kernels. It may not allocate, which spares it reference counting."""
    overload(function, jit_options=INLINE, strict=False)(lambda *arguments, **options: function)
    return function
