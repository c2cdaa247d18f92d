"""One black and white file for each class that an image shows."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from segaug.data.classes import plain_name
from segaug.data.formats.shapes import Drawing, bitmap, largest_first, paint
from segaug.data.io import open_mask
from segaug.data.sample import Sample
from segaug.errors import UserError


def categories(samples: Iterable[Sample]) -> dict[int, str]:
    return dict(
        enumerate(sorted({plain_name(name) for it in samples for name in it.mask_classes}), start=1)
    )


def draw(sample: Sample) -> Drawing:
    shapes, sizes = [], set()
    for name, path in zip(sample.mask_classes, sample.masks, strict=True):
        inside = read_binary(path, sample.page)
        shapes.append(bitmap(plain_name(name), inside))
        sizes.add(inside.shape)
    if len(sizes) > 1:
        raise UserError(f"The masks of {sample.image} differ in size. Export them at one size.")
    return paint(largest_first(shapes), sizes.pop())


def read_binary(path: Path, page: int | None = None) -> np.ndarray:
    """(H, W) bool: where a mask of one class is not 0 or, with soft edges, is nearer to white."""
    mask = open_mask(path, page)
    levels = np.atleast_3d(mask.shown()).max(axis=2)
    inside = levels > 0
    if levels.max() > 200 or mask.lossy:
        return levels >= 128
    if (levels[inside] != levels.max()).any():
        raise UserError(
            f"{path} holds several values besides 0, but stands for one class. "
            "Save it in black and white."
        )
    return inside
