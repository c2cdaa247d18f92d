"""The counts over a data set, and the measures that follow from them."""

from typing import Any

import numpy as np

from segaug.data import ClassMap
from segaug.evaluation import cityscapes
from segaug.evaluation.counting import RunLengths, by_name, iou, mean_of_defined, ratio

LARGEST_MATRIX_IN_JSON = 512


class Scores:
    """Exact counts, so the result depends neither on the images' order nor on who counted them."""

    def __init__(self, classes: ClassMap) -> None:
        self.classes = classes
        # Two more columns for predictions of no class; Cityscapes tells two kinds apart.
        self.counts = np.zeros((len(classes), len(classes) + 2), np.int64)
        self.images: dict[str, float | None] = {}
        self.instance_counts: dict[str, np.ndarray] = {}

    def add(self, name: str, runs: RunLengths) -> None:
        """Count one image. A prediction of `len(classes)` stands for no class."""
        counted = runs.truth != self.classes.ignore_index
        truth, prediction, lengths = (
            values[counted] for values in (runs.truth, runs.prediction, runs.lengths)
        )
        np.add.at(self.counts.reshape(-1), truth * self.counts.shape[1] + prediction, lengths)

        hits, labelled, predicted = (
            np.bincount(labels, pixels, minlength=self.counts.shape[1])[: len(self.classes)]
            for labels, pixels in (
                (truth, lengths * (truth == prediction)),
                (truth, lengths),
                (prediction, lengths),
            )
        )
        self.images[name] = mean_of_defined(ratio(hits, labelled + predicted - hits))
        if runs.instances is not None:
            self.instance_counts[name] = cityscapes.count_instances(runs)

    def merge(self, other: "Scores") -> None:
        self.counts += other.counts
        self.images |= other.images
        self.instance_counts |= other.instance_counts

    @property
    def confusion(self) -> np.ndarray:
        """(C, C) pixel counts; rows are the truth."""
        return self.counts[:, : len(self.classes)]

    @property
    def miou(self) -> float:
        """The mean over the classes that occur in truth or prediction, from 0 to 1."""
        return mean_of_defined(iou(self.counts)) or 0.0

    def to_json(self) -> dict[str, Any]:
        """Every measure, with null for what is undefined."""
        metrics = {
            "miou": self.miou,
            "iou": by_name(list(self.classes.names), iou(self.counts)),
            "pixel_accuracy": float(self.counts.trace() / max(self.counts.sum(), 1)),
        }
        if self.classes.is_cityscapes:
            metrics |= cityscapes.category_measures(self.counts)
        if self.instance_counts:
            instances = np.sum([it for _, it in sorted(self.instance_counts.items())], axis=0)
            metrics |= cityscapes.instance_measures(self.counts, instances)
        small = len(self.classes) <= LARGEST_MATRIX_IN_JSON
        return metrics | {
            "confusion": self.confusion.tolist() if small else None,
            "images": dict(sorted(self.images.items())),
        }
