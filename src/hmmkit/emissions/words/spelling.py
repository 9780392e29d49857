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
        # For each depth, the words that reach it and their endings there.
        self.levels: list[tuple[Ints, Ints]] = []
        for depth in range(suffix + 2):
            members = [i for i, key in enumerate(keys) if len(key) >= depth]
            found = [endings.setdefault(keys[i][:depth], len(endings)) for i in members]
            self.levels.append((np.array(members, np.int64), np.array(found, np.int64)))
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


class Guesser:
    """Laws of the state given a spelling, from the (K, M) `counts` of a vocabulary's words."""

    def __init__(self, words: Vocabulary, counts: Floats) -> None:
        frequency = counts.sum(0)
        self.words, self.usage = words, ratio(counts, frequency)
        rare = self.usage * (frequency < RARE)
        # Column by column, so that looking up a spelling reads one stretch of memory.
        self.by_ending = np.empty((len(counts), words.endings.size), order="F")
        law = np.full(counts.shape, 1 / len(counts))
        for members, endings in words.levels:
            seen = np.stack([np.bincount(endings, row[members], words.endings.size) for row in rare])[:, endings]
            law[:, members] = (seen + BACK_OFF * law[:, members]) / (seen.sum(0) + BACK_OFF)
            self.by_ending[:, endings] = law[:, members]
        self.by_fold = np.stack([np.bincount(words.own.folded, row, words.folds.size + 1) for row in self.usage], 1).T

    @property
    def overall(self) -> Floats:
        """(K, 1), whatever the spelling."""
        return self.by_ending[:, :1]

    def laws(self, spellings: Spellings, own: Floats | float = 0.0) -> Floats:
        """(K, n). For words of the vocabulary, `own` is their `usage`, which must not count as another case."""
        by_ending = self.by_ending[:, spellings.ending]
        if not self.words.suffix:
            return np.broadcast_to(self.overall, by_ending.shape)
        others = np.maximum(self.by_fold[:, spellings.folded] - own, 0)
        total = others.sum(0)
        share = OTHER_CASE * (total > 0.5)
        return (1 - share) * by_ending + share * ratio(others, total)
