"""How far an mIoU depends on which images happened to be scored: a percentile bootstrap."""

import numpy as np

from segaug.evaluation.per_image import ImageCounts

RESAMPLES, AT_ONCE = 2000, 100
# More groups are dealt at random into this many lots. Sums of independent groups vary as the groups
# do, so the interval stays, and its time no longer grows with the images.
MOST_LOTS = 500
# Of two equal models, one wins on all of five groups more often than one time in twenty.
FEWEST_GROUPS = 6


def resampled_mious(counts: ImageCounts) -> np.ndarray:
    """(1, RESAMPLES) mIoUs of whole groups drawn with replacement.

    A few groups can agree by chance, so they get a second row, for which images are drawn.
    The draws depend on the names and groups alone, so two models' resamples are paired.
    """
    units = [counts.groups]
    if counts.group_count < min(FEWEST_GROUPS, len(counts.names)):
        units.append(np.arange(len(counts.names)))
    rows = [_resample(counts, groups) for groups in units]
    return np.stack([row[: min(map(len, rows))] for row in rows])


def _resample(counts: ImageCounts, groups: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng(0)
    lot_of_group = rng.permutation(groups.max() + 1) % MOST_LOTS
    lot, lots = lot_of_group[groups[counts.image]], lot_of_group.max() + 1
    column = (np.cumsum(np.bincount(counts.label) > 0) - 1)[counts.label]  # Skips absent classes.
    width = column.max(initial=0) + 1
    hits, union = (
        np.bincount(lot * width + column, pixels, lots * width).reshape(lots, width)
        for pixels in (counts.hits, counts.union)
    )
    mious, offsets = [], lots * np.arange(AT_ONCE)[:, None]
    for _ in range(RESAMPLES // AT_ONCE):
        draws = rng.integers(lots, size=(AT_ONCE, lots)) + offsets
        times = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(float)
        unions = times @ union
        sums, present = (times @ hits / unions.clip(min=1)).sum(1), (unions > 0).sum(1)
        # A resample may hold nothing but ignored pixels.
        mious.append(sums[present > 0] / present[present > 0])
    return np.concatenate(mious)


def interval(estimate: float, resampled: np.ndarray) -> list[float]:
    """It holds each row's middle 95%, and the estimate, from which rare classes can shift all."""
    ordered = np.sort(resampled)
    tail = round(0.025 * ordered.shape[1])
    low, high = ordered[:, tail].min(), ordered[:, -1 - tail].max()
    return [float(min(low, estimate)), float(max(high, estimate))]
