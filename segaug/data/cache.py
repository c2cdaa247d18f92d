"""Decoded copies of the training data, memory-mapped so that a crop reads only its own pixels."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from segaug.data.bands import read_image
from segaug.data.dataset import Dataset
from segaug.data.listing import stamp
from segaug.data.sample import Sample
from segaug.errors import UserError
from segaug.files import atomic_write


class DecodedCache:
    """Reads through `folder`, or straight from the files if that is None."""

    def __init__(self, dataset: Dataset, folder: Path | None) -> None:
        self._dataset, self._folder = dataset, folder
        classes = dataset.classes
        self._mapping = _digest(f"{classes.label_of} {classes.threshold} {dataset.category_labels}")

    def image(self, sample: Sample, rows: int | None = None) -> np.ndarray:
        """As `read_image`, but the array may be read-only."""
        if self._folder is None:
            return read_image(sample.image, rows)
        return self._through(
            f"image {sample.image}", sample.image, lambda: read_image(sample.image)
        )

    def labels(self, sample: Sample) -> np.ndarray:
        """As `Dataset.read_labels`, but the array may be read-only."""
        return self._through(
            f"labels {sample.image} {sample.mask} {self._mapping}",
            sample.required_mask(),
            lambda: self._dataset.read_labels(sample),
        )

    def _through(self, identity: str, source: Path, decode: Callable[[], np.ndarray]) -> np.ndarray:
        if self._folder is None:
            return decode()
        name = _digest(identity)
        path = self._folder / name[:2] / f"{name}-{_digest(stamp(source))}.npy"
        with suppress(OSError, ValueError, EOFError):  # Missing or cut short: written again below.
            return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
        array = decode()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            for outdated in set(path.parent.glob(f"{name}-*.npy")) - {path}:
                outdated.unlink(missing_ok=True)
            with atomic_write(path) as file:
                np.save(file, array, allow_pickle=False)
        except OSError as error:
            raise UserError(
                f"data.cache: cannot write to {self._folder} ({error}). "
                "Give a folder with room for 4 bytes a pixel, or data.cache=none."
            ) from None
        return array


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:20]
