"""Random scale, crop and flip as one resize of a source window; and changes of colour."""

import os
import random
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

PADDING_COLOR = (124, 116, 104)  # ImageNet's mean, which normalises to 0.


@dataclass(frozen=True)
class Window:
    """A part of the source, and the part of the crop that it fills. The rest is padding."""

    source: tuple[slice, slice]
    target: tuple[slice, slice]
    flip: bool

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        size: tuple[int, ...],
        crop: tuple[int, ...],
        scales: tuple[float, float],
        flip: bool,
    ) -> "Window":
        scale = rng.uniform(*scales)
        rows, columns = (_span(rng, size[axis], crop[axis], scale) for axis in (0, 1))
        return cls((rows[0], columns[0]), (rows[1], columns[1]), flip and rng.random() < 0.5)

    def cut_image(self, image: np.ndarray, out: np.ndarray) -> None:
        """Fill the (h, w, 3) crop `out` from an (H, W, 3) image."""
        part = image[self.source]
        height, width = out[self.target].shape[:2]
        # Bilinear sampling skips pixels below half size. Halving first is faster than INTER_AREA.
        while part.shape[0] > 2 * height + 1 or part.shape[1] > 2 * width + 1:
            half = max(width, (part.shape[1] + 1) // 2), max(height, (part.shape[0] + 1) // 2)
            part = cv2.resize(part, half, interpolation=cv2.INTER_LINEAR)
        self._place(part, out, cv2.INTER_LINEAR, PADDING_COLOR)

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


class Recolor:
    """Photometric transforms whose randomness comes only from the generator that they are given."""

    def __init__(self, transforms: list[Any]) -> None:
        self._transforms = transforms

    @classmethod
    def jitter(cls, amount: float) -> "Recolor":
        if amount == 0:
            return cls([])
        return cls([_albumentations().ColorJitter(amount, amount, amount, hue=0, p=1)])

    @classmethod
    def strong(cls) -> "Recolor":
        """UniMatch's strong view (Yang et al., 2023)."""
        library = _albumentations()
        return cls(
            [
                library.ColorJitter(0.5, 0.5, 0.5, hue=0.25, p=0.8),
                library.ToGray(p=0.2),
                library.GaussianBlur(blur_limit=0, sigma_limit=(0.1, 2.0), p=0.5),
            ]
        )

    def apply(self, image: np.ndarray, rng: np.random.Generator) -> None:
        """Change an (h, w, 3) uint8 image in place."""
        result = image
        for transform in self._transforms:
            transform.set_random_state(rng, random.Random(int(rng.integers(2**63))))
            result = transform(image=np.ascontiguousarray(result))["image"]
        if result is not image:
            image[...] = result


def _albumentations() -> Any:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Its import would otherwise call a server.
    import albumentations

    return albumentations
