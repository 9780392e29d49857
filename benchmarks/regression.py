"""Hamilton's model against statsmodels, and tagging against NLTK's TnT.

python benchmarks/regression.py DATA_FOLDER [hamilton] [tagging]

The folder holds hamilton_gnp.csv and the files that examples/real_data/tagger.py reads.
"""

import runpy
import sys
from pathlib import Path

import numpy as np
import polars as pl
from timing import print_table, seconds

import hmmkit as hk

ROOT = Path(__file__).resolve().parents[1]


def hamilton(folder):
    from statsmodels.tsa.regime_switching.markov_autoregression import MarkovAutoregression

    growth = pl.read_csv(folder / "hamilton_gnp.csv")["growth"].to_numpy()

    def peer():
        return MarkovAutoregression(growth, k_regimes=2, order=4, switching_ar=False)

    start = peer().start_params
    stay, enter, low, high, variance, *coefficients = start
    model = hk.HMM(
        hk.Markov([[stay, 1 - stay], [enter, 1 - enter]], start="stationary"),
        hk.Autoregression(4, [low, high], hk.shared(coefficients), hk.shared(variance**0.5), deviations=True),
    )
    assert abs(model.loglik(growth) - peer().loglike(start)) < 1e-9

    # statsmodels works out standard errors unless it is told not to; hmmkit does when it is asked.
    def ours():
        return hk.fit(growth, model).loglik

    def theirs():
        return peer().fit(start, cov_type="none").llf

    assert abs(ours() - theirs()) < 1e-4, (ours(), theirs())
    return [("Hamilton's fit, from statsmodels' start", "statsmodels", seconds(ours, 1), seconds(theirs, 2))]


def tagging(folder):
    from nltk.tag.tnt import TnT

    example = runpy.run_path(ROOT / "examples" / "real_data" / "tagger.py")
    training, dev, test = (example["read"](folder, split) for split in ("train", "dev", "test"))

    def sentences(table, column):
        return table.group_by("sentence", maintain_order=True).agg(column)[column].to_list()

    tagged = [
        list(zip(*pair, strict=True)) for pair in zip(*(sentences(training, c) for c in ("word", "upos")), strict=True)
    ]
    words, tagger = sentences(test, "word"), example["train"](training)

    def train_peer():
        peer = TnT(C=True)
        peer.train(tagged)
        return peer

    peer = train_peer()
    ours = np.concatenate(tagger.viterbi(words))
    theirs = np.array([tag for sentence in peer.tagdata(words) for _, tag in sentence])
    accuracy = [(tags == test["upos"].to_numpy()).mean() for tags in (ours, theirs)]
    print(f"accuracy: hmmkit {accuracy[0]:.2%}, TnT {accuracy[1]:.2%}\n")
    assert accuracy[0] >= accuracy[1]

    def on_new_text(tag):
        """TnT remembers every word that it has tagged, so only a tagger's first pass over a text is a real one."""
        tag(sentences(dev, "word"))
        fresh = sentences(test, "word")
        return seconds(lambda: tag(fresh), 1e-9, warm=False)

    ours = np.median([on_new_text(example["train"](training).viterbi) for _ in range(5)])
    theirs = np.median([on_new_text(train_peer().tagdata) for _ in range(5)])
    return [
        ("Tagging the test set", "TnT", ours, theirs),
        ("Tagging it again", "TnT", seconds(lambda: tagger.viterbi(words)), seconds(lambda: peer.tagdata(words), 1)),
        ("Training the tagger", "TnT", seconds(lambda: example["train"](training), 1), seconds(train_peer, 2)),
    ]


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if sys.argv[1:] else ROOT.parent / "shared" / "data"
    rows = [row for job in (hamilton, tagging) if job.__name__ in sys.argv or not sys.argv[2:] for row in job(folder)]
    print_table(
        ["Job", "Peer", "hmmkit (ms)", "Peer (ms)", "Ratio"],
        [(job, peer, 1e3 * ours, 1e3 * theirs, theirs / ours) for job, peer, ours, theirs in rows],
    )
