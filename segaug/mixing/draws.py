"""The random choices of a mix, and the operations that carry them out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor


class Rng(NamedTuple):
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


@dataclass
class Draw:
    partners: Tensor  # (N,)
    regions: Tensor | None  # (N, H, W): the pixels that come from the partner.
    shares: Tensor | None  # (N,): the partner's share of the image.

    def paste(self, batch: Tensor) -> Tensor:
        """Fill each region of `batch`, (N, H, W) or (N, K, H, W), from the partner."""
        pasted = batch[self.partners]
        # Writing over the copy saves an allocation and keeps the batch's memory format.
        out = None if batch.requires_grad else pasted
        return torch.where(self._regions_for(batch), pasted, batch, out=out)

    def blank(self, batch: Tensor, value: int) -> Tensor:
        """Fill each region of `batch` with `value`."""
        return batch.clone().masked_fill_(self._regions_for(batch), value)

    def blend(self, batch: Tensor) -> Tensor:
        """Move each item of `batch` (N, ...) towards its partner by the partner's share."""
        assert self.shares is not None
        values = batch if batch.is_floating_point() else batch.float()
        kept = 1 - self.shares.to(values.dtype).view(-1, *[1] * (batch.ndim - 1))
        blended = values[self.partners].lerp_(values, kept)
        return blended if batch.is_floating_point() else blended.round_().to(batch.dtype)

    def _regions_for(self, batch: Tensor) -> Tensor:
        assert self.regions is not None
        return self.regions if batch.ndim == 3 else self.regions[:, None]


class Boxes(Draw):
    """Boxes that, before they are clipped, leave the share `kept` (N,) of each image.

    `centres` (N, 2) are (row, column), as shares of the height and the width. A CPU fills the
    boxes one by one, which touches no other pixel.
    """

    def __init__(
        self, partners: Tensor, kept: Tensor, centres: Tensor, height: int, width: int
    ) -> None:
        side = (1 - kept).sqrt()
        self.edges: list[Tensor] = []
        for centre, size in zip(centres.T, (height, width), strict=True):
            length = (side * size).round()
            first = (centre * size - length / 2).round()
            self.edges += first.clamp(min=0), (first + length).clamp(max=size)
        top, bottom, left, right = self.edges
        super().__init__(partners, None, (bottom - top) * (right - left) / (height * width))

    def paste(self, batch: Tensor) -> Tensor:
        if _needs_mask(batch):
            return super().paste(batch)
        pasted = batch.clone()
        for image, partner, box in self._boxes():
            pasted[image, ..., *box] = batch[partner, ..., *box]
        return pasted

    def blank(self, batch: Tensor, value: int) -> Tensor:
        if _needs_mask(batch):
            return super().blank(batch, value)
        blanked = batch.clone()
        for image, _, box in self._boxes():
            blanked[image, ..., *box] = value
        return blanked

    def _boxes(self) -> Iterator[tuple[int, int, tuple[slice, slice]]]:
        rows = torch.stack([self.partners, *self.edges], 1).long().tolist()
        for image, (partner, top, bottom, left, right) in enumerate(rows):
            if top < bottom and left < right:
                yield image, partner, (slice(top, bottom), slice(left, right))

    def _regions_for(self, batch: Tensor) -> Tensor:
        if self.regions is None:
            top, bottom, left, right = (edge[:, None, None] for edge in self.edges)
            y, x = (torch.arange(size, device=top.device) for size in batch.shape[-2:])
            rows, columns = (top <= y[:, None]) & (y[:, None] < bottom), (left <= x) & (x < right)
            self.regions = rows & columns
        return super()._regions_for(batch)


def _needs_mask(batch: Tensor) -> bool:
    """Slices would make the host wait for a GPU, and cost autograd a whole batch each."""
    return batch.device.type != "cpu" or batch.requires_grad
