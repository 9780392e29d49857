"""The files in saved/ must load for ever, and no damage to them may get past the loader as anything but ModelError."""

import json
import random
import re
from dataclasses import is_dataclass
from pathlib import Path

import pytest

import hmmkit as hk
from hmmkit.core.parameters.parts import Part

SAVED = Path(__file__).with_name("saved")
LOGLIKS = {name: float(value) for name, value in map(str.split, (SAVED / "logliks.tsv").read_text().splitlines())}
# Parts that hold functions.
UNSAVED = {"Custom", "ParticleModel"}
ODD_VALUES = [
    *(
        None,
        True,
        -1,
        0,
        2,
        0.5,
        10**9,
        10**30,
        -1e308,
        "",
        "x",
        "~ 1",
        "__import__('os')",
        [],
        [[]],
        [0],
        [1, [2]],
        {},
    ),
    *([0.5, 0.5], [[0.5, 0.5]], ["a", "b"], {"@float": "nan"}, {"@float": "inf"}, {"@list": []}, {"@type": "Poisson"}),
    {"@array": {"dtype": "bool", "shape": [3], "data": [True] * 3}},
    {"@sparse": {"shape": [2, 2], "data": [1.0, 1.0], "indices": [0, 1], "indptr": [0, 1, 2]}},
    {"@sparse": {"shape": [2, 10**9], "data": [1.0, 1.0], "indices": [0, 1], "indptr": [0, 1, 2]}},
]


@pytest.fixture(scope="module")
def data():
    return hk.read(SAVED / "simulated.csv", time="t")


@pytest.mark.parametrize("name", LOGLIKS)
def test_a_saved_model_still_gives_its_likelihood(name, data, tmp_path):
    model = hk.load(SAVED / f"{name}.json")
    assert model.loglik(data) == pytest.approx(LOGLIKS[name], rel=1e-10)
    hk.save(model, tmp_path / "again.json")
    assert hk.load(tmp_path / "again.json") == model


def test_every_public_part_has_a_saved_file():
    """`python tests/files/add_saved_models.py` adds one, once it is listed there."""
    kept = {name for file in SAVED.glob("*.json") for name in re.findall(r'"@type": "(\w+)"', file.read_text())}
    classes = (getattr(hk, name) for name in hk.__all__ if name[0].isupper() and "Classifier" not in name)
    public = {cls.__name__ for cls in classes if isinstance(cls, type) and issubclass(cls, Part) and is_dataclass(cls)}
    assert public - UNSAVED <= kept


def places(value):
    keys = value if isinstance(value, dict) else range(min(len(value), 2)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def damaged(text, rng):
    document = json.loads(text)
    holder, key = rng.choice(list(places(document["model"])))
    if rng.random() < 0.15:
        del holder[key]
    elif rng.random() < 0.2:
        other, other_key = rng.choice(list(places(json.loads(text)["model"])))
        holder[key] = other[other_key]
    else:
        holder[key] = rng.choice(ODD_VALUES)
    return json.dumps(document)


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "error::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("name", LOGLIKS)
def test_a_damaged_file_is_refused_or_is_a_working_model(name, data, tmp_path):
    text, rng, path = (SAVED / f"{name}.json").read_text(), random.Random(name), tmp_path / "damaged.json"
    refused = 0
    for _ in range(40):
        path.write_text(damaged(text, rng))
        try:
            loglik = hk.load(path).loglik(data)
        except (hk.ModelError, hk.DataError):
            refused += 1
        else:
            assert loglik < float("inf")
    assert refused > 10
