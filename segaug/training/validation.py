"""Scoring the model while it trains, and keeping its best weights."""

import copy
from dataclasses import dataclass, field
from typing import Any

import torch

from segaug.config import EvalConfig
from segaug.data import Dataset
from segaug.data.splits import evenly_spaced
from segaug.errors import UserError
from segaug.evaluation import evaluate_model
from segaug.files import write_json
from segaug.inference import Predictor
from segaug.models import Segmenter, load_weights, save_weights
from segaug.models.weights import facts_of
from segaug.run import Run
from segaug.training.callbacks import Callbacks
from segaug.training.distributed import Cluster

Size = tuple[int, int]

CROPS_IN_AN_IMAGE = 4  # From here on, a whole image may be too unlike the crops.
TRIAL_IMAGES, TRIAL_PIXELS = 16, 8_000_000
LEAST_GAIN = 0.005  # Windows take twice as long, so they must be better by this.


def _trial_images(settings: EvalConfig, size: Size, crop: Size, available: int) -> int:
    pixels = size[0] * size[1]
    is_large = pixels * max(settings.scales) ** 2 >= CROPS_IN_AN_IMAGE * crop[0] * crop[1]
    if settings.window != "auto" or not is_large:
        return 0
    return max(min(available, TRIAL_IMAGES, TRIAL_PIXELS // pixels), 1)


def window_trial_cost(settings: EvalConfig, size: Size, crop: Size, available: int) -> int:
    """In whole images: windows overlap, and take about twice as long."""
    return 3 * _trial_images(settings, size, crop, available)


@dataclass
class Validator:
    dataset: Dataset
    settings: EvalConfig
    run: Run
    cluster: Cluster
    callbacks: Callbacks
    steps: int
    every: int
    crop: Size
    longer_side: int | None
    image_size: Size
    """Of a typical image, as the network sees it."""
    _latest: dict[str, Any] = field(default_factory=dict)
    """The latest validation's step, mIoU and window."""
    _metrics: dict[str, Any] = field(default_factory=dict)

    def is_due(self, step: int) -> bool:
        return step == self.steps or (step > 0 and step % self.every == 0)

    def validate(self, model: Segmenter, step: int) -> float:
        """Returns the mIoU."""
        window = self._choose_window(model)
        self._metrics = self._score(model, self.dataset, "val", window)
        self._latest = {"step": step, "miou": self._metrics["miou"], "window": window}
        self.cluster.on_main(lambda: self._keep_if_best(model))
        how = f", in windows of {window[0]}×{window[1]}, which suit this model" if window else ""
        self.callbacks.note(
            f"Step {step:,}: validation mIoU {100 * self._metrics['miou']:.2f}{how}"
        )
        return self._metrics["miou"]

    def finish(self, model: Segmenter) -> dict[str, Any]:
        """Store the last weights. Then load into `model`, and score, those that the run uses."""
        if self._latest.get("step") != self.steps:
            self.validate(model, self.steps)
        run, on_main = self.run, self.cluster.on_main
        on_main(lambda: save_weights(model, run.weights_file, **self._latest))
        best = on_main(lambda: facts_of(run.best_weights_file))
        if self.settings.weights == "best" and best["step"] != self.steps:
            on_main(lambda: load_weights(model, run.best_weights_file))
            model.load_state_dict(on_main(model.state_dict))
            self._metrics = self._score(model, self.dataset, "val", best["window"])
        elif best["miou"] > self._metrics["miou"]:
            self.callbacks.note(
                f"The best weights, of step {best['step']:,}, score {100 * best['miou']:.2f}; "
                "eval.weights=best uses them."
            )
        on_main(
            lambda: write_json(run.metrics_file, self._metrics)
        )  # It marks the run as finished.
        return self._metrics

    def keep_finished(self, model: Segmenter, step: int) -> None:
        """Before a finished run goes on: format 1 has no best weights, and would lose its last."""
        if (metrics := self.run.metrics()) and not self.run.best_weights_file.exists():
            facts = {"step": step, "miou": metrics["miou"], "window": None}
            save_weights(model, self.run.best_weights_file, **facts)

    def _keep_if_best(self, model: Segmenter) -> None:
        path = self.run.best_weights_file
        if not path.is_file() or self._latest["miou"] > facts_of(path)["miou"]:
            save_weights(model, path, **self._latest)

    def _choose_window(self, model: Segmenter) -> Size | None:
        """The crop, if windows of it beat whole images.

        A network that has only seen small crops can lose tens of points on a whole image. The trial
        takes training images, so that it does not flatter the validation score.
        """
        samples, trial = list(self.dataset.split("train")), copy.copy(self.dataset)
        if not (count := _trial_images(self.settings, self.image_size, self.crop, len(samples))):
            return None
        trial.splits = {"train": evenly_spaced(samples, count)}
        whole, slid = (self._score(model, trial, "train", it)["miou"] for it in (None, self.crop))
        return self.crop if slid > whole + LEAST_GAIN else None

    def _score(
        self, model: Segmenter, dataset: Dataset, split: str, window: Size | None
    ) -> dict[str, Any]:
        settings = self.settings.model_copy(update={"window": window} if window else {})
        size, device = self.longer_side, self.cluster.device
        predictor = Predictor(model, dataset.classes, settings, device, dataset.bands, size)
        try:
            return evaluate_model(predictor, dataset, split).to_json()
        except torch.OutOfMemoryError, MemoryError:
            raise UserError(
                "Validation ran out of memory. The run is saved: repeat the command with a small "
                f"eval.window, such as eval.window={min(self.crop)}."
            ) from None
