"""The classes that a model file may name. A name only ever picks among them; it is never imported."""

import sys
from collections.abc import Iterator
from dataclasses import is_dataclass
from importlib import import_module
from pathlib import Path

from hmmkit.core.parts import Part

# Parts are defined in these packages, whose modules are imported on first use.
PACKAGES = ("chains", "emissions", "models")
# The dataclasses and named tuples of these modules are plain data that parts may hold as settings.
RECORD_MODULES = ("hmmkit.core.priors", "hmmkit.core.formula")


def is_record(cls: object) -> bool:
    return isinstance(cls, type) and cls.__module__ in RECORD_MODULES and (is_dataclass(cls) or hasattr(cls, "_fields"))


def _own_modules() -> Iterator[str]:
    root = Path(__file__).parents[1]
    for package in PACKAGES:
        for file in sorted((root / package).rglob("[a-z]*.py")):
            yield ".".join((root.name, *file.relative_to(root).with_suffix("").parts))


def class_named(name: str) -> type | None:
    """The part or record of that name: one of this library's, or a part that the caller has already defined."""
    if name in Part.types:
        return Part.types[name]
    # Trying the module that is named like the class first usually spares importing the others.
    for module in sorted(_own_modules(), key=lambda module: not module.replace("_", "").endswith("." + name.lower())):
        import_module(module)
        if name in Part.types:
            return Part.types[name]
    found = (vars(sys.modules[module]).get(name) for module in RECORD_MODULES if module in sys.modules)
    return next(filter(is_record, found), None)
