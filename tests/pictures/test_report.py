import re
import shutil

import numpy as np
import polars as pl
import pytest
from live_cases import P2, P3, case, normal, whole
from scipy import stats

import hmmkit as hk
from hmmkit.reports import assembly
from hmmkit.reports.checks import residual_findings

NAMES = ["<script>alert(1)</script>", "$x_1", "=1+1"]
COLUMN = '"><img src=x onerror=alert(2)>'
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


@pytest.fixture
def undrawn(monkeypatch):
    """Pictures are built but not rendered, which is most of the time that a report takes."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *arguments, **options: None)


def words_of(tmp_path, *arguments, **options):
    hk.report(*arguments, tmp_path / "report.html", **options)
    return re.sub(r"<[^>]*>", " ", (tmp_path / "report.html").read_text("utf-8"))


def test_a_browser_shows_it_without_errors_or_requests(tmp_path):
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    playwright = pytest.importorskip("playwright.sync_api")
    model = hk.HMM(hk.Markov(P3, states=NAMES), hk.Normal([0, 3, 6], 1))
    rows = pl.DataFrame({COLUMN: model.simulate(300, rng=0).observations})
    chosen = hk.select(rows, [1, hk.Markov(3, states=NAMES)], emission=hk.Normal())
    hk.report(chosen, path := tmp_path / "report.html", title="</title><b>収益")
    requests, complaints = [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page()
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda message: complaints.append(message))
        page.goto(path.as_uri())
        widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        shown, title, markup = page.inner_text("body"), page.title(), page.locator("script, b, [onerror]").count()
        browser.close()
    assert not complaints
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert len(widths) >= 12
    assert min(widths) > 100
    assert (title, markup) == ("</title><b>収益", 0)
    assert all(name in shown for name in (*NAMES, COLUMN, "BIC prefers 3 states"))
    assert "Not shown" not in shown


def test_it_says_what_the_states_mean_and_how_long_they_last(tmp_path, undrawn):
    model = hk.HMM(hk.Markov(P2, states=["dry", "wet"]), hk.Normal([0, 50], 1), "rain")
    rows = model.simulate(2000, rng=0)
    dated = rows.observations.with_columns(day=np.datetime64("2020-01-01") + np.arange(2000))
    words, wet = words_of(tmp_path, model, data=hk.Sequences(dated, time="day")), rows.states == "wet"
    assert f"holds {wet.mean():.1%} of the rows" in words
    assert f"rain averages {dated['rain'].to_numpy()[wet].mean():.4g} (the highest)" in words
    assert re.findall(r"A stay lasts (\S+) days", words) == ["10", "4"]
    assert "deserve a look" not in words


def test_warnings_and_failed_checks_come_first(tmp_path, undrawn):
    rows = np.random.default_rng(0).normal(size=400).cumsum()
    with pytest.warns(hk.FitWarning):
        fit = hk.fit(rows, hk.HMM(hk.Markov(P2), normal()), method="em", max_iter=2)
    opening = words_of(tmp_path, fit).partition("Made by")[0]
    assert "Warning:" in opening
    assert re.search("deserve a look: Convergence;.*Memory in value", opening)


def test_checks_tell_right_from_wrong():
    rng, offsets = np.random.default_rng(0), np.array([0, 3000])

    def verdicts(values):
        return [finding.passed for finding in residual_findings("y", values, offsets)]

    noise = rng.normal(size=3000)
    assert verdicts(noise) == [True, True, True]
    assert verdicts(rng.standard_t(3, 3000) * 0.8) == [False, True, True]
    assert verdicts((noise + 0.3 * np.roll(noise, 1)) / 1.044)[:2] == [True, False]
    assert not verdicts(noise * np.repeat(rng.choice([0.7, 1.25], 30), 100))[2]


@pytest.mark.filterwarnings("ignore::hmmkit.FitWarning")
@pytest.mark.parametrize("name", ["mixed", "sparse", "semi-Markov", "controlled", "continuous", "hamilton", "track"])
def test_fits_of_every_kind(name, tmp_path, undrawn):
    model, rows, time = case(name)
    words = words_of(tmp_path, hk.fit(whole(rows, time), model, max_iter=3))
    assert "mean stay" in words
    assert "standard error" in words


@pytest.mark.filterwarnings("ignore::hmmkit.FitWarning")
def test_fits_with_continuous_states(tmp_path, undrawn):
    level = hk.LinearGaussian(transition=1, transition_cov=1, observation=1, observation_cov=4, start_cov=10)
    rows = level.simulate(80, rng=0).observations
    assert "typical error" in words_of(tmp_path, hk.fit(rows, level))
    jumpy = hk.LinearGaussian(transition=1, transition_cov=9, observation=1, observation_cov=4, start_cov=10)
    words = words_of(tmp_path, hk.fit(rows, hk.SwitchingLinear(hk.Markov(P2), [level, jumpy]), max_iter=2))
    assert "probability of each regime" in words
    assert "Not shown" not in words


def test_an_interrupt_leaves_the_old_page(tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    (path := tmp_path / "report.html").write_text("old")
    monkeypatch.setattr(assembly, "_page", interrupt)
    model, rows, _ = case("normal")
    with pytest.raises(KeyboardInterrupt):
        hk.report(model, path, data=rows)
    with pytest.raises(hk.ModelError, match="data="):
        hk.report(model, path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("report.html", "old")]


def test_the_right_model_at_a_lag_passes_the_checks(tmp_path, undrawn):
    """Rows less than a lag apart share their surprises, which is no fault of the model."""
    moves, emission = np.array([[0.98, 0.02], [0.02, 0.98]]), hk.Normal([0, 5], 1)
    rows = hk.HMM(hk.Markov(moves), emission).simulate(10_000, rng=0).observations
    lagged = hk.HMM(hk.Markov(np.linalg.matrix_power(moves, 5), lag=5), emission)
    words = words_of(tmp_path, lagged, data=rows)
    assert "deserve a look" not in words
    # A stay lasts 50 rows. A lag hides the few excursions that return within it.
    assert all(50 < float(stay) < 53 for stay in re.findall(r"A stay lasts (\S+) rows", words) or [0])


def test_the_largest_gap_is_kolmogorovs_distance():
    values = np.random.default_rng(0).normal(0.2, 1, 25)
    gap = stats.kstest(values, "norm").statistic
    assert f"largest gap {gap:.3f}" in next(residual_findings("y", values, np.array([0, 25]))).words


def test_holes_are_not_rows_and_close_means_keep_their_digits(tmp_path, undrawn):
    model = hk.HMM(hk.Markov(P2), hk.Normal([1013.2, 1013.4], 0.01))
    rows = np.random.default_rng(0).normal(np.repeat([1013.2, 1013.4], [30, 10]), 0.01)
    words = words_of(tmp_path, model, data=hk.Sequences(rows, time=np.r_[0:20, 120:140]))
    assert "applied to 40 rows" in words
    assert re.findall(r"holds (\S+) of the rows", words) == ["75.0%", "25.0%"]
    assert "At 100% of the rows" in words
    means = [float(mean.replace(",", "")) for mean in re.findall(r"averages (\S+)", words)]
    np.testing.assert_allclose(means, [rows[:30].mean(), rows[30:].mean()], rtol=0, atol=1e-3)
