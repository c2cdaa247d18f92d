"""Scoring predictions that any tool has saved."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from itertools import chain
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

PIXELS_FOR_THREADS = 1 << 17  # On smaller masks, threads mostly wait for the interpreter's lock.
_CITYSCAPES_FRAME = re.compile(r".+?_\d{6}_\d{6}")


def open_predictions(
    path: Path, dataset: Dataset, split: str = "val", train_ids: bool = False
) -> SavedPredictions:
    """A folder with one mask for each image of the split, or a COCO results file.

    Masks hold what the data's own masks hold or, with `train_ids`, class indices from 0.
    """
    truth = Truth(dataset, split)
    if path.is_file():
        return _CocoResults(path, truth)
    masks = list_images(path)
    if not masks and len(results := list(path.glob("*.json"))) == 1:
        return _CocoResults(results[0], truth)
    return _MaskFolder(path, masks, truth, train_ids)


class SavedPredictions(ABC):
    """Predictions, paired with the images of a split."""

    def __init__(self, path: Path, truth: Truth) -> None:
        self.path, self.classes = path, truth.dataset.classes
        self.pair_with(truth)

    def pair_with(self, truth: Truth) -> None:
        self.truth = truth
        self.missing, self.extra = self._pair()

    def score(self, progress: Callable[[], object] | None = None) -> Scores:
        self._refuse_unpaired()
        truth, dataset = self.truth, self.truth.dataset

        def compare(sample: Sample) -> RunLengths:
            labels = dataset.read_labels(sample)
            return self._compare(sample, labels, truth.instances(sample, labels))

        scores = Scores(self.classes)
        first = compare(truth.samples[0])
        each = in_threads if first.lengths.sum() >= PIXELS_FOR_THREADS else map
        compared = chain([first], each(compare, truth.samples[1:]))
        for sample, runs in zip(truth.samples, compared, strict=True):
            scores.add(sample.name, runs, dataset.group_of(sample))
            if progress:
                progress()
        return truth.checked(scores)

    @abstractmethod
    def _pair(self) -> tuple[list[str], list[str]]:
        """Returns the images that lack a prediction, and the predictions that lack an image."""

    @abstractmethod
    def _compare(
        self, sample: Sample, labels: np.ndarray, instances: list[np.ndarray]
    ) -> RunLengths: ...

    def _refuse_unpaired(self) -> None:
        path, split, problems = self.path, self.truth.split, []
        if self.missing:
            problems.append(f"{path} has no prediction for {some(self.missing, limit=5)}.")
        if self.extra:
            problems.append(
                f"{path} holds {some(self.extra, limit=5)}, with no image in the split."
            )
        if problems:
            remedy = f"Give one prediction for each image of the {split} split, or set data.split."
            raise UserError(" ".join([*problems, remedy]))


class _MaskFolder(SavedPredictions):
    def __init__(self, folder: Path, files: list[Path], truth: Truth, train_ids: bool) -> None:
        self.files, self.train_ids = files, train_ids
        super().__init__(folder, truth)

    def _pair(self) -> tuple[list[str], list[str]]:
        """A file is named as its image, as its mask or after its Cityscapes frame."""
        samples = self.truth.samples

        def frame(stem: str) -> str:
            found = self.truth.is_cityscapes and _CITYSCAPES_FRAME.match(stem)
            return found[0] if found else stem

        owners = {
            sample.required_mask().stem: sample.file_name
            for sample in samples
            if sample.form == "mask" and "/" not in sample.name
        }
        owners |= {frame(sample.file_name): sample.file_name for sample in samples}
        self.paths: dict[str, Path] = {}
        extra, depth = [], len(self.path.parts)
        for path in self.files:
            within = "/".join(path.parts[depth:])
            name = owners.get(within.removesuffix(path.suffix)) or owners.get(frame(path.stem))
            if name is None:
                extra.append(within)
            elif (first := self.paths.setdefault(name, path)) != path:
                raise UserError(f"{first} and {path} both predict {name}. Remove one of them.")
        names = dict.fromkeys(sample.file_name for sample in samples)
        return [name for name in names if name not in self.paths], extra

    def _compare(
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


class _CocoResults(SavedPredictions):
    def __init__(self, path: Path, truth: Truth) -> None:
        self.objects = coco.read_results(path, truth.dataset.classes)
        self.background = coco.background(truth.dataset.classes)
        super().__init__(path, truth)

    def _pair(self) -> tuple[list[str], list[str]]:
        samples = self.truth.samples
        files = [sample.required_mask() for sample in samples if sample.form == "coco"]
        self.ids = coco.image_ids(samples, files)
        missing = [name for name, id_ in self.ids.items() if id_ not in self.objects]
        extra = [f"image_id {id_}" for id_ in self.objects.keys() - set(self.ids.values())]
        if self.background is None:
            return missing, extra
        # With a background class, an image without objects is a prediction like any other.
        if missing and not extra:
            note = f"{self.path} has no object in {some(missing)}: all background."
            self.truth.dataset.notes.append(note)
        return [], extra

    def _compare(
        self, sample: Sample, labels: np.ndarray, instances: list[np.ndarray]
    ) -> RunLengths:
        empty = len(self.classes) if self.background is None else self.background
        predicted = np.full(labels.shape, empty, np.int16)
        if objects := self.objects.get(self.ids[sample.name]):
            canvas, drawn = draw_objects(objects, labels.shape, f"{self.path}: {sample.name}")
            predicted = np.array([empty, *drawn[1:]], np.int16)[canvas]
        return RunLengths.of(labels, predicted, *instances)
