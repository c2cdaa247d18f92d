"""Predicting a file or a folder, with reading and writing done beside the network."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from segaug.config import DataConfig
from segaug.config.model import Format
from segaug.data import Sample, list_images, read_image
from segaug.data.sample import with_unique_names
from segaug.errors import UserError
from segaug.files import write_json
from segaug.inference import coco
from segaug.inference.formats import is_prediction, write_png
from segaug.threads import in_threads

if TYPE_CHECKING:
    from segaug.inference import Predictor

RESULTS_FILE = "results.json"


class PredictionJob:
    """Which images become which files. Making one checks that none of the user's is overwritten."""

    def __init__(self, images: Path, out: Path, form: Format, data: DataConfig) -> None:
        self.form = form
        self.samples = _find_samples(images, out)
        if form == Format.COCO:
            self.out = out if out.suffix == ".json" else out / RESULTS_FILE
            self.image_ids = coco.image_ids(self.samples, coco.coco_files(data, images))
            foreign = [self.out] if self.out.exists() and not _holds_results(self.out) else []
        else:
            self.out = out
            inputs = {sample.image.resolve() for sample in self.samples}
            existing = [path for path in map(self._target, self.samples) if path.exists()]
            foreign = [it for it in existing if it.resolve() in inputs or not is_prediction(it)]
        if foreign:
            raise UserError(
                f"{foreign[0]} exists and is not an earlier prediction, so it will not be "
                "replaced. Give another folder as --out."
            )
        if self.out == out and out.is_file() and form != Format.COCO:
            raise UserError(f"{out} is a file. Give a folder as --out.")

    def run(self, predictor: "Predictor", progress: Callable[[], object] | None = None) -> None:
        """Predict every image. Those that cannot be read are reported once the rest are written."""
        unreadable = []

        def predictions() -> Iterator[tuple[Sample, np.ndarray, np.ndarray]]:
            for sample, image in zip(self.samples, in_threads(_read, self.samples), strict=True):
                if isinstance(image, UserError):
                    unreadable.append(str(image))
                else:
                    yield sample, image, predictor.predict(image)
                if progress:
                    progress()

        def save(prediction: tuple[Sample, np.ndarray, np.ndarray]) -> list[dict[str, Any]]:
            sample, image, labels = prediction
            if self.form == Format.COCO:
                return list(coco.encode(labels, predictor.classes, self.image_ids[sample.name]))
            write_png(self._target(sample), image, labels, predictor.classes, self.form)
            return []

        results = [entry for entries in in_threads(save, predictions()) for entry in entries]
        if self.form == Format.COCO:
            write_json(self.out, results)
        if unreadable:
            done = f"{len(self.samples) - len(unreadable):,} of {len(self.samples):,}"
            raise UserError("\n".join([*unreadable, f"{done} images were predicted."]))

    def _target(self, sample: Sample) -> Path:
        return self.out / f"{sample.name}.png"


def _find_samples(images: Path, out: Path) -> list[Sample]:
    paths = [images] if images.is_file() else list_images(images)
    if images.is_dir() and out.resolve().is_relative_to(images.resolve()):
        # Earlier predictions among the images are not images to predict.
        inside = {path for path in paths if path.resolve().is_relative_to(out.resolve())}
        paths = [path for path in paths if not (path in inside and is_prediction(path))]
    if not paths:
        raise UserError(f"{images} holds no images. Give an image file, or a folder of them.")
    return with_unique_names([Sample(path.stem, path) for path in paths])


def _read(sample: Sample) -> np.ndarray | UserError:
    try:
        return read_image(sample.image)
    except UserError as error:
        return error


def _holds_results(path: Path) -> bool:
    with path.open("rb") as file:
        return (
            file.read(32)
            .replace(b"\n", b"")
            .replace(b" ", b"")
            .startswith((b"[]", b'[{"image_id"'))
        )
