"""`watch`, and what happens to a real process when its pipes or its disk fail."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import hmmkit as hk

MODEL = hk.HMM(hk.Markov([[0.9, 0.1], [0.2, 0.8]], states=["calm", "busy"]), hk.Poisson([3, 15]), columns="count")
COMMAND = [sys.executable, "-m", "hmmkit"]


@pytest.fixture(autouse=True)
def saved_model(hmmkit):
    hk.save(MODEL, "model.json")


@pytest.mark.parametrize("length", [1, 5, 300])
def test_every_kind_of_feed_equals_the_filter(hmmkit, length):
    x = [None if t % 7 == 3 else int(n) for t, n in enumerate(MODEL.simulate(length, rng=0).observations["count"])]
    expected = np.column_stack([MODEL.filter(x), -MODEL.loglik(x, per="step")])
    cells = ["" if n is None else str(n) for n in x]
    for feed in ("\n".join(cells), "note,Count\r\n" + "".join(f'"a, b",{cell or "NA"}\r\n' for cell in cells)):
        np.testing.assert_allclose(hmmkit("watch model.json", feed).table[:, -3:].to_numpy(), expected, atol=1e-12)
    lines = hmmkit("watch model.json", "".join(json.dumps({"count": n, "k": [1]}) + "\n" for n in x)).out.splitlines()
    rows = [json.loads(line) for line in lines]
    assert list(rows[0]) == ["count", "k", "state", "p(calm)", "p(busy)", "surprise"]
    np.testing.assert_allclose([list(row.values())[-3:] for row in rows], expected, atol=1e-12)


def test_a_bad_line_is_named_after_those_before_it_are_answered(hmmkit):
    feed = "day,count\n1,2\n2,4\n3,lots\n4,1,9\n5,7\n"
    stopped = hmmkit("watch model.json", feed, status=2)
    assert len(stopped.table) == 2 and "line 4: column 'count': 'lots' is not a number" in stopped.err
    skipped = hmmkit("watch model.json --skip-bad", feed)
    assert skipped.table["day"].to_list() == [1, 2, 5] and "line 5: it has 3 cells" in skipped.err


def test_ids_holes_lag_and_a_checkpoint(hmmkit):
    first, second = "id,t,count\na,1,2\nb,1,20\n", "id,t,count\na,3,14\nb,2,3\n"
    line = "watch model.json --by id --time t --step 1 --lag 1 --checkpoint state.json"
    hmmkit(line, first)
    table = hmmkit(line, second).table
    smoothed = [MODEL.smooth([2, None, 14]), MODEL.smooth([20, 3])]
    np.testing.assert_allclose(table["p(calm)"], [laws[-1, 0] for laws in smoothed])
    np.testing.assert_allclose(table["p(calm) lag 1"], [laws[-2, 0] for laws in smoothed])


def test_each_line_is_answered_before_the_next_and_ctrl_c_saves_the_checkpoint():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "watch", "model.json", "--checkpoint", "state.json"], text=True, **pipes) as watch:
        for line, answer in (("count", "count,state"), ("2", "2,calm"), ("19", "19,busy")):
            print(line, file=watch.stdin, flush=True)
            assert watch.stdout.readline().startswith(answer)
        watch.send_signal(signal.SIGINT)
        assert "Traceback" not in watch.communicate()[1] and watch.returncode == 130
    assert MODEL.stream(resume=json.loads(Path("state.json").read_text())).n_rows == 2


def test_a_closed_pipe_ends_quietly():
    Path("long.csv").write_text("count\n" + "3\n" * 100_000)
    pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "decode", "model.json", "long.csv"], text=True, **pipes) as decode:
        decode.stdout.readline()
        decode.stdout.close()
        assert "rror" not in decode.stderr.read()


def test_a_full_disk_leaves_the_old_table(hmmkit):
    resource = pytest.importorskip("resource")
    hmmkit("decode model.json counts.csv -o out.csv")
    whole, limits = Path("out.csv").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) // 2, limits[1]))
    try:
        result = hmmkit("decode model.json counts.csv -o out.csv", status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "out.csv: File too large" in result.err
    assert Path("out.csv").read_bytes() == whole and not list(Path().glob(".*"))
