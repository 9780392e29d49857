import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from regression.checks import assert_matches_paths

import hmmkit as hk
from hmmkit.emissions.words.lexicon import Lexicon

STEMS = ["walk", "talk", "jump", "play", "look", "work", "call", "help", "turn", "lift", "pull", "push"]
TAGGED = {
    "name": [stem.title() + "er" for stem in STEMS],
    "verb": [stem + "ed" for stem in STEMS] + ["ran"],
    "adverb": [stem + "ly" for stem in STEMS],
    "number": [str(7 * i) for i in range(12)],
}
ROWS = pl.DataFrame([(word, tag) for tag, words in TAGGED.items() for word in words], ["word", "tag"], orient="row")


@pytest.fixture(scope="module")
def tagger():
    """The states are independent, so only the spelling can tell them."""
    chain = hk.Markov(hk.fixed(np.full((4, 4), 0.25)), hk.fixed([0.25] * 4), states=list(TAGGED))
    return hk.fit(hk.Sequences(ROWS, labels="tag"), chain, emission=hk.Words()).model


def test_unseen_words_go_by_ending_shape_and_other_case(tagger):
    words = ["Zanzibar", "blorped", "glumly", "1984", "RAN", "ran"]
    assert tagger.viterbi(words).tolist() == ["name", "verb", "adverb", "number", "verb", "verb"]


def test_every_word_is_possible_in_every_state(tagger):
    np.testing.assert_allclose(tagger.emission.probs.sum(1), 1)
    assert tagger.emission.probs.min() > 0
    assert np.isfinite(tagger.loglik(["", "ß", "日本", None]))


def test_known_words_and_the_unseen_symbol_match_enumeration():
    probs = np.array([[0.5, 0.3, 0.2], [0.1, 0.4, 0.5]])
    model = hk.HMM(hk.Markov([[0.7, 0.3], [0.4, 0.6]]), hk.Words(probs, ["a", "b"]))
    assert_matches_paths(model, ["b", "new", None, "a"], lambda path: np.log(probs[path[[0, 1, 3]], [1, 2, 0]]).sum())


def test_next_word(tagger):
    ahead = tagger.forecast(["Walker", "blorped"], 1)
    assert ahead.symbols[-1] == "<unseen>"
    known = np.exp(tagger.loglik(["Walker", "blorped", "ran"]) - tagger.loglik(["Walker", "blorped"]))
    assert ahead.probabilities[0, list(ahead.symbols).index("ran")] == pytest.approx(known)


def test_saving_and_renumbering_keep_the_spelling_model(tagger, tmp_path):
    hk.save(tagger, tmp_path / "tagger.json")
    for copy in (hk.load(tmp_path / "tagger.json"), tagger.permuted(np.array([2, 0, 3, 1]))):
        assert copy.path_logprob(["verb"], ["blorped"]) == pytest.approx(tagger.path_logprob(["verb"], ["blorped"]))


def test_states_are_found_without_labels():
    rng = np.random.default_rng(0)
    text = [rng.choice(TAGGED["verb" if t % 2 else "name"]).item() for t in range(400)]
    path = hk.fit(text, 2, emission=hk.Words()).model.viterbi(text)
    assert (path[1:] != path[:-1]).all()


def test_bad_input(tagger):
    with pytest.raises(hk.DataError, match=r"row 1.*3 is not text"):
        tagger.loglik(["a", 3])
    with pytest.raises(hk.ModelError, match="one for unseen words"):
        hk.Words([[0.5, 0.5]], ["a", "b"])


# Words of up to 8 ASCII letters are their own keys, so these straddle that length.
WORD = st.builds(str.__add__, st.sampled_from(["", "a" * 7, "\0" * 7]), st.text("ab\0é𝄞", max_size=4))


@given(st.lists(WORD, unique=True), st.lists(WORD))
def test_lexicon_agrees_with_a_dict(known, asked):
    lexicon, position = Lexicon(known), {word: i for i, word in enumerate(known)}
    assert lexicon.find(asked).tolist() == [position.get(word, -1) for word in asked]
    beginnings = [[word[:end] for end in range(len(word) + 1) if word[:end] in position] for word in asked]
    assert lexicon.find(asked, shorten=True).tolist() == [position[own[-1]] if own else -1 for own in beginnings]
