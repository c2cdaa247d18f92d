"""How far an mIoU depends on which images happened to be scored: a percentile bootstrap."""

import numpy as np

from segaug.evaluation.per_image import ImageCounts

RESAMPLES, AT_ONCE = 2000, 100
# More groups are dealt at random into this many lots. Sums of independent groups vary as the groups
# do, so the interval stays, and its time no longer grows with the images.
MOST_LOTS = 500


def resampled_mious(counts: ImageCounts) -> np.ndarray:
    """(RESAMPLES,) mIoUs of whole groups drawn with replacement; of images, if there is one group.

    The draws depend on the names and groups alone, so two models' resamples are paired.
    """
    rng = np.random.default_rng(0)
    groups = counts.groups if counts.group_count > 1 else np.arange(len(counts.names))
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
    """The middle 95%, widened to hold the estimate, from which rare classes can shift them all."""
    ordered = np.sort(resampled)
    tail = round(0.025 * len(ordered))
    return [float(min(ordered[tail], estimate)), float(max(ordered[-1 - tail], estimate))]
