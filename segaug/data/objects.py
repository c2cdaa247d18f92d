"""The objects of one COCO image, and how they become a mask."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from segaug.errors import UserError


@dataclass(frozen=True, slots=True)
class Objects:
    """A slice of one buffer that all images of a COCO file share.

    A forked worker copies every page whose Python objects it touches, but never this buffer.
    """

    buffer: bytearray
    start: int
    stop: int
    size: tuple[int, int] | None
    """The height and width that the file states."""

    @property
    def text(self) -> bytes:
        """JSON: a list of [category id, polygons or runs]."""
        return bytes(self.buffer[self.start : self.stop])

    def draw(self, size: tuple[int, int], origin: str) -> tuple[np.ndarray, list[int | None]]:
        """An (H, W) mask of positions in the returned list of category ids; None is no object.

        Large objects are drawn first, so that small ones stay visible on them.
        """
        objects = json.loads(self.text)
        categories = [None, *sorted({category for category, _ in objects})]
        shapes = [(category, _as_runs(shape, size, origin)) for category, shape in objects]
        shapes.sort(key=lambda shape: -int(coco_mask.area(shape[1])))
        canvas = np.zeros(size, np.uint16, order="F")
        for category, runs in shapes:
            np.copyto(canvas, categories.index(category), where=coco_mask.decode(runs).view(bool))
        return np.ascontiguousarray(canvas), categories


def _as_runs(shape: Any, size: tuple[int, int], origin: str) -> Any:
    if isinstance(shape, list):
        return coco_mask.merge(coco_mask.frPyObjects(shape, *size))
    counts = shape["counts"]
    lengths = counts if isinstance(counts, list) else _run_lengths(counts)
    # pycocotools leaves the pixels beyond short runs uninitialised.
    if tuple(shape["size"]) != size or sum(lengths) != size[0] * size[1] or min(lengths) < 0:
        raise UserError(
            f"{origin} has an object whose runs cover {sum(lengths):,} pixels of size "
            f"{shape['size']}, but the image has size {list(size)}. Export the file again."
        )
    return coco_mask.frPyObjects({"size": list(size), "counts": lengths}, *size)


def _run_lengths(compressed: str) -> list[int]:
    """Undo COCO's text form: signed 5-bit groups, each run relative to the one two before."""
    lengths: list[int] = []
    value = shift = 0
    for character in compressed:
        group = ord(character) - 48
        value |= (group & 31) << shift
        shift += 5
        if not group & 32:
            value -= (1 << shift) if group & 16 else 0
            lengths.append(value + (lengths[-2] if len(lengths) > 2 else 0))
            value = shift = 0
    return lengths
