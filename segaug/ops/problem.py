"""What a backend of the fused loss is given, and what it returns."""

from typing import NamedTuple

from torch import Tensor


class Problem(NamedTuple):
    logits: Tensor  # (N, C, h, w)
    labels: Tensor  # (N, H, W)
    table: Tensor | None  # (C, C): row y is added to the logits of pixels labelled y.
    weight: Tensor | None  # (C,)
    ignore_index: int
    align_corners: bool
    with_gradients: bool

    @property
    def with_table_gradient(self) -> bool:
        return self.with_gradients and self.table is not None and self.table.requires_grad


class Sums(NamedTuple):
    """Totals over counted pixels. The gradients are those of `loss`."""

    loss: Tensor
    weight: Tensor
    stray: Tensor  # A label that is neither a class nor ignored; 0 if there is none.
    logits_gradient: Tensor | None
    table_gradient: Tensor | None
