"""A class × class matrix in a form that reads well at any number of classes."""

from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from segaug.report.drawing import image_uri

MOST_IN_TABLE = 20
MOST_PAIRS = 10


class Cell(NamedTuple):
    value: float
    color: str
    is_dark: bool


class Heatmap(NamedTuple):
    total: int
    names: list[str]
    """The classes of `rows`: all, or those of the largest entries off the diagonal."""
    rows: list[list[Cell]]
    pairs: list[tuple[str, str, float]]
    """The largest entries off the diagonal."""
    overview: str | None
    """The whole matrix as a picture, if `rows` leaves classes out."""


def heatmap(values: np.ndarray, names: list[str], palette: str, gamma: float = 1) -> Heatmap:
    """Lay out non-negative `values` (K, K) for the K `names`.

    A `gamma` below 1 keeps small entries visible beside large ones.
    """
    count = len(names)
    apart = values * ~np.eye(count, dtype=bool)
    order = np.argsort(-apart, axis=None, kind="stable")
    ranked = np.stack(np.unravel_index(order, apart.shape), 1)
    shown = sorted(list(dict.fromkeys(ranked.flatten().tolist()))[:MOST_IN_TABLE])

    shades = (values.clip(min=0) / (values.max(initial=0) or 1)) ** gamma
    colors = colormaps[palette](0.9 * shades, bytes=True)[..., :3]
    return Heatmap(
        count,
        [names[i] for i in shown],
        [
            [Cell(values[i, j], to_hex(colors[i, j] / 255), shades[i, j] > 0.65) for j in shown]
            for i in shown
        ],
        [(names[i], names[j], apart[i, j]) for i, j in ranked[:MOST_PAIRS] if apart[i, j] > 0],
        image_uri(colors) if count > len(shown) else None,
    )


def confusion_heatmap(confusion: list[list[int]], names: list[str]) -> Heatmap:
    """Where each class's pixels went, in percent, for the classes in truth or prediction."""
    counts = np.array(confusion)
    present = np.flatnonzero(counts.sum(0) + counts.sum(1))
    counts = counts[np.ix_(present, present)]
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(min=1)
    return heatmap(shares, [names[i] for i in present], "Blues", gamma=0.5)
