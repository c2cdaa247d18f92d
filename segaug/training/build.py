"""What is decided, and what is refused, before the first step."""

from typing import Any

import torch
from torch import Tensor

from segaug.config import Config
from segaug.data import Dataset, check_dataset, open_dataset
from segaug.data.loader import choose_crop
from segaug.errors import UserError
from segaug.models import build_model
from segaug.training.callbacks import Callbacks
from segaug.training.distributed import Cluster
from segaug.training.objective import class_weights
from segaug.training.trainer import Trainer


def prepare_data(
    config: Config, cluster: Cluster, callbacks: Callbacks
) -> tuple[Config, Dataset, Tensor]:
    """Check the data, and fill in the config's classes and crop. Also gives class weights (C,)."""
    train, parts = config.train, cluster.size * config.train.accumulate
    if train.batch_size % parts:
        raise UserError(
            f"train.batch_size={train.batch_size} cannot be split over {cluster.size} rank(s) and "
            f"train.accumulate={train.accumulate}. Make it a multiple of {parts}."
        )
    opened = open_dataset(config.data) if cluster.is_main else None
    data = cluster.on_main(lambda: opened.config if opened else config.data)
    dataset = opened or open_dataset(data)
    for note in dataset.notes:
        callbacks.note(note)
    total = dataset.image_count
    survey = cluster.on_main(lambda: check_dataset(dataset, lambda: callbacks.checked(total)))
    survey.raise_if_bad()
    dataset.split("val")  # Raises now, not after hours, if there is nothing to validate on.
    for warning in survey.warnings:
        callbacks.note(warning)

    train = train.model_copy(update={"crop": choose_crop(train, survey)})
    config = config.model_copy(update={"data": data, "train": train})
    return config, dataset, class_weights(config.loss, survey.train_pixels)


def build_trainer(
    config: Config,
    dataset: Dataset,
    weight: Tensor,
    cluster: Cluster,
    state: dict[str, Any] | None = None,
) -> Trainer:
    """A trainer at the start or, given a checkpoint's `state`, where that was."""
    torch.manual_seed(config.seed)
    model = build_model(config.model, len(dataset.classes), pretrained=False if state else None)
    with_teacher = bool(dataset.unlabelled) and config.semi.weight > 0

    assert config.train.crop is not None
    # On GPUs, BatchNorm spans the ranks.
    parts = config.train.accumulate * (cluster.size if cluster.device.type == "cpu" else 1)
    if config.train.batch_size == parts and model.smallest_batch(config.train.crop) > 1:
        raise UserError(
            f"{config.model.arch} applies BatchNorm to a 1×1 map, which needs two images in each "
            f"pass. Set train.batch_size to at least {2 * parts}, or choose another model.arch."
        )
    trainer = Trainer(config, model, dataset.classes, weight, cluster, with_teacher)
    if state:
        trainer.load_state_dict(state)
    return trainer
