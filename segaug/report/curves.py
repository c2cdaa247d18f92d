"""The figures of the log over time."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import EngFormatter, MaxNLocator

from segaug.report.drawing import BLUE, GREEN, GREY, PURPLE, figure, svg_uri

MOST_POINTS = 100


class Curve(NamedTuple):
    title: str
    last: float
    picture: str


def draw_curves(log: list[dict[str, Any]]) -> list[Curve]:
    """One plot for each figure that the log holds."""
    curves = []
    for key, title, scale, color in (
        ("loss", "Training loss", 1, BLUE),
        ("miou", "Validation mIoU", 100, GREEN),
        ("strength", "ISDA strength λ", 1, PURPLE),
        ("lr", "Learning rate", 1, GREY),
    ):
        points = [
            (entry["step"], scale * entry[key]) for entry in log if entry.get(key) is not None
        ]
        if points:
            steps, values = thin(np.array(points)).T
            curves.append(Curve(title, points[-1][1], _plot(steps, values, color)))
    return curves


def thin(points: np.ndarray) -> np.ndarray:
    """At most `MOST_POINTS` means of consecutive rows of (P, 2)."""
    parts = np.array_split(points, min(len(points), MOST_POINTS))
    return np.array([part.mean(0) for part in parts])


def _plot(steps: np.ndarray, values: np.ndarray, color: str) -> str:
    with figure((3.1, 2.1)) as plot:
        plot.set_layout_engine("none")  # Fixed margins are quicker, and line the plots up.
        axes = plot.add_axes((0.17, 0.11, 0.78, 0.85))
        axes.plot(steps, values, color=color, marker="o" if len(steps) < 20 else "", markersize=4)
        axes.set(xlim=(0, 1.03 * steps[-1]), ylim=(0, 1.08 * values.max() or 1))
        axes.locator_params(axis="y", nbins=4)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(axis="y")
        return svg_uri(plot)
