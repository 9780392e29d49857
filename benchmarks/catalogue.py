"""Every public feature as a call on simulated data, for features.py and first_use.py."""

import json
import tempfile
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import hmmkit as hk

_scratch = tempfile.TemporaryDirectory()
FOLDER = Path(_scratch.name)


class Feature(NamedTuple):
    subject: str  # a key of SUBJECTS
    call: Callable  # of the model and the data
    usual: int = 30_000  # rows
    one_sequence: bool = False
    roles: tuple = ()  # pairs of an option of Sequences and its column


class Shape:
    """A random number of states and of columns, with makers of parameters to match."""

    def __init__(self, rng):
        self.rng, self.k, self.d = rng, int(np.exp(rng.uniform(np.log(2), np.log(9)))), int(rng.integers(2, 7))
        self.ramp = np.arange(1.0, self.k + 1)
        self.share = self.ramp / (self.k + 1)

    def laws(self, *size):
        return self.rng.dirichlet(np.ones(size[-1]), size[:-1])

    def moves(self):
        return 0.85 * np.eye(self.k) + 0.15 * self.laws(self.k, self.k)

    def means(self):
        return self.rng.normal(0, 3, (self.k, self.d))

    def normal(self):
        return hk.Normal(3 * self.ramp, 1)

    def emitting(self, emission):
        return hk.HMM(hk.Markov(self.moves()), emission)

    def moving(self, chain):
        return hk.HMM(chain, {"y": self.normal()})

    def system(self, noise=0.1):
        observation = hk.fixed(np.vander(np.linspace(0, 1, self.d), 2))
        return hk.LinearGaussian(hk.fixed([[0.9, 0.1], [0, 0.8]]), noise, observation, 1, start_cov=1)


def _ring(s):
    from scipy.sparse import eye_array

    size = 20 * s.k
    moves = 0.6 * eye_array(size) + 0.4 * (eye_array(size, k=1) + eye_array(size, k=1 - size))
    return hk.HMM(hk.Markov(moves), hk.Normal(np.arange(size), 3))


def _regression(s, family, parameter, formula="y ~ u + v"):
    predictor = hk.Predictor(formula, intercept=0.7 * s.ramp, slopes=s.rng.normal(0, 0.2, (s.k, 2)))
    return s.emitting(hk.Regression(family, **{parameter: predictor}))


def _symbols(s):
    probs = np.kron(np.eye(s.k), np.ones(s.d)) + 0.05 * s.rng.random((s.k, s.k * s.d))
    return probs / probs.sum(1, keepdims=True)


def _words(s):
    return hk.Categorical(_symbols(s), symbols=[f"w{number}x" for number in range(s.k * s.d)])


FAMILIES = {
    "Normal": lambda s: s.normal(),
    "Normal columns": lambda s: hk.Normal(s.means(), 1),
    "MultiNormal": lambda s: hk.MultiNormal(s.means(), [np.eye(s.d) + 0.3] * s.k),
    "Categorical": lambda s: hk.Categorical(_symbols(s)),
    "Categorical text": _words,
    "Poisson": lambda s: hk.Poisson(3 * s.ramp**2),
    "StudentT": lambda s: hk.StudentT(3 * s.ramp, 1, 5),
    "Gamma": lambda s: hk.Gamma(s.ramp**2, s.ramp / 2),
    "Exponential": lambda s: hk.Exponential(3**s.ramp),
    "LogNormal": lambda s: hk.LogNormal(s.ramp, 0.3),
    "Weibull": lambda s: hk.Weibull(2, s.ramp**2),
    "Beta": lambda s: hk.Beta(s.share, 50),
    "VonMises": lambda s: hk.VonMises(6 * s.share - 3, 8),
    "WrappedCauchy": lambda s: hk.WrappedCauchy(6 * s.share - 3, 0.8),
    "NegativeBinomial": lambda s: hk.NegativeBinomial(3 * s.ramp**2, 8),
    "Bernoulli": lambda s: hk.Bernoulli(s.share),
    "Binomial": lambda s: hk.Binomial(s.share, trials=30),
    "Multinomial": lambda s: hk.Multinomial(s.laws(s.k, s.d), trials=20),
    "ZeroInflated": lambda s: hk.ZeroInflated(hk.Gamma(s.ramp**2, s.ramp / 2), zero=s.share / 4),
    "Mixture": lambda s: hk.Mixture([hk.Normal(6 * s.ramp + c, 1) for c in (0, 3)], weights=s.laws(s.k, 2)),
    "by column": lambda s: {"a": s.normal(), "b": hk.Poisson(s.ramp), "c": _words(s)},
    "Autoregression": lambda s: hk.Autoregression(constant=s.ramp, coefficients=[[0.5, 0.1]] * s.k, sd=s.share),
    "Hamilton": lambda s: hk.Autoregression(constant=3 * s.ramp, coefficients=[[0.5]] * s.k, sd=1, deviations=True),
    "VectorAutoregression": lambda s: hk.VectorAutoregression(
        constant=s.means(), coefficients=[[0.5 * np.eye(s.d)]] * s.k, cov=[np.eye(s.d)] * s.k
    ),
}
PARTS = {name: lambda s, family=family: s.emitting(family(s)) for name, family in FAMILIES.items()} | {
    "Normal regression": lambda s: _regression(s, hk.Normal(sd=s.share / 2), "mean"),
    "Poisson regression": lambda s: _regression(s, hk.Poisson(), "rate"),
    "sparse Markov": _ring,
    "HigherOrder": lambda s: s.moving(hk.HigherOrder([s.moves() for _ in range(s.k)])),
    "SemiMarkov": lambda s: s.moving(hk.SemiMarkov((1 - np.eye(s.k)) / (s.k - 1), stay=hk.Poisson(3 + s.ramp))),
    "InputDriven": lambda s: s.moving(
        hk.InputDriven((1 - np.eye(s.k))[..., None] * s.rng.normal([-3, 0], 0.5, (s.k, s.k, 2)), "~ u")
    ),
    "Controlled": lambda s: s.moving(hk.Controlled({"wait": s.moves(), "mend": s.moves()}, by="action")),
    "ContinuousTime": lambda s: s.moving(hk.ContinuousTime(s.moves() * (1 - np.eye(s.k)), time="at")),
}
SUBJECTS = PARTS | {
    "LinearGaussian": lambda s: s.system(),
    "SwitchingLinear": lambda s: hk.SwitchingLinear(hk.Markov([[0.9, 0.1], [0.2, 0.8]]), [s.system(), s.system(4)]),
    "ParticleModel": lambda s: hk.ParticleModel(
        start=lambda count, rng: rng.normal(size=count),
        step=lambda x, rng: 0.9 * x + rng.normal(0, 0.3, len(x)),
        logpdf=lambda x, y: -0.5 * (y - x) ** 2,
        step_logpdf=lambda old, new: -0.5 * ((new - 0.9 * old) / 0.3) ** 2,
        emit=lambda x, rng: rng.normal(x),
    ),
}
COVARIATES = {
    "Normal regression": ["u", "v"],
    "Poisson regression": ["u", "v"],
    "InputDriven": ["u"],
    "Controlled": ["action"],
    "ContinuousTime": ["at"],
}


def simulated(feature, shape, n_rows):
    """The feature's model, and its rows as a table. Columns that the model does not name are x0, x1 and so on."""
    model, rng = SUBJECTS[feature.subject](shape), shape.rng
    design = {"u": rng.normal(size=n_rows), "v": rng.normal(size=n_rows), "at": rng.exponential(size=n_rows).cumsum()}
    design = pl.DataFrame(design | {"action": rng.choice(["wait", "mend"], n_rows)})
    run = model.simulate(design[COVARIATES[feature.subject]] if feature.subject in COVARIATES else n_rows, rng=rng)
    rows = run.observations
    if not isinstance(rows, pl.DataFrame):
        rows = pl.DataFrame({f"x{j}": column.tolist() for j, column in enumerate(rows.reshape(n_rows, -1).T)})
    extra = {"state": run.states, "day": np.arange(n_rows) + np.arange(n_rows) // 100}
    return model, rows.with_columns(pl.Series(name, extra[name]) for _, name in feature.roles)


def em(model, data, updates=3):
    return hk.fit(data, model, method="em", max_iter=updates, tol=0).loglik


def drawn(picture, *arguments):
    import matplotlib.pyplot as plt

    figure = getattr(hk.plot, picture)(*arguments).figure
    figure.canvas.draw()
    plt.close(figure)


def _forecast(model, data):
    ahead = model.forecast(data, 24)
    return [(one.mean, one.quantile(0.9)) for one in (ahead if isinstance(ahead, list) else [ahead])]


def _simulated_like(model, data):
    return len(model.simulate(len(next(iter(data.values())) if isinstance(data, dict) else data), rng=0).states)


def _classified(model, data):
    pieces = np.array_split(data, max(4, len(data) // 100))
    return hk.SequenceClassifier(2, hk.Normal()).fit(pieces, np.arange(len(pieces)) % 2).predict_proba(pieces)


def _row_by_row(live, data):
    for row in data:
        live.update(row)
    return live.loglik


def _folded(model, data):
    def step(state, symbol):
        state = hk.draw_from(len(moves), moves[state])
        hk.condition(probs[state][symbol])
        return state

    moves, probs = model.chain.transitions.tolist(), model.emission.probs.tolist()
    return hk.infer(lambda: hk.fold(step, 0, data.tolist()))().log_evidence


def _from_program(model, data):
    """A walk with one state for each row."""
    size = len(data)
    return hk.from_program(lambda: 0, lambda at: (at + hk.flip(0.3)) % size, lambda at: at % 7).n_states


def _from_hmmlearn(model, data):
    from hmmlearn.hmm import GaussianHMM

    peer = GaussianHMM(model.n_states)
    peer.startprob_, peer.transmat_, peer.n_features = model.chain.start, model.chain.transitions, 1
    peer.means_, peer.covars_ = model.emission.mean[:, None], model.emission.sd[:, None] ** 2
    return hk.from_hmmlearn(peer).loglik(data)


def _saved(model, data):
    """A model with one symbol for each row."""
    wide = hk.HMM(model.chain, hk.Categorical(np.full((model.n_states, len(data)), 1 / len(data))))
    hk.save(wide, FOLDER / "wide.json")
    return hk.load(FOLDER / "wide.json") == wide


def _decoded_shards(model, data):
    (FOLDER / "shards").mkdir(exist_ok=True)
    for number, part in enumerate(np.array_split(data, 4)):
        pl.DataFrame({"x": part}).write_parquet(FOLDER / "shards" / f"{number}.parquet")
    with tempfile.TemporaryDirectory() as output:
        hk.decode(model, hk.read(FOLDER / "shards"), Path(output, "labelled"))


def _chain_queries(model, data):
    chain = hk.fit_chain(data, lag=2, reversible=True).model
    return chain.stationary, chain.timescales(1), chain.pcca(2).memberships, chain.mean_passage_time(0, 1)


def _custom(model, data):
    means = model.emission.mean
    return hk.HMM(model.chain, hk.Custom(lambda x: -np.abs(np.reshape(x, (-1, 1)) - means))).smooth(data)


def _tagged(model, data):
    return hk.fit(data, emission=hk.Words()).loglik


def _posterior(model, data):
    return hk.sample_posterior(data, model, draws=20, burn_in=10, chains=2).summary()["mean"]


def _continuous(name, usual, **options):
    return {
        f"{name} loglik": Feature(name, lambda m, x: m.loglik(x, **options), usual),
        f"{name} filter": Feature(name, lambda m, x: m.filter(x, **options).mean, usual, True),
        f"{name} smooth": Feature(name, lambda m, x: m.smooth(x, **options).mean, usual, True),
        f"{name} forecast": Feature(name, lambda m, x: m.forecast(x, 24, **options).mean, usual, True),
    }


normal, symbols = partial(Feature, "Normal"), partial(Feature, "Categorical")
# Features that take every form of data, by group.
ANY_FORM = {
    "queries": {
        "loglik": normal(lambda m, x: m.loglik(x)),
        "loglik per sequence": normal(lambda m, x: m.loglik(x, per="sequence")),
        "loglik per step": normal(lambda m, x: m.loglik(x, per="step")),
        "filter": normal(lambda m, x: m.filter(x)),
        "smooth": normal(lambda m, x: m.smooth(x)),
        "viterbi": normal(lambda m, x: m.viterbi(x)),
        "path_logprob": normal(lambda m, x: m.path_logprob(m.viterbi(x), x)),
        "best_paths": normal(lambda m, x: [path.logprob for path in m.best_paths(x, 5)], 3000, True),
        "sample_paths": normal(lambda m, x: m.sample_paths(x, 10, rng=0), 10_000),
        "pair_probabilities": normal(lambda m, x: m.pair_probabilities(x), 3000),
        "messages": normal(lambda m, x: m.messages(x).beta, 3000, True),
        "residuals": normal(lambda m, x: m.residuals(x), 10_000),
        "residuals of counts": Feature("Poisson", lambda m, x: m.residuals(x, given="rest", rng=0), 10_000),
        "smooth with holes": normal(lambda m, x: m.smooth(x), roles=(("time", "day"),)),
        "Custom smooth": normal(_custom, 10_000),
    },
    "parts": {f"{name} smooth": Feature(name, lambda m, x: m.smooth(x), 10_000) for name in PARTS},
    "em": {f"{name} EM": Feature(name, em, 5000) for name in PARTS},
    "fitting": {
        "fit": normal(lambda m, x: hk.fit(x, m.n_states).loglik, 1000),
        "fit direct": Feature("Poisson", lambda m, x: hk.fit(x, m, method="direct").loglik, 2000),
        "fit labelled": normal(lambda m, x: hk.fit(x, emission=hk.Normal()).loglik, roles=(("labels", "state"),)),
        "fit Words": Feature("Categorical text", _tagged, 10_000, roles=(("labels", "state"),)),
        "select": normal(lambda m, x: hk.select(x, [1, 2, 3], emission=hk.Normal()).best.loglik, 1000),
        "summary": normal(lambda m, x: hk.fit(x, m).summary().table["estimate"], 2000),
        "stat": normal(lambda m, x: hk.fit(x, m).stat(lambda fitted: fitted.emission.mean).high, 2000),
        "bootstrap": normal(lambda m, x: hk.fit(x, m).bootstrap(5, rng=0).n_converged, 2000),
        "Gibbs posterior": normal(_posterior, 1000),
        "Metropolis posterior": Feature("Gamma", _posterior, 300),
    },
    "kinetics": {
        "fit_chain and queries": symbols(_chain_queries),
        "fit at a lag": symbols(
            lambda m, x: hk.fit(x, hk.Markov(2, reversible=True), emission=hk.Categorical(), lag=2).loglik, 3000
        ),
        "metastable_start": symbols(lambda m, x: hk.metastable_start(x, 2, lag=2).chain.transitions),
        "implied_timescales": symbols(lambda m, x: hk.implied_timescales(x, [1, 2, 3], count=1).timescales),
        "chapman_kolmogorov": symbols(
            lambda m, x: hk.chapman_kolmogorov(x, hk.fit_chain(x, reversible=True), 2, steps=3).error
        ),
    },
    "live": {
        "forecast": normal(_forecast, 10_000),
        "forecast of counts": Feature("Poisson", _forecast, 10_000),
        "forecast with lags": Feature("Autoregression", _forecast, 10_000, True),
        "stream extend": normal(lambda m, x: m.stream(lag=3).extend(x), 10_000, True),
    },
    "continuous": {
        **_continuous("LinearGaussian", 10_000),
        "LinearGaussian sample_paths": Feature("LinearGaussian", lambda m, x: m.sample_paths(x, 10, rng=0), 3000),
        "LinearGaussian EM": Feature("LinearGaussian", em, 3000),
        **_continuous("SwitchingLinear", 1000),
        "SwitchingLinear viterbi": Feature("SwitchingLinear", lambda m, x: m.viterbi(x), 1000),
        "SwitchingLinear fit": Feature("SwitchingLinear", lambda m, x: hk.fit(x, m, max_iter=3).loglik, 300),
        **_continuous("ParticleModel", 150, particles=200, rng=0),
    },
}
# Features that are timed on one array alone: they take no data, or what they cost does not depend on its form.
ARRAY_ONLY = {
    "simulate": {
        f"{name} simulate": Feature(name, _simulated_like, 5000)
        for name in SUBJECTS
        if name not in COVARIATES and name != "ParticleModel"
    },
    "others": {
        "stream update": normal(lambda m, x: _row_by_row(m.stream(), x), 1000),
        "OnlineEM": normal(lambda m, x: hk.OnlineEM(m, memory=500).extend(x), 1000),
        "LinearGaussian stream": Feature("LinearGaussian", lambda m, x: _row_by_row(m.stream(), x), 300),
        "SequenceClassifier": normal(_classified, 1000),
        "infer and fold": symbols(_folded, 100),
        "from_program": symbols(_from_program, 1000),
        "from_hmmlearn": normal(_from_hmmlearn),
        "save and load": normal(_saved, 3000),
        "decode shards": normal(_decoded_shards),
    },
    "pictures": {
        "report": normal(lambda m, x: hk.report(hk.fit(x, m), FOLDER / "report.html"), 10_000),
        **{
            f"plot.{name}": normal(partial(drawn, name))
            for name in ("shaded", "probabilities", "decoders", "diagram", "transitions", "densities", "residuals")
        },
        "plot.forecast": normal(lambda m, x: drawn("forecast", m.forecast(x, 24), x)),
        "plot.tracked": Feature("LinearGaussian", partial(drawn, "tracked")),
        "plot.regimes": Feature("SwitchingLinear", partial(drawn, "regimes"), 3000),
    },
}
GROUPS = ANY_FORM | ARRAY_ONLY


def _printed(*columns):
    return lambda output: pl.read_csv(output, infer_schema_length=None).select(columns)


# The command that does a feature's job on a CSV file, and how to read the feature's answer from its output.
COMMANDS = {
    "loglik": ("score {model} {data} --by id", float),
    "smooth": ("decode {model} {data} --by id", _printed(r"^p\(\d+\)$")),
    "fit": ("fit {data} --by id --states {states} --json", lambda output: json.loads(output)["loglik"]),
    "forecast": ("forecast {model} {data} --by id --steps 24 --quantiles 0.9", _printed("mean", "90%")),
    "stream extend": ("watch {model} --lag 3", _printed(r"^p\(\d+\)$")),
    "Normal simulate": ("simulate {model} --length {rows}", lambda output: output.count(b"\n") - 1),
    "report": ("report {model} {data} --by id -o {page}", lambda output: None),
}


def chosen(patterns):
    """The features that a group's name or a shell pattern picks; all, if there are none."""
    return {
        name: (group, feature)
        for group, features in GROUPS.items()
        for name, feature in features.items()
        if not patterns or any(fnmatchcase(name, pattern) or group == pattern for pattern in patterns)
    }
