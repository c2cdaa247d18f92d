"""Scores with a bootstrap, as people write them with numpy. It imports nothing of ours.

As a command: `plain_scores.py FOLDER CLASSES`, for FOLDER/data/val/masks and FOLDER/predictions.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

RESAMPLES = 2000


def count(truth, prediction, classes):
    """Each class's hits, true pixels and predicted pixels."""
    parts = truth[truth == prediction], truth.ravel(), prediction.ravel()
    return [np.bincount(labels, minlength=classes) for labels in parts]


def miou(totals):
    hits, true, predicted = totals
    union = true + predicted - hits
    return np.mean(hits[union > 0] / union[union > 0])


def resampled(counts):
    """From each image's `count`."""
    rng, counts = np.random.default_rng(0), np.array(counts)
    draws = (rng.integers(len(counts), size=len(counts)) for _ in range(RESAMPLES))
    return np.array([miou(counts[drawn].sum(0)) for drawn in draws])


def score(folder, classes):
    counts = [
        count(
            np.array(Image.open(path)),
            np.array(Image.open(folder / "predictions" / path.name)),
            classes,
        )
        for path in (folder / "data/val/masks").iterdir()
    ]
    hits, true, predicted = totals = np.sum(counts, axis=0)
    with np.errstate(all="ignore"):
        print(2 * hits / (true + predicted), hits / predicted, hits / true, predicted / true)
    print(miou(totals), np.percentile(resampled(counts), [2.5, 97.5]))


if __name__ == "__main__":
    score(Path(sys.argv[1]), int(sys.argv[2]))
