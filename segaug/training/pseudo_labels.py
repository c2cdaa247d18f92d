"""Distillation: a finished run labels each unlabelled image once, for any student."""

import copy
import os
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import quote, unquote_to_bytes

import cv2
import numpy as np

from segaug.config import Config
from segaug.data import Dataset, Sample
from segaug.data.cache import DecodedCache
from segaug.data.fingerprints import digest, image_fingerprints
from segaug.data.listing import stamp
from segaug.data.record import trained_on
from segaug.data.splits import evenly_spaced
from segaug.errors import UserError
from segaug.files import atomic_write
from segaug.formatting import some
from segaug.inference import Predictor, load
from segaug.run import Run
from segaug.threads import in_threads
from segaug.training.callbacks import Callbacks
from segaug.training.stopping import StopRequest

Masks = dict[str, bytes]
"""A PNG of class indices for each sample's name."""


@dataclass
class Labeller:
    """The run `semi.teacher`, speaking of the student's classes."""

    predictor: Predictor
    dataset: Dataset
    """The student's, but read with the teacher's bands."""
    rows: dict[int, int]
    """For each of the student's classes that the teacher has, its index there."""

    @classmethod
    def load(cls, config: Config, dataset: Dataset) -> Labeller:
        assert config.semi.teacher is not None
        try:
            predictor = load(config.semi.teacher, config.device)
        except UserError as error:
            raise UserError(f"semi.teacher: {error}") from None
        predictor.size = config.semi.size or predictor.size
        if not (rows := dataset.classes.rows_in(predictor.classes.names)):
            raise UserError(
                f"semi.teacher has the classes {some(predictor.classes.names, 12)}, and the data "
                f"{some(dataset.classes.names, 12)}. Give them the same names in data.classes."
            )
        dataset = copy.copy(dataset)
        dataset.bands = predictor.bands
        return cls(predictor, dataset, rows)

    def caveats(self) -> Iterator[str]:
        names, run = self.dataset.classes.names, self.predictor.run
        if unknown := [name for label, name in enumerate(names) if label not in self.rows]:
            yield (
                f"semi.teacher does not know {some(unknown, 12)}, and will label such pixels as "
                "something else."
            )
        assert run is not None
        if seen := len(trained_on(run) & set(image_fingerprints(self.dataset.split("val")))):
            yield (
                f"semi.teacher has trained on {seen:,} of the validation images, which flatters "
                "the student's score. Publish a score on other images."
            )

    def label(self, image: np.ndarray) -> np.ndarray:
        """(H, W) labels. What the teacher calls by a name that the student lacks is ignored."""
        classes = self.dataset.classes
        table = np.full(len(self.predictor.classes), classes.ignore_index, classes.dtype)
        table[list(self.rows.values())] = list(self.rows)
        return table[self.predictor.label([image])[0]]


class PseudoLabelledFiles(DecodedCache):
    """Gives the teacher's labels for samples that have none."""

    def __init__(self, config: Config, dataset: Dataset, masks: Masks) -> None:
        super().__init__(dataset, config.data.cache)
        self.masks = masks

    def labels(self, sample: Sample) -> np.ndarray:
        if sample.mask:
            return super().labels(sample)
        png = np.frombuffer(self.masks[sample.name], np.uint8)
        return cv2.imdecode(png, cv2.IMREAD_UNCHANGED).view(self.dataset.classes.dtype)  # type: ignore[union-attr]

    def has_labels(self, sample: Sample) -> bool:
        return True


def taught_samples(config: Config, dataset: Dataset) -> Sequence[Sample]:
    if not (config.semi.teacher and config.semi.weight):
        return []
    return evenly_spaced(dataset.unlabelled, config.semi.images or len(dataset.unlabelled))


def pseudo_labels(
    config: Config, dataset: Dataset, callbacks: Callbacks, stop: StopRequest
) -> Masks:
    """Those that the run holds, and any that it lacks, which it then holds too."""
    run, samples = Run(config.out), taught_samples(config, dataset)
    masks, source = _read(run)
    if not run.has_progress and source != (present := _source(config, dataset)):
        masks, source = {}, present
    if not (missing := [sample for sample in samples if sample.name not in masks]):
        return masks
    labeller, done = Labeller.load(config, dataset), len(samples) - len(missing)
    for sample, image in zip(
        missing, in_threads(labeller.dataset.read_image, missing), strict=True
    ):
        labels = labeller.label(image)
        masks[sample.name] = cv2.imencode(".png", labels.view(f"u{labels.itemsize}"))[1].tobytes()
        callbacks.labelled(done := done + 1, len(samples))
        if stop.is_set:
            break
    with atomic_write(run.pseudo_labels_file) as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = source
        for name, png in masks.items():
            archive.writestr(f"{quote(os.fsencode(name))}.png", png)
    return masks


def _source(config: Config, dataset: Dataset) -> bytes:
    """Changes with whatever the labels depend on, which before the first step may be anything."""
    assert config.semi.teacher is not None
    teacher = map(stamp, Run(config.semi.teacher).files)
    images = map(dataset.cache_key, dataset.unlabelled)
    return digest([*teacher, config.semi.size, *images]).encode()


def _read(run: Run) -> tuple[Masks, bytes]:
    if not run.pseudo_labels_file.exists():
        return {}, b""
    try:
        with zipfile.ZipFile(run.pseudo_labels_file) as archive:
            names = {os.fsdecode(unquote_to_bytes(it[:-4])): it for it in archive.namelist()}
            return {name: archive.read(entry) for name, entry in names.items()}, archive.comment
    except zipfile.BadZipFile:
        raise UserError(
            f"{run.pseudo_labels_file} is damaged. Delete it, and semi.teacher labels again."
        ) from None
