"""Scoring predictions that any tool has saved."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from segaug.data import ClassMap, Dataset, Sample, list_images
from segaug.data.formats.coco import draw_objects
from segaug.data.io import open_mask
from segaug.errors import UserError
from segaug.evaluation import cityscapes
from segaug.evaluation.counting import RunLengths
from segaug.evaluation.scores import Scores
from segaug.evaluation.truth import Truth
from segaug.formatting import some
from segaug.inference import coco
from segaug.threads import in_threads

_CITYSCAPES_FRAME = re.compile(r".+?_\d{6}_\d{6}")


def score_predictions(
    predictions: Path,
    dataset: Dataset,
    split: str = "val",
    train_ids: bool = False,
    progress: Callable[[], object] | None = None,
) -> Scores:
    """Score a folder with one mask for each image of the split, or a COCO results file.

    Masks hold what the data's own masks hold or, with `train_ids`, class indices from 0.
    """
    truth = Truth(dataset, split)
    results = _results_file(predictions)
    source = _CocoResults(results, truth) if results else _MaskFolder(predictions, truth, train_ids)

    def compare(sample: Sample) -> RunLengths:
        labels = dataset.read_labels(sample)
        return source.compare(sample, labels, truth.instances(sample, labels))

    scores = Scores(dataset.classes)
    for sample, runs in zip(truth.samples, in_threads(compare, truth.samples), strict=True):
        scores.add(sample.name, runs)
        if progress:
            progress()
    return truth.checked(scores)


def predicts_only(predictions: Path, dataset: Dataset, split: str) -> bool:
    """Whether every prediction is of an image of this split."""
    truth = Truth(dataset, split)
    if results := _results_file(predictions):
        return coco.read_results(results, dataset.classes).keys() <= {*_coco_ids(truth).values()}
    trained = {sample.image for sample in dataset.parts["train"]}
    is_divided_stack = any(it.page is not None and it.image in trained for it in truth.samples)
    return not (is_divided_stack or _pair(predictions, truth)[1])


def _results_file(predictions: Path) -> Path | None:
    """The COCO file that was given, or that is all a folder holds."""
    if predictions.is_file():
        return predictions
    files = [] if list_images(predictions) else list(predictions.glob("*.json"))
    return files[0] if len(files) == 1 else None


class _MaskFolder:
    def __init__(self, folder: Path, truth: Truth, train_ids: bool) -> None:
        self.classes, self.train_ids = truth.dataset.classes, train_ids
        self.paths, extra = _pair(folder, truth)
        names = dict.fromkeys(sample.file_name for sample in truth.samples)
        _refuse_unpaired(folder, truth.split, [it for it in names if it not in self.paths], extra)

    def compare(
        self, sample: Sample, labels: np.ndarray, instances: list[np.ndarray]
    ) -> RunLengths:
        path = self.paths[sample.file_name]
        mask = open_mask(path, sample.page)
        raw = mask.raw
        if raw.shape[:2] != labels.shape:
            raise UserError(
                f"{path} is {raw.shape[1]}×{raw.shape[0]} (width×height), but the labels in "
                f"{sample.mask} are {labels.shape[1]}×{labels.shape[0]}. Predict at that size."
            )
        if raw.ndim == 3 and not self.classes.by_color:
            predicted = self._by_color.encode(raw, path)
        elif self.train_ids:
            predicted = self._by_index.encode(raw, path)
        elif self.classes.is_cityscapes:
            return cityscapes.from_label_ids(RunLengths.of(labels, raw, *instances), path)
        elif self.classes.by_color:
            predicted = self.classes.labels_in(mask, path)
        else:
            predicted = self.classes.encode(raw, path)
            self._refuse_indices(raw, predicted, labels, path)
        # To predict what is ignored is to predict no class.
        return RunLengths.of(labels, np.minimum(predicted, len(self.classes)), *instances)

    def _refuse_indices(
        self, raw: np.ndarray, predicted: np.ndarray, labels: np.ndarray, path: Path
    ) -> None:
        """Where masks ignore 0, say, indices would pass for their values, each one off."""
        ignored = self.classes.ignore_index
        if raw.max() >= len(self.classes) or predicted.max() != ignored:
            return
        if np.sum(raw == labels) > np.sum((predicted == labels) & (labels != ignored)):
            raise UserError(
                f"{path} holds class indices from 0 where the masks' own values are due. "
                "Write those, or add --train-ids."
            )

    @cached_property
    def _by_index(self) -> ClassMap:
        indices = {name: [index] for index, name in enumerate(self.classes.names)}
        return ClassMap(indices, [self.classes.ignore_index])

    @cached_property
    def _by_color(self) -> ClassMap:
        colors = zip(self.classes.names, self.classes.colors, strict=True)
        return ClassMap({name: [f"#{rgb.tobytes().hex()}"] for name, rgb in colors}, ["#000000"])


class _CocoResults:
    def __init__(self, path: Path, truth: Truth) -> None:
        self.path, self.classes = path, truth.dataset.classes
        self.objects = coco.read_results(path, self.classes)
        self.ids = _coco_ids(truth)
        self.background = coco.background(self.classes)
        # With a background class, an image without objects is a prediction like any other.
        missing = [name for name, id_ in self.ids.items() if id_ not in self.objects]
        extra = [f"image_id {id_}" for id_ in self.objects.keys() - set(self.ids.values())]
        _refuse_unpaired(path, truth.split, missing if self.background is None else [], extra)
        if missing:
            truth.dataset.notes.append(f"{path} has no object in {some(missing)}: all background.")

    def compare(
        self, sample: Sample, labels: np.ndarray, instances: list[np.ndarray]
    ) -> RunLengths:
        empty = len(self.classes) if self.background is None else self.background
        predicted = np.full(labels.shape, empty, np.int16)
        if objects := self.objects.get(self.ids[sample.name]):
            canvas, drawn = draw_objects(objects, labels.shape, f"{self.path}: {sample.name}")
            predicted = np.array([empty, *drawn[1:]], np.int16)[canvas]
        return RunLengths.of(labels, predicted, *instances)


def _coco_ids(truth: Truth) -> dict[str, int | str]:
    files = [sample.required_mask() for sample in truth.samples if sample.form == "coco"]
    return coco.image_ids(truth.samples, files)


def _pair(folder: Path, truth: Truth) -> tuple[dict[str, Path], list[str]]:
    """Each image's file, named as it, as its mask or after its Cityscapes frame; and the rest."""

    def frame(stem: str) -> str:
        found = truth.is_cityscapes and _CITYSCAPES_FRAME.match(stem)
        return found[0] if found else stem

    owners = {
        sample.required_mask().stem: sample.file_name
        for sample in truth.samples
        if sample.form == "mask" and "/" not in sample.name
    }
    owners |= {frame(sample.file_name): sample.file_name for sample in truth.samples}
    paths: dict[str, Path] = {}
    extra = []
    for path in list_images(folder):
        within = path.relative_to(folder).with_suffix("").as_posix()
        name = owners.get(within) or owners.get(frame(path.stem))
        if name is None:
            extra.append(path.relative_to(folder).as_posix())
        elif paths.setdefault(name, path) != path:
            raise UserError(f"{paths[name]} and {path} both predict {name}. Remove one of them.")
    return paths, extra


def _refuse_unpaired(
    source: Path, split: str, missing: Sequence[str], extra: Sequence[str]
) -> None:
    problems = []
    if missing:
        problems.append(f"{source} has no prediction for {some(missing, limit=5)}.")
    if extra:
        problems.append(f"{source} holds {some(extra, limit=5)}, with no image in the split.")
    if problems:
        remedy = f"Give one prediction for each image of the {split} split, or set data.split."
        raise UserError(" ".join([*problems, remedy]))
