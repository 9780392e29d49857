import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import hmmkit as hk

CHAIN = hk.Markov([[0.9, 0.1], [0.2, 0.8]])
COUNTS = hk.HMM(CHAIN, hk.Poisson([3, 15]), columns="count")


def laws(table):
    return table.select(pl.col(r"^p\(\d\)$")).to_numpy()


def test_earthquakes_from_file_to_labels(hmmkit, shared_data):
    quakes = shared_data / "earthquakes.csv"
    assert "-328.5275" in hmmkit(f"fit {quakes} --columns count --family poisson --states 3 -o quakes.json").out
    np.testing.assert_allclose(hk.load("quakes.json").emission.rate, [13.13, 19.71, 29.71], atol=0.005)
    assert hmmkit(f"decode quakes.json {quakes}").table.columns == ["year", "count", "state", "p(0)", "p(1)", "p(2)"]
    chosen = json.loads(hmmkit(f"fit {quakes} --states 1-4 --stationary --family poisson --json").out)
    assert (chosen["n_states"], chosen["columns"], chosen["n_params"]) == (3, ["count"], 9)


def test_prices_are_modelled_as_returns_and_the_table_comes_back_whole(hmmkit):
    result = hmmkit("fit prices.csv --by ticker --time date --states 1-3 --json -o model.json")
    fit, table = json.loads(result.out), pl.read_csv("prices.csv", try_parse_dates=True)
    assert (fit["n_states"], fit["columns"], fit["converged"]) == (2, ["log_return(close)"], True)
    by_hand = []
    for _, rows in table.group_by("ticker"):
        day = np.busday_count(rows["date"][0], rows["date"].to_numpy())
        levels = np.full(day[-1] + 1, np.nan)
        levels[day] = rows["close"].to_numpy()
        by_hand.append(np.diff(np.log(levels), prepend=np.nan))
    assert hk.load("model.json").loglik(by_hand) == pytest.approx(fit["loglik"], rel=1e-12)
    assert float(hmmkit("score model.json prices.csv").out) == pytest.approx(fit["loglik"], rel=1e-12)
    lines = hmmkit("decode model.json prices.csv").out.splitlines()
    assert [line.rsplit(",", 3)[0] for line in lines] == Path("prices.csv").read_text().splitlines()
    ahead = hmmkit("forecast model.json prices.csv --steps 2").table
    assert ahead["time"].to_list() == ["2024-07-15", "2024-07-16"] * 3  # the file ends on a Friday


def test_decode_says_whether_it_looks_ahead(hmmkit):
    hk.save(COUNTS, "model.json")
    x = pl.read_csv("counts.csv")["count"].to_numpy()
    for option, said, states, expected in (
        ("", "look ahead", COUNTS.viterbi(x), COUNTS.smooth(x)),
        ("--pointwise", "look ahead", COUNTS.smooth(x).argmax(1), COUNTS.smooth(x)),
        ("--causal", "are causal", COUNTS.filter(x).argmax(1), COUNTS.filter(x)),
    ):
        result = hmmkit(f"decode model.json counts.csv {option}")
        assert said in result.err
        assert result.table["state"].to_list() == states.tolist()
        np.testing.assert_array_equal(laws(result.table), expected)
    runs = hmmkit("decode model.json counts.csv --segments").table
    assert np.repeat(runs["state"], runs["rows"]).tolist() == COUNTS.viterbi(x).tolist()
    assert hmmkit("score model.json counts.csv --per row").table["loglik"].sum() == pytest.approx(COUNTS.loglik(x))


@pytest.fixture
def rich_table(hmmkit):
    rng = np.random.default_rng(0)
    states, y = hk.HMM(CHAIN, hk.Normal([0, 4], [1, 1])).simulate(240, rng=rng)
    columns = {"id": np.repeat(["a", "b"], 120), "t": np.tile(np.arange(120), 2), "y": y, "z": rng.normal(size=240)}
    columns |= {"act": rng.choice(["go", "wait"], 240), "tag": np.array(["calm", "wild"])[states]}
    pl.DataFrame(columns).write_csv("rich.csv")


@pytest.mark.parametrize(
    ("options", "chain", "emission"),
    [
        ("--order 2", "HigherOrder", "Normal"),
        ("--stay poisson", "SemiMarkov", "Normal"),
        ("--transitions z", "InputDriven", "Normal"),
        ("--actions act", "Controlled", "Normal"),
        ("--continuous", "ContinuousTime", "Normal"),
        ("--left-to-right --family studentt", "Markov", "StudentT"),
        ("--regress 'mean ~ lag(y) + z' --shared sd", "Markov", "Regression"),
        ("--ar 1 --stationary", "Markov", "Autoregression"),
        ("--components 2 --reversible", "Markov", "Mixture"),
        ("--labels tag", "Markov", "Normal"),
        ("--columns y,z --covariance diagonal --names low,high", "Markov", "MultiNormal"),
        ("--columns y,act --family y=normal", "Markov", "ByColumn"),
    ],
)
def test_every_kind_of_model_goes_through_every_command(hmmkit, rich_table, options, chain, emission):
    search = "--states 2 --restarts 1 --max-iter 3"
    fit = json.loads(hmmkit(f"fit rich.csv --by id --time t --columns y {options} {search} -o m.json --json").out)
    model = hk.load("m.json")
    assert (type(model.chain).__name__, type(model.emission).__name__) == (chain, emission)
    labels = "--labels tag" * ("labels" in options)
    assert float(hmmkit(f"score m.json rich.csv {labels}").out) == pytest.approx(fit["loglik"])
    batch = hmmkit("decode m.json rich.csv --causal").table
    live = hmmkit("watch m.json", Path("rich.csv").read_text()).table
    np.testing.assert_allclose(live[:, -3:-1].to_numpy(), batch[:, -2:].to_numpy(), atol=1e-12)
    pl.read_csv("rich.csv").filter(pl.col("t") < 2).with_columns(pl.col("t") + 120).drop("y").write_csv("next.csv")
    assert hmmkit("forecast m.json rich.csv --future next.csv").table["time"].to_list() == [120, 121] * 2
    assert len(hmmkit("simulate m.json --along rich.csv --seed 0").table) == 240


def test_starting_from_a_saved_model(hmmkit):
    hk.save(COUNTS, "start.json")
    found = json.loads(hmmkit("fit counts.csv --from start.json --method em --max-iter 2 --tol 0 --json").out)
    expected = hk.fit(pl.read_csv("counts.csv"), COUNTS, method="em", max_iter=2, tol=0)
    assert found["loglik"] == pytest.approx(expected.loglik, rel=1e-13)


def test_scores_for_each_sequence_add_up_at_a_lag(hmmkit):
    model = hk.HMM(hk.Markov(CHAIN.transitions, lag=2), COUNTS.emission, columns="count")
    hk.save(model, "model.json")
    Path("two.csv").write_text("id,count\na,1\nb,9\na,20\na,4\n")
    table = hmmkit("score model.json two.csv --by id --per sequence").table
    np.testing.assert_allclose(table["loglik"], [COUNTS.loglik([1, 4]) + COUNTS.loglik([20]), COUNTS.loglik([9])])


def test_simulation_is_seeded_and_can_be_decoded(hmmkit):
    hk.save(COUNTS, "model.json")
    line = "simulate model.json --length 500 --sequences 2 --seed 3"
    assert hmmkit(line).out == hmmkit(line).out
    hmmkit(f"{line} -o drawn.parquet")
    table = hmmkit("decode model.json drawn.parquet --by sequence").table
    assert (table["state"] == table["hmm_state"]).mean() > 0.95


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv --states 2", "absent.csv: No such file"),
        ("fit counts.csv --states 0", "--states takes"),
        ("fit counts.csv --states 2 --columns cuont", "no column 'cuont'"),
        ("fit counts.csv --states 2 --family posion", "no family 'posion'"),
        ("fit counts.csv --states 2 --order 2 --continuous", "cannot be combined"),
        ("fit counts.csv --states 2 --transitions '~ rain'", "no column 'rain'"),
        ("fit counts.csv --states 2 --report nowhere/report.html", "cannot write"),
        ("fit counts.csv --states 2 --report counts.csv", "already read"),
        ("fit prices.csv --states 2", "--by ticker"),
        ("fit bad.csv --states 2 --columns count --family poisson", "line 4 of bad.csv, column 'count': -3"),
        ("fit bad.csv --states 2", "line 3 of bad.csv, column 'size': 'big' is not a number"),
        ("decode counts.csv model.json", "cannot load counts.csv"),
        ("decode model.json prices.csv --by ticker", "no column 'count'"),
        ("forecast model.json counts.csv --quantiles 5,95", "between 0 and 1"),
    ],
)
def test_a_mistake_is_one_message_and_leaves_the_output_whole(hmmkit, line, message):
    hk.save(COUNTS, "model.json")
    Path("bad.csv").write_text("count,size\n1,2\n2,big\n-3,4\n")
    Path("kept.json").write_text("old")
    result = hmmkit(f"{line} -o kept.json", status=2)
    assert message in result.err.splitlines()[-1] and result.err.count("error") == 1
    assert not result.out and Path("kept.json").read_text() == "old"


def test_names_stay_text(hmmkit, monkeypatch):
    Path("odd.csv").write_text("=cmd(),[bold]$x_1,<script>\n" + "@SUM(1),-1.5,\x1b[2J\n{=1+1},9,-2+3\n" * 10)
    shown = hmmkit("fit odd.csv --columns '[bold]$x_1,<script>' --states 2 --names '=1+1,[red]' -o m.json")
    assert all(name in shown.out for name in ("[bold]$x_1", "<script>", "=1+1", "[red]"))
    assert "\x1b" not in shown.out + shown.err
    for result in (hmmkit("decode m.json odd.csv"), hmmkit("watch m.json", Path("odd.csv").read_text())):
        cells = set(re.split("[,\n]", result.out))
        assert {"'=cmd()", "'@SUM(1)", "'-2+3", "'=1+1", "-1.5"} <= cells
    hmmkit("decode m.json odd.csv -o out.xlsx")
    assert b"<f" not in zipfile.ZipFile("out.xlsx").read("xl/worksheets/sheet1.xml")
    hmmkit("decode m.json odd.csv -o out.csv")
    for name in ("out.csv", "out.xlsx"):
        assert hk.read(name).table[:2, "=cmd()"].to_list() == ["@SUM(1)", "{=1+1}"]
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    assert "\x1b" not in hmmkit("decode m.json odd.csv").out


def test_codes_keep_their_zeros(hmmkit):
    hk.save(COUNTS, "model.json")
    Path("zip.csv").write_text("zip,count\n00501,1\n02134,20\n")
    hmmkit("decode model.json zip.csv -o out.parquet")
    assert pl.read_parquet("out.parquet")[:, :2].rows() == [("00501", 1), ("02134", 20)]


def test_the_manuals_commands_run(hmmkit):
    root = Path(__file__).resolve().parents[2]
    shutil.copytree(root / "examples", "examples")
    page = (root / "docs" / "command-line.md").read_text().replace("\\\n", "")
    lines = [line for block in re.findall(r"```sh\n(.*?)```", page, re.DOTALL) for line in block.splitlines()]
    assert len(lines) > 10
    for line in lines:
        command, _, source = line.removeprefix("hmmkit ").partition(" < ")
        result = hmmkit(command, Path(source).read_text() if source else "")
        assert result.out or "wrote" in result.err
