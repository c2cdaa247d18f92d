"""Timing a run's parts on this machine, with a copy of its model."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from statistics import fmean
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from segaug.config import Config, override
from segaug.data import Dataset, Sample, Survey
from segaug.data.splits import evenly_spaced
from segaug.data.transforms import resized
from segaug.devices import autocast, choose_precision
from segaug.inference import Predictor
from segaug.models import Segmenter
from segaug.models.light import LightSegmenter
from segaug.models.segmenter import inferring
from segaug.training import build
from segaug.training.distributed import Cluster
from segaug.training.feature_cache import MOST_TOKENS

TRIAL_SIDE = 28  # In tokens.
ATTENTION_TOKENS = 2900  # At about this many, attention costs as much as all the rest.
TRIAL_SHARE, MOST_TRIAL_SECONDS = 0.01, 20  # Of the budget, for each kind of step.


class Speeds(NamedTuple):
    """In seconds; 0 for what the run will not do."""

    view: float
    frozen_step: float
    step: float
    image: float
    """Of validation."""


@dataclass
class Stopwatch:
    config: Config
    dataset: Dataset
    survey: Survey
    model: Segmenter
    cluster: Cluster

    def encoding(self) -> Callable[[float], float]:
        """From an image's number of tokens to the seconds that encoding it takes."""
        model, device = self.model.place_on(self.cluster.device), self.cluster.device
        assert isinstance(model, LightSegmenter)
        image = model.mean.expand(1, -1, *[TRIAL_SIDE * model.encoder.patch] * 2)
        precision = choose_precision(self.config.train.precision, device)
        with inferring(model), autocast(device, precision):
            seconds = min(_laps(model.encode(image).sum().item() for _ in range(3)))

        def work(tokens: float) -> float:
            return tokens * (1 + min(tokens, MOST_TOKENS) / ATTENTION_TOKENS)

        return lambda tokens: seconds * work(tokens) / work(TRIAL_SIDE**2) / self.cluster.size

    def training(self) -> Speeds:
        frozen, minutes = self.config.train.frozen, self.config.train.minutes or 0
        patience = min(60 * minutes * TRIAL_SHARE, MOST_TRIAL_SECONDS)
        view, frozen_step = self._steps(patience, frozen=1) if frozen else (0, 0)
        step = self._steps(patience, frozen=0)[1] if frozen < 1 else 0
        return Speeds(view, frozen_step, step, self._image())

    def _steps(self, patience: float, frozen: int) -> tuple[float, float]:
        """The seconds for a view, and for a step."""
        trial = {"train.steps": 100_000, "train.frozen": frozen, "semi.weight": 0}
        config = override(self.config, settings=trial | {"train.views": 5 * self.cluster.size})
        model, pixels = copy.deepcopy(self.model), self.survey.train_pixels
        trainer = build.build_trainer(config, model, self.dataset, pixels, self.cluster)
        size = resized(self.survey.typical_size, config.data.size)
        phases, view = build.build_phases(config, self.dataset, trainer, size), 0.0
        for cache in phases.caches:
            laps = list(_laps(cache.prepare(0)))[1:]
            # Views are of random sizes, and these few may have been small or large.
            tokens = fmean(it.tokens[..., 0].numel() for it in cache.views[1:])
            view = fmean(laps) * cache.usual_tokens(size) / tokens / self.cluster.size

        with closing(phases.batches(0, lambda _: True)) as batches:
            for _ in range(2 if frozen else 1):
                trainer.step(*next(batches))[1]["loss"].item()
            start, steps = monotonic(), 0
            while not (steps and self.cluster.anyone(monotonic() - start > patience)[0]):
                loss, steps = trainer.step(*next(batches))[1]["loss"], steps + 1
            loss.item()  # Waits for a GPU.
            return view, (monotonic() - start) / steps

    def _image(self) -> float:
        dataset, samples = self.dataset, self.dataset.split("val")
        settings = self.config.eval, self.cluster.device, dataset.bands, self.config.data.size
        predictor = Predictor(self.model, dataset.classes, *settings)
        return seconds_per_image(predictor, samples, lambda it: dataset.read(it)[0])


def seconds_per_image(
    predictor: Predictor, samples: Sequence[Sample], read: Callable[[Sample], np.ndarray]
) -> float:
    laps: list[float] = []
    for sample in evenly_spaced(samples, 4):
        laps += _laps(predictor.label([read(it)]) for it in [sample])
        if sum(laps) > 2:
            break
    return fmean(laps[1:] or laps)


def _laps(work: Iterator[Any]) -> Iterator[float]:
    """The seconds that each item takes to come."""
    start = monotonic()
    for _ in work:
        yield monotonic() - start
        start = monotonic()
