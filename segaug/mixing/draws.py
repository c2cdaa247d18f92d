"""The random choices of a mix, and the operations that carry them out."""

from typing import NamedTuple

import torch
from torch import Tensor


class Dice(NamedTuple):
    """Random numbers on `device`, from a generator that may live on another."""

    device: torch.device
    generator: torch.Generator | None

    def uniform(self, *shape: int) -> Tensor:
        return self.deliver(torch.rand(shape, generator=self.generator, device=self.source()))

    def beta(self, alpha: float, count: int) -> Tensor:
        # What torch.distributions.Beta calls; that class takes no generator.
        alphas = torch.full((count, 2), float(alpha), device=self.source())
        return self.deliver(torch._sample_dirichlet(alphas, self.generator)[:, 0])

    def source(self) -> torch.device:
        return self.device if self.generator is None else self.generator.device

    def deliver(self, values: Tensor) -> Tensor:
        return values.to(self.device, non_blocking=self.device.type == "cuda")


class Draw(NamedTuple):
    partners: Tensor  # (N,)
    regions: Tensor | None  # (N, H, W): the pixels that come from the partner.
    shares: Tensor | None  # (N,): the partner's share of the image.

    def paste(self, batch: Tensor) -> Tensor:
        """Fill each region of `batch`, (N, H, W) or (N, K, H, W), from the partner."""
        assert self.regions is not None
        regions = self.regions if batch.ndim == 3 else self.regions[:, None]
        pasted = batch[self.partners]
        # Writing over the copy saves an allocation and keeps the batch's memory format.
        return torch.where(regions, pasted, batch, out=None if batch.requires_grad else pasted)

    def blend(self, batch: Tensor) -> Tensor:
        """Move each item of `batch` (N, ...) towards its partner by the partner's share."""
        assert self.shares is not None
        values = batch if batch.is_floating_point() else batch.float()
        kept = 1 - self.shares.to(values.dtype).view(-1, *[1] * (batch.ndim - 1))
        blended = values[self.partners].lerp_(values, kept)
        return blended if batch.is_floating_point() else blended.round_().to(batch.dtype)


def boxes(partners: Tensor, kept: Tensor, centres: Tensor, height: int, width: int) -> Draw:
    """Boxes that, before they are clipped, leave the share `kept` (N,) of each image.

    `centres` (N, 2) are (row, column), as shares of the height and the width.
    """
    side = (1 - kept).sqrt()[:, None]
    spans = []
    for centre, size in zip(centres.T[..., None], (height, width), strict=True):
        length = (side * size).round()
        first = (centre * size - length / 2).round()
        pixels = torch.arange(size, device=kept.device)
        spans.append((pixels >= first) & (pixels < first + length))
    rows, columns = spans
    shares = rows.sum(1) * columns.sum(1) / (height * width)
    return Draw(partners, rows[:, :, None] & columns[:, None], shares)
