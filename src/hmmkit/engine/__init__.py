"""The recursions. An engine is a module with the functions of `engine.reference`; work runs where the data is."""

from functools import cache
from importlib import import_module
from typing import Any


@cache
def engine_on(device: str) -> Any:
    return import_module(f"hmmkit.engine.{device}")
