"""Whether the fit can be trusted, as findings in plain words."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtrc, chdtrc, kolmogorov, ndtr

from hmmkit.core.arrays import Floats, Ints
from hmmkit.learn.result import Fit
from hmmkit.plot.misfit import autocorrelations

# A check fails if chance would give its result less often than this, and the departure is large enough to matter.
RARE, LAGS = 0.005, 10
LARGE_CORRELATION, LARGE_DISTANCE = 0.03, 0.015


class Finding(NamedTuple):
    check: str
    passed: bool
    words: str


def search_findings(fit: Fit) -> Iterator[Finding]:
    ending = (
        "The likelihood had stopped rising." if fit.converged else "The search ended before the likelihood settled."
    )
    yield Finding("Convergence", fit.converged, ending)
    if fit.n_starts > 1:
        words = f"{fit.n_agreed} of the {fit.n_finished} most promising starts reached this maximum."
        alone = fit.n_agreed == 1 and fit.n_finished > 1
        yield Finding("Best maximum", not alone, words + " A better one may exist; try more restarts." * alone)


def separation_finding(laws: Floats) -> Finding:
    sure = float((laws.max(1) >= 0.8).mean())
    words = f"At {sure:.0%} of the rows, one state has a probability of 0.8 or more."
    return Finding("Distinct states", sure >= 0.5, words + " Single rows' labels are uncertain." * (sure < 0.5))


def residual_findings(name: Any, values: Floats, offsets: Ints) -> Iterator[Finding]:
    seen = values[~np.isnan(values)]
    if len(seen) < 2 * LAGS:
        return
    # Kolmogorov's distance: the steps of the sample's distribution function reach half a row above and below these.
    gap = abs(ndtr(np.sort(seen)) - (np.arange(len(seen)) + 0.5) / len(seen)).max() + 0.5 / len(seen)
    far = int((abs(seen) > 3.29).sum())
    skewed = kolmogorov(gap * len(seen) ** 0.5) < RARE and gap > LARGE_DISTANCE
    tailed = far > 0.002 * len(seen) and bdtrc(far - 1, len(seen), 0.001) < RARE
    words = f"The residuals {'do not follow' if skewed else 'follow'} the normal curve (largest gap {gap:.3f})"
    words += f", and {far:,} of {len(seen):,} are far out, where {len(seen) / 1000:,.1f} are expected."
    advice = " Try a family with heavier tails, or another state." if tailed else " Try another family." * bool(skewed)
    yield Finding(f"Shape of {name}", not (skewed or tailed), words + advice)
    for series, what, remedy in ((values, "values", "an autoregression"), (abs(values), "sizes", "another state")):
        found, pairs = autocorrelations(series, offsets, LAGS)
        if not pairs.any():
            return
        chance, lag = chdtrc(np.count_nonzero(pairs), pairs @ found**2), int((pairs * found**2).argmax())
        linked = bool(chance < RARE and abs(found[lag]) > LARGE_CORRELATION)
        verdict = "still depend" if linked else "show little or no dependence"
        words = f"The residuals' {what} {verdict} on those before them "
        words += f"(strongest correlation {found[lag]:.2f}, at lag {lag + 1})." + f" Try {remedy}." * linked
        yield Finding(f"Memory in {'the size of ' * (what == 'sizes')}{name}", not linked, words)
