"""A model with everything it takes to label an image."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from segaug.config import EvalConfig
from segaug.config.model import CUSTOM
from segaug.data import Bands, ClassMap
from segaug.data.in_memory import pixels_of
from segaug.devices import autocast, choose_device, choose_precision
from segaug.errors import UserError
from segaug.inference.sampling import best_class, resize
from segaug.inference.strips import BATCH_PIXELS, Strips
from segaug.models import Segmenter, build_model, load_weights, wrap_module
from segaug.models.segmenter import inferring
from segaug.models.weights import facts_of
from segaug.run import Run
from segaug.threads import in_threads

ImageLike = np.ndarray | Tensor | Image.Image | str | os.PathLike[str]

# Full-size logits exist for one band of rows at a time. On a CPU a band stays in the cache.
BAND_VALUES = {"cuda": 2**26, "cpu": 2**20}


class Predictor:
    """Labels images of any size: whole or in windows, over scales and flips, as `config` says.

    It shares `model`, and leaves its weights, its mode and torch's random state as they were.
    """

    run: Run | None = None
    """Where it was loaded from."""
    metrics: dict[str, Any] | None = None
    """That run's final validation scores."""

    def __init__(
        self,
        model: Segmenter,
        classes: ClassMap,
        config: EvalConfig,
        device: torch.device | str,
        bands: Bands | None = None,
        size: int | None = None,
    ) -> None:
        self.device = torch.device(device)
        self.model = model.to(self.device)
        self.classes, self.bands, self.size = classes, bands or Bands(), size
        window = None if config.window == "auto" else config.window
        self.config = config.model_copy(update={"window": window or model.geometry.fixed})
        self.precision = choose_precision(config.precision, self.device)

    @overload
    def predict(self, images: ImageLike) -> np.ndarray: ...
    @overload
    def predict(self, images: list[Any] | tuple[Any, ...]) -> list[np.ndarray]: ...
    def predict(self, images: Any) -> Any:
        """Class indices (H, W) for an image, or a list of them for a list, which runs in batches.

        An image is a file, a PIL image, an array (H, W, K) or a tensor (K, H, W). A TIFF stack
        gives (pages, H, W).
        """
        if isinstance(images, list | tuple):
            counts = [self._page_count(image) for image in images]
            pages = [
                (it, k if n > 1 else None)
                for it, n in zip(images, counts, strict=True)
                for k in range(n)
            ]
            labels = self.stream(in_threads(lambda page: self._read(*page), pages))
            return [np.stack(list(islice(labels, n))) if n > 1 else next(labels) for n in counts]
        if self._page_count(images) > 1:
            return self.predict([images])[0]
        return self.label([self._read(images)])[0]

    __call__ = predict

    def logits(self, image: ImageLike) -> np.ndarray:
        """The float32 logits (C, H, W) whose largest `predict` picks."""
        pixels = self._to_device([self._read(image)])
        logits = np.empty((len(self.classes), *pixels.shape[1:3]), np.float32)
        with inferring(self.model):
            for rows, band in self._bands(pixels):
                logits[:, rows] = band.transpose(0, 1).cpu().numpy()
        return logits

    def probabilities(self, image: ImageLike) -> np.ndarray:
        """The softmax of `logits`: float32 (C, H, W), which sums to 1 over the classes."""
        logits = torch.from_numpy(self.logits(image))
        return logits.sub_(logits.amax(0)).exp_().div_(logits.sum(0)).numpy()

    def label(self, images: Iterable[np.ndarray]) -> list[np.ndarray]:
        """Class indices (H, W) for each image (H, W, K) that `bands` has read or converted."""
        return list(self.stream(images))

    def stream(self, images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """As `label`, one at a time. Neighbours of one size share a batch."""
        for batch in self._batches((image,) for image in images):
            yield from self._label_batch(*batch)

    def leads(
        self, pairs: Iterable[tuple[np.ndarray, np.ndarray]]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each image (H, W, K) with its labels (H, W): the prediction, and its lead (H, W).

        That is its probability less the label's, or 0 where the label is ignored.
        """
        for batch in self._batches(pairs):
            yield from zip(*self._lead_batch(*batch), strict=True)

    def _batches(self, items: Iterable[tuple[np.ndarray, ...]]) -> Iterator[list[Tensor]]:
        """Stack neighbours whose images, which come first in each item, are of one size."""
        for (height, width, _), alike in groupby(items, key=lambda item: item[0].shape):
            scale = max(self.config.scales) * (self.size / max(height, width) if self.size else 1)
            pixels = height * width * max(scale**2, 1) * max(len(self.classes) / 32, 1)
            count = max(int(BATCH_PIXELS[self.device.type] / pixels), 1)
            while batch := list(islice(alike, count)):
                yield [self._to_device(list(part)) for part in zip(*batch, strict=True)]

    def _lead_batch(self, pixels: Tensor, labels: Tensor) -> tuple[np.ndarray, np.ndarray]:
        count = len(self.classes)
        prediction, leads = torch.empty_like(labels), torch.zeros_like(labels, dtype=torch.float32)
        with inferring(self.model):
            for rows, band in self._bands(pixels):
                logits, truth = band.unflatten(1, (-1, count)), labels[:, rows]
                prediction[:, rows] = best = self._best_classes(band.clone())
                # Few pixels are disputed, and only they need a softmax.
                n, y, x = ((best != truth) & (truth < count)).nonzero(as_tuple=True)
                probabilities = logits[y, n, :, x].softmax(1)
                own = probabilities.gather(1, truth[n, y, x, None].long())[:, 0]
                leads[n, rows.start + y, x] = probabilities.amax(1) - own
        return prediction.cpu().numpy(), leads.cpu().numpy()

    def _label_batch(self, pixels: Tensor) -> np.ndarray:
        with inferring(self.model):
            labels = pixels.new_empty(
                pixels.shape[:3], dtype=getattr(torch, self.classes.dtype.name)
            )
            for rows, band in self._bands(pixels):
                labels[:, rows] = self._best_classes(band)
        return labels.cpu().numpy()

    def _best_classes(self, band: Tensor) -> Tensor:
        """(N, rows, W) for one of `_bands`, which it may overwrite."""
        best = best_class(band.view(-1, len(self.classes), band.shape[2]))
        return best.view(len(band), -1, band.shape[2]).transpose(0, 1)

    def _bands(self, pixels: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """The logits (rows, N·C, W) of images (N, H, W, K), averaged over all views, top down."""
        count, height, width, _ = pixels.shape
        seen = resize(pixels.movedim(3, 1), self.size).movedim(1, 3)
        scales = [
            Strips(self.model, self._network, seen, (height, width), scale, self.config)
            for scale in self.config.scales
        ]
        channels = count * len(self.classes)
        step = min(max(BAND_VALUES[self.device.type] // (channels * width), 8), 256, height)
        buffer = torch.empty(step, channels, width, device=self.device)
        for top in range(0, height, step):
            band = buffer[: height - top].zero_()
            for strips in scales:
                strips.add_to(band, top)
            yield slice(top, top + step), band

    def _network(self, windows: Tensor) -> Tensor:
        with autocast(self.device, self.precision):
            return self.model(windows)[0].logits

    def _page_count(self, image: ImageLike) -> int:
        return self.bands.page_count(Path(image)) if isinstance(image, str | os.PathLike) else 1

    def _read(self, image: ImageLike, page: int | None = None) -> np.ndarray:
        if not isinstance(image, str | os.PathLike):
            return pixels_of(image, self.bands)
        if page is None and self._page_count(image) > 1:
            raise UserError(f"{image} is a stack. Give one of its pages, as an array.")
        return self.bands.read(Path(image), page)

    def _to_device(self, images: list[np.ndarray]) -> Tensor:
        pixels = np.stack(images) if images[1:] else np.require(images[0], None, ["C", "W"])[None]
        return torch.from_numpy(pixels).to(self.device)


def load(
    run: str | os.PathLike[str],
    device: str = "auto",
    overrides: Sequence[str] = (),
    model: nn.Module | None = None,
) -> Predictor:
    """A trained run, ready to predict. `overrides` are settings such as `"eval.flip=true"`.

    A run of your own module needs that module again as `model`, and loads its weights into it.
    """
    folder = Run(Path(run).expanduser())
    config, trained = folder.config([f"device={device}", *overrides]), folder.config()
    target = choose_device(config.device)
    # The classes and bands are the run's, whatever data the overrides name.
    classes, bands = ClassMap.from_config(trained.data), Bands.from_config(trained.data)
    with torch.random.fork_rng(devices=[]):
        if model is None:
            segmenter = build_model(config.model, len(classes), False, bands.count)
        elif config.model.arch == CUSTOM:
            segmenter = wrap_module(model, config.model, len(classes), bands.count)
        else:
            raise UserError(
                f"{folder.folder} builds its own {config.model.arch}. Leave model= out."
            )
    weights = folder.weights(config.eval.weights)
    load_weights(segmenter, weights)
    settings = config.eval
    if settings.window == "auto":
        settings = EvalConfig(**dict(settings) | {"window": facts_of(weights).get("window")})
    segmenter.eval().place_on(target)
    predictor = Predictor(segmenter, classes, settings, target, bands, config.data.size)
    predictor.run, predictor.metrics = folder, folder.metrics()
    return predictor
