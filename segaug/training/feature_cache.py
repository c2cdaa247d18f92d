"""Batches for the decoder alone: the frozen encoder sees each view of an image once.

A view is an image at some scale, perhaps mirrored and recoloured. Mirroring or scaling the tokens
instead would cost accuracy, since a token knows where in its patch things lie.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from segaug.data.loader import Crops, Stream
from segaug.data.transforms import Window, resized
from segaug.devices import autocast
from segaug.models.light import STEM_PIXELS, LightSegmenter
from segaug.models.segmenter import inferring

LARGEST_SIDE, MOST_TOKENS = 54, 3000  # Attention is quadratic, so a larger view is cut down.
LABEL_PIXELS = 8  # For each token.
TOKEN_CENTRES = np.s_[..., LABEL_PIXELS // 2 :: LABEL_PIXELS, LABEL_PIXELS // 2 :: LABEL_PIXELS]
BY_CLASS = 0.4  # The share of crops that is placed on a class drawn evenly, so on rare ones.
STEM_JITTER = 0.2


class View(NamedTuple):
    image: np.ndarray
    """(16 h, 16 w, K)"""
    labels: np.ndarray
    """(8 h, 8 w). Without labels: 0, and ignored on padding."""
    tokens: Tensor
    """(h, w, D), in 16 bits."""

    def cut(self, top: int, left: int, height: int, width: int) -> View:
        """A box, which is given in tokens."""

        def box(unit: int) -> tuple[slice, slice]:
            return slice(top * unit, (top + height) * unit), slice(
                left * unit, (left + width) * unit
            )

        return View(
            self.image[box(STEM_PIXELS)], self.labels[box(LABEL_PIXELS)], self.tokens[box(1)]
        )

    @property
    def token_labels(self) -> np.ndarray:
        return self.labels[TOKEN_CENTRES]


@dataclass
class FeatureCache:
    """Crops of `count` views of a stream's images, over some `steps`.

    They take turns in `rounds`, of which one is held at a time. Each rank makes its own share of
    the views, and draws from those alone.
    """

    stream: Stream
    model: LightSegmenter
    precision: torch.dtype
    count: int
    steps: range
    rounds: int = 1
    views: list[View] = field(default_factory=list)
    _round: int | None = None
    _chances: dict[int, np.ndarray] = field(default_factory=dict)
    """For each class that the views show, each view's chance to be chosen for it."""

    def usual_tokens(self, size: tuple[int, int]) -> float:
        """In a view of an image of this (height, width)."""
        low, high = self.stream.crop.scales
        area = size[0] * size[1] * (low**2 + low * high + high**2) / 3
        return min(area / self.model.encoder.patch**2, MOST_TOKENS)

    def bytes(self, size: tuple[int, int]) -> float:
        """Of all views."""
        bands = self.stream.files.dataset.bands
        pixels = STEM_PIXELS**2 * bands.count * (4 if bands.ranges else 1) + LABEL_PIXELS**2
        return self.count * self.usual_tokens(size) * (2 * self.model.encoder.channels + pixels)

    def prepare(self, step: int) -> Iterator[int]:
        """Encode the views that `step` needs and lacks. Yields how many the run has left."""
        turn = min((step - self.steps.start) * self.rounds // len(self.steps), self.rounds - 1)
        if turn == self._round:
            return
        sharding, self.views = self.stream.sharding, []
        share = math.ceil(self.count / (self.rounds * sharding.ranks))
        first = (turn * sharding.ranks + sharding.rank) * share
        for index in range(first, first + share):
            self.views.append(self.encode(*self.cut_view(index)))
            yield share * (self.rounds - turn) - len(self.views)
        self._round = turn
        classes = len(self.stream.files.dataset.classes)
        counts = [
            np.bincount(it.token_labels.ravel().clip(max=classes), minlength=classes + 1)
            for it in self.views
        ]
        shown = np.sqrt(counts).T[:classes]
        self._chances = {
            int(it): shown[it] / shown[it].sum() for it in np.flatnonzero(shown.any(1))
        }

    def cut_view(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """View `index` as the encoder takes it, with its labels."""
        stream, patch = self.stream, self.model.encoder.patch
        sample, rng = stream.draw(index, key=(2, index))
        image, labels = stream.read(sample)
        scale = rng.uniform(*stream.crop.scales)
        size = resized((image.shape[0], image.shape[1]), stream.crop.longer_side)
        grid = [
            max(math.ceil(side * scale / patch), least)
            for side, least in zip(size, self._crop, strict=True)
        ]
        if grid[0] * grid[1] > MOST_TOKENS:
            grid = [
                min(side, max(LARGEST_SIDE, least))
                for side, least in zip(grid, self._crop, strict=True)
            ]
        shape, scale = (grid[0] * patch, grid[1] * patch), scale * max(size) / max(labels.shape)
        window = Window.draw(rng, labels.shape, shape, (scale, scale), stream.crop.flip)
        view, marks = np.empty((*shape, image.shape[2]), image.dtype), np.empty(shape, labels.dtype)
        window.cut_image(image, view)
        window.cut_labels(labels, marks, stream.files.dataset.classes.ignore_index)
        stream.augment.apply(view, marks, window.target, rng)
        return view, marks

    def encode(self, image: np.ndarray, labels: np.ndarray) -> View:
        device = self.model.mean.device
        with inferring(self.model), autocast(device, self.precision):
            tokens = self.model.encode(torch.from_numpy(image).to(device).movedim(2, 0)[None])[0]
        _, height, width = tokens.shape
        image = cv2.resize(image, (STEM_PIXELS * width, STEM_PIXELS * height))
        size = LABEL_PIXELS * width, LABEL_PIXELS * height
        labels = cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)
        tokens = tokens.movedim(0, 2).to("cpu", torch.bfloat16).contiguous()
        return View(np.atleast_3d(image), labels, tokens)

    def make(self, step: int) -> Crops:
        sharding, (height, width) = self.stream.sharding, self._crop
        rng = np.random.default_rng([sharding.seed, self.stream.number, 3, step, sharding.rank])
        places = (self._place(rng) for _ in sharding.places)
        crops = [view.cut(top, left, height, width) for view, top, left in places]
        return Crops(
            torch.from_numpy(np.stack([_recolour(it.image, rng) for it in crops])).movedim(3, 1),
            torch.from_numpy(np.stack([it.labels for it in crops])),
            torch.stack([it.tokens for it in crops]).movedim(3, 1).to(self.precision),
        )

    @property
    def _crop(self) -> tuple[int, int]:
        """In tokens."""
        height, width = self.model.padded_size(self.stream.crop.size)
        return height // self.model.encoder.patch, width // self.model.encoder.patch

    def _place(self, rng: np.random.Generator) -> tuple[View, int, int]:
        """A view, and the top and left of a crop in it."""
        crop = np.array(self._crop)
        if self._chances and rng.random() < BY_CLASS:
            label = int(rng.choice(list(self._chances)))
            view = self.views[rng.choice(len(self.views), p=self._chances[label])]
            corner = rng.choice(np.argwhere(view.token_labels == label)) - rng.integers(crop)
        else:
            view = self.views[rng.integers(len(self.views))]
            # Reaching over the edge and back, so that the borders are seen about as often.
            corner = rng.integers(-crop // 4, view.tokens.shape[:2] - crop + crop // 4 + 1)
        top, left = corner.clip(0, view.tokens.shape[:2] - crop)
        return view, int(top), int(left)


def _recolour(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An image (H, W, K) with other brightness and contrast, for the decoder's stem alone."""
    shared, own = (rng.uniform(-STEM_JITTER, STEM_JITTER, (2, n)) for n in (1, image.shape[2]))
    gain, shift = (shared + own / 4).astype(np.float32)
    # About the mean and in units of the deviation with which images are normalised.
    gain, shift = 1 + gain, 58 * shift - 114 * gain
    if image.dtype != np.uint8:
        return image * gain + shift
    table = (np.arange(256)[:, None] * gain + shift).round().clip(0, 255).astype(np.uint8)
    return cv2.LUT(image, table[None])
