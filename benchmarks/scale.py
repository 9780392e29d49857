"""Data larger than memory, and a Dask cluster, on simulated rows.

python benchmarks/scale.py files FOLDER [ROWS]   write 200 million rows there, then fit and decode them within 2 GB
python benchmarks/scale.py rate                  EM and decoding on 20 million rows, from shards and in memory
python benchmarks/scale.py panel [MONTHS]        likewise for 1,000 interleaved ids, in a file for each month
python benchmarks/scale.py cluster               one worker and two, and the traffic of an update
"""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
from timing import print_table, seconds

import hmmkit as hk
from hmmkit.files import shards

TRUTH = hk.HMM(hk.Markov(0.85 * np.eye(3) + 0.05), hk.Normal([0, 2, 5], [1, 1, 2]))
MODEL = hk.HMM(TRUTH.chain, TRUTH.emission, "x")
FILE_ROWS = 2_000_000
RATES = ["Sequences", "Job", "In memory, s", "From shards, s", "Reading Parquet, s", "Share of the rate"]
CAP = 2 * 10**9


def simulated(number, n_rows=FILE_ROWS):
    """One long sequence fills the first three quarters of every 200 million rows; shorter ones follow."""
    rows = number * n_rows + np.arange(n_rows)
    return pl.DataFrame({"id": np.maximum(rows // 700_000 - 213, 0), "x": TRUTH.simulate(n_rows, rng=number)[1]})


def write(folder, n_rows):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(n_rows // FILE_ROWS):
        if not (path := folder / f"part-{number}.parquet").exists():
            simulated(number).write_parquet(path)


def files(folder, n_rows="200000000"):
    folder = Path(folder)
    write(folder / "rows", int(n_rows))
    shutil.rmtree(folder / "labelled", ignore_errors=True)
    commands = {
        "fit": ["fit", folder / "rows", "--by", "id", "--columns", "x", "--states", "3", "-o", folder / "model.json"],
        "decode": ["decode", folder / "model.json", folder / "rows", "-o", folder / "labelled"],
    }
    for name, arguments in commands.items():
        began = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "hmmkit", *map(str, arguments)],
            check=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP)),
        )
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3
        print(f"{name}: {time.perf_counter() - began:.0f} s; peak resident memory so far {peak:.0f} MB")
    assert pl.scan_parquet(folder / "labelled").select(pl.len()).collect().item() == int(n_rows)


def _rates(folder, **roles):
    """The median of three runs from shards, each less its own time in reading Parquet."""
    table = pl.read_parquet(sorted(folder.iterdir())).rechunk()
    whole = hk.Sequences(table, by="id", **roles)
    read_rows, reading = shards._rows, []

    def timed_rows(*arguments):
        began = time.perf_counter()
        table = read_rows(*arguments)
        reading.append(time.perf_counter() - began)
        return table

    def from_shards(call):
        reading.clear()
        return seconds(lambda: call(data), 1e-9, warm=False) - sum(reading), sum(reading)

    with mock.patch.object(shards, "_rows", timed_rows):
        data = hk.read(folder, by="id", **roles)
    calls = {
        "five EM updates": (lambda data: hk.fit(data, MODEL, method="em", max_iter=5, tol=0), lambda fit: fit.loglik),
        "viterbi": (MODEL.viterbi, lambda table: table["state"].mean()),
        "smooth": (MODEL.smooth, lambda table: table["0"].mean()),
    }
    for name, (call, summary) in calls.items():
        assert abs(summary(call(data)) / summary(call(whole)) - 1) < 1e-10
        # A panel in memory must be sorted too, though only once for a fit.
        in_memory = seconds(lambda c=call: c(hk.Sequences(table, by="id", **roles) if roles else whole), 1, warm=False)
        work, read = sorted(from_shards(call) for _ in range(3))[1]
        yield [f"{len(whole):,}", name, in_memory, work, read, in_memory / work]


def rate():
    rows = []
    for length in (10 * FILE_ROWS, 700_000, 300):
        with tempfile.TemporaryDirectory() as folder:
            for number in range(10):
                ids = (number * FILE_ROWS + np.arange(FILE_ROWS)) // length
                simulated(number).with_columns(id=ids).write_parquet(Path(folder, f"part-{number}.parquet"))
            rows += _rates(Path(folder))
    print_table(RATES, rows)


def panel(n_months="480"):
    n_ids, n_days = 1000, 21 * int(n_months)
    x = TRUTH.simulate(n_ids * n_days, rng=0)[1].reshape(n_ids, n_days).T
    days, ids = np.busday_offset("1980-01-01", np.arange(n_days)), pl.Series([f"T{n}" for n in range(n_ids)])
    table = pl.DataFrame({"day": days.repeat(n_ids), "id": ids[np.tile(np.arange(n_ids), n_days)], "x": x.ravel()})
    with tempfile.TemporaryDirectory() as folder:
        for number, month in enumerate(table.iter_slices(21 * n_ids)):
            month.write_parquet(Path(folder, f"month-{number:04}.parquet"))
        print_table(RATES, _rates(Path(folder), time="day"))


def _partition(number, n_rows):
    return simulated(number, n_rows).to_pandas()


def _bytes_on_loopback():
    return int(Path("/sys/class/net/lo/statistics/tx_bytes").read_text())


def cluster():
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    rows, partitions = [], 4
    for workers, sizes in ((1, [12_000_000]), (2, [12_000_000, 1_200_000, 12_000])):
        options = {"n_workers": workers, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(**options) as local, Client(local) as client:
            for size in sizes:
                frame = dd.from_map(_partition, range(partitions), n_rows=size, meta=_partition(0, 2)[:0])
                prepared = MODEL.prepare(hk.Sequences(frame, by="id"))
                update = seconds(lambda prepared=prepared: prepared.expect(MODEL), 2)
                before = _bytes_on_loopback()
                for _ in range(3):
                    loglik = prepared.expect(MODEL)[0]
                traffic = (_bytes_on_loopback() - before) / 3e3
                rows.append([len(client.nthreads()), f"{partitions * size:,}", update * 1e3, traffic, f"{loglik:.4f}"])
    print_table(["Workers", "Rows", "E-step, ms", "Traffic, kB", "Log-likelihood"], rows)
    print(f"Two workers over one: {rows[0][2] / rows[1][2]:.2f}x")


if __name__ == "__main__":
    {"files": files, "rate": rate, "panel": panel, "cluster": cluster}[sys.argv[1]](*sys.argv[2:])
