"""Next-word prediction: a longer memory of word classes lowers the perplexity of held-out text.

    python examples/real_data/next_word.py DATA_FOLDER

The folder is the one that tagger.py reads. The hidden state is a word's part of speech, except that the commonest words
each have a state to themselves. Held-out text is scored without its tags, by summing over them. Words outside the
training vocabulary count as one symbol, in both models alike.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

import hmmkit as hk

OWN_STATES = 15


def read(folder, split):
    table = pl.read_csv(Path(folder) / f"ewt_{split}*.tsv", separator="\t", quote_char=None, infer_schema=False)
    return table.with_columns(pl.col("word").str.to_lowercase())


def main(folder):
    training, held_out = read(folder, "train"), read(folder, "test")
    common = training["word"].value_counts(sort=True)["word"][:OWN_STATES].to_list()
    training = training.with_columns(state=pl.when(pl.col("word").is_in(common)).then("word").otherwise("upos"))
    states, perplexity = training["state"].unique().sort().to_list(), {}
    labelled = hk.Sequences(training, by="sentence", labels="state")
    for order in (1, 2):
        chain = hk.HigherOrder(len(states), order=order, smoothing=3, states=states)
        model = hk.fit(labelled, chain, emission={"word": hk.Words(suffix=0)}).model
        perplexity[order] = np.exp(-model.loglik(hk.Sequences(held_out, by="sentence")) / len(held_out))
        print(f"order {order}: perplexity {perplexity[order]:.1f}")
    for opening in ("i would like", "this is one", "thank you"):
        ahead = model.forecast(opening.split(), 1)
        likeliest = np.argsort(-ahead.probabilities[0])[:4]
        print(opening, "...", ", ".join(f"{ahead.symbols[i]} ({ahead.probabilities[0, i]:.0%})" for i in likeliest))
    return perplexity


if __name__ == "__main__":
    main(sys.argv[1])
