"""The best and the worst validation images, with truth, prediction and errors."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from matplotlib.patches import Patch

from segaug.data import ClassMap, Dataset, colorize
from segaug.inference import Predictor
from segaug.report.drawing import figure, image_uri, save_png, shortened

LONGEST_SIDE = 512
MOST_AT_EACH_END = 3
MOST_FAILURES = 12
MOST_IN_LEGEND = 24
# What the model is run on again. Each image is within both limits, or only its centre is used.
MOST_PIXELS = 4096 * 2304
MOST_LOGITS = 1 << 31
RED, BLUE, GREEN = (230, 40, 40), (37, 99, 230), (150, 205, 165)


class View(NamedTuple):
    """One labelled image, made small."""

    name: str
    is_cropped: bool
    image: np.ndarray
    truth: np.ndarray
    prediction: np.ndarray

    def errors(self, classes: ClassMap, label: int | None = None) -> np.ndarray:
        """Wrong pixels in red or, of one class: missed in red, false in blue, found in green."""
        wrong = (self.truth != self.prediction) & (self.truth != classes.ignore_index)
        if label is None:
            return self.marked({RED: wrong})
        is_true, is_predicted = self.truth == label, self.prediction == label
        return self.marked({GREEN: is_true, RED: wrong & is_true, BLUE: wrong & is_predicted})

    def marked(self, regions: dict[tuple[int, int, int], np.ndarray]) -> np.ndarray:
        """The image in pale grey, with each region (H, W) in its colour."""
        pale = cv2.cvtColor(self.image, cv2.COLOR_RGB2GRAY)[..., None].repeat(3, 2) // 3 + 160
        for color, region in regions.items():
            pale[region] = color
        return pale


class Failure(NamedTuple):
    """An image that costs a class much, with its entry in the metrics' `worst`."""

    label: int
    view: View
    entry: dict[str, Any]


class Gallery:
    """Chooses validation images by a run's metrics, and predicts each once; fewer if large."""

    def __init__(self, predictor: Predictor, dataset: Dataset, metrics: dict[str, Any]) -> None:
        self.predictor, self.dataset, self.metrics = predictor, dataset, metrics
        self.samples = {sample.name: sample for sample in dataset.split("val")}
        self.made: dict[str, View] = {}

    def best_and_worst(self) -> tuple[list[View], list[View]]:
        """The highest mIoUs of their own, and the highest costs; the extreme first."""
        own = self.metrics["images"]
        ranked = sorted(
            (it for it in own if own[it] is not None and it in self.samples), key=own.get
        )
        # Metrics from before there were costs have only the images' own scores to go by.
        costs = self.metrics.get("costs", {})
        worst = sorted(ranked, key=lambda name: -costs.get(name, 0))[: len(ranked) // 2]
        worst = worst[:MOST_AT_EACH_END]
        best = [name for name in reversed(ranked) if name not in worst][:MOST_AT_EACH_END]
        return self._views(best), self._views(worst)

    def failures(self) -> list[Failure]:
        """The costliest images of each class, the weakest class first."""
        worst, iou = self.metrics.get("worst", {}), self.metrics["iou"]
        weakest = sorted(worst, key=iou.get)[:MOST_FAILURES]
        chosen = [
            (self.dataset.classes.names.index(name), entry)
            for name in weakest
            for entry in worst[name][: min(MOST_FAILURES // len(weakest), 2)]
            if entry["image"] in self.samples
        ]
        self._views([entry["image"] for _, entry in chosen])
        return [
            Failure(label, self.made[entry["image"]], entry)
            for label, entry in chosen
            if entry["image"] in self.made
        ]

    def _views(self, names: list[str]) -> list[View]:
        """Of `names`, as many as one budget of pixels allows, and at least one."""
        dataset, predictor = self.dataset, self.predictor
        budget, pixels = min(MOST_PIXELS, MOST_LOGITS // len(dataset.classes)), 0
        for name in names:
            if name in self.made:
                continue
            image, truth = dataset.read(self.samples[name])
            if pixels and pixels + truth.size > budget:
                break
            pixels += truth.size
            # Under data.size the model sees a whole image small, and would see a part too large.
            part = _centre(truth.shape, truth.size if predictor.size else budget)
            (prediction,) = predictor.label([image[part]])
            parts = dataset.bands.preview(image[part]), truth[part], prediction
            self.made[name] = View(name, prediction.size < truth.size, *map(shrink, parts))
        return [self.made[name] for name in names if name in self.made]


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


def panels(view: View, classes: ClassMap, marked: np.ndarray) -> list[str]:
    """For a page: the image, the truth, the prediction, and the picture that marks their errors."""
    truth, prediction = (image_uri(colorize(it, classes)) for it in (view.truth, view.prediction))
    return [image_uri(view.image, photograph=True), truth, prediction, image_uri(marked, True)]


def plot_predictions(
    views: list[View], mious: dict[str, float], classes: ClassMap, path: Path
) -> None:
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
            row[0].set_ylabel(f"mIoU {100 * mious[view.name]:.1f}")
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
