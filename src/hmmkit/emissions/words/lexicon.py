"""Looking up many words at once. With a dict, this takes longer than decoding their tags."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Ints, read_only
from hmmkit.core.compiling import inlined, kernel


class Packed(NamedTuple):
    """Word i is the code points from `bounds[i]` to `bounds[i + 1]`, less a separator at the end."""

    points: Ints
    bounds: Ints

    @classmethod
    def of(cls, words: Sequence[str]) -> "Packed":
        points = np.frombuffer(("\0".join(words) + "\0").encode("utf-32-le", "surrogatepass"), np.uint32)
        ends = np.flatnonzero(points == 0) + 1
        if len(ends) != len(words):  # some word holds the separator
            ends = np.cumsum([len(word) + 1 for word in words], dtype=np.int64)
        return cls(points, read_only(np.append(0, ends), np.int64))


class Lexicon:
    """Distinct words in a hash table with open addressing. A slot holds a word's position and its key.

    The key of a short word in ASCII is the word itself, so finding one reads nothing but its slot.
    """

    def __init__(self, words: Sequence[str]) -> None:
        self.words, self.size = Packed.of(words), len(words)
        self.slots = np.full((2 << len(words).bit_length(), 2), -1, np.int64)
        # Drawn afresh, so that no list of words can be made to crowd into one slot. It never changes a result.
        self.factor = np.random.default_rng().integers(2**64, dtype=np.uint64) | np.uint64(1)
        _enter(self.slots, self.factor, self.words)

    def find(self, words: Sequence[str], shorten: bool = False) -> Ints:
        """Each word's position, or -1. With `shorten`, that of its longest beginning that is here."""
        found = np.empty(len(words), np.int64)
        _find(self.slots, self.factor, self.words, Packed.of(words), shorten, found)
        return found


@inlined
def _slot(slots: Ints, factor: np.uint64, known: Packed, points: Ints, begin: int, end: int) -> tuple[Any, Any]:
    """Where a word is, or else the empty slot where it would go; and its key, which is negative if it is a hash."""
    key, bits = np.int64(1), np.int64(0)
    for i in range(begin, end):
        point = np.int64(points[np.uint64(i)])
        key, bits = key << 7 | point, bits | point
    if bits > 127 or end - begin > 8:
        mixed = factor
        for i in range(begin, end):
            mixed = (mixed ^ (mixed >> np.uint64(29)) ^ np.uint64(points[i])) * factor
        key = ~np.int64(mixed >> np.uint64(1))
    mixed = np.uint64(key) * factor
    slot = np.int64((mixed ^ mixed >> np.uint64(32)) * factor >> np.uint64(32)) & (len(slots) - 1)
    while slots[slot, 0] >= 0:
        same = slots[slot, 1] == key
        if same and key < 0:
            start = known.bounds[slots[slot, 0]]
            same = known.bounds[slots[slot, 0] + 1] - 1 - start == end - begin
            for i in range(end - begin if same else 0):
                same &= known.points[start + i] == points[begin + i]
        if same:
            break
        slot = (slot + 1) & (len(slots) - 1)
    return slot, key


@kernel
def _enter(slots: Ints, factor: np.uint64, known: Packed) -> None:
    for i in range(len(known.bounds) - 1):
        slot, key = _slot(slots, factor, known, known.points, known.bounds[i], known.bounds[i + 1] - 1)
        slots[slot, 0], slots[slot, 1] = i, key


@kernel
def _find(slots: Ints, factor: np.uint64, known: Packed, words: Packed, shorten: bool, found: Ints) -> None:
    for i in range(len(found)):
        begin, whole = words.bounds[i], words.bounds[i + 1] - 1
        for end in range(whole, begin - 1 if shorten else whole - 1, -1):
            found[i] = slots[_slot(slots, factor, known, words.points, begin, end)[0], 0]
            if found[i] >= 0:
                break
