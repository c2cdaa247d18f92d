"""Training batches. Sample k of step s depends on the seed, s and k, and on nothing else."""

from collections.abc import Generator, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from segaug.config import Config, TrainConfig
from segaug.data.cache import DecodedCache
from segaug.data.check import Survey
from segaug.data.dataset import Dataset, size_mismatch
from segaug.data.sample import Sample
from segaug.data.transforms import Recolor, Window
from segaug.data.workers import empty_batch, in_workers
from segaug.errors import UserError


class Batch(NamedTuple):
    images: torch.Tensor
    """(N, 3, H, W) uint8, channels last."""
    labels: torch.Tensor
    """(N, H, W) uint8 or int16; padding is ignored."""


class UnlabelledBatch(NamedTuple):
    weak: torch.Tensor
    """(N, 3, H, W) uint8, channels last."""
    strong: torch.Tensor
    """The same crops with heavy changes of colour."""
    valid: torch.Tensor
    """(N, H, W) bool, False on padding."""


def choose_crop(train: TrainConfig, survey: Survey) -> tuple[int, int]:
    """`train.crop`, or the typical image size in multiples of 32, from 64 to 512."""
    if train.crop is None:
        height, width = (min(512, max(64, 32 * round(side / 32))) for side in survey.typical_size)
        return height, width
    (height, width), largest, scale = train.crop, survey.largest_size, train.scale[1]
    filled = min(height, largest[0] * scale) * min(width, largest[1] * scale)
    if 4 * filled < height * width:
        raise UserError(
            f"train.crop is {height}×{width} (height×width), but the largest training image is "
            f"{largest[0]}×{largest[1]}: even at scale {scale:g} a crop would be mostly padding. "
            "Lower train.crop, or raise train.scale."
        )
    return height, width


def training_batches(
    dataset: Dataset,
    config: Config,
    *,
    start_step: int = 0,
    rank: int = 0,
    world_size: int = 1,
    workers: int = 0,
    pin_memory: bool = False,
) -> Generator[Batch, None, None]:
    """This rank's part of the batches from `start_step` on. `close()` ends the workers."""
    batches = _Labelled(dataset, dataset.split("train"), config, rank, world_size)
    return in_workers(batches.make, range(start_step, config.train.steps), workers, pin_memory)


def unlabelled_batches(
    dataset: Dataset,
    config: Config,
    *,
    start_step: int = 0,
    rank: int = 0,
    world_size: int = 1,
    workers: int = 0,
    pin_memory: bool = False,
) -> Generator[UnlabelledBatch, None, None]:
    """As `training_batches`, over `dataset.unlabelled`."""
    if not dataset.unlabelled:
        raise UserError(
            "There are no unlabelled images. Set data.unlabelled or data.labelled_share."
        )
    batches = _Unlabelled(dataset, dataset.unlabelled, config, rank, world_size)
    return in_workers(batches.make, range(start_step, config.train.steps), workers, pin_memory)


class _Stream:
    """Shuffled epochs laid end to end, so that no batch is ever left over."""

    number: int
    """Keeps the random numbers of the two streams apart."""

    def __init__(
        self, dataset: Dataset, samples: Sequence[Sample], config: Config, rank: int, ranks: int
    ) -> None:
        train = config.train
        if train.crop is None:
            raise ValueError("train.crop must be set; choose_crop gives the default")
        if train.batch_size % ranks:
            raise UserError(
                f"train.batch_size={train.batch_size} must be a multiple of {ranks} ranks."
            )
        self.samples, self.train, self.seed, self.crop = samples, train, config.seed, train.crop
        self.shape = (train.batch_size // ranks, *train.crop)
        self.first = rank * self.shape[0]
        self.files = DecodedCache(dataset, config.data.cache)
        self.classes = dataset.classes
        self.recolor = self.photometric()

    def photometric(self) -> Recolor:
        return Recolor.jitter(self.train.color_jitter)

    def draws(self, step: int) -> Iterator[tuple[Sample, np.random.Generator]]:
        for k in range(self.first, self.first + self.shape[0]):
            epoch, place = divmod(step * self.train.batch_size + k, len(self.samples))
            order = _shuffled(len(self.samples), self.seed, self.number, epoch)
            yield (
                self.samples[order[place]],
                np.random.default_rng([self.seed, self.number, 1, step, k]),
            )

    def window(self, rng: np.random.Generator, size: tuple[int, ...]) -> Window:
        return Window.draw(rng, size, self.crop, self.train.scale, self.train.flip)


class _Labelled(_Stream):
    number = 0

    def make(self, step: int) -> Batch:
        images = empty_batch((*self.shape, 3), torch.uint8)
        labels = empty_batch(self.shape, getattr(torch, self.classes.dtype.name))
        for k, (sample, rng) in enumerate(self.draws(step)):
            truth = self.files.labels(sample)
            window, crop = self.window(rng, truth.shape), images.numpy()[k]
            image = self.files.image(sample, rows=window.source[0].stop)
            if image.shape[:2] != truth.shape:
                raise UserError(size_mismatch(sample, image.shape, truth.shape))
            window.cut_image(image, crop)
            window.cut_labels(truth, labels.numpy()[k], self.classes.ignore_index)
            self.recolor.apply(crop[window.target], rng)
        return Batch(images.permute(0, 3, 1, 2), labels)


class _Unlabelled(_Stream):
    number = 1

    def photometric(self) -> Recolor:
        return Recolor.strong()

    def make(self, step: int) -> UnlabelledBatch:
        weak, strong = (empty_batch((*self.shape, 3), torch.uint8) for _ in range(2))
        valid = empty_batch(self.shape, torch.bool).zero_()
        for k, (sample, rng) in enumerate(self.draws(step)):
            image = self.files.image(sample)
            window = self.window(rng, image.shape)
            window.cut_image(image, weak.numpy()[k])
            strong.numpy()[k] = weak.numpy()[k]
            self.recolor.apply(strong.numpy()[k][window.target], rng)
            valid.numpy()[k][window.target] = True
        return UnlabelledBatch(weak.permute(0, 3, 1, 2), strong.permute(0, 3, 1, 2), valid)


@lru_cache(maxsize=4)
def _shuffled(count: int, seed: int, stream: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, stream, 0, epoch]).permutation(count)
