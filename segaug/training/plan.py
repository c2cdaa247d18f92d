"""What a run is about to do, and how long that will take."""

from dataclasses import dataclass

import torch

from segaug.config import Config
from segaug.config.model import CUSTOM
from segaug.data import Dataset
from segaug.formatting import counted, some
from segaug.training.phases import FORWARD_SHARE, Phases, work
from segaug.training.pseudo_labels import taught_samples
from segaug.training.trainer import Trainer
from segaug.training.validation import Validator


@dataclass(frozen=True)
class Plan:
    lines: list[str]
    first_step: int
    steps: int
    batch_size: int
    first_taught_step: int
    frozen_steps: int
    validate_every: int
    validation_cost: float
    """In steps."""
    validated_images: float

    def seconds_left(self, step: int, seconds_per_step: float, seconds_per_view: float) -> float:
        """From the time that the latest steps took; before fine-tuning, only until that starts."""
        end = min(self.frozen_steps, self.steps) if step <= self.frozen_steps else self.steps
        validations = -(-end // self.validate_every) - step // self.validate_every
        plain_step = seconds_per_step / work(step - 1, step, self.first_taught_step)
        # Steps on cached features tell nothing of the encoder's speed, but the views do.
        validation = self.validation_cost * plain_step
        if step <= self.frozen_steps:
            validation = self.validated_images * seconds_per_view
        return work(step, end, self.first_taught_step) * plain_step + validations * validation


def make_plan(
    config: Config,
    dataset: Dataset,
    size: tuple[int, int],
    trainer: Trainer,
    validator: Validator,
    phases: Phases,
) -> Plan:
    """`size` is the typical (height, width) of the images as the network sees them."""
    train, model, names = config.train, config.model, dataset.classes.names
    assert train.crop is not None
    counts = {name: len(dataset.split(name)) for name in ("train", "val")}
    unlabelled = f", {len(dataset.unlabelled):,} unlabelled" if trainer.teacher else ""
    if taught := len(taught_samples(config, dataset)):
        unlabelled = f", {taught:,} model-labelled by {config.semi.teacher}"
    network = f"{model.arch} on {model.encoder}"
    if model.arch == CUSTOM:
        network = f"your {type(trainer.model.encoder).__name__}"
    millions = sum(parameter.numel() for parameter in trainer.model.parameters()) / 1e6
    epochs = train.steps * train.batch_size / (counts["train"] + taught)
    device = trainer.cluster.device
    place = str(device) if device.type != "cpu" else counted(torch.get_num_threads(), "CPU thread")
    lines = [
        f"Images:  {counts['train']:,} train, {counts['val']:,} validate{unlabelled}",
        f"Classes: {len(names):,} ({some(names, 12)})",
        f"Model:   {network}, {millions:.3g}M parameters"
        + (f", from {model.init}" if model.init else ""),
        f"Sizes:   images {'resized to' if config.data.size else 'of'} about {size[0]}×{size[1]}, "
        f"crops of {train.crop[0]}×{train.crop[1]} (height×width)",
        f"Steps:   {train.steps:,} of {counted(train.batch_size, 'image')} ({epochs:,.1f} epochs), "
        f"on {place}, into {config.out}",
    ]
    if phases.caches:
        frozen = min(phases.frozen_steps, train.steps)
        tuned = f", then {train.steps - frozen:,} tune the encoder too"
        lines.append(
            f"Phases:  {frozen:,} steps train the decoder on the cached features of "
            f"{counted(sum(cache.count for cache in phases.caches), 'view')}"
            + tuned
            * (frozen < train.steps)
        )
    if train.minutes and not trainer.steps_done:
        lines.append(f"Budget:  {train.minutes:g} minutes (train.minutes)")
    views = sum(scale**2 for scale in config.eval.scales) * (2 if config.eval.flip else 1)
    validated = views * counts["val"] * size[0] * size[1]
    return Plan(
        lines,
        trainer.steps_done,
        train.steps,
        train.batch_size,
        phases.first_taught_step,
        phases.frozen_steps,
        validator.every,
        FORWARD_SHARE * validated / (train.batch_size * train.crop[0] * train.crop[1]),
        views * counts["val"],
    )
