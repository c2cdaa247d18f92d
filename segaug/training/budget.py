"""Fixing a run's plan: from a budget and the machine's speed to a size, views and steps.

The plan is nothing but settings. The run stores them, so resuming or repeating it measures nothing.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Any

import psutil
from torch import nn

from segaug.config import Config, override
from segaug.config.model import LIGHT
from segaug.config.reading import given_settings
from segaug.data import Dataset, Survey
from segaug.data.transforms import choose_crop, resized
from segaug.errors import UserError
from segaug.formatting import counted
from segaug.models import Segmenter
from segaug.models.light import BASE_ENCODER, SMALL_ENCODER, LightSegmenter
from segaug.training.build import build_segmenter, self_trains
from segaug.training.defaults import (
    STUDENT_CROP,
    few_label_settings,
    most_steps,
    self_training_start,
)
from segaug.training.distributed import Cluster
from segaug.training.feature_cache import LARGEST_SIDE, MOST_TOKENS
from segaug.training.phases import work
from segaug.training.pseudo_labels import Labeller, taught_samples
from segaug.training.speeds import Stopwatch, seconds_per_image
from segaug.training.timekeeper import Deadline
from segaug.training.validation import window_trial_cost

PLANNED_KEYS = [
    *("train.minutes", "train.steps", "train.views", "train.frozen", "train.crop", "data.size"),
    *("model.encoder", "train.validate_every", "train.checkpoint_every", "eval.window"),
    *("train.cache_gib", "semi.images", "semi.size", "semi.start"),
]
# The base encoder gains two points, if there is time for these views, or these of each image.
BASE_COST, LEAST_BASE_VIEWS, BASE_VIEWS_OF_EACH = 3, 250, 3
TEACHER_SHARE = 0.3  # Of the time.
HURRIED_SIZE = 0.7  # A student gains more from twice the images than from a teacher's finer ones.
AIM = 0.96  # Of the budget, since speeds drift.
CLOSING_SECONDS, REPORT_IMAGES = 5, 14  # Saving, and the report.
LEAST_STEPS, LEAST_VIEWS = 40, 8
STEPS_PER_VIEW = 3  # With fewer steps, a view is hardly used.
MOST_DEFAULT_MINUTES, MOST_CACHE_GIB, CHECKPOINT_SECONDS = 14, 8, 120

# Tokens for each image. Finer ones pay more than anything else, until attention costs too much.
FEWEST_TOKENS, USUAL_TOKENS, FINEST_TOKENS = 200, 500, 2000
SCALES = 0.35, 2.5  # An image is resized within these, where time allows.
COVERAGE = 2 / 3  # To see the last third of the images gains less than finer tokens do.
ENCODER_SHARE = 0.6  # Of the time, for views and validation.
TOKENS_PER_STEP = 250  # What is encoded for each step where steps are given, and no time.
CROP_TOKENS, TUNING_CROP_TOKENS = 16, 32  # Along each side.
# Fewer steps of fine-tuning gain less than the same time spent on views and the decoder.
LEAST_TUNING_STEPS, FROZEN_BEFORE_TUNING = 3000, 0.1


@dataclass
class Planner:
    config: Config
    dataset: Dataset
    survey: Survey
    module: nn.Module | None
    """The user's own, if any."""
    cluster: Cluster
    started: float
    """When the command began, on the monotonic clock."""
    note: Callable[[str], None]
    deadline: Deadline | None = None
    """Set by `plan`, if the steps were chosen to fit the time."""
    _labelling: float = 0

    def plan(self) -> tuple[Config, Segmenter]:
        """`config` with whatever it leaves open decided, and its model with the first weights."""
        given = given_settings(self.config)
        is_timed = "train.steps" not in given
        if self.config.model.arch == LIGHT:
            memory = psutil.virtual_memory().total / 2**30 / self.cluster.size
            cache = min(max(round(memory / 3), 1), MOST_CACHE_GIB)
            self._offer({"model.encoder": SMALL_ENCODER, "train.cache_gib": cache})
            self._offer(few_label_settings(self.config, len(self.dataset.split("train"))))
        if is_timed and (self.config.model.arch == LIGHT or self.config.semi.teacher):
            self._offer({"train.minutes": min(3 + round(self._images / 30), MOST_DEFAULT_MINUTES)})
        self.model = build_segmenter(self.config, self.dataset, self.module)
        if self.config.semi.teacher and self.config.semi.weight:
            self._plan_labelling(is_timed)
        if isinstance(self.model, LightSegmenter):
            patch = self.model.encoder.patch
            if is_timed:
                is_named = "model.encoder" in given or "model.encoder_weights" in given
                self._light_for_minutes(patch, self.config.model.pretrained and not is_named)
            else:
                self._light_for_steps(patch)
        self._fill_crop()
        if is_timed and self.config.train.minutes:
            self._plan_steps()
        return self.cluster.on_main(lambda: self.config), self.model

    def _plan_labelling(self, is_timed: bool) -> None:
        if not (samples := self.dataset.unlabelled):
            raise UserError("semi.teacher has nothing to label. Give a folder as data.unlabelled.")
        if not is_timed or not self.config.train.minutes:
            self.cluster.on_main(lambda: bool(self._meet_teacher()))
            most = self.config.train.steps * self.config.train.batch_size
            return self._offer({"semi.images": min(len(samples), most)})

        def settings_and_seconds() -> tuple[dict[str, Any], float]:
            labeller, seconds = self._meet_teacher(), TEACHER_SHARE * self._seconds_left()
            predictor, read = labeller.predictor, labeller.dataset.read_image
            each, size = seconds_per_image(predictor, samples, read), None
            is_vit = isinstance(predictor.model, LightSegmenter) and not self.config.semi.size
            if is_vit and predictor.size and each * len(samples) > seconds:
                size = predictor.size = max(round(HURRIED_SIZE * predictor.size), 16)
                each = seconds_per_image(predictor, samples, read)
            count = min(max(int(seconds / each), LEAST_VIEWS), len(samples))
            return {"semi.images": count, "semi.size": size}, each

        settings, each = self.cluster.on_main(settings_and_seconds)
        self._offer(settings)
        self._labelling = each * len(taught_samples(self.config, self.dataset))

    def _meet_teacher(self) -> Labeller:
        labeller = Labeller.load(self.config, self.dataset)
        for caveat in labeller.caveats():
            self.note(caveat)
        return labeller

    def _light_for_minutes(self, patch: int, may_grow: bool) -> None:
        encoding, seconds = self._stopwatch.encoding(), ENCODER_SHARE * self._seconds_left()
        least = min(LEAST_BASE_VIEWS, BASE_VIEWS_OF_EACH * self._labelled)
        views = max(COVERAGE * self._labelled, least) + len(self.dataset.split("val"))
        has_time = seconds > BASE_COST * views * encoding(self._finest_tokens(patch))
        if may_grow and self.cluster.on_main(lambda: has_time) and self._take_base_encoder():
            encoding, seconds = self._stopwatch.encoding(), ENCODER_SHARE * self._seconds_left()
        tokens = self._choose_tokens(patch, lambda tokens: seconds / encoding(tokens))
        tuning_step = 3 * self.config.train.batch_size * encoding(TUNING_CROP_TOKENS**2)
        self._offer_sizes(patch, tokens, self._seconds_left() > LEAST_TUNING_STEPS * tuning_step)

    def _light_for_steps(self, patch: int) -> None:
        """Nothing is timed here, so that the same command gives the same run on any CPU."""
        total = TOKENS_PER_STEP * self.config.train.steps
        tokens = self._choose_tokens(patch, lambda tokens: total / tokens)
        self._offer_sizes(patch, tokens, tunes=self.cluster.device.type != "cpu")
        views = total / min(math.prod(self._size) / patch**2, MOST_TOKENS)
        self._offer({"train.views": max(round(views), LEAST_VIEWS)})

    def _offer_sizes(self, patch: int, tokens: float, tunes: bool) -> None:
        height, width = self.survey.typical_size
        longer = patch * round(math.sqrt(tokens * max(height, width) / min(height, width)))
        frozen = FROZEN_BEFORE_TUNING if tunes else 1
        self._offer({"data.size": min(longer, 16384), "train.frozen": frozen})

        grid = [side / patch for side in self._size]
        most = CROP_TOKENS if self.config.train.frozen == 1 else TUNING_CROP_TOKENS
        crop = [patch * max(min(most, int(side * self.config.train.scale[0])), 2) for side in grid]
        window = patch * LARGEST_SIDE if math.prod(grid) > MOST_TOKENS else None
        self._offer({"train.crop": crop, "eval.window": window})

    def _take_base_encoder(self) -> bool:
        config = override(self.config, settings={"model.encoder": BASE_ENCODER})
        try:
            self.model, self.config = build_segmenter(config, self.dataset), config
        except UserError:
            self.note(f"There is time for {BASE_ENCODER}, but it could not be downloaded.")
        return self.config is config

    def _finest_tokens(self, patch: int) -> float:
        native = math.prod(self.survey.typical_size) / patch**2
        finest = min(FINEST_TOKENS, native * SCALES[1] ** 2)
        return max(finest, native * SCALES[0] ** 2, FEWEST_TOKENS)

    def _choose_tokens(self, patch: int, affordable: Callable[[float], float]) -> float:
        """The most tokens for each image at which the `affordable` images cover the data."""
        validated, tokens = len(self.dataset.split("val")), self._finest_tokens(patch)
        while tokens > USUAL_TOKENS and affordable(tokens) < validated + COVERAGE * self._labelled:
            tokens *= 0.97
        # From here on, seeing fewer images is the lesser harm. But validation must see all.
        while tokens > FEWEST_TOKENS and affordable(tokens) < 2 * validated:
            tokens *= 0.97
        return tokens

    def _plan_steps(self) -> None:
        speeds, train = self._stopwatch.training(), self.config.train
        assert train.crop is not None
        trained, validated = (len(self.dataset.split(name)) for name in ("train", "val"))
        validated += window_trial_cost(self.config.eval, self._size, train.crop, trained)
        validation = speeds.image * validated / self.cluster.size
        closing = CLOSING_SECONDS + REPORT_IMAGES * speeds.image + validation
        seconds = self._seconds_left() - closing
        validates_often = 3 * validation < 0.05 * seconds and not train.validate_every
        seconds -= 3 * validation * validates_often

        learns_by_heart = train.frozen == 1 and not self.config.model.init
        is_taught = self_trains(self.config, self.dataset)
        most = most_steps(self._labelled, is_taught) if learns_by_heart else math.inf
        if train.frozen:
            share = ENCODER_SHARE * self._seconds_left() - validation
            # A large validation split must not starve the views, nor they the steps.
            share = min(max(share, 0.4 * seconds), 0.7 * seconds)
            views = int(min(share * train.frozen**2 / speeds.view, most / STEPS_PER_VIEW))
            self._offer({"train.views": max(views, LEAST_VIEWS)})
            seconds -= speeds.view * (self.config.train.views or 0)
        step = train.frozen * speeds.frozen_step + (1 - train.frozen) * speeds.step
        if is_taught:
            if train.frozen == 1:
                start = self_training_start(self._labelled, max(seconds / step, 1))
                self._offer({"semi.start": start})
            step *= work(0, 1, self.config.semi.start)  # The mean over the run.
        step += validation / train.validate_every if train.validate_every else 0
        steps = max(int(min(seconds / step, most)), min(LEAST_STEPS, math.ceil(10 / step)))
        checkpoint_every = max(min(int(CHECKPOINT_SECONDS / step), steps), 1)
        self._offer({"train.steps": steps, "train.checkpoint_every": checkpoint_every})
        if not validates_often:
            self._offer({"train.validate_every": steps})
        if (over := steps * step - seconds) > 1 or steps < LEAST_STEPS:
            self.note(
                f"train.minutes={train.minutes:g} is too small for this data and this machine. "
                f"The run will take about {(train.minutes or 0) + max(over, 0) / 60:.1f} minutes, "
                "and give a weak model."
            )
        elif steps == most:
            self.note(
                f"With {counted(self._labelled, 'labelled image')}, more than {steps:,} steps gain "
                "nothing, so the run may end before its time. train.steps sets any other number."
            )
        else:
            budget = 60 * (train.minutes or 0)
            self.deadline = Deadline(self.started + AIM * budget - closing, budget)

    def _fill_crop(self) -> None:
        train, largest = self.config.train, resized(self.survey.largest_size, self.config.data.size)
        crop = choose_crop(train.crop, train.scale[1], self._size, largest)
        if self.config.semi.teacher and not train.crop and self.cluster.device.type == "cpu":
            crop = min(crop[0], STUDENT_CROP), min(crop[1], STUDENT_CROP)
        self.config = override(self.config, settings={"train.crop": crop})

    def _offer(self, settings: dict[str, Any]) -> None:
        """Set those of `settings` that nobody has given."""
        self.config = override(Config(), settings=settings | given_settings(self.config))

    def _seconds_left(self) -> float:
        budget = 60 * (self.config.train.minutes or 0)
        return AIM * budget - (monotonic() - self.started) - self._labelling

    @property
    def _labelled(self) -> int:
        """Size and encoder follow these images alone, so that unlabelled ones cost neither."""
        return len(self.dataset.split("train")) + len(taught_samples(self.config, self.dataset))

    @property
    def _images(self) -> int:
        unlabelled = len(self.dataset.unlabelled) if self.config.semi.weight else 0
        return len(self.dataset.split("train")) + unlabelled

    @property
    def _size(self) -> tuple[int, int]:
        return resized(self.survey.typical_size, self.config.data.size)

    @property
    def _stopwatch(self) -> Stopwatch:
        self.config = self.cluster.on_main(lambda: self.config)  # All ranks must time the same.
        return Stopwatch(self.config, self.dataset, self.survey, self.model, self.cluster)
