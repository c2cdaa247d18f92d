"""Each image's part in a score: its own mIoU, and what its errors cost."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from segaug.evaluation.counting import RunLengths, by_name, ratio

WORST_FOR_A_CLASS = 3


def count_classes(runs: RunLengths, num_classes: int) -> np.ndarray:
    """(4, K) for the K classes that occur: the label, and its true, false and missed pixels."""
    hits, labelled, predicted = (
        np.bincount(labels, pixels, minlength=num_classes)[:num_classes]
        for labels, pixels in (
            (runs.truth, runs.lengths * (runs.truth == runs.prediction)),
            (runs.truth, runs.lengths),
            (runs.prediction, runs.lengths),
        )
    )
    (labels,) = (labelled + predicted).nonzero()
    hits = hits[labels]
    return np.array([labels, hits, predicted[labels] - hits, labelled[labels] - hits], np.int32)


class ImageCounts:
    """Flat arrays with an entry for each class in each image: images × classes would not fit."""

    def __init__(self, images: Mapping[str, np.ndarray], groups: Mapping[str, str]) -> None:
        """From each image's `count_classes` and its group, by the image's name."""
        self.names = sorted(images)
        counts = [images[name] for name in self.names]
        self.image = np.repeat(np.arange(len(counts)), [it.shape[1] for it in counts])
        self.label, self.hits, self.false, self.missed = np.concatenate(counts, axis=1)
        self.union = self.hits + self.false + self.missed
        numbers: dict[str, int] = {}
        self.groups = np.array([numbers.setdefault(groups[it], len(numbers)) for it in self.names])
        """Each image's group, numbered from 0."""
        self.group_count = len(numbers)

    def own_mious(self) -> dict[str, float | None]:
        sums = self._by_image(self.hits / self.union)
        return by_name(self.names, ratio(sums, self._by_image(None)))

    def costs(self) -> dict[str, float]:
        """How much the mIoU of all images would rise without each one's errors, largest first."""
        iou, gains, vanishes = self._without_errors()
        total, classes = np.nansum(iou), np.count_nonzero(~np.isnan(iou))
        after = ratio(total + self._by_image(gains), classes - self._by_image(vanishes))
        costs = np.nan_to_num(after - total / max(classes, 1))
        return {self.names[k]: float(costs[k]) for k in np.argsort(-costs, kind="stable")}

    def worst(self, class_names: list[str]) -> dict[str, list[dict[str, Any]]]:
        """For each class that has errors, the images in which they cost its IoU most."""
        gains, wrong = self._without_errors()[1], self.false + self.missed
        # Wrong pixels decide for a class that no mask holds, whose IoU stays 0.
        order = np.lexsort((-wrong, -gains, self.label))
        order = order[wrong[order] > 0]
        places = np.arange(len(order)) - np.searchsorted(self.label[order], self.label[order])
        worst: dict[str, list[dict[str, Any]]] = {}
        for k in order[places < WORST_FOR_A_CLASS]:
            entry = {"image": self.names[self.image[k]], "cost": float(gains[k])}
            pixels = {"missed": int(self.missed[k]), "false": int(self.false[k])}
            worst.setdefault(class_names[self.label[k]], []).append(entry | pixels)
        return worst

    def _without_errors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each class's IoU; what it gains without an entry's errors; and if it then vanishes."""
        hits, union = (np.bincount(self.label, pixels) for pixels in (self.hits, self.union))
        iou = ratio(hits, union)
        after = ratio(hits[self.label] + self.missed, union[self.label] - self.false)
        return iou, np.nan_to_num(after - iou[self.label]), np.isnan(after)

    def _by_image(self, values: np.ndarray | None) -> np.ndarray:
        return np.bincount(self.image, values, minlength=len(self.names))
