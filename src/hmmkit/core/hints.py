"""What to write instead, for the attributes that people look for out of habit from other libraries."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn


class _Absent:
    """A `__getattr__` would do the same, but would slow the reading of every other attribute."""

    def __init__(self, message: str) -> None:
        self.message = message

    def __get__(self, instance: Any, owner: Any = None) -> NoReturn:
        raise AttributeError(self.message)


def with_hints[T: type](hints: Mapping[str, str]) -> Callable[[T], T]:
    """A class decorator. Each key lists names, with spaces between, and `{}` in its advice stands for the name.

    The names stay absent to `hasattr`, `dir` and type checkers.
    """

    def decorate(cls: T) -> T:
        absent = {name: advice.format(name) for names, advice in hints.items() for name in names.split()}
        if taken := absent.keys() & {*dir(cls), *getattr(cls, "__dataclass_fields__", ())}:
            raise TypeError(f"{cls.__name__} has {sorted(taken)}, so they need no hint")
        for name, advice in absent.items():
            setattr(cls, name, _Absent(f"{cls.__name__!r} object has no attribute {name!r}; {advice}"))
        cls.__dir__ = lambda self: [name for name in object.__dir__(self) if name not in absent]  # type: ignore[assignment,misc,method-assign]
        return cls

    return decorate


def _habits(model: str) -> dict[str, str]:
    """`model` is how the user reaches the model from the object in hand."""
    return {
        "predict decode": f"use {model}.viterbi(data) for the likeliest states, or {model}.forecast(data, steps)",
        "predict_proba": f"use {model}.smooth(data), or {model}.filter(data), which does not look ahead",
        "score": f"use {model}.loglik(data)",
        "score_samples": f"use {model}.loglik(data) and {model}.smooth(data)",
        "sample": f"use {model}.simulate(length), which gives the states first and then the rows",
        "fit": f"models are immutable; hmmkit.fit(data, {model}) starts from this one, and its .model is the result",
        "forward backward": f"use {model}.messages(data) for alpha and beta, or {model}.filter(data)",
        "transitions transmat_": f"use {model}.chain.transitions",
        "start startprob_": f"use {model}.chain.start",
        "stationary get_stationary_distribution": f"use {model}.chain.stationary",
        "means_ covars_ emissionprob_ lambdas_": f"the states' parameters are in {model}.emission",
        "n_components": f"use {model}.n_states",
        "plot": "the pictures are functions in hmmkit.plot, such as shaded and diagram",
        "save": f"use hmmkit.save({model}, path)",
    }


MODEL_HINTS = _habits("model") | {
    "summary aic bic converged": "that belongs to the result of hmmkit.fit, as fit.{}",
}
QUERIES = "viterbi smooth filter forecast simulate stream residuals best_paths sample_paths chain emission n_states"
FIT_HINTS = _habits("fit.model") | {QUERIES: "that belongs to the fitted model, as fit.model.{}"}
SELECTION_HINTS = _habits("selection.model") | {
    QUERIES: "that belongs to the chosen model, as selection.model.{}",
    "summary stat bootstrap loglik aic bic": "that belongs to the chosen fit, as selection.best.{}",
}
