"""Memory is used again only when nothing shows it, and little of it lies idle."""

import numpy as np
import polars as pl
import pytest

from hmmkit.core.data import recycling

SHAPE = (2**18, 2)


@pytest.fixture(autouse=True)
def nothing_idle(monkeypatch):
    monkeypatch.setattr(recycling, "_idle", {})


@pytest.mark.parametrize("show", [lambda a: a[5:].T.view("M8[D]"), memoryview, lambda a: pl.Series(a.ravel())])
def test_a_view_keeps_its_memory(show):
    array = recycling.recycled(SHAPE)
    address, view = array.ctypes.data, show(array)
    del array
    assert (other := recycling.recycled(SHAPE)).ctypes.data != address
    del view
    assert recycling.recycled(SHAPE, np.int64).ctypes.data == address != other.ctypes.data


def test_idle_memory_is_bounded():
    arrays = [recycling.recycled(SHAPE) for _ in range(40)]
    del arrays
    assert sum(memory.nbytes for memory in recycling._idle.values()) == recycling.MOST_KEPT
