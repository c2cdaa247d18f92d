"""Objects, and how they become a mask. Each costs time only for the columns that it spans."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from segaug.data.sample import Category
from segaug.data.values import run_lengths

Size = tuple[int, int]


class Shape(NamedTuple):
    category: Category
    runs: np.ndarray
    """As in COCO: down each column in turn, the lengths outside, inside, outside…"""


class Drawing(NamedTuple):
    canvas: np.ndarray
    """(H, W) positions in `categories`."""
    categories: list[Category]


def polygons(category: Category, parts: Sequence[Sequence[float]], size: Size) -> Shape:
    """The pixels whose centres lie in any part, a list x, y, x, y… of three points or more."""
    encoded = coco_mask.merge(coco_mask.frPyObjects(parts, *size))
    return Shape(category, np.array(decompress(encoded["counts"].decode())))


def bitmap(category: Category, inside: np.ndarray, left: int = 0) -> Shape:
    """From (H, columns) bools that begin at the image's column `left`."""
    _, lengths = run_lengths(inside.ravel(order="F"))
    runs = np.concatenate([[0], lengths]) if inside[0, 0] else lengths
    runs[0] += left * len(inside)
    return Shape(category, runs)


def largest_first(shapes: Iterable[Shape]) -> list[Shape]:
    """The order in which small objects stay visible on large ones."""
    return sorted(shapes, key=lambda shape: -int(shape.runs[1::2].sum()))


def paint(shapes: Iterable[Shape], size: Size) -> Drawing:
    """Later shapes cover earlier ones."""
    columns = np.zeros(size[0] * size[1], np.uint16)
    positions: dict[Category, int] = {None: 0}
    for category, runs in shapes:
        span = runs[1 : len(runs) // 2 * 2]
        inside = np.repeat(np.arange(len(span)) % 2 == 0, span)
        position = positions.setdefault(category, len(positions))
        np.copyto(columns[runs[0] : runs[0] + len(inside)], position, where=inside)
    return Drawing(cv2.transpose(columns.reshape(size[::-1])), list(positions))


def decompress(compressed: str) -> list[int]:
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
