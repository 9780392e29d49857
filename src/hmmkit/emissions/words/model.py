"""Words from an open vocabulary."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np

from hmmkit.core.arrays import Floats, Ints, Statistics, log, ratio, read_only, weighted_log_sum
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.forms import factorise, is_missing
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.names import checked_names
from hmmkit.core.parameters.domains import Simplex
from hmmkit.core.parameters.parts import Path
from hmmkit.core.protocols import Emission
from hmmkit.core.terms import Table, Term
from hmmkit.emissions.categorical import Categorical
from hmmkit.emissions.words.lexicon import Lexicon
from hmmkit.emissions.words.spelling import Guesser, Spellings, Vocabulary, vocabulary

UNSEEN = "<unseen>"
MAX_SUFFIX = 20


class Text(NamedTuple):
    symbols: Ints  # (T,), each row's position among the symbols, or one past the last if it is missing
    new: Ints | None  # (T,), which of the new words it is, counted from 1, or 0 for any other row
    spellings: Spellings | None  # of the new words


@dataclass(frozen=True)
class Words(Emission):
    """Text in which new words keep turning up. `probs[k, m]` is the probability that state k emits `symbols[m]`.

    The last symbol, "<unseen>", stands for every word outside the vocabulary; fitting estimates it from the words seen
    once. Such a word is also weighed by how typical its spelling is of each state: its shape (capitals, digits), its
    last `suffix` letters, and any use of it in another case. The probability of the spelling itself, which is the same
    in every state, is left out of the likelihood. `suffix=0` ignores spelling.

    Fitting adds `smoothing` pseudo-counts to each word, shared among the states as its spelling suggests, and keeps
    the training `counts`, (K, M), from which spellings are judged.
    """

    probs: Simplex = None
    symbols: Any = None
    suffix: int = 5
    smoothing: float = 0.3
    counts: Any = None

    def settle(self) -> None:
        if not isinstance(self.suffix, int) or not 0 <= self.suffix <= MAX_SUFFIX:
            raise ModelError(f"suffix must be a whole number from 0 to {MAX_SUFFIX}, not {self.suffix!r:.80}")
        if not isinstance(self.smoothing, int | float) or not 0 < self.smoothing < np.inf:
            raise ModelError(f"smoothing must be a positive number, not {self.smoothing!r:.80}")
        self.__dict__["smoothing"] = float(self.smoothing)
        if self.symbols is not None:
            words = [word for word in checked_names("symbols", self.symbols, None) if word != UNSEEN]
            if not words or not all(isinstance(word, str) for word in words) or UNSEEN in list(self.symbols)[:-1]:
                raise ModelError(f"symbols must be one or more words, as text, with {UNSEEN!r} last if it is given")
            self.__dict__["symbols"] = (*words, UNSEEN)
        if self.probs is not None and (self.symbols is None or self.probs.shape[1:] != (len(self.symbols),)):
            raise ModelError(
                f"probs has shape {self.probs.shape}; it needs a row for each state, "
                "with a column for each of the symbols and then one for unseen words"
            )
        if self.counts is not None:
            counts = self.__dict__["counts"] = read_only(np.array(self.counts, float))
            if (
                self.probs is None
                or counts.shape != self.probs.shape
                or not (np.isfinite(counts) & (counts >= 0)).all()
            ):
                raise ModelError("counts must have the shape of probs, and be finite and not negative")

    def __repr__(self) -> str:
        size = "" if self.symbols is None else f"<{len(self.symbols) - 1:,} words>, "
        return f"Words({size}suffix={self.suffix}, smoothing={self.smoothing})"

    def _distinct(self, columns: Columns) -> tuple[list[Any], Ints]:
        columns.expect_width(1)
        distinct, codes = columns.symbols()
        if set(map(type, distinct)) != {str}:
            wrong = np.array([not (isinstance(word, str) or is_missing(word)) for word in distinct])
            columns.refuse(wrong[codes], "is not text; for other symbols use Categorical")
        return distinct, codes

    def adapted(self, columns: Columns) -> Self:
        if self.symbols is not None:
            return self
        words = sorted(word for word in self._distinct(columns)[0] if isinstance(word, str) and word != UNSEEN)
        if not words:
            raise DataError("every value is missing, so there are no words to model")
        return self.with_values(symbols=(*words, UNSEEN))

    @cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon(self.symbols)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return vocabulary(self.symbols[:-1], self.suffix)

    @cached_property
    def _guesser(self) -> Guesser:
        return Guesser(self._vocabulary, self.counts[:, :-1])

    def prepare(self, columns: Columns) -> Text:
        columns.expect_width(1)
        words, size = columns.raw(), len(self.symbols)
        try:
            symbols = self._lexicon.find(words.tolist())
        except TypeError:  # some rows are missing, or are not text
            distinct, codes = self._distinct(columns)
            present, symbols = np.array([isinstance(word, str) for word in distinct])[codes], np.full(len(words), size)
            symbols[present] = self._lexicon.find(words[present].tolist())
        if not len(rows := np.flatnonzero(symbols < 0)):
            return Text(read_only(symbols, np.int64), None, None)
        others, which = factorise(words[rows])
        if " " in others or 2 * len(rows) > len(words):
            self._refuse_unsplit(columns, cast(list[str], others), which, rows)
        new = np.zeros(len(words), np.int64)
        symbols[rows], new[rows] = size - 1, which + 1
        spellings = self._vocabulary.spellings(cast(list[str], others))
        return Text(read_only(symbols, np.int64), read_only(new, np.int64), spellings)

    def _refuse_unsplit(self, columns: Columns, others: list[str], which: Ints, rows: Ints) -> None:
        """Sentences given as text would be tagged letter by letter, or each as one new word."""
        spaced, words = rows[np.array([" " in word for word in others])[which]], columns.raw()
        if not len(spaced) or sum(" " in word for word in self.symbols) > len(self.symbols) / 100:
            return
        # A name such as "New York" is a fair token. Sentences are told by the many ordinary words within them.
        within = [part for word in words[spaced] for part in word.split() if part.islower()]
        ordinary = (self._lexicon.find(within) >= 0).sum() if within else 0
        letters = len(words) > 3 and all(len(word) == 1 for word in words if isinstance(word, str))
        if letters or ordinary > 3 * len(words) + 2:
            reason = (
                "holds a space, unlike the model's words; give each sentence as a list of words, as text.split() does"
            )
            columns.refuse(np.arange(len(words)) == spaced[0], reason)

    @cached_property
    def _table(self) -> Floats:
        return read_only(np.vstack([log(self.probs.T), np.zeros(len(self.probs))]))

    def terms(self, prepared: Text) -> list[Term]:
        known = Table(prepared.symbols, self._table)
        if prepared.new is None or prepared.spellings is None or self.counts is None or not self.suffix:
            return [known]
        typical = np.zeros((1 + len(prepared.spellings.ending), len(self.probs)))
        np.log(self._guesser.laws(prepared.spellings) / self._guesser.overall, out=typical[1:].T)
        return [known, Table(prepared.new, read_only(typical))]

    def statistics(self, prepared: Text, sums: list[Statistics]) -> Floats:
        """(K, M) expected counts."""
        return sums[0][:-1].T

    def _smoothed(self, counts: Floats) -> Floats:
        guesser = Guesser(self._vocabulary, counts[:, :-1])
        once = counts[:, :-1] @ (counts[:, :-1].sum(0) < 1.5) + guesser.overall[:, 0]
        by_spelling = self.smoothing * guesser.laws(self._vocabulary.own, guesser.usage)
        return counts + np.column_stack([by_spelling, once])

    def expected(self, stats: Floats) -> float:
        return weighted_log_sum(self._smoothed(stats), self.probs)

    def gradient(self, stats: Floats) -> dict[Path, Any]:
        return {("probs",): ratio(self._smoothed(stats), self.probs)}

    def closed_form(self, stats: Floats) -> Self:
        return self.with_values(probs=self.best_law("probs", self._smoothed(stats)), counts=np.array(stats))

    def features(self, prepared: Text, rows: Ints) -> Floats:
        return Categorical(symbols=self.symbols).features(prepared.symbols, rows)

    def guess(self, prepared: Text, rows: Ints, weights: Floats) -> Self:
        symbols, size = prepared.symbols[rows], len(self.symbols)
        counts = np.stack([np.bincount(symbols, column, size + 1)[:size] for column in weights.T])
        smoothed = self._smoothed(counts)
        complete = self.filled(probs=smoothed / smoothed.sum(1, keepdims=True))
        return complete.with_values(counts=counts) if self.probs is None else complete

    def permuted(self, order: Ints) -> Self:
        return super().permuted(order).with_values(counts=None if self.counts is None else self.counts[order])

    def sort_key(self) -> Floats:
        return self.probs[:, -1]

    def draw(self, states: Ints, rng: np.random.Generator) -> Any:
        return Categorical(self.probs, self.symbols).draw(states, rng)
