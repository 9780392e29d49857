"""Terms: the few forms of evidence that engines can compute.

An emission lowers to a list of terms, whose values add up to its log-density for every row and column (a column is a
state, as the emission sees it). An E-step hands back each term's sums, weighted by the posterior. T counts rows, C
columns and D variables.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from hmmkit.core.arrays import Floats, Ints, Statistics


class Table(NamedTuple):
    """values[codes[t], c]. Sums: the weight of each entry, shaped like `values`."""

    codes: Ints  # (T,), each a row of values
    values: Floats  # (M, C)


class Gaussian(NamedTuple):
    """The sum over variables that are not NaN of constant - ((x - mean) * inverse_sd)^2 / 2.

    Sums: (3, C, D), holding the weight, the sum of x - mean, and the sum of its square.
    """

    x: Floats  # (T, D)
    mean: Floats  # (C, D)
    inverse_sd: Floats  # (C, D)
    constant: Floats  # (C, D)


class Quadratic(NamedTuple):
    """constant - |whiten @ (x - mean)|^2 / 2, or nothing for a row that holds a NaN.

    Row r of `whiten` is zero after entry D - R + r: with R = D it is lower triangular, and with R = 1 it is a residual.
    Sums: (C, D + 1, D + 1), the weighted outer product of (x - mean, 1) with itself.
    """

    x: Floats  # (T, D)
    mean: Floats  # (C, D)
    whiten: Floats  # (C, R, D)
    constant: Floats  # (C,)


class Linear(NamedTuple):
    """coefficients @ features, or nothing for a row whose first feature is NaN. Sums: (C, F), of the features."""

    features: Floats  # (T, F)
    coefficients: Floats  # (C, F)


class Student(NamedTuple):
    """constant - (df + 1) / 2 * log(1 + y), where y = z^2 / df and z = (x - mean) * inverse_scale. Nothing for NaN.

    Sums: (C, 8), with u = 1 / (1 + y) and r = y u, of 1, z, z^2, log(1 + y), r, r u, z u and z r u.
    """

    x: Floats  # (T, 1)
    coefficients: Floats  # (C, 4): mean, inverse_scale, df, constant


class Extreme(NamedTuple):
    """constant + z - exp(z) - x, where z = (x - centre) * shape. Nothing for NaN.

    Sums: (C, 6), with e = exp(z), of 1, z, z^2, e, e z and e z^2.
    """

    x: Floats  # (T, 1)
    coefficients: Floats  # (C, 3): centre, shape, constant


class Circular(NamedTuple):
    """constant - log(d), where d = (1 - rho)^2 + rho q and q = |x - centre|^2 for unit vectors. Nothing for NaN.

    Sums: (C, 7), with a = (the sine of the angle from centre to x) / d and b = (q - 2 + 2 rho) / d, of 1, 1 / d, a, b,
    a^2, a b and b^2.
    """

    x: Floats  # (T, 2): cosine and sine
    coefficients: Floats  # (C, 4): the centre's cosine and sine, rho, constant


class Logit(NamedTuple):
    """For moves alone: p, the softmax of coefficients @ features within each stretch of edges that leave one state.

    Sums: (E, 1 + (D - 1) F, F), where D is the longest stretch and n the weight of an edge's whole stretch. Row 0 sums
    (weight - n p) x. Then, for each later edge of the stretch, comes the lower triangle of the sum of n p p' x x^T.
    """

    features: Floats  # (T, F), with no NaN
    coefficients: Floats  # (E, F)
    bounds: Ints  # (K + 1,)

    def shape_of_sums(self) -> tuple[int, int, int]:
        count, size = self.coefficients.shape
        return count, 1 + (int((self.bounds[1:] - self.bounds[:-1]).max()) - 1) * size, size


class Series(NamedTuple):
    """For moves alone: coefficients @ q, where q holds the Poisson probabilities of 0 to J - 1 at the mean pace * x.

    Sums: (E, J), of q over the edge's value.
    """

    x: Floats  # (T, 1), with no NaN
    pace: Floats  # (1,)
    coefficients: Floats  # (E, J)


class Computed(NamedTuple):
    """Anything else, worked out by NumPy for a block of rows at a time. Rows come in any order and may repeat.

    The CPU engine first asks `tape` for a recording of the same arithmetic, with the sums or without, and plays that.
    """

    values: Callable[[Ints], Floats]  # rows (n,) -> (n, C)
    sums: Callable[[Ints, Floats], Statistics] | None = None  # rows (n,), weights (n, C) -> anything that adds
    tape: Callable[[bool], Any] | None = None  # gives a Tape of core/tracing, or None


class Mixed(NamedTuple):
    """The log of the sum over branches m of exp(log_weights[c, m] + the terms of branch m).

    Sums: the (C, M) weight that each branch takes, and for each branch its terms' sums under that share of the weight.
    """

    branches: tuple[list[Any], ...]  # M lists of terms
    log_weights: Floats  # (C, M)


type Term = Mixed | Table | Gaussian | Quadratic | Linear | Student | Extreme | Circular | Logit | Series | Computed
