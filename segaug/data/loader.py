"""Training batches. Sample k of step s depends on the seed, s and k, and on nothing else."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, NamedTuple

import numpy as np
import torch

from segaug.data.augmentation import Augmentation
from segaug.data.cache import DecodedCache
from segaug.data.dataset import size_mismatch
from segaug.data.sample import Sample
from segaug.data.transforms import RandomCrop
from segaug.data.workers import empty_batch
from segaug.errors import UserError


class Batch(NamedTuple):
    images: torch.Tensor
    """(N, K, H, W) on a scale of 0 to 255, channels last: uint8 for ordinary RGB, else float32."""
    labels: torch.Tensor
    """(N, H, W) uint8 or int16; padding is ignored."""


class UnlabelledBatch(NamedTuple):
    weak: torch.Tensor
    """As `Batch.images`."""
    strong: torch.Tensor
    """The same crops with heavy changes of colour."""
    valid: torch.Tensor
    """(N, H, W) bool, False on padding."""


class Crops(NamedTuple):
    """What the model takes in one pass, with labels that cover the same ground at any size."""

    images: torch.Tensor
    labels: torch.Tensor
    tokens: torch.Tensor | None = None
    """(N, D, h, w): the encoder's output, where that is cached."""

    @property
    def model_inputs(self) -> tuple[torch.Tensor, ...]:
        return (self.images,) if self.tokens is None else (self.images, self.tokens)


class Sharding(NamedTuple):
    """Which samples of each batch are this rank's."""

    seed: int
    batch_size: int
    rank: int = 0
    ranks: int = 1

    @property
    def places(self) -> range:
        share = self.batch_size // self.ranks
        return range(self.rank * share, (self.rank + 1) * share)


@dataclass
class Stream:
    """Shuffled epochs laid end to end, so that no batch is ever left over."""

    number: ClassVar[int]
    """Keeps the random numbers of the two streams apart."""
    files: DecodedCache
    samples: Sequence[Sample]
    crop: RandomCrop
    augment: Augmentation
    sharding: Sharding

    def draw(self, index: int, key: tuple[int, ...]) -> tuple[Sample, np.random.Generator]:
        """The stream's sample number `index`, and the generator that belongs to `key`."""
        seed, (epoch, place) = self.sharding.seed, divmod(index, len(self.samples))
        order = _shuffled(len(self.samples), seed, self.number, epoch)
        return self.samples[order[place]], np.random.default_rng([seed, self.number, *key])

    def draws(self, step: int) -> Iterator[tuple[Sample, np.random.Generator]]:
        for k in self.sharding.places:
            yield self.draw(step * self.sharding.batch_size + k, key=(1, step, k))

    def read(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        """The whole image (H, W, K) and its labels (H, W), which are 0 if it has none."""
        labels = self.files.labels(sample) if self.files.has_labels(sample) else None
        image = self.files.image(sample)
        unknown = np.zeros(image.shape[:2], self.files.dataset.classes.dtype)
        return image, unknown if labels is None else labels

    def empty(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Room for images (N, H, W, K) and labels (N, H, W)."""
        shape, dataset = (len(self.sharding.places), *self.crop.size), self.files.dataset
        pixel_type = torch.float32 if dataset.bands.ranges else torch.uint8
        return (
            empty_batch((*shape, dataset.bands.count), pixel_type),
            empty_batch(shape, getattr(torch, dataset.classes.dtype.name)),
        )


class LabelledBatches(Stream):
    number = 0

    def make(self, step: int) -> Batch:
        (images, labels), ignored = self.empty(), self.files.dataset.classes.ignore_index
        for k, (sample, rng) in enumerate(self.draws(step)):
            truth = self.files.labels(sample)
            window = self.crop.draw(rng, truth.shape)
            image = self.files.image(sample, rows=window.source[0].stop)
            if image.shape[:2] != truth.shape:
                raise UserError(size_mismatch(sample, image.shape, truth.shape))
            window.cut_image(image, images.numpy()[k])
            window.cut_labels(truth, labels.numpy()[k], ignored)
            self.augment.apply(images.numpy()[k], labels.numpy()[k], window.target, rng)
        return Batch(images.permute(0, 3, 1, 2), labels)


@dataclass
class UnlabelledBatches(Stream):
    number = 1
    strong: Augmentation

    def make(self, step: int) -> UnlabelledBatch:
        (weak, labels), (strong, _) = self.empty(), self.empty()
        labels.fill_(self.files.dataset.classes.ignore_index)
        for k, (sample, rng) in enumerate(self.draws(step)):
            image, marks = self.files.image(sample), labels.numpy()[k]
            window = self.crop.draw(rng, image.shape)
            window.cut_image(image, weak.numpy()[k])
            marks[window.target] = 0
            filled = self.augment.apply(weak.numpy()[k], marks, window.target, rng)
            strong.numpy()[k] = weak.numpy()[k]
            self.strong.apply(strong.numpy()[k], marks, filled, rng)
        return UnlabelledBatch(weak.permute(0, 3, 1, 2), strong.permute(0, 3, 1, 2), labels == 0)


@lru_cache(maxsize=4)
def _shuffled(count: int, seed: int, stream: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, stream, 0, epoch]).permutation(count)
