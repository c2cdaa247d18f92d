"""Counting pixels by runs: a mask changes rarely along a row, so there are few of them."""

import math
from dataclasses import dataclass

import numpy as np

from segaug.data.values import run_lengths
from segaug.iou import overlap_and_union


@dataclass(frozen=True)
class RunLengths:
    """An image's pixels in reading order, cut wherever one of its maps changes."""

    lengths: np.ndarray
    truth: np.ndarray
    prediction: np.ndarray
    instances: np.ndarray | None = None

    @classmethod
    def of(cls, *maps: np.ndarray) -> RunLengths:
        """From the truth, the prediction and perhaps the instance ids, each (H, W)."""
        rows = [labels.ravel() for labels in maps]
        starts, lengths = run_lengths(*rows)
        return cls(lengths, *(row[starts].astype(np.int32) for row in rows))

    def pixels(self, where: np.ndarray) -> int:
        return int(self.lengths[where].sum())


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """`part / whole`, and NaN where there is no whole."""
    return np.divide(part, whole, out=np.full(np.shape(whole), np.nan), where=whole > 0)


def iou(confusion: np.ndarray) -> np.ndarray:
    return ratio(*overlap_and_union(confusion))


def mean_of_defined(values: np.ndarray) -> float | None:
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if defined.size else None


def by_name(names: list[str], values: np.ndarray) -> dict[str, float | None]:
    pairs = zip(names, values.tolist(), strict=True)
    return {name: None if math.isnan(value) else value for name, value in pairs}
