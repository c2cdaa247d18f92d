"""The random choices of a mix, and the operations that carry them out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import Any, NamedTuple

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
    regions: Tensor | None  # (N, H, W) or (N, D, H, W): the pixels that come from the partner.
    shares: Tensor | None  # (N,): the partner's share of the image.

    def paste(self, batch: Tensor) -> Tensor:
        """Fill each region of `batch`, masks or images, from the partner."""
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
        return self.regions if batch.ndim == self.regions.ndim else self.regions[:, None]


class Boxes(Draw):
    """Boxes that, before they are clipped, leave the share `kept` (N,) of each image.

    `centres` (N, axes) are shares of the `sizes`: (H, W), or (D, H, W) for cuboids. A CPU fills
    the boxes one by one, which touches no other pixel.
    """

    def __init__(self, partners: Tensor, kept: Tensor, centres: Tensor, *sizes: int) -> None:
        self.sizes = sizes
        self.edges: list[tuple[Tensor, Tensor]] = []
        # An axis of one pixel cannot be cut, so the others make up the box's share.
        side = (1 - kept) ** (1 / max(sum(size > 1 for size in sizes), 1))
        for centre, size in zip(centres.T, sizes, strict=True):
            length = (side * size).round() if size > 1 else side.ceil()
            first = (centre * size - length / 2).round()
            self.edges.append((first.clamp(min=0), (first + length).clamp(max=size)))
        pixels = reduce(torch.mul, (stop - first for first, stop in self.edges))
        super().__init__(partners, None, pixels / math.prod(sizes))

    def paste(self, batch: Tensor) -> Tensor:
        if _needs_mask(batch):
            return super().paste(batch)
        pasted = batch.clone()
        for image, partner, box in self._boxes():
            pasted[image, *box] = batch[partner, *box]
        return pasted

    def blank(self, batch: Tensor, value: int) -> Tensor:
        if _needs_mask(batch):
            return super().blank(batch, value)
        blanked = batch.clone()
        for image, _, box in self._boxes():
            blanked[image, *box] = value
        return blanked

    def _boxes(self) -> Iterator[tuple[int, int, tuple[Any, ...]]]:
        rows = torch.stack([self.partners, *chain(*self.edges)], 1).long().tolist()
        for image, (partner, *edges) in enumerate(rows):
            box = tuple(map(slice, edges[::2], edges[1::2], strict=True))
            if all(side.start < side.stop for side in box):
                yield image, partner, (..., *box)

    def _regions_for(self, batch: Tensor) -> Tensor:
        if self.regions is None:
            within = []
            for axis, (size, (first, stop)) in enumerate(zip(self.sizes, self.edges, strict=True)):
                places = torch.arange(size, device=first.device)
                shape = [size if other == axis else 1 for other in range(len(self.sizes))]
                inside = (first[:, None] <= places) & (places < stop[:, None])
                within.append(inside.view(-1, *shape))
            self.regions = reduce(torch.logical_and, within)
        return super()._regions_for(batch)


def _needs_mask(batch: Tensor) -> bool:
    """Slices would make the host wait for a GPU, and cost autograd a whole batch each."""
    return batch.device.type != "cpu" or batch.requires_grad
