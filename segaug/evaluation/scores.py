"""The counts over a data set, and the measures that follow from them."""

from typing import Any

import numpy as np

from segaug.data import ClassMap
from segaug.evaluation import cityscapes
from segaug.evaluation.bootstrap import interval, resampled_mious
from segaug.evaluation.counting import RunLengths, by_name, iou, mean_of_defined, ratio
from segaug.evaluation.per_image import ImageCounts, count_classes

LARGEST_MATRIX_IN_JSON = 512


class Scores:
    """Exact counts, so the result depends neither on the images' order nor on who counted them."""

    def __init__(self, classes: ClassMap) -> None:
        self.classes = classes
        # Two more columns for predictions of no class; Cityscapes tells two kinds apart.
        self.counts = np.zeros((len(classes), len(classes) + 2), np.int64)
        self.images: dict[str, np.ndarray] = {}
        self.groups: dict[str, str] = {}
        self.instance_counts: dict[str, np.ndarray] = {}

    def add(self, name: str, runs: RunLengths, group: str | None = None) -> None:
        """Count one image. A prediction of `len(classes)` stands for no class."""
        counted = runs.truth != self.classes.ignore_index
        kept = RunLengths(runs.lengths[counted], runs.truth[counted], runs.prediction[counted])
        cells = kept.truth * self.counts.shape[1] + kept.prediction
        np.add.at(self.counts.reshape(-1), cells, kept.lengths)
        self.images[name] = count_classes(kept, len(self.classes))
        self.groups[name] = group or name
        if runs.instances is not None:
            self.instance_counts[name] = cityscapes.count_instances(runs)

    def merge(self, other: Scores) -> None:
        self.counts += other.counts
        self.images |= other.images
        self.groups |= other.groups
        self.instance_counts |= other.instance_counts

    @property
    def confusion(self) -> np.ndarray:
        """(C, C) pixel counts; rows are the truth."""
        return self.counts[:, : len(self.classes)]

    @property
    def miou(self) -> float:
        """The mean over the classes that occur in truth or prediction, from 0 to 1."""
        return mean_of_defined(iou(self.counts)) or 0.0

    def image_counts(self) -> ImageCounts:
        return ImageCounts(self.images, self.groups)

    def to_json(self) -> dict[str, Any]:
        """Every measure, with null for what is undefined."""
        names, images, miou = self.classes.names, self.image_counts(), self.miou
        hits, labelled, predicted = (
            self.counts.diagonal(),
            self.counts.sum(1),
            self.confusion.sum(0),
        )
        dice = ratio(2 * hits, labelled + predicted)
        can_resample = len(self.images) > 1 and labelled.any()
        metrics = {
            "miou": miou,
            "miou_interval": interval(miou, resampled_mious(images)) if can_resample else None,
            "groups": images.group_count,
            "mdice": mean_of_defined(dice),
            "pixel_accuracy": int(hits.sum()) / max(int(labelled.sum()), 1),
            "iou": by_name(names, iou(self.counts)),
            "dice": by_name(names, dice),
            "precision": by_name(names, ratio(hits, predicted)),
            "recall": by_name(names, ratio(hits, labelled)),
            "area_ratio": by_name(names, ratio(predicted, labelled)),
        }
        if self.classes.is_cityscapes:
            metrics |= cityscapes.category_measures(self.counts)
        if self.instance_counts:
            instances = np.sum([it for _, it in sorted(self.instance_counts.items())], axis=0)
            metrics |= cityscapes.instance_measures(self.counts, instances)
        small = len(self.classes) <= LARGEST_MATRIX_IN_JSON
        return metrics | {
            "confusion": self.confusion.tolist() if small else None,
            "images": images.own_mious(),
            "costs": images.costs(),
            "worst": images.worst(names),
        }
