"""Which data `evaluate`, `review` and `score` take, where the user has not spelled it out."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from segaug.config import DataConfig
from segaug.config.data import PLACES
from segaug.data import Bands, Dataset, Sample, open_dataset, reopen_dataset
from segaug.data.record import trained_on, validated_names
from segaug.errors import UserError
from segaug.evaluation.saved import SavedPredictions, open_predictions
from segaug.evaluation.truth import Truth
from segaug.formatting import counted
from segaug.run import Run

if TYPE_CHECKING:
    from segaug.data.in_memory import TorchData

# A stored record cannot answer for other values of these.
_READING = ("classes", "ignore", "threshold", "labels", "val_share", "labelled_share")


def data_for_run(
    run: Run, overrides: Sequence[str], tensors: TorchData | None = None, rival: Run | None = None
) -> tuple[Dataset, str]:
    """The run's validation data or, with its classes, `tensors` or the data that `overrides` name.

    Only `data.split=train` or `all` gives images that the run, or its `rival`, trained on.
    """
    stored, data = run.config().data, run.config(["data.unlabelled=none", *overrides]).data
    is_chosen, split = _names_split(overrides), data.split
    dataset = tensors.open(data) if tensors else _recorded(run, stored, data)
    is_own_validation = dataset is not None and not tensors and split == "val"
    if dataset is None:
        dataset = open_dataset(
            data.model_copy(update={"labelled_share": 1}), Bands.from_config(data)
        )
        if dataset.held_out and (split == "all" or not is_chosen):
            dataset = dataset.undivided()
            split = "all" if split == "val" else split
    if not (is_chosen and data.split in ("train", "all")):
        split = _leave_out_trained(dataset, split, run, is_own_validation)
        split = _leave_out_trained(dataset, split, rival, False) if rival else split
    return dataset, split


def data_for_review(
    run: Run, overrides: Sequence[str], tensors: TorchData | None = None
) -> tuple[Dataset, list[Sample]]:
    """The training and validation images, trained on or not, or the split that `overrides` name."""
    if _names_split(overrides):
        dataset, split = data_for_run(run, overrides, tensors)
        return dataset, list(dataset.split(split))
    dataset, _ = data_for_run(run, [*overrides, "data.split=all"], tensors)
    samples = [it for split in ("train", "val") for it in dataset.parts.get(split, [])]
    return dataset, samples or list(dataset.split("all"))


def predictions_for_data(path: Path, data: DataConfig, train_ids: bool = False) -> SavedPredictions:
    """Paired with the split that `data` names or, if they exceed its held-out share, with all."""
    dataset = open_dataset(data, Bands())  # No image is read, so none needs measuring.
    predictions = open_predictions(path, dataset, data.split, train_ids)
    if dataset.held_out and "split" not in data.model_fields_set:
        trained = {sample.image for sample in dataset.parts["train"] if sample.page is not None}
        divides_a_stack = any(sample.image in trained for sample in dataset.split("val"))
        if predictions.extra or divides_a_stack:
            predictions.pair_with(Truth(dataset.undivided(), "all"))
    return predictions


def _names_split(overrides: Sequence[str]) -> bool:
    return any(word.partition("=")[0].strip() == "data.split" for word in overrides)


def _recorded(run: Run, stored: DataConfig, data: DataConfig) -> Dataset | None:
    """The run's own data, if that is what `data` leads to."""
    if any(getattr(stored, key) != getattr(data, key) for key in _READING):
        return None
    moved = any(getattr(stored, key) != getattr(data, key) for key in PLACES)
    if moved and not (run.data_file.is_file() or validated_names(run)):
        return None  # Nothing tells whether other data is a copy.
    splits = [data.split] if not moved and data.split in ("train", "val", "test") else None
    with suppress(UserError):
        return reopen_dataset(run, data, splits or ["train", "val", "test"], allow_added=not moved)
    return None


def _leave_out_trained(dataset: Dataset, split: str, run: Run, is_own_validation: bool) -> str:
    """Returns the name of the split that is left."""
    samples, seen = dataset.split(split), trained_on(run)
    if not run.data_file.is_file() and not seen and split == "all":
        # Without a record or the original files, names are all that there is to go by.
        names = validated_names(run)
        is_own = bool(names) and names <= {sample.name for sample in samples}
        kept = [sample for sample in samples if not is_own or sample.name in names]
    else:
        prints = dataset.image_fingerprints(samples) if seen else [""] * len(samples)
        kept = [sample for sample, it in zip(samples, prints, strict=True) if it not in seen]
    if not kept and is_own_validation:  # Such as a run on one image.
        dataset.notes.append("The run had no images to validate on but those that it trained on.")
        return split
    if not kept:
        raise UserError(
            f"{run.folder} trained on every one of these images, so their score would flatter it. "
            "Give other data, or set data.split=all to score them all the same."
        )
    if len(kept) == len(samples):
        return split
    dataset.notes.append(
        f"Left out: {counted(len(samples) - len(kept), 'image')} that {run.folder} trained on "
        "(data.split=all scores them too)."
    )
    dataset.splits = {"val": kept}
    return "val"
