import runpy
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "real_data"


def run(name, folder):
    return runpy.run_path(EXAMPLES / name)["main"](folder)


def test_tagger_beats_tnt(shared_data):
    assert run("tagger.py", shared_data) >= 0.926


def test_spoken_digits(shared_data):
    assert run("spoken_digits.py", shared_data) >= 0.96


def test_a_higher_order_lowers_perplexity(shared_data):
    perplexity = run("next_word.py", shared_data)
    assert perplexity[2] < perplexity[1]
