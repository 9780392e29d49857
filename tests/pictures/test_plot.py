import io

import matplotlib
import numpy as np
import pytest
from live_cases import CASES, P2, case, whole
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch
from scipy import stats

import hmmkit as hk
from hmmkit import plot
from hmmkit.plot.misfit import autocorrelations

NAMES = ["$x_1$", "_<script>", r"$\frac$"]


def new_axes():
    return Figure().add_subplot()


def colour_at(ax, x, y):
    """Of the band that covers a point."""
    (band,) = [c for c in ax.collections if any(path.contains_point((x, y)) for path in c.get_paths())]
    return to_hex(band.get_facecolor()[0])


def test_shading_follows_the_path_and_the_line_is_the_data():
    model, rows, _ = case("normal")
    ax = plot.shaded(model, rows, ax=(given := new_axes()))
    assert ax is given
    colours = dict(zip(model.states, plot.palette(3), strict=True))
    assert [colour_at(ax, t, 0.5) for t in range(len(rows))] == [colours[state] for state in model.viterbi(rows)]
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), rows)
    assert [text.get_text() for text in ax.get_legend().texts] == list(model.states)


def test_a_zoom_is_decoded_with_all_rows():
    model, rows, _ = case("normal")
    ax, laws = plot.probabilities(model, rows, rows=slice(20, 30), ax=new_axes()), model.smooth(rows)
    assert ax.get_xlim() == (19.5, 29.5)
    for t in range(20, 30):
        assert colour_at(ax, t, laws[t, 0] * 0.99) == plot.palette(3)[0]
        assert colour_at(ax, t, laws[t, 0] + 0.01 * laws[t, 1]) == plot.palette(3)[1]


def test_decoders_mark_the_filters_forbidden_move():
    model = hk.HMM(hk.Markov([[0.9, 0, 0.1], [0, 0.9, 0.1], [0.3, 0.3, 0.4]]), hk.Normal([0, 10, 5], 1))
    ax = plot.decoders(model, [0.0, 0, 10, 10], truth=[0, 0, 2, 1], ax=new_axes())
    assert model.filter([0.0, 0, 10, 10]).argmax(1).tolist() == [0, 0, 2, 1]
    assert not ax.lines
    ax = plot.decoders(model, [0.0, 2, 10, 10], ax=new_axes())
    assert [line.get_xdata().tolist() for line in ax.lines] == [[2]]


def test_diagram_trellis_and_heat_maps_hold_the_models_numbers():
    model, rows, _ = case("left to right")
    ax = plot.diagram(model, ax=new_axes())
    assert sum(isinstance(patch, FancyArrowPatch) for patch in ax.patches) == 5
    assert sorted(text.get_text() for text in ax.texts) == ["0", "0.1", "0.1", "0.9", "0.9", "1", "1", "2"]
    np.testing.assert_array_equal(plot.transitions(model, ax=new_axes()).images[0].get_array(), model.chain.transitions)
    np.testing.assert_array_equal(
        plot.trellis(model, rows, ax=new_axes()).lines[0].get_ydata(), model.viterbi(rows)[:20]
    )
    model = case("symbols")[0]
    np.testing.assert_array_equal(plot.emissions(model, ax=new_axes()).images[0].get_array(), model.emission.probs)


def test_densities_are_the_states_laws_weighed_by_their_shares():
    model, rows, _ = case("correlated")
    ax = plot.densities(model, rows, column=1, ax=new_axes())
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(y, model.smooth(rows)[:, 0].mean() * stats.norm.pdf(x, 1, 2**0.5))


def test_the_fan_follows_the_data():
    model, rows, _ = case("normal")
    ahead = model.forecast(rows, 5)
    ax = plot.forecast(ahead, rows, levels=[0.9], ax=new_axes())
    np.testing.assert_allclose(ax.lines[1].get_xydata(), np.column_stack([60 + np.arange(5), ahead.mean]))
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(ahead.quantile(0.95).max())


def test_autocorrelations_stay_within_sequences():
    found, pairs = autocorrelations(np.array([1.0, 1, np.nan, 1, -1, -1, -1]), np.array([0, 4, 7]), 4)
    assert found.tolist() == [1, 1, 1, 0]
    assert pairs.tolist() == [3, 2, 1, 0]


def test_pictures_of_fits():
    rows = case("counts")[1]
    chosen = hk.select(rows, [1, 2], emission=hk.Poisson())
    assert plot.selection(chosen, ax=new_axes()).lines[2].get_xydata().tolist() == [[2, chosen.best.bic]]
    assert plot.convergence(chosen.best, ax=new_axes()).lines[0].get_ydata()[-1] == 0
    rate = chosen.best.stat(lambda model: model.emission.rate)
    for arguments in ((chosen.best, "rate"), (rate,)):
        bars = np.array(plot.intervals(*arguments, ax=new_axes()).collections[0].get_segments())
        np.testing.assert_allclose(bars[:, :, 0].T, [rate.low, rate.high], rtol=1e-6)
    points = plot.residuals(chosen.best, ax=new_axes()).lines[1].get_ydata()
    np.testing.assert_allclose(points, np.sort(chosen.best.model.residuals(rows)))


def test_pictures_of_kinetics():
    path = hk.Markov(P2).simulate(2000, rng=0)
    implied = hk.implied_timescales(path, [1, 2, 3])
    np.testing.assert_array_equal(
        plot.timescales(implied, ax=new_axes()).lines[0].get_ydata(), implied.timescales[:, 0]
    )
    test = hk.chapman_kolmogorov(path, hk.fit_chain(path).model, 2)
    drawn = plot.chapman_kolmogorov(test, ax=new_axes()).lines
    np.testing.assert_array_equal(drawn[2].get_ydata(), test.predicted[:, 1, 1])
    np.testing.assert_array_equal(drawn[3].get_ydata(), test.estimated[:, 1, 1])


def test_names_stay_text():
    model = hk.HMM(hk.Markov(np.full((3, 3), 1 / 3), states=NAMES), hk.Categorical(np.eye(3), symbols=NAMES))
    for draw in (plot.shaded, plot.diagram, plot.transitions, plot.trellis, plot.densities, plot.decoders):
        ax, image = draw(model, NAMES, ax=new_axes()), io.StringIO()
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            ax.figure.savefig(image, format="svg")
        assert all(f"{name}</text>" in image.getvalue() for name in ("$x_1$", "_&lt;script&gt;", r"$\frac$"))


def test_what_is_drawn_does_not_grow_with_the_rows():
    model = hk.HMM(hk.Markov(0.99 * np.eye(30) + 0.01 / 30), hk.Normal(np.arange(30.0), 1))
    rows = model.simulate(100_000, rng=0).observations
    for draw in (plot.shaded, plot.probabilities, plot.decoders, plot.densities):
        ax = draw(model, rows, ax=new_axes())
        assert all(len(line.get_xdata()) < 3000 for line in ax.lines)
        assert all(c.get_rasterized() for c in ax.collections)
    assert len(set(plot.palette(30))) == 30


@pytest.mark.parametrize("name", CASES)
def test_every_model_can_be_pictured(name):
    model, rows, time = case(name)
    figure = Figure()
    for draw in (plot.shaded, plot.decoders, plot.densities, plot.trellis, plot.residuals, plot.transitions):
        assert draw(model, whole(rows, time), ax=figure.add_subplot()).has_data()


def test_bad_requests():
    model, rows, _ = case("mixed")
    for options in ({"column": "absent"}, {"sequence": 3}, {"rows": slice(5, 5)}):
        with pytest.raises(hk.DataError, match=next(iter(options))):
            plot.shaded(model, rows, **options, ax=new_axes())
    with pytest.raises(hk.DataError, match="needs data"):
        plot.shaded(model, ax=new_axes())


def test_models_and_forecasts_show_as_escaped_tables():
    model = hk.HMM(hk.Markov(P2, states=["<script>", "b"]), hk.Poisson([1.5, 7]))
    for page in (model._repr_html_(), model.forecast([1], 2)._repr_html_()):
        assert "<table>" in page
        assert "&lt;script&gt;" in page
        assert "<script>" not in page
    assert "<td>1.5</td>" in model._repr_html_()


def test_a_posterior_and_a_selection_stand_for_a_fit():
    chosen = hk.select({"count": case("counts")[1]}, [2])
    assert plot.shaded(chosen, ax=new_axes()).get_ylabel() == "count"
    posterior = hk.sample_posterior(chosen.best.data, chosen.best, draws=100, chains=1)
    rate = posterior.stat(lambda model: model.emission["count"].rate, level=0.8)
    bars = np.array(plot.intervals(posterior, "rate", level=0.8, ax=new_axes()).collections[0].get_segments())
    np.testing.assert_allclose(bars[:, :, 0].T, [rate.low, rate.high])


@pytest.mark.parametrize("name", sorted(set(plot.__all__) - {"palette"}))
def test_a_picture_of_the_wrong_thing_is_refused(name):
    with pytest.raises((hk.ModelError, hk.DataError), match="this picture needs"):
        getattr(plot, name)(hk.Normal([0, 1], 1), ax=new_axes())


def test_bad_options():
    model, rows, _ = case("normal")
    with pytest.raises(hk.ModelError, match="truth has 4 values, but there are 3"):
        plot.intervals(hk.Estimate(*np.ones((4, 3))), truth=[1, 2, 3, 4], ax=new_axes())
    with pytest.raises(hk.ModelError, match="levels must"):
        plot.forecast(model.forecast(rows, 2), levels=[50, 95], ax=new_axes())
    with pytest.raises(hk.DataError, match="no column 'absent'"):
        plot.forecast(model.forecast(rows, 2), column="absent", ax=new_axes())
