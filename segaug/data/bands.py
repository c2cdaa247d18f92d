"""From a file's own values to what the model takes: (H, W, bands) on a scale of 0 to 255."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from segaug.config import DataConfig
from segaug.config.data import MAX_BANDS
from segaug.data.io import raster_of, read_raster
from segaug.data.raster import Raster, check_size
from segaug.data.tiff import page_count
from segaug.errors import UserError
from segaug.formatting import counted

SCALE = 255.0
"""A band's low becomes 0, and its high this."""
FLOOR, CEILING = -255.0, 510.0
"""Values beyond the range keep their order for one more range's width, and are then clipped."""
MISSING = 127.5
"""What NaN, infinities and the no-data value become."""


@dataclass(frozen=True)
class Bands:
    ranges: list[tuple[float, float]] | None = None
    """Each band's low and high. None is ordinary 8-bit RGB."""
    nodata: float | None = None
    dtype: str | None = None
    """The type of the training images' pixels. Runs of format 1 do not know it."""

    @classmethod
    def from_config(cls, data: DataConfig) -> Bands:
        """The bands that a run stored. No data is read."""
        if isinstance(data.bands, list):
            return cls(data.bands, data.nodata, data.dtype)
        return cls(dtype=data.dtype)

    @property
    def count(self) -> int:
        return len(self.ranges) if self.ranges else 3

    def page_count(self, path: Path) -> int:
        """How many images a file holds: as `page_count`, but 1 if its pages are these bands."""
        count = page_count(path)
        may_be_bands = self.ranges and count == self.count > 1
        return 1 if may_be_bands and read_raster(path).pixels.shape[2] == 1 else count

    def read(
        self, path: Path | Sequence[Path], page: int | None = None, rows: int | None = None
    ) -> np.ndarray:
        """(H, W, count): uint8 for ordinary RGB, else float32. Several files give their bands.

        With `rows`, only so many rows from the top are sure to be filled.
        """
        paths = [path] if isinstance(path, Path) else path
        raster = read_bands(paths, page, rows) if self.ranges else read_raster(paths[0], page, rows)
        return self._converted(raster, str(paths[0]))

    def convert(self, image: np.ndarray | Image.Image) -> np.ndarray:
        """As `read`, for a PIL image or an array (H, W, count) of a file's own values."""
        if isinstance(image, Image.Image):
            return self._converted(raster_of(image), "The image")
        pixels = np.asarray(image)
        if self.ranges:
            fits = pixels.ndim in (2, 3) and pixels.dtype.kind in "uif"
            wanted = f"one image as (H, W, {self.count})"
        else:
            fits = pixels.dtype == np.uint8 and pixels.shape[2:] == (3,)
            wanted = "one RGB image as uint8 (H, W, 3)"
        if not (fits and pixels.size):
            raise UserError(
                f"The image is {pixels.dtype} of shape {pixels.shape}. "
                f"Give {wanted}, or a file's path."
            )
        return self._converted(Raster(np.atleast_3d(pixels)), "The image")

    def preview(self, image: np.ndarray) -> np.ndarray:
        """(H, W, 3) uint8 RGB for a converted image. Past three bands, a colour is their mean."""
        if image.dtype == np.uint8:
            return image
        if image.shape[2] > 3:
            thirds = np.array_split(image, 3, axis=2)
            image = np.stack([third.mean(axis=2) for third in thirds], axis=2)
        shown = image[..., np.arange(3) % image.shape[2]]
        return np.ascontiguousarray(shown.clip(0, 255).round(), np.uint8)

    def _converted(self, raster: Raster, name: str) -> np.ndarray:
        pixels, count = raster.pixels, raster.pixels.shape[2]
        allowed = (self.count,) if self.ranges else (1, 3)
        if count not in allowed and raster.has_alpha:
            pixels = pixels[..., :-1]
        if pixels.shape[2] not in allowed:
            raise UserError(
                f"{name} has {counted(count, 'band')}, but the training images have "
                f"{self.count}. Give images with the same bands, in the same order."
            )
        if not self.ranges:
            # 16 bits are read with 65535 as white, so 14 or fewer never reach a quarter of it.
            is_deep = pixels.dtype != np.uint8 and pixels.dtype.kind != "f"
            if self.dtype == "uint8" and is_deep and pixels.max() < 2**14:
                raise UserError(
                    f"{name} holds {pixels.dtype} values up to {pixels.max()}, and would be read "
                    "as nearly black: the training images are 8-bit. Scale it to 8 bits."
                )
            return _as_rgb(pixels, name)
        low, high = np.array(self.ranges, np.float32).T
        values = as_floats(pixels, self.nodata, raster.nodata)
        if self.dtype not in (None, pixels.dtype.name):
            self._check_scale(values, pixels.dtype, name)
        with np.errstate(over="ignore"):
            values -= low
            values *= np.float32(SCALE) / (high - low)
        np.copyto(values, MISSING, where=np.isnan(values))
        return values.clip(FLOOR, CEILING, out=values)

    def _check_scale(self, values: np.ndarray, dtype: np.dtype, name: str) -> None:
        """Another type is fine for the same values, but not for an 8-bit or a 0 to 1 copy."""
        assert self.ranges
        reach, sizes = np.abs(self.ranges).max(), np.abs(values[::4, ::4])
        level = np.median(sizes[sizes > 0]) if (sizes > 0).any() else reach
        if (dtype == np.uint8 and reach > 255) or not reach / 100 <= level <= 4 * reach:
            raise UserError(
                f"{name} holds {dtype} values around {level:g}, but the training images hold "
                f"{self.dtype} values from {np.min(self.ranges):g} to {np.max(self.ranges):g}. "
                "Give it on their scale."
            )


def read_bands(paths: Sequence[Path], page: int | None = None, rows: int | None = None) -> Raster:
    """All bands of one image, from several files or, without `page`, from all pages of a file."""
    pages: Sequence[int | None] = [page]
    first = read_raster(paths[0], page, rows)
    if page is None and (count := page_count(paths[0])) > 1 and first.pixels.shape[2] == 1:
        pages = range(count)
    places = [(path, number) for path in paths for number in pages]
    if (bands := len(places) * first.pixels.shape[2]) > MAX_BANDS:
        raise UserError(
            f"{paths[0]} has {bands} bands, and the limit is {MAX_BANDS}. Keep fewer or, if it is "
            "a stack, give its mask as many pages."
        )
    if len(places) == 1:
        return first
    check_size(paths[0], first.pixels.shape[0], first.pixels.shape[1], bands)
    parts = [first.pixels, *(read_raster(*place, rows).pixels for place in places[1:])]
    if len({part.shape[:2] for part in parts}) > 1:
        raise UserError(f"The bands of {paths[0]} differ in size. Save them at one size.")
    return Raster(np.concatenate(parts, axis=2), nodata=first.nodata)


def as_floats(pixels: np.ndarray, *nodata: float | None) -> np.ndarray:
    """A float32 copy, with NaN in place of infinities and of these values."""
    with np.errstate(over="ignore"):
        values = pixels.astype(np.float32, order="C")
        if pixels.dtype.kind == "f":
            values[np.isinf(values)] = np.nan
        for value in {value for value in nodata if value is not None}:
            values[values == np.float32(value)] = np.nan
    return values


def read_image(path: Path, rows: int | None = None) -> np.ndarray:
    """(H, W, 3) uint8 RGB. Alpha is dropped, and 16 bits are scaled to 8."""
    return Bands().read(path, rows=rows)


def _as_rgb(pixels: np.ndarray, name: str) -> np.ndarray:
    if pixels.dtype == np.uint16 and pixels.shape[2] == 3:
        pixels = (pixels >> 8).astype(np.uint8)
    elif pixels.dtype != np.uint8:
        white = 1 if pixels.dtype.kind == "f" else 65535
        if not 0 <= pixels.min() <= pixels.max() <= white:
            raise UserError(
                f"{name} holds values from {pixels.min()} to {pixels.max()}, but the training "
                "images are 8-bit pictures. Save it as they are saved."
            )
        pixels = np.atleast_3d(cv2.convertScaleAbs(pixels.astype(np.float32), alpha=255 / white))
    if pixels.shape[2] == 1:
        return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB)
    return np.ascontiguousarray(pixels)
