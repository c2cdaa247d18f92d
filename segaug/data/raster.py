"""Pixels as a file holds them, and what every decoder shares: limits, orientation and errors."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from segaug.errors import UserError

MAX_PIXELS = 16_384**2
MAX_VALUES = 4 * MAX_PIXELS


class Raster(NamedTuple):
    pixels: np.ndarray
    """(H, W, bands), upright, in the file's own type."""
    has_alpha: bool = False
    """Whether the file calls its last band transparency, or an extra to RGB."""
    nodata: float | None = None


class _PillowLimit:
    """Pillow's own limit is below an aerial tile's size. It is raised only while we read."""

    def __init__(self) -> None:
        self._lock, self._readers, self._usual = threading.Lock(), 0, Image.MAX_IMAGE_PIXELS

    def __enter__(self) -> None:
        with self._lock:
            if not self._readers:
                self._usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
            self._readers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._readers -= 1
            if not self._readers:
                Image.MAX_IMAGE_PIXELS = self._usual


large_images = _PillowLimit()


def check_size(path: Path, height: int, width: int, bands: int = 1) -> None:
    if height * width > MAX_PIXELS or height * width * bands > MAX_VALUES:
        raise _too_large(path)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation to (H, W, ...) pixels."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(pixels[::rows, ::columns])


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Turn whatever a decoder raises into a message that names the file."""
    try:
        with large_images:
            yield
    except UserError:
        raise
    except Image.DecompressionBombError:
        raise _too_large(path) from None
    except FileNotFoundError:
        raise UserError(f"{path} does not exist. Restore it, or remove what names it.") from None
    except Exception as error:  # A damaged file can raise nearly anything inside a decoder.
        reason = "not a picture" if isinstance(error, UnidentifiedImageError) else error
        raise UserError(f"{path} cannot be read ({reason}). Replace or remove it.") from None


def _too_large(path: Path) -> UserError:
    return UserError(
        f"{path} is larger than 16,384 × 16,384 pixels of 4 bands, the limit. Cut it into tiles."
    )
