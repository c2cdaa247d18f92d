"""A model with everything it takes to label an image."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from segaug.config import EvalConfig
from segaug.data import ClassMap, read_image
from segaug.devices import autocast, choose_device, choose_precision
from segaug.errors import UserError
from segaug.inference.sampling import best_class
from segaug.inference.strips import Strips
from segaug.models import Segmenter, build_model, load_weights
from segaug.models.segmenter import evaluating
from segaug.run import Run

ImageLike = np.ndarray | Image.Image | str | os.PathLike[str]

# Full-size logits exist for one band of rows at a time. On a CPU a band stays in the cache.
BAND_VALUES = {"cuda": 2**26, "cpu": 2**20}


class Predictor:
    """Labels images of any size: whole or in windows, over scales and flips, as `config` says.

    It shares `model`, and leaves its weights, its mode and torch's random state as they were.
    """

    def __init__(
        self, model: Segmenter, classes: ClassMap, config: EvalConfig, device: torch.device | str
    ) -> None:
        self.device = torch.device(device)
        self.model = model.to(self.device)
        self.classes = classes
        self.config = config.model_copy(update={"window": config.window or model.geometry.fixed})
        self.precision = choose_precision(config.precision, self.device)

    def predict(self, image: ImageLike) -> np.ndarray:
        """Class indices (H, W) for a file, a PIL image or an RGB array (H, W, 3) of uint8."""
        pixels = self._to_device(image)
        dtype = torch.uint8 if len(self.classes) <= 255 else torch.int16
        with self._inferring():
            labels = pixels.new_empty(pixels.shape[:2], dtype=dtype)
            for rows, band in self._bands(pixels):
                labels[rows] = best_class(band)
        return labels.cpu().numpy()

    __call__ = predict

    def logits(self, image: ImageLike) -> np.ndarray:
        """The float32 logits (C, H, W) whose largest `predict` picks."""
        pixels = self._to_device(image)
        logits = np.empty((len(self.classes), *pixels.shape[:2]), np.float32)
        with self._inferring():
            for rows, band in self._bands(pixels):
                logits[:, rows] = band.transpose(0, 1).cpu().numpy()
        return logits

    def _bands(self, pixels: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """The logits (rows, C, W), averaged over all views, from the top down."""
        height, width, _ = pixels.shape
        scales = [
            Strips(self.model, self._network, pixels, scale, self.config)
            for scale in self.config.scales
        ]
        step = min(max(BAND_VALUES[self.device.type] // (len(self.classes) * width), 8), 256)
        buffer = torch.empty(step, len(self.classes), width, device=self.device)
        for top in range(0, height, step):
            band = buffer[: height - top].zero_()
            for strips in scales:
                strips.add_to(band, top)
            yield slice(top, top + step), band

    def _network(self, windows: Tensor) -> Tensor:
        with autocast(self.device, self.precision):
            return self.model(windows)[0].logits

    @contextmanager
    def _inferring(self) -> Iterator[None]:
        # Training's autotuning would run anew for every size of image.
        autotuning, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
        try:
            # Not inference mode: some encoders cache tensors that training goes on to use.
            with torch.no_grad(), evaluating(self.model):
                yield
        finally:
            torch.backends.cudnn.benchmark = autotuning

    def _to_device(self, image: ImageLike) -> Tensor:
        if isinstance(image, str | os.PathLike):
            image = read_image(Path(image))
        pixels = np.asarray(image.convert("RGB") if isinstance(image, Image.Image) else image)
        if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
            raise UserError(
                f"The image is {pixels.dtype} of shape {pixels.shape}. "
                "Give one RGB image as uint8 (H, W, 3), or a file's path."
            )
        return torch.from_numpy(np.require(pixels, requirements=["C", "W"])).to(self.device)


def load(
    run: str | os.PathLike[str], device: str = "auto", overrides: Sequence[str] = ()
) -> Predictor:
    """A trained run, ready to predict. `overrides` are settings such as `"eval.flip=true"`."""
    folder = Run(Path(run).expanduser())
    config = folder.config([f"device={device}", *overrides])
    target = choose_device(config.device)
    # The classes are the run's, whatever data the overrides name.
    classes = ClassMap.from_config(folder.config().data)
    with torch.random.fork_rng(devices=[]):
        model = build_model(config.model, len(classes), pretrained=False)
    load_weights(model, folder.weights_file)
    model.eval().to(memory_format=torch.channels_last)
    return Predictor(model, classes, config.eval, target)
