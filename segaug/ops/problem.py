"""What a backend of the fused loss is given, and what it returns."""

from typing import NamedTuple

import torch
from torch import Tensor

from segaug.ops.shapes import class_count


class Problem(NamedTuple):
    logits: Tensor  # (N, C, h, w), or (N, 1, h, w) for two classes.
    labels: Tensor  # (N, H, W)
    table: Tensor | None  # (C, C): row y is added to the logits of pixels labelled y.
    weight: Tensor | None  # (C,)
    ignore_index: int
    align_corners: bool
    with_gradients: bool
    label_smoothing: float

    @property
    def classes(self) -> int:
        return class_count(self.logits.shape[1])

    @property
    def with_table_gradient(self) -> bool:
        return self.with_gradients and self.table is not None and self.table.requires_grad

    def spread(self, dtype: torch.dtype) -> Tensor | None:
        """What label smoothing adds to every pixel's targets, (C,); weighted as torch does it."""
        if not self.label_smoothing:
            return None
        spread = self.logits.new_full(
            (self.classes,), self.label_smoothing / self.classes, dtype=dtype
        )
        return spread if self.weight is None else spread.mul_(self.weight)


class Sums(NamedTuple):
    """Totals over counted pixels. The gradients are those of `loss`."""

    loss: Tensor
    weight: Tensor
    stray: Tensor  # A label that is neither a class nor ignored; 0 if there is none.
    logits_gradient: Tensor | None
    table_gradient: Tensor | None
