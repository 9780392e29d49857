"""Numbering the distinct strings of a NumPy text array, without making a Python object for each row."""

from typing import Any

import numpy as np

from hmmkit.core.arrays import Ints, read_only
from hmmkit.core.compiling import kernel


def text_codes(values: Any) -> tuple[list[str], Ints]:
    """The distinct strings in order of first appearance, and each row's position among them."""
    letters = read_only(np.ascontiguousarray(values).view(np.uint32).reshape(len(values), -1), np.uint32)
    codes, firsts = np.empty(len(values), np.int64), np.empty(len(values), np.int64)
    slots = np.zeros(2 << len(values).bit_length(), np.int64)
    return values[firsts[: _number(letters, slots, firsts, codes)]].tolist(), codes


@kernel
def _number(letters: Any, slots: Ints, firsts: Ints, codes: Ints) -> int:
    """An open hash table, at most half full, whose slots hold a code plus one."""
    count, mask = 0, len(slots) - 1
    for row in range(len(letters)):
        mixed = np.uint64(0)
        for letter in letters[row]:
            mixed = (mixed ^ np.uint64(letter)) * np.uint64(0x9E3779B97F4A7C15)
        slot = np.int64(mixed >> np.uint64(24)) & mask
        while slots[slot]:
            other, differing = firsts[slots[slot] - 1], 0
            for place in range(letters.shape[1]):
                differing |= letters[row, place] ^ letters[other, place]
            if not differing:
                break
            slot = (slot + 1) & mask
        if not slots[slot]:
            firsts[count] = row
            count += 1
            slots[slot] = count
        codes[row] = slots[slot] - 1
    return count
