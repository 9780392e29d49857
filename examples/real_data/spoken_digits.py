"""Spoken-digit recognition: one left-to-right model for each digit.

    python examples/real_data/spoken_digits.py DATA_FOLDER [--tune]

The folder holds spoken_digits.parquet, from the Free Spoken Digit Dataset: a row for each 10 ms frame, with the columns
recording, digit, split and the cepstra c0 to c12. --tune repeats the cross-validation, on the training takes alone,
that chose the number of states.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

import hmmkit as hk

STATES = 12


def read(folder, split):
    table = pl.read_parquet(Path(folder) / "spoken_digits.parquet").filter(split=split)
    recordings = table.partition_by("recording")
    return [frames.select(r"^c\d+$").to_numpy() for frames in recordings], [frames["digit"][0] for frames in recordings]


def slopes(frames):
    """Each column's least-squares slope over five frames."""
    padded = np.pad(frames, ((2, 2), (0, 0)), mode="edge")
    return (2 * (padded[4:] - padded[:-4]) + padded[3:-1] - padded[1:-3]) / 10


def with_motion(recordings):
    return [np.hstack([frames, slopes(frames), slopes(slopes(frames))]) for frames in recordings]


def main(folder, tune=False):
    classifier = hk.SequenceClassifier(hk.Markov.left_to_right(STATES), hk.Normal(), restarts=1, tol=0.1)
    recogniser = Pipeline([("features", FunctionTransformer(with_motion)), ("digit", classifier)])
    recordings, digits = read(folder, "train")
    if tune:
        sizes, folds = (5, 8, 12, 16), StratifiedKFold(3, shuffle=True, random_state=0)
        search = GridSearchCV(recogniser, {"digit__chain": [hk.Markov.left_to_right(size) for size in sizes]}, cv=folds)
        recogniser = search.fit(recordings, digits).best_estimator_
        for size, score in zip(sizes, search.cv_results_["mean_test_score"], strict=True):
            print(f"{size} states: {score:.1%} in cross-validation")
    else:
        recogniser.fit(recordings, digits)
    accuracy = recogniser.score(*read(folder, "test"))
    print(f"test accuracy: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main(sys.argv[1], tune="--tune" in sys.argv)
