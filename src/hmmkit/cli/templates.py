"""The chain and the emission that the options of `fit` ask for."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import hmmkit as hk
from hmmkit.cli.options import names_in, panel
from hmmkit.cli.output import say
from hmmkit.core.errors import ModelError

_chain, _emission = panel("How states follow each other"), panel("What each state emits")
# Families that model their columns together.
JOINT = ("MultiNormal", "Multinomial")
FAMILIES = (
    "normal, multinormal, studentt, poisson, negativebinomial, categorical, bernoulli, binomial:N, gamma, lognormal, "
    "beta, vonmises, words, zero-inflated-gamma and others; or by column, rt=normal,ok=bernoulli. Default: chosen."
)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class ChainOptions:
    stationary: Annotated[bool, _chain("Start from the chain's long-run law.", None, "--stationary")] = False
    left_to_right: Annotated[bool, _chain("Pass through the states in order.", None, "--left-to-right")] = False
    reversible: Annotated[bool, _chain("Keep detailed balance.", None, "--reversible")] = False
    order: Annotated[int | None, _chain("Let the next state depend on the last N.", "N", min=1)] = None
    stay: Annotated[str | None, _chain("Model how long states last: poisson or negativebinomial.", "FAMILY")] = None
    transitions: Annotated[str | None, _chain("Let moves depend on columns: '~ temperature'.", "FORMULA")] = None
    actions: Annotated[str | None, _chain("A transition matrix for each value of this column.", "COLUMN")] = None
    continuous: Annotated[bool, _chain("Jump in continuous time; gaps come from --time.", None, "--continuous")] = False

    def chain(self, n_states: int) -> Any:
        from hmmkit.emissions.choice import family_named

        kinds = [name for name, value in vars(self).items() if value and name != "stationary"]
        if len(kinds) > 1 or (self.stationary and {"left_to_right", "transitions", "actions"} & set(kinds)):
            raise ModelError(f"{' and '.join(map(_flag, [*kinds, 'stationary'][:2]))} cannot be combined")
        start = "stationary" if self.stationary else None
        if self.left_to_right:
            return hk.Markov.left_to_right(n_states)
        if self.order and self.order > 1:
            return hk.HigherOrder(n_states, start, order=self.order)
        # One state has no moves to model, and is the baseline of a selection.
        if self.stay and n_states > 1:
            return hk.SemiMarkov(n_states, family_named(self.stay), start)
        if self.transitions:
            return hk.InputDriven(n_states, _formula(self.transitions))
        if self.actions:
            return hk.Controlled(n_states, by=self.actions)
        if self.continuous:
            return hk.ContinuousTime(n_states, start)
        return hk.Markov(n_states, start, reversible=self.reversible)


def _formula(text: str) -> str:
    return text if "~" in text else f"~ {text}"


@dataclass(frozen=True)
class EmissionOptions:
    family: Annotated[str | None, _emission(FAMILIES, "NAME")] = None
    returns: Annotated[bool, _emission("Model the columns' log returns, not their levels.", None, "--returns")] = False
    regress: Annotated[
        list[str] | None, _emission("Let a parameter depend on columns: 'mean ~ lag(y) + x'. Repeatable.", "FORMULA")
    ] = None
    autoregression: Annotated[int | None, _emission("Regress on the last N rows.", "N", "--ar", min=1)] = None
    deviations: Annotated[bool, _emission("With --ar, regress deviations from the mean.", None, "--deviations")] = False
    components: Annotated[int | None, _emission("Give each state a mixture of N.", "N", min=1)] = None
    covariance: Annotated[str | None, _emission("For multinormal: full, diagonal or spherical.", "FORM")] = None
    shared: Annotated[str | None, _emission("Parameters that all states share, such as sd or cov.", "A,B")] = None

    def emission(self, data: Any, columns: list[str], exclude: tuple[str, ...]) -> tuple[Any, tuple[str, ...]]:
        """The template, and the columns that it models."""
        if self.autoregression and (self.family not in (None, "normal", "multinormal") or self.regress):
            raise ModelError("--ar has normal noise and no other terms; for more, use --regress 'mean ~ lag(y) + x'")
        if self.deviations and not self.autoregression:
            raise ModelError("--deviations needs --ar")
        given = self._families(data, columns, exclude)
        if self.regress and len(given) > 1:
            raise ModelError("--regress needs one modelled column; name it with --columns")
        if self.autoregression:
            given = {tuple(given): hk.Autoregression(order=self.autoregression, deviations=self.deviations)}
        elif joint := {name: family for name, family in given.items() if type(family).__name__ in JOINT}:
            given = {name: f for name, f in given.items() if name not in joint} | {
                tuple(joint): next(iter(joint.values()))
            }
        known = {name for family in given.values() for name in family.parameter_names()}
        if unknown := set(names_in(self.shared)) - known:
            raise ModelError(f"--shared {min(unknown)}: the parameters are {', '.join(sorted(known))}")
        given = {key: self._dressed(family) for key, family in given.items()}
        names = tuple(name for key in given for name in (key if isinstance(key, tuple) else (key,)))
        return next(iter(given.values())) if len(given) == 1 else given, names

    def _formulas(self) -> list[tuple[str, Any]]:
        split = (_formula(text).partition("~") for text in self.regress or ())
        return [(parameter.strip(" ="), f"~{terms}") for parameter, _, terms in split]

    def _families(self, data: Any, columns: list[str], exclude: tuple[str, ...]) -> dict[Any, Any]:
        from hmmkit.core.data import changes
        from hmmkit.emissions.choice import choose_emission, family_named

        listed = names_in(self.family or ("multinormal" if self.covariance else None))
        paired = {data.require(k.strip()): v for k, _, v in (item.rpartition("=") for item in listed) if k}
        if paired and len(paired) != len(listed):
            raise ModelError("--family takes one name, one for each column, or column=name for each that it sets")
        names, filled = [data.require(name) for name in dict.fromkeys(columns or paired)], hk.Sequences.of(data)
        if stray := paired.keys() - set(names):
            raise ModelError(f"--family sets {min(stray)!r}, which is not in --columns")
        if not names:
            read = [name for _, formula in self._formulas() for name in _read_by(formula)]
            choice = choose_emission(filled, None, [data.require(name) for name in (*exclude, *read)])
            names = list(choice.reasons)
            for name, why in choice.left_out.items():
                say(f"column {name!r} is left out: it {why}")
        for name in names:
            if (derived := changes.parse(name)) and not columns:
                say(f"column {derived[1]!r} looks like prices, so its log returns are modelled (--columns overrides)")
            elif not (derived or self.returns or self.autoregression or self.regress) and _wanders(data, name):
                say(f"column {name!r} wanders, so states will be ranges of it; try --returns, or change({name})")
        if not paired and len(listed) not in (0, 1, len(names)):
            raise ModelError(f"--family has {len(listed)} names, for the {len(names)} columns {', '.join(names)}")
        paired = paired or dict(zip(names, listed * len(names), strict=False))
        families = {}
        for name in names:
            key = f"log_return({name})" if self.returns and not changes.parse(name) else name
            if name in paired or self.autoregression:
                family = paired.get(name, "normal").strip()
                families[key] = hk.Words() if family.lower() == "words" else family_named(family)
            else:
                choice = choose_emission(filled, (key,))
                families[key] = choice.emission[key]  # type: ignore[index]
                say(f"column {key!r} is modelled as {type(families[key]).__name__}: {choice.reasons[key]}")
        return families

    def _dressed(self, family: Any) -> Any:
        marks = {name: hk.shared() for name in names_in(self.shared) if name in family.parameter_names()}
        if self.covariance:
            if not isinstance(family, hk.MultiNormal):
                raise ModelError("--covariance is for --family multinormal")
            marks["structure"] = self.covariance
        family = replace(family, **marks) if marks else family
        if formulas := self._formulas():
            first = next(iter(family.parameter_names()), "mean")
            family = hk.Regression(family, **{parameter or first: formula for parameter, formula in formulas})
        return hk.Mixture(family, components=self.components) if (self.components or 1) > 1 else family


def _wanders(data: Any, name: str) -> bool:
    from hmmkit.core.data import changes

    fractional = isinstance(data, hk.Sequences) and data.device == "cpu" and data.table[name].dtype.is_float()
    return fractional and (changes.wanders(data, name, 100) or changes.default_name(data, name) != name)


def _read_by(formula: str) -> tuple[str, ...]:
    """The columns that a formula reads in the row itself. One that it only lags may be the response."""
    return tuple(name for name, lag in hk.Formula(formula).uses if not lag)
