"""Random scale, crop and flip, as one resize of a window of the source."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from segaug.errors import UserError

Size = tuple[int, int]
Place = tuple[slice, slice]


def padding_color(bands: int) -> tuple[int, ...]:
    """ImageNet's mean, which normalises to 0."""
    return (124, 116, 104) if bands == 3 else (114,) * bands


def resized(size: Size, longer_side: int | None, larger: Callable[[Any, Any], Any] = max) -> Size:
    """A (height, width) under `data.size`. An exported graph brings its own `larger`."""
    if longer_side is None:
        return size
    longer = larger(*size)
    height, width = (larger((side * longer_side + longer // 2) // longer, 1) for side in size)
    return height, width


def choose_crop(crop: Size | None, scale: float, typical: Size, largest: Size) -> Size:
    """`crop`, if images at `scale` can fill it; or the typical size in 32s, from 64 to 512."""
    if crop is None:
        height, width = (min(512, max(64, 32 * round(side / 32))) for side in typical)
        return height, width
    height, width = crop
    if 4 * min(height, largest[0] * scale) * min(width, largest[1] * scale) < height * width:
        raise UserError(
            f"train.crop is {height}×{width} (height×width), but the largest training image is "
            f"{largest[0]}×{largest[1]}: even at scale {scale:g} a crop would be mostly padding. "
            "Lower train.crop, or raise train.scale."
        )
    return crop


@dataclass(frozen=True)
class RandomCrop:
    size: Size
    scales: tuple[float, float]
    flip: bool
    longer_side: int | None = None
    """`scales` apply to the image as if it had been resized to this."""

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Window:
        base = self.longer_side / max(shape[:2]) if self.longer_side else 1
        scales = base * self.scales[0], base * self.scales[1]
        return Window.draw(rng, shape, self.size, scales, self.flip)


@dataclass(frozen=True)
class Window:
    """A part of the source, and the part of the crop that it fills. The rest is padding."""

    source: Place
    target: Place
    flip: bool

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        size: tuple[int, ...],
        crop: tuple[int, ...],
        scales: tuple[float, float],
        flip: bool,
    ) -> Window:
        scale = rng.uniform(*scales)
        rows, columns = (_span(rng, size[axis], crop[axis], scale) for axis in (0, 1))
        return cls((rows[0], columns[0]), (rows[1], columns[1]), flip and rng.random() < 0.5)

    def cut_image(self, image: np.ndarray, out: np.ndarray) -> None:
        """Fill the (h, w, K) crop `out` from an (H, W, K) image."""
        part = image[self.source]
        height, width = out[self.target].shape[:2]
        # Bilinear sampling skips pixels below half size. Halving first is faster than INTER_AREA.
        while part.shape[0] > 2 * height + 1 or part.shape[1] > 2 * width + 1:
            half = max(width, (part.shape[1] + 1) // 2), max(height, (part.shape[0] + 1) // 2)
            part = cv2.resize(part, half, interpolation=cv2.INTER_LINEAR)
        self._place(part, out, cv2.INTER_LINEAR, padding_color(out.shape[2]))

    def cut_labels(self, labels: np.ndarray, out: np.ndarray, ignore_index: int) -> None:
        """Fill the (h, w) crop `out` from (H, W) labels."""
        # Plain INTER_NEAREST would shift the labels by half a source pixel against the image.
        self._place(labels[self.source], out, cv2.INTER_NEAREST_EXACT, ignore_index)

    def _place(self, part: np.ndarray, out: np.ndarray, interpolation: int, padding: Any) -> None:
        target = out[self.target]
        if target.shape != out.shape:
            out[0] = padding
            out[1:] = out[0]  # Whole rows copy far faster than a colour broadcasts.
        cv2.resize(part, target.shape[1::-1], dst=target, interpolation=interpolation)
        if self.flip:
            cv2.flip(target, 1, dst=target)


def _span(rng: np.random.Generator, length: int, crop: int, scale: float) -> tuple[slice, slice]:
    """Along one axis: where the window lies in the source, and where in the crop."""
    filled = min(crop, max(1, round(length * scale)))
    taken = min(length, max(1, round(crop / scale)))
    start, offset = int(rng.integers(length - taken + 1)), int(rng.integers(crop - filled + 1))
    return slice(start, start + taken), slice(offset, offset + filled)
