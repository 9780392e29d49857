import datetime as dt
import json
import sys
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

import hmmkit as hk
from hmmkit.core.atomic import replacing
from hmmkit.core.parameters.domains import Positive
from hmmkit.core.parameters.space import Space
from hmmkit.files import models


def rings():
    return hk.HMM(
        hk.Markov([[0.7, 0.3], [0.4, 0.6]], start=[0.6, 0.4], states=["hot", "cold"]),
        hk.Categorical([[0.1, 0.4, 0.5], [0.7, 0.2, 0.1]], symbols=["S", "M", "L"]),
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def round_trip(model, path):
    hk.save(model, path)
    return hk.load(path)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=2))
def test_every_bit_of_a_float_survives(tmp_path_factory, means):
    loaded = round_trip(hk.Normal(means, [5e-324, 1 / 3]), tmp_path_factory.getbasetemp() / "bits.json")
    assert loaded.mean.tobytes() == np.array(means).tobytes()
    assert loaded.sd.tolist() == [5e-324, 1 / 3]


def test_symbols_keep_their_types(path):
    symbols = (
        *(1, "1", 2.5, False, (1, ("a", None)), (), frozenset({1, "x"}), b"\xff", 10**30, np.inf, "é\ud800"),
        *(dt.date(2020, 1, 2), dt.datetime(2020, 1, 2, 3, tzinfo=dt.UTC), dt.time(3), dt.timedelta(1, 2, 3)),
        *(Fraction(1, 3), Decimal("0.10"), 1 + 2j),
    )
    loaded = round_trip(hk.Categorical(np.full((1, len(symbols)), 1 / len(symbols)), symbols), path)
    assert loaded.symbols == symbols
    assert list(map(type, loaded.symbols)) == list(map(type, symbols))


def test_a_fitted_zero_stays_free_and_a_structural_one_stays_held(path):
    given_zero = hk.Markov([[1, 0], [0.5, 0.5]])
    fitted_zero = hk.Markov([[0.9, 0.1], [0.5, 0.5]]).with_values(transitions=np.array([[1, 0], [0.5, 0.5]]))
    assert Space(round_trip(given_zero, path)).size == 2
    assert Space(round_trip(fitted_zero, path)).size == 3


def test_templates_and_constraints(path):
    for part in (
        hk.Normal(mean=hk.fixed([0, None, 2]), sd=hk.shared(groups=[0, 0, 1])),
        hk.Markov.left_to_right(3),
        hk.Markov(2, start="stationary"),
        hk.Markov([[0.9, 0.1], [0.3, 0.7]], start="stationary"),
    ):
        assert round_trip(part, path) == part


@dataclass(frozen=True)
class SavedRayleigh(hk.Scalar):
    scale: Positive = None


def test_a_users_own_family(path):
    assert round_trip(SavedRayleigh([1, 2]), path) == SavedRayleigh([1, 2])


def test_a_users_family_is_never_confused_with_another_of_its_name(path):
    for _ in range(2):  # as when a notebook's cell is run again

        @dataclass(frozen=True)
        class Poisson(hk.Scalar):
            rate: Positive = None

        assert type(round_trip(Poisson([1, 2]), path)) is Poisson
        assert type(round_trip(hk.Poisson([1, 2]), path)) is hk.Poisson


def test_a_function_is_refused_and_the_old_file_kept(path):
    hk.save(rings(), path)
    with pytest.raises(hk.ModelError, match=r"emission\.logpdf.*Python function"):
        hk.save(hk.HMM(rings().chain, hk.Custom(np.zeros_like)), path)
    assert hk.load(path) == rings()


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("chain", {"transitions": [[0.9, 0.3], [0.4, 0.6]]}, "model.chain: transitions row 'hot' sums to 1.2"),
        ("chain", {"start": ["0.6", "0.4"]}, "start must hold numbers"),
        ("chain", {"stationary_start": "yes"}, "stationary_start cannot be 'yes'"),
        ("chain", {"stationary_start": True}, "start does not follow"),
        ("chain", {"states": ["a", "a"]}, "twice"),
        ("chain", {"states": ["a", {"@fraction": ["1e999999999", None]}]}, "2 whole numbers"),
        ("chain", {"extra": 1}, "no field 'extra'"),
        ("chain", {"constraints": {"start": {"fixed": [True] * 3}}}, "does not match"),
        ("emission", {"@type": "this"}, "no part called 'this'"),
        (
            "emission",
            {"probs": {"@sparse": {"shape": [9, 2**24], "data": [], "indices": [], "indptr": [0] * 10}}},
            "imply",
        ),
        (
            "emission",
            {"symbols": {"@array": {"dtype": "str", "shape": [9001], "data": ["a" * 9000] + [""] * 9000}}},
            "imply",
        ),
        ("emission", {"probs": None}, "needs values for probs"),
        ("emission", {"probs": {"@array": {"dtype": "float64", "shape": [10**6] * 2, "data": []}}}, "0 entries"),
    ],
)
def test_damage_is_named(path, part, change, message):
    hk.save(rings(), path)
    document = json.loads(path.read_text())
    document["model"][part] |= change
    path.write_text(json.dumps(document))
    with pytest.raises(hk.ModelError, match=message):
        hk.load(path)
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "damaged"),
        ("[1]", "not an hmmkit model"),
        ('{"format": "hmmkit", "version": 2}', "version 2"),
        ("[" * 10**5, "nested more than 64"),
        ('{"format": "hmmkit", "version": 1, "model": ' + "[" * 100 + "]" * 100 + "}", "nested more than 64"),
        ("[" + "[]," * 2_000_001 + "0]", "lists and objects"),
    ],
    ids=range(6),
)
def test_other_files_are_refused(path, text, message):
    path.write_text(text)
    with pytest.raises(hk.ModelError, match=message):
        hk.load(path)


def test_a_large_sparse_chain_stays_sparse(path):
    ring = hk.Markov(csr_array((np.ones(20_000), np.roll(np.arange(20_000), -1), np.arange(20_001))))
    assert round_trip(ring, path) == ring


def test_the_size_limit_binds_both_ways(path, monkeypatch):
    hk.save(rings(), path)
    monkeypatch.setattr(models, "MAX_BYTES", 100)
    for call in (lambda: hk.load(path), lambda: hk.save(rings(), path)):
        with pytest.raises(hk.ModelError, match="larger than"):
            call()


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_write_leaves_the_old_file_and_no_draft(path, failure):
    path.write_text("old")
    with pytest.raises(type(failure)), replacing(path) as file:
        file.write(b"half")
        raise failure
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


def test_replacing_keeps_links_and_permissions(path):
    path.write_text("old")
    path.chmod(0o600)
    link = path.with_name("link.json")
    link.symlink_to(path)
    hk.save(rings(), link)
    assert link.is_symlink()
    assert hk.load(path) == rings()
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("tag", [None, "@frozenset", "@dict"])
def test_many_values_with_one_hash_are_refused(tag, tmp_path):
    alike = [n * (2**61 - 1) for n in range(102)]
    symbols = alike if tag is None else [{tag: [[n, 0] for n in alike]}]
    model = {"@type": "Categorical", "symbols": symbols}
    (tmp_path / "m.json").write_text(json.dumps({"format": "hmmkit", "version": 1, "model": model}))
    with pytest.raises(hk.ModelError, match="the same hash"):
        hk.load(tmp_path / "m.json")
