"""Decoded copies of the training data, memory-mapped so that a crop reads only its own pixels."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from segaug.data.dataset import Dataset
from segaug.data.sample import Sample
from segaug.errors import UserError
from segaug.files import atomic_write


class DecodedCache:
    """Reads through `folder`, or straight from the files if that is None."""

    def __init__(self, dataset: Dataset, folder: Path | None) -> None:
        self.dataset, self._folder = dataset, folder

    def image(self, sample: Sample, rows: int | None = None) -> np.ndarray:
        """As `Dataset.read_image`, but the array may be read-only."""
        if self._folder is None:
            return self.dataset.read_image(sample, rows)
        return self._through(self._folder, "image", sample, self.dataset.read_image)

    def labels(self, sample: Sample) -> np.ndarray:
        """As `Dataset.read_labels`, but the array may be read-only."""
        if self._folder is None:
            return self.dataset.read_labels(sample)
        return self._through(self._folder, "labels", sample, self.dataset.read_labels)

    def has_labels(self, sample: Sample) -> bool:
        return sample.mask is not None

    def _through(
        self, folder: Path, kind: str, sample: Sample, decode: Callable[[Sample], np.ndarray]
    ) -> np.ndarray:
        name = _digest(f"{kind} {sample.image} {sample.page} {sample.mask} {self.dataset.reading}")
        path = folder / name[:2] / f"{name}-{_digest(self.dataset.cache_key(sample))}.npy"
        with suppress(OSError, ValueError, EOFError):  # Missing or cut short: written again below.
            return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
        array = decode(sample)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            for outdated in set(path.parent.glob(f"{name}-*.npy")) - {path}:
                outdated.unlink(missing_ok=True)
            with atomic_write(path) as file:
                np.save(file, array, allow_pickle=False)
        except OSError as error:
            raise UserError(
                f"data.cache: cannot write to {folder} ({error}). "
                "Give a folder with room for the decoded images, or data.cache=none."
            ) from None
        return array


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:20]
