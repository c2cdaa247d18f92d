"""Grouping rows by class with fixed shapes, so that a GPU never reports back what it found."""

from typing import NamedTuple

import torch
from torch import Tensor


class Blocks(NamedTuple):
    """B blocks of L slots. A block holds rows of one class; a class's last block is padded."""

    rows: Tensor  # (B, L): the row in each slot.
    filled: Tensor  # (B, L): False for padding.
    classes: Tensor  # (B,)


def group_by_class(labels: Tensor, num_classes: int) -> Blocks:
    """Lay out labels (P,), at least one, in blocks. The label `num_classes` is left out."""
    count, device = len(labels), labels.device
    # Short enough that padding adds little, long enough for efficient products.
    longest = 128 if device.type == "cpu" else 512
    length = min(1 << max((count // num_classes).bit_length() - 2, 0), longest)

    ordered, order = labels.int().sort(stable=True)
    edges = torch.searchsorted(ordered, torch.arange(num_classes + 1, device=device).int())
    blocks_needed = (edges.diff() + length - 1) // length
    block_stops = blocks_needed.cumsum(0)
    at_most = min(count // length + num_classes, count)
    block = torch.arange(int(block_stops[-1]) if device.type == "cpu" else at_most, device=device)

    classes = torch.searchsorted(block_stops[:-1], block, right=True)
    offsets = edges[:-1] - (block_stops - blocks_needed) * length
    slots = torch.arange(len(block) * length, device=device).view(-1, length)
    slots += offsets[classes, None]
    return Blocks(order[slots.clamp(max=count - 1)], slots < edges[1:][classes, None], classes)
