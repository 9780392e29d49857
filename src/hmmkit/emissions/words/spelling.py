"""What a word's spelling says about its state: its shape, its ending, and how it is used in another case."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, Ints, ratio
from hmmkit.emissions.words.lexicon import Lexicon

# These three were chosen on the development set of the English Web Treebank.
RARE = 10.5  # words seen less often than this stand in for the new ones
BACK_OFF = 6.0  # how many words a shorter ending counts for
OTHER_CASE = 0.5  # the share of a guess that comes from the same word in another case

_NUMBER, _DIGIT = re.compile(r"\W*+\d[\W\d]*+"), re.compile(r"\d")
_ADDRESS = re.compile(r"@\w|://|www\.|\.(?:com|org|net|edu|gov)\b")


def shapes(words: Iterable[str]) -> list[str]:
    """One letter for the kind of each word."""
    return [
        _mixed_shape(word) if not word.isalpha() else "a" if word.islower() else "U" if word.isupper() else "A"
        for word in words
    ]


def _mixed_shape(word: str) -> str:
    if _NUMBER.fullmatch(word):
        return "0"
    if _ADDRESS.search(word):
        return "@"
    if _DIGIT.search(word):
        return "x"
    return "." if word.lower() == word.upper() else "H" if word[0].isupper() else "h"


class Spellings(NamedTuple):
    """Where some words stand in a vocabulary."""

    ending: Ints  # the longest ending that the vocabulary has for the word's shape
    folded: Ints  # the word regardless of case, or -1 if that is new too


class Vocabulary:
    """A tree of the words' endings. Its root is ending 0, and the shapes come next."""

    def __init__(self, words: tuple[str, ...], suffix: int) -> None:
        self.suffix = suffix
        keys, endings = self._keys(words, map(str.lower, words)), dict[str, int]()
        # For each depth: the words that reach it, their endings among those of that depth, and each ending's parent.
        self.levels: list[tuple[Ints, Ints, Ints]] = []
        lengths, ending = np.fromiter(map(len, keys), np.int64), np.zeros(len(keys), np.int64)
        for depth in range(suffix + 2):
            members, first = np.flatnonzero(lengths >= depth), len(endings)
            found = np.array([endings.setdefault(keys[i][:depth], len(endings)) for i in members.tolist()], np.int64)
            parents = np.empty(len(endings) - first, np.int64)
            parents[found - first], ending[members] = ending[members], found
            self.levels.append((members, found - first, parents))
        self.endings, self.folds = Lexicon(list(endings)), Lexicon(list(dict.fromkeys(map(str.lower, words))))
        self.own = self.spellings(words)

    def _keys(self, words: Sequence[str], lowered: Iterable[str]) -> list[str]:
        """Each word's shape, and then its last letters backwards."""
        last = slice(None, -self.suffix - 1, -1)
        return [kind + word[last] for kind, word in zip(shapes(words), lowered, strict=True)]

    def spellings(self, words: Sequence[str]) -> Spellings:
        lowered = list(map(str.lower, words))
        return Spellings(self.endings.find(self._keys(words, lowered), shorten=True), self.folds.find(lowered))


@lru_cache(4)
def vocabulary(words: tuple[str, ...], suffix: int) -> Vocabulary:
    return Vocabulary(words, suffix)


def _added_up(groups: Ints, rows: Floats, count: int) -> Floats:
    cells = groups[:, None] * rows.shape[1] + np.arange(rows.shape[1])
    return np.bincount(cells.ravel(), rows.ravel(), count * rows.shape[1]).reshape(count, rows.shape[1])


class Guesser:
    """Laws of the state given a spelling, from the (K, M) `counts` of a vocabulary's words."""

    def __init__(self, words: Vocabulary, counts: Floats) -> None:
        frequency = counts.sum(0)
        self.words, self.usage = words, ratio(counts, frequency)
        rare, size = np.ascontiguousarray(self.usage.T * (frequency < RARE)[:, None]), len(counts)
        # Ending by ending, so that looking up a spelling reads one stretch of memory.
        laws, first = np.full((words.endings.size, size), 1 / size), 0
        for members, endings, parents in words.levels:
            seen = _added_up(endings, rare.take(members, 0), len(parents)) + BACK_OFF * laws.take(parents, 0)
            laws[first : first + len(parents)] = seen / (seen @ np.ones((size, 1)))
            first += len(parents)
        self.by_ending, self.by_fold = laws.T, _added_up(words.own.folded, self.usage.T, words.folds.size + 1).T

    @property
    def overall(self) -> Floats:
        """(K, 1), whatever the spelling."""
        return self.by_ending[:, :1]

    def laws(self, spellings: Spellings, own: Floats | float = 0.0) -> Floats:
        """(K, n). For words of the vocabulary, `own` is their `usage`, which must not count as another case."""
        by_ending = self.by_ending.T.take(spellings.ending, 0).T
        if not self.words.suffix:
            return np.broadcast_to(self.overall, by_ending.shape)
        others = np.maximum(self.by_fold.T.take(spellings.folded, 0).T - own, 0)
        total = np.ones(len(others)) @ others
        share = OTHER_CASE * (total > 0.5)
        return (1 - share) * by_ending + share / np.maximum(total, 0.5) * others
