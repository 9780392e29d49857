"""The classes that a model file may name. A name only ever picks among them; it is never imported."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from hmmkit.core.parameters.parts import Part

# Parts are defined in these packages, whose modules are imported on first use.
PACKAGES = ("chains", "emissions", "models")
OWN = "own."


def _own_modules() -> Iterator[str]:
    root = Path(__file__).parents[1]
    for package in PACKAGES:
        for file in sorted((root / package).rglob("[a-z]*.py")):
            yield ".".join((root.name, *file.relative_to(root).with_suffix("").parts))


def type_name(cls: type) -> str:
    """The caller's own parts are marked, so that one called Gamma is never taken for the library's."""
    return cls.__name__ if cls.__module__.startswith("hmmkit.") else OWN + cls.__name__


def parts_by_name(base: type[Part] = Part) -> dict[str, type]:
    """Of classes with one name, as when a notebook's cell is run again, the latest."""
    found: dict[str, type] = {}
    for cls in base.__subclasses__():
        found |= {type_name(cls): cls} | parts_by_name(cls)
    return found


def class_named(name: str, known: dict[str, type]) -> type | None:
    """A part of this library, or one that the caller has already defined. `known` grows as modules are imported."""
    if name in known or name.startswith(OWN):
        return known.get(name)
    # Trying the module that is named like the class first usually spares importing the others.
    for module in sorted(_own_modules(), key=lambda module: name.lower() not in module.replace("_", "").split(".")):
        import_module(module)
        known |= parts_by_name()
        if name in known:
            break
    return known.get(name)
