"""Bilinear resizing, one axis at a time, so that any part of the result can be had alone."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from segaug.data.transforms import resized
from segaug.ops.bilinear import source_coordinates


@dataclass(frozen=True)
class Taps:
    """For each new sample on an axis: the two old ones around it, and the second one's share."""

    low: Tensor
    high: Tensor
    share: Tensor

    @classmethod
    def at(cls, centres: Tensor, extent: int, count: int, align_corners: bool = False) -> Taps:
        """Taps at `centres`, into `count` samples that cover `extent` pixels."""
        positions = source_coordinates(centres, extent, count, align_corners)
        low = positions.long()
        return cls(low, positions.ceil().long(), (positions - low).float())

    def __getitem__(self, part: slice) -> Taps:
        return Taps(self.low[part], self.high[part], self.share[part])

    def to(self, device: torch.device) -> Taps:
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


def resize(images: Tensor, longer_side: int | None) -> Tensor:
    """Images (N, K, H, W) under `data.size`. Shrinking averages, so any size gives the same."""
    if longer_side is None:
        return images
    size = resized((images.shape[2], images.shape[3]), longer_side, torch.sym_max)
    if not torch.compiler.is_exporting() and size == images.shape[2:]:
        return images
    return F.interpolate(images.float(), size, mode="bilinear", antialias=True)


def best_class(scores: Tensor) -> Tensor:
    """`scores.argmax(1)` for (rows, C, W) scores, which it may overwrite."""
    if scores.is_cuda:
        return scores.argmax(1)
    # On a CPU argmax is not vectorised, and these four passes are.
    last = scores.shape[1] - 1
    countdown = torch.arange(last, -1, -1, dtype=scores.dtype)[:, None]
    return last - scores.eq_(scores.amax(1, keepdim=True)).mul_(countdown).amax(1)
