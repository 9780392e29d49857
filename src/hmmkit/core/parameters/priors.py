"""Priors on parameters. A fit then finds the posterior mode, and a sampler the whole posterior."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hmmkit.core.arrays import Floats, log, ratio
from hmmkit.core.errors import ModelError
from hmmkit.core.parameters.constraints import Constraint, Marked, marked
from hmmkit.core.parameters.domains import POSITIVE, PROBABILITY, Covariances, Domain, Interval, Laws

if TYPE_CHECKING:
    from hmmkit.core.parameters.parts import Part, Path


def _power(exponent: Floats, x: Floats) -> tuple[Floats, Floats]:
    """exponent log x and its slope, where a zero exponent cancels a zero x."""
    return exponent * log(np.where(exponent == 0, 1.0, x)), ratio(exponent, x)


def _dirichlet(x: Floats, concentration: Floats, _: None) -> tuple[Floats, Floats]:
    return _power(concentration - 1, x)


def _beta(x: Floats, a: Floats, b: Floats) -> tuple[Floats, Floats]:
    (yes, yes_slope), (no, no_slope) = _power(a - 1, x), _power(b - 1, 1 - x)
    return yes + no, yes_slope - no_slope


def _gamma(x: Floats, shape: Floats, rate: Floats) -> tuple[Floats, Floats]:
    value, slope = _power(shape - 1, x)
    return value - rate * x, slope - rate


def _normal(x: Floats, mean: Floats, sd: Floats) -> tuple[Floats, Floats]:
    return -0.5 * ((x - mean) / sd) ** 2, (mean - x) / sd**2


def _variance(sd: Floats, shape: Floats, scale: Floats) -> tuple[Floats, Floats]:
    return -(2 * shape + 1) * np.log(sd) - scale / sd**2, (2 * scale / sd**2 - 2 * shape - 1) / sd


def _inverse_wishart(cov: Floats, df: Floats, scale: Floats) -> tuple[Floats, Floats]:
    """Each matrix's log-density is spread evenly over its entries."""
    size, precision = cov.shape[-1], np.linalg.inv(cov)
    power = df + size + 1
    value = -0.5 * (power * np.linalg.slogdet(cov)[1][..., None, None] / size**2 + scale * precision)
    return value, 0.5 * (precision @ scale @ precision - power * precision)


class Law(NamedTuple):
    numbers: tuple[str, ...]
    subject: str
    suits: Callable[[Domain], bool]
    # Log-density terms up to a constant, and their slopes, both shaped like the parameter.
    terms: Callable[[Floats, Any, Any], tuple[Floats, Floats]]
    # How many of its numbers make the density unbounded when they are below one.
    exponents: int = 0


def _is_probability(domain: Domain) -> bool:
    return getattr(domain, "link", None) is PROBABILITY.link


def _is_positive(domain: Domain) -> bool:
    return getattr(domain, "link", None) is POSITIVE.link


LAWS = {
    "dirichlet": Law(("concentration",), "rows of probabilities", lambda d: isinstance(d, Laws), _dirichlet, 1),
    "beta": Law(("a", "b"), "single probabilities", _is_probability, _beta, 2),
    "gamma": Law(("shape", "rate"), "positive parameters", _is_positive, _gamma, 1),
    "normal": Law(("mean", "sd"), "single numbers", lambda d: isinstance(d, Interval), _normal),
    "variance": Law(("shape", "scale"), "standard deviations and scales", _is_positive, _variance),
    "inverse_wishart": Law(("df", "scale"), "covariances", lambda d: isinstance(d, Covariances), _inverse_wishart),
}


def prior(value: Any = None, **law: Any) -> Any:
    """Give a parameter a prior, as in `Poisson(rate=prior(gamma=(2, 0.1)))` or `Markov(prior(3, dirichlet=2))`.

    Name one law: `dirichlet=concentration` for rows of probabilities, `beta=(a, b)`, `gamma=(shape, rate)`,
    `normal=(mean, sd)`, `variance=(shape, scale)` for an inverse gamma law on the square of an sd, or
    `inverse_wishart=(df, scale)`. Each number may be an array that broadcasts to the parameter. `value` is a starting
    value, or `fixed(...)` or `shared(...)`.
    """
    if len(law) != 1 or not law.keys() <= LAWS.keys():
        raise ModelError(f"prior() takes exactly one of {', '.join(name + '=' for name in LAWS)}")
    ((name, given),) = law.items()
    names = LAWS[name].numbers
    try:
        numbers = [np.array(n, float) for n, _ in zip([given] if len(names) == 1 else given, names, strict=True)]
    except (TypeError, ValueError):
        raise ModelError(f"a {name} prior takes numbers for ({', '.join(names)}), not {given!r:.80}") from None
    inner = marked(value)
    constraint = replace(inner.constraint, prior=name, first=numbers[0], second=numbers[1] if numbers[1:] else None)
    _check_numbers(constraint)
    return Marked(inner.value, constraint)


def _check_numbers(constraint: Constraint) -> None:
    law = constraint.prior
    if law not in LAWS:
        raise ModelError(f"{law!r:.40} is not a prior; the priors are {', '.join(LAWS)}")
    for name, number in zip(LAWS[law].numbers, (constraint.first, constraint.second), strict=False):
        if number is None or not np.isfinite(number).all():
            raise ModelError(f"the {law} prior's {name} must be finite")
        if (law, name) == ("inverse_wishart", "scale"):
            Covariances().checked("the inverse_wishart prior's scale", number, str)
        elif name != "mean" and np.any(number <= 0):
            raise ModelError(f"the {law} prior's {name} is {np.min(number):g}; it must be positive")


def check_prior(name: str, value: Any, domain: Domain, constraint: Constraint) -> None:
    if constraint.prior is None:
        return
    _check_numbers(constraint)
    if not (law := LAWS[constraint.prior]).suits(domain):
        raise ModelError(f"a {constraint.prior} prior is for {law.subject}, so {name} cannot have one")
    if np.ndim(value):
        try:
            _numbers(constraint, _dense(value).shape, False)
        except ValueError:
            raise ModelError(f"{name} has shape {value.shape}, which its prior's numbers do not match") from None


def _dense(value: Any) -> Floats:
    return value if isinstance(value, np.ndarray) else value.data


def _numbers(constraint: Constraint, shape: tuple[int, ...], bounded: bool) -> list[Any]:
    numbers = [None if n is None else np.broadcast_to(n, shape) for n in (constraint.first, constraint.second)]
    raised = LAWS[str(constraint.prior)].exponents if bounded else 0
    return [np.maximum(number, 1) if number is not None and i < raised else number for i, number in enumerate(numbers)]


def has_priors(part: "Part", but: str | None = None) -> bool:
    """Whether any parameter, here or below, has a prior of a law other than `but`."""
    for constraint in part.constraints.values():
        if constraint.prior not in (None, but):
            return True
    for _, child in part.children():  # noqa: SIM110, as this runs in every M-step
        if has_priors(child, but):
            return True
    return False


def pseudo_counts(constraint: Constraint) -> Floats:
    """What a Dirichlet prior adds to the expected counts at the posterior mode."""
    return np.maximum(constraint.first - 1, 0)


def _terms(part: "Part", bounded: bool) -> Iterator[tuple["Path", float, Floats]]:
    for path, owner, name in part.parameters():
        constraint = owner.constraint(name)
        if constraint.prior is not None:
            value = _dense(getattr(owner, name))
            counted = constraint.counted(value.shape)
            terms, slopes = LAWS[constraint.prior].terms(value, *_numbers(constraint, value.shape, bounded))
            yield path, float(np.where(counted, terms, 0).sum()), np.where(counted, slopes, 0)


def log_prior(part: "Part", *, bounded: bool = False) -> float:
    """The log-density of the parameters' own entries, up to a constant. Tied entries count once, held ones never.

    A concentration or shape below 1 has no mode, so a fit asks for `bounded`, which counts it as 1.
    """
    return sum((value for _, value, _ in _terms(part, bounded)), 0.0)


def prior_slopes(part: "Part") -> dict["Path", Floats]:
    """The derivatives of the bounded `log_prior` in the entries of the parameters that have one."""
    return {path: slopes for path, _, slopes in _terms(part, True)}
