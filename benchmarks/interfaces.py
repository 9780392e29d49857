"""The same job through every interface, the command's start-up, and the rate of `watch`.

python benchmarks/interfaces.py [forms] [ids] [files] [decode] [limits] [start] [watch]
"""

import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from timing import print_table, seconds

import hmmkit as hk
from hmmkit.core.data.columns import Columns

MODEL = hk.HMM(hk.Markov(0.85 * np.eye(3) + 0.05), hk.Normal([-2, 0, 3], [1, 0.5, 2]), columns="x")
SIZES = {"small": 1_000, "usual": 100_000, "ten times": 1_000_000}
HMMKIT = [sys.executable, "-m", "hmmkit"]
# What watch is measured against. It answers each line at once too, but has no model to run.
BARE_LOOP = """
import sys
print(next(sys.stdin), end="", flush=True)
for line in sys.stdin:
    step, x = line.split(",")
    print(f"{int(step)},{float(x)}", flush=True)
"""
PEER_SCRIPT = """
import sys, joblib, pandas
model, table = joblib.load(sys.argv[1]), pandas.read_csv(sys.argv[2])
x, lengths = table[["x"]].to_numpy(), table.groupby("id", sort=False).size().to_numpy()
table["state"] = model.predict(x, lengths)
table[["p(0)", "p(1)", "p(2)"]] = model.predict_proba(x, lengths)
table.to_csv(sys.argv[3], index=False)
"""
LOADING_SCRIPT = """
import re, sys, time, hmmkit as hk
load, _, began = hk.load, hk.Poisson, time.perf_counter()
try:
    outcome = load(sys.argv[1]) and "loaded"
except hk.ModelError:
    outcome = "refused"
print(outcome, time.perf_counter() - began, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def simulated(n_rows):
    """Sequences of 1,000 rows, or of 100 in the smallest table."""
    lengths = np.full(max(n_rows // 1000, 10), min(1000, n_rows // 10))
    ids = np.repeat(np.arange(len(lengths)), lengths)
    x = MODEL.simulate(n_rows, rng=0).observations["x"].to_numpy()
    return pl.DataFrame({"id": ids, "t": np.tile(np.arange(lengths[0]), len(lengths)), "x": x}), lengths


def peer_model():
    from hmmlearn.hmm import GaussianHMM

    peer = GaussianHMM(3, implementation="scaling")
    peer.startprob_, peer.transmat_ = MODEL.chain.start.copy(), MODEL.chain.transitions.copy()
    peer.means_, peer.covars_, peer.n_features = MODEL.emission.mean[:, None], MODEL.emission.sd[:, None] ** 2, 1
    return peer


def milliseconds(calls, budget=0.15):
    """Each call gives a log-likelihood, and all must agree."""
    answers = [call() for call in calls.values()]
    np.testing.assert_allclose(answers, answers[0], rtol=1e-9)
    return {name: 1e3 * seconds(call, budget, warm=False) for name, call in calls.items()}


def by_size(title, calls_for):
    found = [milliseconds(calls_for(*simulated(n_rows))) for n_rows in SIZES.values()]
    print_table(
        [title, *(f"{n:,} rows" for n in SIZES.values())], [[name, *(f[name] for f in found)] for name in found[0]]
    )


def forms(folder):
    def calls(table, lengths):
        x, peer = table["x"].to_numpy(), peer_model()
        pieces = np.split(x, np.cumsum(lengths)[:-1])
        frame, arrow = table.to_pandas(), table.to_arrow()
        flat = x.tolist()
        return {
            "array and lengths": lambda: MODEL.loglik(hk.Sequences(x, lengths=lengths)),
            "list of arrays": lambda: MODEL.loglik(pieces),
            "list of floats and lengths": lambda: MODEL.loglik(hk.Sequences(flat, lengths=lengths)),
            "pandas": lambda: MODEL.loglik(hk.Sequences(frame, by="id")),
            "Polars": lambda: MODEL.loglik(hk.Sequences(table, by="id")),
            "Arrow": lambda: MODEL.loglik(hk.Sequences(arrow, by="id")),
            "hmmlearn, array and lengths": lambda: peer.score(x[:, None], lengths),
        }

    by_size("loglik, ms", calls)

    def tokens(table, lengths):
        names = np.array([f"word{n}" for n in range(1000)])
        probs = np.random.default_rng(0).dirichlet(np.ones(1000), 3)
        model = hk.HMM(MODEL.chain, hk.Categorical(probs, names))
        codes = hk.HMM(MODEL.chain, hk.Categorical(probs))
        x = codes.simulate(len(table), rng=0).observations
        split, shared = " ".join(names[x]).split(), names.astype(object)[x].tolist()
        column = pl.Series(split)
        return {
            "array of codes": lambda: codes.loglik(x),
            "Polars text": lambda: model.loglik(column),
            "list that repeats the same objects": lambda: model.loglik(shared),
            "list from text.split()": lambda: model.loglik(split),
        }

    print()
    by_size("1,000 words, ms", tokens)
    small = np.zeros(107)
    wrapping = seconds(lambda: [Columns(hk.Sequences(small)) for _ in range(1000)], 0.1)
    print(f"\nWrapping a small array takes {1e3 * wrapping:.2f} microseconds.")


def in_turns(calls, rounds):
    """Median milliseconds. The calls take turns, so that a drift in the machine's speed touches all alike."""
    times = [[seconds(call, 0) for call in calls] for _ in range(rounds)]
    return 1e3 * np.median(times, 0)


def against_arrays(model, array, lengths, tables):
    """For each query, the table's time over the array's. `tables` holds a table and its column of times."""
    makers = [lambda: hk.Sequences(array, lengths=lengths)]
    makers += [lambda t=table, time=time: hk.Sequences(t, by="id", time=time) for table, time in tables.values()]
    logliks = [model.loglik(make()) for make in makers]
    np.testing.assert_allclose(logliks, logliks[0], rtol=1e-9)
    queries = model.loglik, model.smooth, model.viterbi, lambda x: hk.fit(x, model, method="em", max_iter=5, tol=0)
    found = np.array(
        [in_turns([lambda q=q, m=m: q(m()) for m in makers], n) for q, n in zip(queries, (15, 7, 7, 3), strict=True)]
    )
    ratios = zip(tables, found[0, 1:] - found[0, 0], (found[:, 1:] / found[:, :1]).T, strict=True)
    rows = [["array and lengths, ms", "", *found[:, 0]], *([name, extra, *ratio] for name, extra, ratio in ratios)]
    print_table(["", "loglik, ms more", "loglik", "smooth", "viterbi", "5 EM updates"], rows)
    print()


def ids(folder):
    warnings.simplefilter("ignore", hk.FitWarning)
    table, lengths = simulated(SIZES["ten times"])
    named, long = (table.with_columns(id=pl.format(form, "id")) for form in ("sensor {}", "north-plant-sensor-{}"))
    days = table.with_columns(t=np.busday_offset("2020-01-01", table["t"].to_numpy()))
    tables = {
        "Polars, integer ids": (table, None),
        "Polars, text ids": (named, None),
        "Polars, text ids of 22 letters": (long, None),
        "pandas, integer ids": (table.to_pandas(), None),
        "pandas, text ids": (named.to_pandas(), None),
        "pandas, categorical ids": (named.to_pandas().astype({"id": "category"}), None),
        "Arrow, text ids": (pa.table(named.to_pandas()), None),
        "Polars, evenly rising times": (table, "t"),
        "Polars, working days": (days, "t"),
        "pandas, working days": (days.to_pandas(), "t"),
        "Polars, interleaved ids": (table.sort("t", "id"), None),
        "Polars, newest first": (table.sort("id", -pl.col("t")), "t"),
    }
    against_arrays(MODEL, table["x"].to_numpy(), lengths, tables)
    open_ = ~pl.col("t").is_in(np.busday_offset("2020-01-01", np.arange(5, 990, 28)).tolist())
    gappy = days.select(pl.when(open_).then("x")).to_series().to_numpy()
    against_arrays(MODEL, gappy, lengths, {"Polars, working days with holidays": (days.filter(open_), "t")})
    emission = hk.Normal(np.tile(MODEL.emission.mean, (4, 1)).T, np.ones((3, 4)))
    table = table.select("id", **{name: pl.col("x") + shift / 10 for shift, name in enumerate("abcd")})
    tables = {"Polars, four columns": (table, None), "pandas, four columns": (table.to_pandas(), None)}
    wide = hk.HMM(MODEL.chain, emission, columns=tuple("abcd"))
    against_arrays(wide, table.drop("id").to_numpy(order="c"), lengths, tables)


def files(folder):
    def calls(table, lengths, suffixes=("csv", "parquet", "jsonl")):
        writers = {"csv": table.write_csv, "parquet": table.write_parquet, "jsonl": table.write_ndjson}
        for suffix in suffixes:
            writers[suffix](folder / f"table.{suffix}")
        peer = peer_model()
        return {s: lambda s=s: MODEL.loglik(hk.read(folder / f"table.{s}", by="id", time="t")) for s in suffixes} | {
            "csv by pandas, then hmmlearn": lambda: peer.score(pd.read_csv(folder / "table.csv")[["x"]].values, lengths)
        }

    def typed_by_people(table, lengths):
        """Names for ids, working days, and numbers of a few digits."""
        days = np.busday_offset("2020-01-01", table["t"].to_numpy())
        return calls(table.with_columns(id=pl.format("S{}", "id"), t=days, x=pl.col("x").round(4)), lengths, ["csv"])

    by_size("read and loglik, ms", calls)
    print()
    by_size("with names and dates, ms", typed_by_people)


def decode(folder):
    import joblib

    joblib.dump(peer_model(), folder / "peer.joblib")
    rows = []
    for n_rows in SIZES.values():
        simulated(n_rows)[0].write_csv(source := folder / "table.csv")
        ours = [*HMMKIT, "decode", folder / "model.json", source, "--by", "id", "-o", folder / "ours.csv"]
        theirs = [sys.executable, "-c", PEER_SCRIPT, folder / "peer.joblib", source, folder / "theirs.csv"]
        times = [seconds(lambda c=c: run(c), 0, warm=n_rows == SIZES["small"]) for c in (ours, theirs)]
        assert pl.read_csv(folder / "ours.csv")["state"].equals(pl.read_csv(folder / "theirs.csv")["state"])
        rows.append([f"{n_rows:,}", *times, times[1] / times[0]])
    print_table(["CSV to labelled CSV, rows", "hmmkit decode, s", "pandas and hmmlearn, s", "ratio"], rows)


def limits(folder):
    """Model files at the loader's limits, each loaded by a process of its own."""
    models = {
        "16 million parameters": '{"@type":"Poisson","rate":[' + "1.2345678901234," * 15_999_000 + "1]}",
        "2 million lists among 16 million values": "[" + "[1.5]," * 1_999_000 + "1.5," * 13_990_000 + "1]",
        "4 million keys": "{" + ",".join(f'"{n}":1' for n in range(3_999_000)) + "}",
        "a million levels of nesting": "[" * 10**6,
        "one value too many": "[" + "1," * 16_000_000 + "1]",
    }
    rows = []
    for name, model in models.items():
        (path := folder / "large.json").write_text(f'{{"format":"hmmkit","version":1,"model":{model}}}')
        found = subprocess.run([sys.executable, "-c", LOADING_SCRIPT, path], check=True, capture_output=True, text=True)
        outcome, took, peak = found.stdout.split()
        rows.append([name, outcome, float(took), int(peak) / 1024])
    print_table(["model file", "outcome", "s", "peak MiB"], rows)


def run(command):
    subprocess.run(command, check=True, capture_output=True)


def start(folder):
    """On the first 107 rows of the sample, which is the size of the yearly earthquake counts."""
    sample = Path(__file__).resolve().parents[1] / "examples" / "counts.csv"
    pl.read_csv(sample).head(107).write_csv(data := folder / "counts.csv")
    fit = ["fit", data, "--columns", "count", "--family", "poisson", "--states", "3", "-o", folder / "counts.json"]
    commands = {
        "import hmmlearn.hmm": [sys.executable, "-c", "import hmmlearn.hmm"],
        "hmmkit fit": [*HMMKIT, *fit],
        "hmmkit decode": [*HMMKIT, "decode", folder / "counts.json", data],
        "hmmkit --help": [*HMMKIT, "--help"],
    }
    found = {name: seconds(lambda c=command: run(c), 2) for name, command in commands.items()}
    print_table(["command", "s", "ratio"], [[name, s, s / found["import hmmlearn.hmm"]] for name, s in found.items()])


def rates(command, lines):
    """Lines a second once it has started: fed as fast as it reads, and with each line waiting for its answer."""
    from concurrent.futures import ThreadPoolExecutor

    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child,
        ThreadPoolExecutor(1) as pool,
    ):

        def send(some):
            child.stdin.write(b"".join(some))
            child.stdin.flush()

        def in_turn(some):
            for line in some:
                send([line])
                child.stdout.readline()

        def in_bulk(some):
            sending, left = pool.submit(send, some), len(some)
            while left:
                left -= child.stdout.read1(2**20).count(b"\n")
            sending.result()

        in_turn(lines[:5])
        in_bulk(lines[5:1000])
        found = []
        for feed, some in ((in_bulk, lines[1000:-10_000]), (in_turn, lines[-10_000:])):
            began = time.perf_counter()
            feed(some)
            found.append(len(some) / (time.perf_counter() - began))
        child.stdin.close()
    return np.array(found)


def watch(folder):
    table = simulated(500_000)[0].select(step=pl.int_range(pl.len()), x=pl.col("x").round(4))
    lines = table.write_csv().encode().splitlines(keepends=True)
    ours, bare = (
        rates(c, lines) for c in ([*HMMKIT, "watch", folder / "model.json"], [sys.executable, "-c", BARE_LOOP])
    )
    feeds = ("as fast as it reads", "each waits for its answer")
    print_table(
        ["lines a second", "hmmkit watch", "bare loop", "ratio"], zip(feeds, ours, bare, ours / bare, strict=True)
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (forms, ids, files, decode, limits, start, watch)}
    with tempfile.TemporaryDirectory() as scratch:
        hk.save(MODEL, Path(scratch, "model.json"))
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch))
            print()
