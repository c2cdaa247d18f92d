"""Predicting a file or a folder, with reading and writing done beside the network."""

from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from segaug.config import DataConfig
from segaug.config.model import Format
from segaug.data import Bands, ClassMap, Sample, list_images
from segaug.data.opening import image_samples
from segaug.errors import UserError
from segaug.files import write_json
from segaug.inference import coco
from segaug.inference.areas import AreasFile
from segaug.inference.formats import is_prediction, render, write_prediction
from segaug.outputs import guard_outputs
from segaug.threads import in_threads

if TYPE_CHECKING:
    from segaug.inference import Predictor

RESULTS_FILE = "results.json"


class PredictionJob:
    """Which images become which files. Making one checks that none of the user's is overwritten."""

    def __init__(self, images: Path, out: Path, form: Format, data: DataConfig) -> None:
        self.form, self.out, self.bands = form, out, Bands.from_config(data)
        self.samples = image_samples(_find_images(images, out), self.bands)
        self.folder = images if images.is_dir() else images.parent
        inputs = [path for sample in self.samples for path in sample.images]
        if form == Format.AREAS:
            self.areas = AreasFile(out, ClassMap.from_config(data), inputs)
            self.out = self.areas.path
        elif out.is_file() and not (form == Format.COCO and out.suffix == ".json"):
            raise UserError(f"{out} is a file. Give a folder as --out.")
        elif form == Format.COCO:
            self.out = out if out.suffix == ".json" else out / RESULTS_FILE
            lists = coco.coco_files(data, images)
            self.image_ids = coco.image_ids(self.samples, lists)
            guard_outputs([self.out], "--out", _holds_results, inputs + lists)
        else:
            guard_outputs(map(self._target, self.samples), "--out", is_prediction, inputs)

    def run(self, predictor: Predictor, progress: Callable[[], object] | None = None) -> None:
        """Predict every image. Those that cannot be read are reported once the rest are written."""
        classes, unreadable = predictor.classes, {}

        def predictions() -> Iterator[tuple[Sample, np.ndarray, np.ndarray]]:
            images = in_threads(self._read, self.samples)
            for sample, image in zip(self.samples, images, strict=True):
                if isinstance(image, UserError):
                    unreadable[sample.image] = str(image)
                else:
                    yield sample, image, predictor.label([image])[0]
                if progress:
                    progress()

        def encode(prediction: tuple[Sample, np.ndarray, np.ndarray]) -> tuple[Sample, Any]:
            sample, image, labels = prediction
            if self.form == Format.COCO:
                return sample, list(coco.encode(labels, classes, self.image_ids[sample.name]))
            if self.form == Format.AREAS:
                path = sample.image.relative_to(self.folder).as_posix()
                return sample, self.areas.row(path, sample.page, labels)
            page = render(image, labels, classes, self.bands, self.form)
            if sample.page is not None:
                return sample, page
            write_prediction(self._target(sample), [page], sample.image, classes)
            return sample, None

        encoded = in_threads(encode, predictions())
        if self.form == Format.COCO:
            write_json(self.out, [entry for _, entries in encoded for entry in entries])
        if self.form == Format.AREAS:
            self.areas.write(row for _, row in encoded)
        for source, stack in groupby(encoded, key=lambda done: done[0].image):
            samples, pages = zip(*stack, strict=True)
            if samples[0].page is not None and source not in unreadable:
                write_prediction(self._target(samples[0]), pages, source, classes)
        if unreadable:
            total = len({sample.image for sample in self.samples})
            done = f"{total - len(unreadable):,} of {total:,}"
            raise UserError("\n".join([*unreadable.values(), f"{done} images were predicted."]))

    def _read(self, sample: Sample) -> np.ndarray | UserError:
        try:
            return self.bands.read(sample.images, sample.page)
        except UserError as error:
            return error

    def _target(self, sample: Sample) -> Path:
        is_tiff = self.form == Format.TIFF or sample.page is not None  # A PNG cannot hold a stack.
        return self.out / f"{sample.file_name}.{'tif' if is_tiff else 'png'}"


def _find_images(images: Path, out: Path) -> list[Path]:
    paths = [images] if images.is_file() else list_images(images)
    if images.is_dir() and out.resolve().is_relative_to(images.resolve()):
        # Earlier predictions among the images are not images to predict.
        inside = {path for path in paths if path.resolve().is_relative_to(out.resolve())}
        paths = [path for path in paths if not (path in inside and is_prediction(path))]
    if not paths:
        raise UserError(f"{images} holds no images. Give an image file, or a folder of them.")
    return paths


def _holds_results(path: Path) -> bool:
    with path.open("rb") as file:
        return (
            file.read(32)
            .replace(b"\n", b"")
            .replace(b" ", b"")
            .startswith((b"[]", b'[{"image_id"'))
        )
