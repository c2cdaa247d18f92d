"""A quick look at many images through a frozen ViT."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby, islice

import cv2
import numpy as np
import torch
from torch import Tensor

from segaug.config import Config, override
from segaug.config.model import LIGHT
from segaug.config.reading import given_settings
from segaug.devices import autocast, choose_device, choose_precision
from segaug.models import build_model
from segaug.models.light import SMALL_ENCODER, LightSegmenter

TOKENS = 192  # For each image.
BATCH_SIZES = {"cpu": 4, "cuda": 64}


class Glancer:
    def __init__(self, config: Config, bands: int) -> None:
        settings = {"model.arch": LIGHT, "model.encoder": SMALL_ENCODER} | given_settings(config)
        self.device = choose_device(config.device)
        self.precision = choose_precision(config.eval.precision, self.device)
        torch.manual_seed(config.seed)
        model = build_model(override(Config(), settings=settings).model, 2, bands=bands)
        assert isinstance(model, LightSegmenter)
        self.model = model.eval().place_on(self.device)

    def shrink(self, image: np.ndarray) -> np.ndarray:
        """An image (H, W, K) at about `TOKENS` patches."""
        height, width = image.shape[:2]
        columns = min(max(round(math.sqrt(TOKENS * width / height)), 1), TOKENS)
        size = [self.model.encoder.patch * it for it in (columns, round(TOKENS / columns))]
        # OpenCV averages areas over at most four bands at a time.
        parts = [image[..., first : first + 4] for first in range(0, image.shape[2], 4)]
        return np.dstack([cv2.resize(it, size, interpolation=cv2.INTER_AREA) for it in parts])

    def tokens(self, images: Iterable[np.ndarray]) -> Iterator[Tensor]:
        """The last block's tokens (T, D) for each image that `shrink` has made."""
        width = self.model.encoder.model.embed_dim
        for _, alike in groupby(images, key=np.shape):
            while batch := list(islice(alike, BATCH_SIZES[self.device.type])):
                pixels = torch.from_numpy(np.stack(batch)).to(self.device).movedim(3, 1)
                with torch.no_grad(), autocast(self.device, self.precision):
                    tokens = self.model.encode(pixels)[:, -width:]
                yield from tokens.flatten(2).mT.float().contiguous()
