"""Intersection over union, from exact counts over a whole data set."""

import torch
from torch import Tensor

from segaug.iou import overlap_and_union
from segaug.ops.label_check import whole_numbers
from segaug.ops.labels import as_indices, check_labels, ignored_label

CPU_PIECE = 1 << 19


class ConfusionMatrix:
    """Counts pixels by truth (rows) and prediction (columns), on the device of its inputs."""

    def __init__(self, num_classes: int, ignore_index: int | None = None) -> None:
        if num_classes < 1:
            raise ValueError(f"num_classes must be at least 1, not {num_classes}.")
        self.num_classes = num_classes
        self.ignore_index = ignored_label(ignore_index, num_classes)
        self.matrix = torch.zeros(num_classes, num_classes, dtype=torch.int64)

    def update(self, prediction: Tensor, labels: Tensor) -> None:
        """Count a batch: class indices of one shape, such as (N, H, W) or (N, D, H, W).

        They may be of any integer type, or boolean. With two classes, `labels` may be floats.
        """
        labels = whole_numbers(labels) if self.num_classes == 2 else labels
        prediction, labels = as_indices(prediction, "prediction"), as_indices(labels)
        if prediction.shape != labels.shape:
            raise ValueError(
                f"prediction {tuple(prediction.shape)} and labels {tuple(labels.shape)} differ in "
                "shape. Pass class indices at the labels' size, such as logits.argmax(1)."
            )
        if labels.numel() == 0:
            return
        labels = labels.to(prediction.device)
        # On a CPU, pieces that stay in the cache over the several passes.
        size = labels.numel() if labels.is_cuda else max(CPU_PIECE, 16 * self.matrix.numel())
        pieces = zip(prediction.flatten().split(size), labels.flatten().split(size), strict=True)
        scratch = labels.new_empty(2, min(size, labels.numel()), dtype=torch.int32)
        counts = (self._count(*piece, scratch) for piece in pieces)
        self.matrix = sum(counts, self.matrix.to(labels.device))

    def _count(self, prediction: Tensor, labels: Tensor, scratch: Tensor) -> Tensor:
        classes = self.num_classes
        bounds = torch.stack([bound.long() for x in (labels, prediction) for bound in x.aminmax()])
        first_row, last_row, first_column, last_column = bounds.tolist()
        first_row, rows = min(first_row, 0), max(last_row + 1, classes) - min(first_row, 0)
        if first_column < 0 or last_column >= classes or rows > classes + 256:
            # Rare, and slower: what is predicted under an ignored label may be anything.
            counted = labels.long() != self.ignore_index
            prediction, labels = prediction[counted], labels[counted]
            check_labels(labels, classes, self.ignore_index)
            check_labels(prediction, classes, None, "prediction")
            first_row, rows = 0, classes

        # Ignored pixels get a row of their own: dropping it is cheaper than masking them.
        cells, truth = scratch[:, : len(labels)]
        cells.copy_(prediction).add_(truth.copy_(labels), alpha=classes)
        if first_row:
            cells -= first_row * classes
        counts = torch.bincount(cells, minlength=rows * classes).view(rows, classes)
        if 0 <= self.ignore_index - first_row < rows:
            counts[self.ignore_index - first_row] = 0
        check_labels(counts.any(1).nonzero() + first_row, classes, self.ignore_index)
        return counts[-first_row : classes - first_row]

    def reset(self) -> None:
        self.matrix = torch.zeros_like(self.matrix)

    def iou(self) -> Tensor:
        """IoU per class, (C,) float64: NaN for a class in neither truth nor prediction."""
        return torch.div(*overlap_and_union(self.matrix.double()))

    def miou(self) -> float:
        """The mean of the IoUs that are defined, from 0 to 1."""
        return self.iou().nanmean().item()
