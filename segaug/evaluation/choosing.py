"""Which data `evaluate` and `score` take, where the user has not spelled it out."""

import json
from collections.abc import Sequence
from pathlib import Path

from segaug.config import DataConfig
from segaug.config.data import DISPLACES
from segaug.data import Dataset, open_dataset
from segaug.evaluation.saved import count_predicted_images
from segaug.run import Run


def data_for_run(run: Run, overrides: Sequence[str]) -> tuple[Dataset, str]:
    """The run's validation data or, with the run's classes, the data that `overrides` name."""
    keys = {word.partition("=")[0].strip() for word in overrides}
    moved = any(f"data.{key}" in keys for key in DISPLACES)
    data = run.config(["data.unlabelled=none", *overrides]).data
    dataset = open_dataset(data)
    if moved and dataset.held_out and "data.split" not in keys and not _is_known(dataset, run):
        return _undivided(dataset)
    return dataset, data.split


def data_for_predictions(predictions: Path, data: DataConfig) -> tuple[Dataset, str]:
    """The split that `data` names or, given more predictions than its held-out share, all."""
    dataset = open_dataset(data)
    is_open = dataset.held_out and "split" not in data.model_fields_set
    if is_open and count_predicted_images(predictions, dataset.classes) > len(dataset.split("val")):
        return _undivided(dataset)
    return dataset, data.split


def _is_known(dataset: Dataset, run: Run) -> bool:
    """Whether this is the run's own data in another place, of which most was trained on."""
    if not run.metrics_file.is_file():
        return False
    validated = json.loads(run.metrics_file.read_bytes()).get("images", ())
    return set(validated) == {sample.name for sample in dataset.split("val")}


def _undivided(dataset: Dataset) -> tuple[Dataset, str]:
    dataset.notes[:] = [note for note in dataset.notes if "validation" not in note]
    dataset.notes.append("The data has no validation split, so every image is scored.")
    return dataset, "all"
