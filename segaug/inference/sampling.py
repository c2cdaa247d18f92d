"""Bilinear resizing, one axis at a time, so that any part of the result can be had alone."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Taps:
    """For each new sample on an axis: the two old ones around it, and the second one's share."""

    low: Tensor
    high: Tensor
    share: Tensor

    @classmethod
    def at(cls, centres: Tensor, extent: int, count: int, align_corners: bool = False) -> "Taps":
        """Taps at `centres`, into `count` samples that cover `extent` pixels."""
        if align_corners:
            positions = (centres - 0.5) * (count - 1) / max(extent - 1, 1)
        else:
            positions = centres * count / extent - 0.5
        positions = positions.clamp(0, count - 1)
        low = positions.long()
        return cls(low, positions.ceil().long(), (positions - low).float())

    def __getitem__(self, part: slice) -> "Taps":
        return Taps(self.low[part], self.high[part], self.share[part])

    def to(self, device: torch.device) -> "Taps":
        return Taps(*(it.to(device, non_blocking=True) for it in (self.low, self.high, self.share)))

    def apply(self, values: Tensor, dim: int) -> Tensor:
        """Resample `values` along `dim`, in float32."""
        share = self.share.view(-1, *[1] * (values.ndim - dim - 1))
        low, high = (values.index_select(dim, taps).float() for taps in (self.low, self.high))
        return low.lerp_(high, share)

    def matrix(self) -> tuple[slice, Tensor]:
        """The old samples that are read, and the (new, read) weights that resample them."""
        first, last = int(self.low.min()), int(self.high.max())
        distances = (self.low - first + self.share)[:, None] - torch.arange(last - first + 1)
        return slice(first, last + 1), (1 - distances.abs()).clamp_(min=0)


def best_class(scores: Tensor) -> Tensor:
    """`scores.argmax(1)` for (rows, C, W) scores, which it may overwrite."""
    if scores.is_cuda:
        return scores.argmax(1)
    # On a CPU argmax is not vectorised, and these four passes are.
    last = scores.shape[1] - 1
    countdown = torch.arange(last, -1, -1, dtype=scores.dtype)[:, None]
    return last - scores.eq_(scores.amax(1, keepdim=True)).mul_(countdown).amax(1)
