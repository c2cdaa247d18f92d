"""The examples' data: coloured shapes on noise."""

import torch
from torch import Tensor

NAMES = ["background", "disc", "square", "diamond"]
COLORS = torch.tensor([[0.0, 0, 0], [1, -0.5, -0.5], [-0.5, 1, -0.5], [-0.5, -0.5, 1]])


def draw_shapes(count: int, shapes: int = 3, side: int = 32) -> tuple[Tensor, Tensor]:
    """Images (N, 3, side, side) with so many shapes each, and their masks (N, side, side)."""
    places = torch.linspace(0, 1, side)
    grid = torch.stack(torch.meshgrid(places, places, indexing="ij"))
    masks = torch.zeros(count, side, side, dtype=torch.int64)
    for _ in range(shapes):
        labels = torch.randint(1, len(NAMES), (count, 1, 1))
        dy, dx = (grid - 0.2 - 0.6 * torch.rand(count, 2, 1, 1)).abs().unbind(1)
        distances = torch.stack([dy.hypot(dx), dy.maximum(dx), dy + dx])
        inside = distances[labels.flatten() - 1, torch.arange(count)] < 0.25
        masks = torch.where(inside, labels, masks)
    return COLORS[masks].movedim(3, 1) + 0.5 * torch.randn(count, 3, side, side), masks
