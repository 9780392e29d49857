"""The family for each column when the user names none, and the columns that should not be modelled at all."""

import importlib
import re
import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats
from hmmkit.core.data.changes import default_name
from hmmkit.core.data.columns import Columns
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, FitWarning, ModelError
from hmmkit.core.protocols import Emission
from hmmkit.emissions.binomial import Bernoulli, Binomial
from hmmkit.emissions.bookkeeping import Profile, bookkeeping, profile, words_of
from hmmkit.emissions.by_column import ByColumn
from hmmkit.emissions.categorical import Categorical
from hmmkit.emissions.circular import VonMises
from hmmkit.emissions.gamma import Gamma
from hmmkit.emissions.negative_binomial import NegativeBinomial
from hmmkit.emissions.normal import Normal
from hmmkit.emissions.poisson import Poisson
from hmmkit.emissions.zero_inflated import ZeroInflated

# Numbers with more distinct values than this are symbols only if their frequencies are jagged.
MOST_SYMBOLS = 32
MOST_COMPARED = 64
ANGLE_WORDS = {"angle", "angles", "turn", "turning", "heading", "bearing", "direction", "azimuth"}
_DEGREES = "holds angles in degrees; convert it to radians"
# The families that need no setting, by module.
_NAMED = {
    "Bernoulli": "binomial",
    "Beta": "beta",
    "Categorical": "categorical",
    "Exponential": "gamma",
    "Gamma": "gamma",
    "LogNormal": "lognormal",
    "Multinomial": "multinomial",
    "MultiNormal": "multinormal",
    "NegativeBinomial": "negative_binomial",
    "Normal": "normal",
    "Poisson": "poisson",
    "StudentT": "student_t",
    "VonMises": "circular",
    "Weibull": "weibull",
    "WrappedCauchy": "circular",
}
_SYNONYMS = {"gaussian": "Normal", "t": "StudentT", "negbin": "NegativeBinomial", "binary": "Bernoulli"}
FAMILY_NAMES = tuple(name.lower() for name in _NAMED)


class Choice(NamedTuple):
    emission: Emission  # a template
    reasons: dict[Any, str]  # for each modelled column, why it has its family
    left_out: dict[Any, str]  # for each other column, why


def family_named(name: str) -> Emission:
    """A template from a name such as "poisson", "student-t", "zero-inflated-gamma" or "binomial:20"."""
    head, _, setting = name.partition(":")
    key = re.sub(r"[-_\s]", "", head.lower())
    if key.startswith("zeroinflated") and key != "zeroinflated":
        return ZeroInflated(family_named(key.removeprefix("zeroinflated") + name[len(head) :]))
    if key == "binomial" and setting:
        return Binomial(trials=int(setting) if setting.isdecimal() else setting)
    found = _SYNONYMS.get(key) or next((known for known in _NAMED if known.lower() == key), None)
    if found is None or setting:
        raise ModelError(
            f"there is no family {name!r:.80}; choose from {', '.join(FAMILY_NAMES)}, binomial:TRIALS, "
            "or zero-inflated- followed by one of those"
        )
    return getattr(importlib.import_module(f"{__package__}.{_NAMED[found]}"), found)()


def choose_emission(data: Sequences, names: tuple[Any, ...] | None = None, exclude: Iterable[Any] = ()) -> Choice:
    """A family for each column. With `names`, exactly those are modelled; otherwise all but `exclude` are judged."""
    if data.names is None:
        return _for_array(data)
    skipped = set(exclude)
    keys = tuple(name for name in data.names if name not in skipped) if names is None else tuple(names)
    chosen: dict[Any, tuple[Emission, str]] = {}
    left_out = {}
    for key in keys:
        columns = Columns(data, (key,))
        column = profile(columns)
        if names is None and (why := bookkeeping(key, column, data, alone=len(keys) == 1)):
            left_out[key] = why
        elif names is None and _in_degrees(key, column):
            left_out[key] = _DEGREES
        elif names is None and (changes := default_name(data, key)) != key:
            chosen[changes] = Normal(), "the returns of a price, whose level only wanders"
        else:
            chosen[key] = _family(key, column, columns)
    _note_correlation(data, chosen)
    if not chosen:
        verdicts = "".join(f"; {key!r} {why}" for key, why in left_out.items())
        raise DataError(f"no column is left to model{verdicts}. Name the columns to model")
    return Choice(ByColumn(tuple(chosen), tuple(family for family, _ in chosen.values())), _reasons(chosen), left_out)


def _reasons(chosen: dict[Any, tuple[Emission, str]]) -> dict[Any, str]:
    return {key: why for key, (_, why) in chosen.items()}


def _note_correlation(data: Sequences, chosen: dict[Any, tuple[Emission, str]]) -> None:
    """Columns are independent given the state, so states would be spent on any that move together within one."""
    keys = [key for key, (family, _) in chosen.items() if type(family) is Normal][:MOST_COMPARED]
    if len(keys) < 2 or data.n_rows <= 50 or data.device != "cpu":
        return
    # Neighbours mostly share a state, and signs are not swayed by the large steps where they do not.
    signs = np.sign(np.nan_to_num(np.diff(Columns(data, tuple(keys)).numbers()[:10_000], axis=0)))
    agreement = np.triu(np.abs(signs.T @ signs), 1) / len(signs)
    if agreement.max() > 0.25 + 3 / np.sqrt(len(signs)):
        one, other = (keys[n] for n in np.unravel_index(agreement.argmax(), agreement.shape))
        note = f"; taken as independent of {other!r}, though they move together, as MultiNormal() would allow"
        chosen[one] = chosen[one][0], chosen[one][1] + note


def _for_array(data: Sequences) -> Choice:
    """An array has no names to leave a column out by, so every column is modelled."""
    width = Columns(data).width
    chosen = {}
    for position in range(width):
        columns = Columns(data, (position,))
        column = profile(columns)
        chosen[position] = _family(position, column, columns)
        if width > 1 and column.steps_evenly:
            message = f"column {position} counts the rows, but is modelled with the rest; drop it from the array"
            warnings.warn(message, FitWarning, stacklevel=4)
    _note_correlation(data, chosen)
    families = tuple(family for family, _ in chosen.values())
    bare = width == 1 or all(isinstance(family, Normal) for family in families)
    return Choice(families[0] if bare else ByColumn(tuple(chosen), families), _reasons(chosen), {})


def _in_degrees(name: Any, column: Profile) -> bool:
    """A family for a line would put 359 far from 1."""
    if column.kind != "numbers" or len(column.distinct) <= MOST_SYMBOLS or not ANGLE_WORDS & words_of(name):
        return False
    low, high = column.distinct[[0, -1]]
    return bool(low >= -180 and high <= 360 and 270 < high - low <= 360)


def _family(name: Any, column: Profile, columns: Columns) -> tuple[Emission, str]:
    if column.kind == "dates":
        raise DataError(f"column {name!r} holds dates or times, which no family models; give it as time=")
    if column.kind == "empty":
        raise DataError(f"column {name!r} has no values")
    if _in_degrees(name, column):
        raise DataError(f"column {name!r} {_DEGREES}, or name its family")
    if column.kind == "text":
        if column.is_mistyped_numbers:
            columns.numbers()  # raises, naming the cell
        once = np.count_nonzero(column.counts == 1)
        if (
            columns.data.labels is not None
            and once >= max(20, len(column.counts) / 4)
            and set(map(type, column.distinct)) == {str}
        ):
            from hmmkit.emissions.words.model import Words

            return Words(), f"{len(column.counts):,} distinct words, so many of them seen once that new ones will come"
        return Categorical(), f"{len(column.counts):,} distinct symbols"
    return _for_numbers(name, column.numbers, column.distinct, column.counts)


def _for_numbers(name: Any, x: Floats, distinct: Floats, counts: Floats) -> tuple[Emission, str]:
    whole = bool((distinct % 1 == 0).all())
    if set(distinct[:3].tolist()) <= {0, 1}:
        return Bernoulli(), "only 0 and 1"
    if _are_codes(distinct, counts, whole):
        return (
            Categorical(),
            f"only {len(distinct)} distinct values, which are not spread as counts or measurements are",
        )
    if whole and distinct[0] >= 0 and distinct[-1] < 2**53 and (found := _for_counts(x, distinct)):
        return found
    if ANGLE_WORDS & words_of(name) and 1.5 * np.pi < np.ptp(x) <= 2 * np.pi + 0.02 and np.abs(x).max() < 6.3:
        return VonMises(), "angles in radians"
    if distinct[0] >= 0 and _piles_up_at_zero(x[x > 0]):
        if distinct[0] > 0:
            return Gamma(), "positive amounts, many near zero and a few very large"
        return ZeroInflated(Gamma()), "skewed positive amounts, and exact zeros"
    return Normal(), "measurements"


def _are_codes(distinct: Floats, counts: Floats, whole: bool) -> bool:
    """The frequencies of counts and measurements are smooth, and thin out towards the largest value."""
    size, total, from_start = len(counts), counts.sum(), whole and distinct[0] in (0, 1)
    if not 1 < size <= total // 3 or (from_start and size > 2 and (counts[1:] < counts[:-1] / 2).all()):
        return False
    common_top = counts[-1] >= max(0.02 * total, 5) or (whole and counts[-1] >= max(0.1 * total, 2))
    # The square root of a frequency varies by about a half through chance.
    rises = np.diff(np.sqrt(counts))
    spikes = np.count_nonzero((rises[1:] * rises[:-1] < 0) & (np.minimum(np.abs(rises[1:]), np.abs(rises[:-1])) > 1.5))
    return bool((size <= MOST_SYMBOLS and common_top) or (from_start and spikes >= max(4, size / 5)))


def _for_counts(x: Floats, distinct: Floats) -> tuple[Emission, str] | None:
    """None for whole numbers that behave as rounded measurements."""
    if len(distinct) < 2 or np.gcd.reduce(np.diff(distinct).astype(np.int64)) > 1:
        return None
    # Neighbours mostly share a state. For two Poisson counts with one rate this ratio is close to chi-squared.
    sums = x[1:] + x[:-1]
    ratios = np.diff(x)[sums > 0] ** 2 / sums[sums > 0]
    low = distinct[0] <= max(1, 0.2 * np.median(x))
    # The largest third, where the switches are, is left out. 0.275 is what is then left of chi-squared's mean.
    dispersion = np.sort(ratios)[: max(1, len(ratios) * 2 // 3)].mean() / 0.275
    if np.median(sums[sums > 0]) <= 4:
        dispersion = np.median(ratios)  # small counts give ratios of 1 by the handful, whatever their spread
    slack = 1 + 4 / np.sqrt(len(ratios))
    if dispersion <= 2 * slack and (dispersion >= 0.5 / slack or distinct[-1] <= 12):
        return Poisson(), "counts that vary about as much as Poisson counts do"
    return (NegativeBinomial(), "counts that vary more than Poisson counts do") if low and dispersion > 1 else None


def _piles_up_at_zero(x: Floats) -> bool:
    """Whether zero is plainly the values' origin, with a long tail above. No shifted Gaussian looks like this."""
    if len(x) < 30:
        return False
    low, lower, middle, upper, high = np.quantile(x, [0.01, 0.25, 0.5, 0.75, 0.99])
    return bool(low <= 0.15 * middle and upper - middle > 1.15 * (middle - lower) and high > 4 * middle)
