"""A real cluster of processes on loopback."""

import os
import signal

import numpy as np
import pandas as pd
import pytest

import hmmkit as hk
from hmmkit.cli import run

distributed = pytest.importorskip("distributed")
dd = pytest.importorskip("dask.dataframe")

TRUTH = hk.HMM(hk.Markov([[0.9, 0.1], [0.2, 0.8]]), hk.Normal([0, 2], [1, 1]), "x")
START = hk.HMM(hk.Markov([[0.7, 0.3], [0.3, 0.7]]), hk.Normal([-1, 1], [2, 2]), "x")
PLAIN = {"method": "em", "max_iter": 6, "tol": 0}
pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def table():
    rows = pd.DataFrame(
        {"id": np.repeat([7, 3, 5], [3000, 100, 900]), "x": TRUTH.simulate(4000, rng=0)[1]["x"].to_numpy()}
    )
    return rows.set_axis(rows.index + 10)


def assert_same_fit(found, wanted):
    np.testing.assert_allclose(found.history, wanted.history, rtol=1e-11)
    np.testing.assert_allclose(found.model.chain.transitions, wanted.model.chain.transitions, rtol=1e-9)
    np.testing.assert_allclose(found.model.emission.mean, wanted.model.emission.mean, rtol=1e-9)


def test_the_same_fit_and_labels_as_on_one_machine(client, table):
    frame = dd.from_pandas(table, npartitions=5)
    data, whole = hk.Sequences(frame, by="id"), hk.Sequences(table, by="id")
    assert_same_fit(hk.fit(data, START, **PLAIN), hk.fit(whole, START, **PLAIN))
    pd.testing.assert_frame_equal(TRUTH.viterbi(data).compute(), TRUTH.viterbi(whole))
    assert hk.fit(frame[["x"]], 2).loglik == pytest.approx(hk.fit(table[["x"]], 2).loglik, rel=1e-9)


def test_a_fit_resumes_from_a_checkpoint(client, table, tmp_path):
    data, path = hk.Sequences(dd.from_pandas(table, npartitions=3), by="id"), tmp_path / "checkpoint.json"

    def interrupt(step):
        hk.save(step.model, path)
        if step.iteration == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        hk.fit(data, START, callback=interrupt, **PLAIN)
    resumed = hk.fit(data, hk.load(path), **PLAIN | {"max_iter": 4})
    np.testing.assert_allclose(resumed.history, hk.fit(data, START, **PLAIN).history[2:], rtol=1e-12)


def test_the_command_line_takes_a_scheduler(client, table, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("hmmkit.files.shards.JOINED_ROWS", 0)
    for number, begin in enumerate((0, 2000)):
        table[begin : begin + 2000].to_parquet(tmp_path / f"{number}.parquet", index=False)
    hk.save(TRUTH, tmp_path / "model.json")
    arguments = [str(tmp_path / "model.json"), str(tmp_path / "*.parquet"), "--by", "id"]
    clients = set(client.cluster.scheduler.clients)
    with distributed.get_task_stream(client) as tasks:
        assert run(["score", *arguments, "--scheduler", client.scheduler.address]) == 0
    assert tasks.data
    assert {other.id for other in distributed.Client._instances if other.status == "running"} <= clients
    assert float(capsys.readouterr().out) == pytest.approx(TRUTH.loglik(hk.Sequences(table, by="id")), rel=1e-11)


def test_the_same_fit_when_a_worker_is_killed(client, table):
    data, before = hk.Sequences(dd.from_pandas(table, npartitions=6), by="id"), client.run(os.getpid)
    victim = before[data.store._homes[0][0]]

    def kill(step):
        if step.iteration == 2:
            os.kill(victim, signal.SIGKILL)

    assert_same_fit(hk.fit(data, START, callback=kill, **PLAIN), hk.fit(hk.Sequences(table, by="id"), START, **PLAIN))
    assert victim not in client.run(os.getpid).values()
