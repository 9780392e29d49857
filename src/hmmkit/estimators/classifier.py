"""Classifying whole sequences, with one model for each class."""

from typing import Any, Self

import numpy as np
from scipy.special import log_softmax

from hmmkit.chains.markov import Markov
from hmmkit.core.arrays import Floats, log
from hmmkit.core.data.forms import rows_as_array
from hmmkit.core.data.sequences import Sequences
from hmmkit.core.errors import DataError, ModelError
from hmmkit.core.parameters.priors import prior
from hmmkit.core.protocols import Chain, Emission
from hmmkit.emissions.by_column import ByColumn, as_emission
from hmmkit.emissions.categorical import Categorical
from hmmkit.emissions.choice import choose_emission
from hmmkit.learn.fit import fit
from hmmkit.models.prepared import modelled_columns

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import check_random_state, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted
except ImportError as error:
    raise ImportError("SequenceClassifier needs scikit-learn: pip install 'hmmkit[sklearn]'") from error


class SequenceClassifier(ClassifierMixin, BaseEstimator):
    """Fits one hidden Markov model to each class, and gives a sequence the class that makes it most probable.

    `X` holds one sequence for each label: a list of arrays, token lists or tables, or an array whose first axis runs
    over sequences. `chain` (a template or a number of states), `emission`, `restarts`, `max_iter` and `tol` are as in
    `hmmkit.fit`. `priors` are the classes' probabilities, in sorted order; by default, their shares of the labels.
    A plain `Categorical()` gets one extra count for every symbol, so that no class rules a sequence out by chance.

    After fitting, `classes_` holds the sorted labels, and `models_` and `priors_` follow their order.
    """

    def __init__(
        self,
        chain: Any = 3,
        emission: Any = None,
        *,
        priors: Any = None,
        restarts: int | None = None,
        max_iter: int | None = None,
        tol: float = 1e-4,
        random_state: Any = None,
    ) -> None:
        self.chain = chain
        self.emission = emission
        self.priors = priors
        self.restarts = restarts
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`sample_weight` has a weight for each sequence."""
        sequences, labels = _sequences(X), column_or_1d(y, warn=True)
        check_classification_targets(labels)
        if len(labels) != len(sequences):
            raise DataError(f"there are {len(sequences):,} sequences but {len(labels):,} labels")
        classes, codes = np.unique(labels, return_inverse=True)
        whole = Sequences(sequences, weights=sample_weight)
        priors = np.bincount(codes, whole.weights) if self.priors is None else np.array(self.priors, float)
        if priors.shape != classes.shape or not (np.isfinite(priors) & (priors >= 0)).all() or not priors.any():
            raise ModelError(f"priors must hold a probability for each of the {len(classes)} classes, not {priors}")
        # Families, symbols and knots come from all the classes together, so that their likelihoods compare.
        chain = (self.chain if isinstance(self.chain, Chain) else Markov(self.chain)).adapted(whole)
        emission, columns = self._template(whole, chain)
        seed = None if self.random_state is None else check_random_state(self.random_state).randint(2**31)
        options = dict[str, Any](restarts=self.restarts, max_iter=self.max_iter, tol=self.tol, rng=seed)
        models = []
        for code, label in enumerate(classes.tolist()):
            members = np.flatnonzero(codes == code)
            weights = None if whole.weights is None else whole.weights[members]
            own = Sequences([sequences[member] for member in members], weights=weights)
            try:
                models.append(fit(own, chain, emission=emission, columns=columns, **options).model)
            except DataError as error:
                raise DataError(f"among the sequences of class {label!r}: {error}") from None
        self.classes_, self.models_, self.priors_ = classes, models, priors / priors.sum()
        return self

    def _template(self, whole: Sequences, chain: Chain) -> tuple[Emission, Any]:
        emission = self.emission
        if emission is None:
            emission = choose_emission(whole, exclude=chain.covariate_names()).emission
        emission = _with_spare_counts(as_emission(emission)).for_chain(chain)
        columns = modelled_columns(whole, chain, emission, None)
        return emission.adapted(columns), columns.keys

    def logliks(self, X: Any) -> Floats:
        """(sequences, classes): log p(sequence | class)."""
        check_is_fitted(self)
        data = Sequences(_sequences(X))
        return np.column_stack([model.loglik(data, per="sequence") for model in self.models_])

    def predict_log_proba(self, X: Any) -> Floats:
        """(sequences, classes): log p(class | sequence)."""
        joint = self.logliks(X) + log(self.priors_)
        if (impossible := np.isneginf(joint).all(1)).any():
            raise DataError(f"sequence {impossible.argmax()} is impossible under the model of every class")
        return log_softmax(joint, axis=1)

    def predict_proba(self, X: Any) -> Floats:
        """(sequences, classes): p(class | sequence)."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Any:
        """The most probable class of each sequence."""
        best = self.predict_log_proba(X).argmax(1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _sequences(X: Any) -> list[Any]:
    """A list that can only be read as several sequences. Nested lists of one length would pass for a single one."""
    items = list(np.asarray(X) if hasattr(X, "columns") else X)
    if not items:
        raise DataError("X holds no sequences")
    for position, item in enumerate(items):
        if not hasattr(item, "__len__"):
            raise DataError(f"X[{position}] is {item!r:.80}; X must hold one sequence for each label")
    return [rows_as_array(list(item)) if isinstance(item, list | tuple | str) else item for item in items]


def _with_spare_counts(emission: Emission) -> Emission:
    if isinstance(emission, ByColumn):
        return emission.with_values(families=tuple(map(_with_spare_counts, emission.families)))
    if type(emission) is Categorical and emission.probs is None and not emission.constraints:
        return emission.with_values(constraints={"probs": prior(dirichlet=2).constraint})
    return emission
