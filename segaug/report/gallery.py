"""The best and the worst validation images, with truth, prediction and errors."""

import math
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib.patches import Patch

from segaug.data import ClassMap, Dataset, colorize
from segaug.inference import Predictor
from segaug.report.drawing import figure, save_png, shortened

LONGEST_SIDE = 512
MOST_AT_EACH_END = 3
MOST_IN_LEGEND = 24
# What the model is run on again. Each image is within both limits, or only its centre is used.
MOST_PIXELS = 4096 * 2304
MOST_LOGITS = 1 << 31
ERROR_COLOR = (230, 40, 40)


class View(NamedTuple):
    """One validation image, made small."""

    name: str
    miou: float
    is_cropped: bool
    image: np.ndarray
    truth: np.ndarray
    prediction: np.ndarray

    def errors(self, classes: ClassMap) -> np.ndarray:
        """The image in pale grey, with wrong pixels in red."""
        pale = cv2.cvtColor(self.image, cv2.COLOR_RGB2GRAY)[..., None].repeat(3, 2) // 3 + 160
        pale[(self.truth != self.prediction) & (self.truth != classes.ignore_index)] = ERROR_COLOR
        return pale


def best_and_worst(
    predictor: Predictor, dataset: Dataset, scores: dict[str, float | None]
) -> tuple[list[View], list[View]]:
    """Up to three images from each end of `scores`, the extreme first; fewer if they are large."""
    samples = {sample.name: sample for sample in dataset.split("val")}
    scored = {name: miou for name, miou in scores.items() if miou is not None and name in samples}
    ranked = sorted(scored, key=scored.__getitem__)
    budget = min(MOST_PIXELS, MOST_LOGITS // len(dataset.classes))

    def views(names: list[str]) -> list[View]:
        shown: list[View] = []
        pixels = 0
        for name in names[:MOST_AT_EACH_END]:
            image, truth = dataset.read(samples[name])
            if (pixels := pixels + truth.size) > budget and shown:
                break
            # Under data.size the model sees a whole image small, and would see a part too large.
            part = _centre(truth.shape, truth.size if predictor.size else budget)
            (prediction,) = predictor.label([image[part]])
            parts = dataset.bands.preview(image[part]), truth[part], prediction
            shown.append(
                View(name, scored[name], prediction.size < truth.size, *map(shrink, parts))
            )
        return shown

    half = len(ranked) // 2
    return views(ranked[half:][::-1]), views(ranked[:half])


def shrink(pixels: np.ndarray, longest: int = LONGEST_SIDE) -> np.ndarray:
    """An image (H, W, 3) or labels (H, W), with no side above `longest`."""
    scale = min(longest / max(pixels.shape[:2]), 1)
    height, width = (max(round(scale * side), 1) for side in pixels.shape[:2])
    method = cv2.INTER_AREA if pixels.ndim == 3 else cv2.INTER_NEAREST_EXACT
    return cv2.resize(pixels, (width, height), interpolation=method)


def legend_of(labels: list[np.ndarray], classes: ClassMap) -> list[tuple[str, str]]:
    """The names and colours of the classes that cover most of `labels`, and of ignored pixels."""
    values, counts = np.unique(np.concatenate(labels, axis=None), return_counts=True)
    shown = np.sort(values[np.argsort(-counts, kind="stable")[:MOST_IN_LEGEND]])
    entries = [
        (classes.names[value] if value < len(classes) else "ignored", f"#{color.tobytes().hex()}")
        for value, color in zip(shown, colorize(shown, classes), strict=True)
    ]
    rest = len(values) - len(shown)
    return entries + ([(f"and {rest:,} more", "#ffffff")] if rest else [])


def plot_predictions(views: list[View], classes: ClassMap, path: Path) -> None:
    """Write a PNG with a row of image, truth and prediction for each view, and a legend."""
    entries = legend_of([part for view in views for part in (view.truth, view.prediction)], classes)
    names = [shortened(name) for name, _ in entries]
    lines = math.ceil(len(names) / (110 // (max(map(len, names)) + 5)))
    heights = [3 * min(max(len(view.truth) / view.truth.shape[1], 0.3), 1) for view in views]
    with figure((9.3, sum(heights) + 0.4 + 0.2 * lines), names) as plot:
        grid = plot.subplots(len(views), 3, squeeze=False, height_ratios=heights)
        for row, view in zip(grid, views, strict=True):
            pictures = view.image, colorize(view.truth, classes), colorize(view.prediction, classes)
            for axes, picture in zip(row, pictures, strict=True):
                axes.imshow(picture)
                axes.set(xticks=[], yticks=[], frame_on=False)
            row[0].set_ylabel(f"mIoU {100 * view.miou:.1f}")
        for axes, title in zip(grid[0], ("Image", "Truth", "Prediction"), strict=True):
            axes.set_title(title)
        patches = [Patch(color=color) for _, color in entries]
        columns = math.ceil(len(names) / lines)
        plot.legend(patches, names, loc="outside lower center", ncols=columns, handlelength=1)
        save_png(plot, path, dpi=110)


def _centre(size: tuple[int, ...], most_pixels: int) -> tuple[slice, ...]:
    share = min(math.sqrt(most_pixels / math.prod(size)), 1)
    margins = [int(side * (1 - share) / 2) for side in size]
    return tuple(slice(margin, side - margin) for margin, side in zip(margins, size, strict=True))
