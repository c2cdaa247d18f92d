"""The geometry of bilinear resizing, one axis at a time, as `F.interpolate` defines it."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor


def source_coordinates(centres: Tensor, target: int, source: int, align_corners: bool) -> Tensor:
    """Where points on an axis of `target` pixels lie among the `source` samples that cover it.

    Pixel i has its centre at i + 0.5, and sample k the coordinate k.
    """
    if align_corners:
        coordinates = (centres - 0.5) * (source - 1) / max(target - 1, 1)
    else:
        coordinates = centres * source / target - 0.5
    return coordinates.clamp(0, source - 1)


def source_positions(source: int, target: int, align_corners: bool) -> tuple[Tensor, Tensor]:
    """For each target pixel: the source pixel at or before it, and the next one's share."""
    centres = torch.arange(target, dtype=torch.float64, device="cpu") + 0.5
    position = source_coordinates(centres, target, source, align_corners)
    return position.long(), position.frac()


class Band(NamedTuple):
    """A run of target pixels, the source pixels that it reads, and the matrix between them."""

    target: slice
    source: slice
    matrix: Tensor | None  # (target, source); None where the axis keeps its size.


@lru_cache(maxsize=64)
def bands(
    source: int,
    target: int,
    align_corners: bool,
    length: int,
    dtype: torch.dtype,
    device: torch.device,
) -> list[Band]:
    """Cut the target axis into even bands of at most `length` pixels."""
    count = -(-target // length)
    spans = [slice(i * target // count, (i + 1) * target // count) for i in range(count)]
    if source == target:
        return [Band(span, span, None) for span in spans]
    before, share = source_positions(source, target, align_corners)
    result = []
    for span in spans:
        first, stop = int(before[span.start]), min(int(before[span.stop - 1]) + 2, source)
        distance = (before + share)[span, None] - torch.arange(first, stop, device="cpu")
        matrix = (1 - distance.abs()).clamp(min=0).to(device, dtype, non_blocking=True)
        result.append(Band(span, slice(first, stop), matrix))
    return result


class Cells(NamedTuple):
    """The target pixels that lie between each source pixel and the next."""

    starts: Tensor  # (source + 1,)
    shares: Tensor  # (target,)
    longest: int


@lru_cache(maxsize=64)
def cells(source: int, target: int, align_corners: bool, device: torch.device) -> Cells:
    before, share = source_positions(source, target, align_corners)
    starts = torch.searchsorted(before, torch.arange(source + 1, device="cpu"), out_int32=True)
    return Cells(
        starts.to(device, non_blocking=True),
        share.float().to(device, non_blocking=True),
        int(starts.diff().max()),
    )
