"""Fixing a run's plan: from a budget and the machine's speed to a size, views and steps.

The plan is nothing but settings. The run stores them, so resuming or repeating it measures nothing.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Any

from torch import nn

from segaug.config import Config, override
from segaug.config.model import LIGHT
from segaug.config.reading import given_settings
from segaug.data import Dataset, Survey
from segaug.data.transforms import choose_crop, resized
from segaug.errors import UserError
from segaug.models import Segmenter
from segaug.models.light import LightSegmenter
from segaug.training.build import build_segmenter
from segaug.training.distributed import Cluster
from segaug.training.feature_cache import LARGEST_SIDE, MOST_TOKENS
from segaug.training.plan import TAUGHT_STEP
from segaug.training.speeds import Stopwatch
from segaug.training.validation import window_trial_cost

PLANNED_KEYS = [
    *("train.minutes", "train.steps", "train.views", "train.frozen", "train.crop", "data.size"),
    *("model.encoder", "train.validate_every", "train.checkpoint_every", "eval.window"),
]
SMALL_ENCODER, BASE_ENCODER = (
    f"tu-vit_{it}_patch14_reg4_dinov2.lvd142m" for it in ("small", "base")
)
BASE_COST, LEAST_BASE_VIEWS = 3, 250  # It gains two points, if there is time for these views.
AIM = 0.96  # Of the budget, since speeds drift.
CLOSING_SECONDS, REPORT_IMAGES = 5, 6  # Saving, and the report.
LEAST_STEPS, LEAST_VIEWS = 40, 8
MOST_DEFAULT_MINUTES = 14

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

    def plan(self) -> tuple[Config, Segmenter]:
        """`config` with whatever it leaves open decided, and its model with the first weights."""
        given = given_settings(self.config)
        is_timed, is_light = "train.steps" not in given, self.config.model.arch == LIGHT
        if is_light:
            self._offer({"model.encoder": SMALL_ENCODER})
        self.model = build_segmenter(self.config, self.dataset, self.module)
        if isinstance(self.model, LightSegmenter):
            if is_timed:
                self._offer(
                    {"train.minutes": min(3 + round(self._images / 30), MOST_DEFAULT_MINUTES)}
                )
            may_grow = self.config.model.pretrained and not {
                "model.encoder",
                "model.encoder_weights",
            } & {*given}
            self._plan_light(self.model.encoder.patch, is_timed, may_grow)
        self._fill_crop()
        if is_timed and self.config.train.minutes:
            self._plan_steps()
        return self.cluster.on_main(lambda: self.config), self.model

    def _plan_light(self, patch: int, is_timed: bool, may_grow: bool) -> None:
        if is_timed:
            encoding, seconds = self._stopwatch.encoding(), ENCODER_SHARE * self._seconds_left()
            views = max(COVERAGE * self._images, LEAST_BASE_VIEWS) + len(self.dataset.split("val"))
            has_time = seconds > BASE_COST * views * encoding(self._finest_tokens(patch))
            if may_grow and self.cluster.on_main(lambda: has_time) and self._take_base_encoder():
                encoding, seconds = self._stopwatch.encoding(), ENCODER_SHARE * self._seconds_left()
            tuning_step = 3 * self.config.train.batch_size * encoding(TUNING_CROP_TOKENS**2)
            tunes = self._seconds_left() > LEAST_TUNING_STEPS * tuning_step
            tokens = self._choose_tokens(patch, lambda tokens: seconds / encoding(tokens))
        else:
            tunes, total = (
                self.cluster.device.type != "cpu",
                TOKENS_PER_STEP * self.config.train.steps,
            )
            tokens = self._choose_tokens(patch, lambda tokens: total / tokens)
        height, width = self.survey.typical_size
        side = patch * round(math.sqrt(tokens * max(height, width) / min(height, width)))
        self._offer(
            {"data.size": min(side, 16384), "train.frozen": FROZEN_BEFORE_TUNING if tunes else 1}
        )

        grid = [side / patch for side in self._size]
        most = CROP_TOKENS if self.config.train.frozen == 1 else TUNING_CROP_TOKENS
        crop = [patch * max(min(most, int(side * self.config.train.scale[0])), 2) for side in grid]
        is_large = grid[0] * grid[1] > MOST_TOKENS
        self._offer({"train.crop": crop, "eval.window": patch * LARGEST_SIDE if is_large else None})
        if not is_timed:
            self._offer(
                {
                    "train.views": max(
                        round(total / min(grid[0] * grid[1], MOST_TOKENS)), LEAST_VIEWS
                    )
                }
            )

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
        needed = validated + COVERAGE * self._images
        # Below the usual number, seeing fewer images is the lesser harm. Validation must see all.
        while tokens > FEWEST_TOKENS and affordable(tokens) < (
            needed if tokens > USUAL_TOKENS else 2 * validated
        ):
            tokens *= 0.97
        return tokens

    def _plan_steps(self) -> None:
        train, speeds = self.config.train, self._stopwatch.training(self.config.train.minutes or 0)
        images = len(self.dataset.split("val"))
        assert train.crop is not None
        images += window_trial_cost(
            self.config.eval, self._size, train.crop, len(self.dataset.split("train"))
        )
        validation = speeds.image * images / self.cluster.size
        seconds = self._seconds_left() - CLOSING_SECONDS - REPORT_IMAGES * speeds.image - validation
        validates_often = 3 * validation < 0.05 * seconds and not train.validate_every
        seconds -= 3 * validation * validates_often

        if train.frozen:
            share = ENCODER_SHARE * self._seconds_left() - validation
            views = int(min(share, 0.7 * seconds) * train.frozen**2 / speeds.view)
            self._offer({"train.views": max(views, LEAST_VIEWS)})
            seconds -= speeds.view * (self.config.train.views or 0)
        step = train.frozen * speeds.frozen_step + (1 - train.frozen) * speeds.step
        if self.dataset.unlabelled and self.config.semi.weight:
            step *= 1 + (1 - self.config.semi.start) * (TAUGHT_STEP - 1)
        step += validation / train.validate_every if train.validate_every else 0
        steps = max(int(seconds / step), min(LEAST_STEPS, math.ceil(10 / step)))
        self._offer(
            {"train.steps": steps, "train.checkpoint_every": max(min(int(120 / step), steps), 1)}
        )
        if not validates_often:
            self._offer({"train.validate_every": steps})
        if (over := steps * step - seconds) > 1 or steps < LEAST_STEPS:
            self.note(
                f"train.minutes={train.minutes:g} is too small for this data and this machine. "
                f"The run will take about {(train.minutes or 0) + max(over, 0) / 60:.1f} minutes, "
                "and give a weak model."
            )

    def _fill_crop(self) -> None:
        train, largest = self.config.train, resized(self.survey.largest_size, self.config.data.size)
        crop = choose_crop(train.crop, train.scale[1], self._size, largest)
        self.config = override(self.config, settings={"train.crop": crop})

    def _offer(self, settings: dict[str, Any]) -> None:
        """Set those of `settings` that nobody has given."""
        self.config = override(Config(), settings=settings | given_settings(self.config))

    def _seconds_left(self) -> float:
        return AIM * 60 * (self.config.train.minutes or 0) - (monotonic() - self.started)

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
