"""Where the windows lie on an image, and which pixels each of them speaks for.

Windows form a grid, so each axis is planned alone. Coordinates are continuous, with pixel i
centred on i + 0.5.
"""

import math
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor

from segaug.config import EvalConfig

# Without `eval.window`, larger images are split, to keep memory in bounds.
WHOLE_IMAGE_PIXELS = 2048 * 2048
SPLIT_SIDE = 1536
SPLIT_OVERLAP = 128
STRIP_VALUES = 2**30
"""Classes × pixels in one strip of windows, should the logits be full-size, as a Unet's are."""


@dataclass(frozen=True)
class Span:
    """One window, along one axis."""

    window: slice
    """What the network sees of the scaled image."""
    pixels: slice
    """The pixels of the original image that lie in it."""
    centres: Tensor
    """Where they lie, measured from the window's start."""
    weights: Tensor
    """1 / the number of windows in which each lies."""

    @property
    def length(self) -> int:
        return self.window.stop - self.window.start


def scaled_side(side: int, scale: float) -> int:
    """The side times `scale`, rounded, in whole numbers so that an ONNX graph agrees."""
    return cast(int, torch.sym_max((side * round(scale * 10_000) + 5_000) // 10_000, 1))


def window_step(side: int, overlap: float) -> int:
    return math.ceil(side * (1 - overlap) - 1e-9)


def plan_windows(
    size: tuple[int, int],
    scale: float,
    config: EvalConfig,
    num_classes: int,
    original: tuple[int, int] | None = None,
) -> tuple[list[Span], list[Span]]:
    """The rows and the columns of the grid of windows, for an image of this (height, width).

    `original` is its size before `data.size` was applied.
    """
    height, width = (scaled_side(side, scale) for side in size)
    if isinstance(config.window, tuple):
        rows = _slide(height, config.window[0], config.overlap)
        columns = _slide(width, config.window[1], config.overlap)
    elif height * width <= min(WHOLE_IMAGE_PIXELS, STRIP_VALUES // num_classes):
        rows, columns = [slice(0, height)], [slice(0, width)]
    else:
        strip_height = max(STRIP_VALUES // (num_classes * width), 4 * SPLIT_OVERLAP)
        rows, columns = _split(height, min(SPLIT_SIDE, strip_height)), _split(width, SPLIT_SIDE)
    original = original or size
    return _spans(rows, original[0]), _spans(columns, original[1])


def _slide(length: int, side: int, overlap: float) -> list[slice]:
    """Windows at a fixed step; the last is moved back to end with the image."""
    side = min(side, length)
    starts = [*range(0, length - side, window_step(side, overlap)), length - side]
    return [slice(start, start + side) for start in starts]


def _split(length: int, longest: int) -> list[slice]:
    """The fewest equal windows that overlap by `SPLIT_OVERLAP`."""
    count = max(math.ceil((length - SPLIT_OVERLAP) / (longest - SPLIT_OVERLAP)), 1)
    side = math.ceil((length - SPLIT_OVERLAP) / count) + SPLIT_OVERLAP
    return _slide(length, side, SPLIT_OVERLAP / side)


def _spans(windows: list[slice], original_length: int) -> list[Span]:
    ratio = windows[-1].stop / original_length
    centres = (torch.arange(original_length, dtype=torch.float64) + 0.5) * ratio
    edges = torch.tensor([(window.start, window.stop) for window in windows], dtype=torch.float64)
    covered = [slice(*ends) for ends in torch.searchsorted(centres, edges).tolist()]
    counts = torch.zeros(original_length)
    for pixels in covered:
        counts[pixels] += 1
    return [
        Span(window, pixels, centres[pixels] - window.start, 1 / counts[pixels])
        for window, pixels in zip(windows, covered, strict=True)
        if pixels.stop > pixels.start
    ]
