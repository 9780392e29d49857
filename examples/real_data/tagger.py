"""A part-of-speech tagger: a second-order chain of tags that emits words.

    python examples/real_data/tagger.py DATA_FOLDER

The folder holds the Universal Dependencies English Web Treebank as tab-separated files with the columns sentence,
word and upos: ewt_train_*.tsv, ewt_dev.tsv and ewt_test.tsv. The smoothing was chosen on the development set.
"""

import sys
from pathlib import Path

import polars as pl

import hmmkit as hk


def read(folder, split):
    # The words include quotation marks and "null", so nothing may be interpreted.
    return pl.read_csv(Path(folder) / f"ewt_{split}*.tsv", separator="\t", quote_char=None, infer_schema=False)


def train(table):
    tags = table["upos"].unique().sort().to_list()
    chain = hk.HigherOrder(len(tags), order=2, smoothing=3, states=tags)
    return hk.fit(hk.Sequences(table, by="sentence", labels="upos"), chain, emission={"word": hk.Words()}).model


def main(folder):
    training = read(folder, "train")
    tagger, accuracy = train(training), {}
    for split in ("dev", "test"):
        table = read(folder, split)
        right = tagger.viterbi(hk.Sequences(table, by="sentence"))["state"] == table["upos"]
        unseen = ~table["word"].is_in(training["word"].implode())
        accuracy[split] = right.mean()
        print(f"{split}: {right.mean():.2%} of {len(right):,} words, {right.filter(unseen).mean():.2%} of unseen ones")
    sentence = ["The", "slithy", "toves", "gimbled", "in", "Wabeville", "."]
    print(*(f"{word}/{tag}" for word, tag in zip(sentence, tagger.viterbi(sentence), strict=True)))
    return accuracy["test"]


if __name__ == "__main__":
    main(sys.argv[1])
