"""TIFF files as microscopes, satellites and scanners write them: stacks, bands and deep values."""

import logging
import math
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from segaug.config.data import MAX_BANDS
from segaug.data.listing import stamp
from segaug.data.raster import Raster, check_size, decoding, upright
from segaug.errors import UserError

MAX_PAGES = 20_000
_ORIENTATION, _XMP, _GDAL_NODATA = 274, 700, 42113
# Pixel scale, tie points, transformation, GeoTIFF's keys with their numbers and texts, and RPCs.
_GEO_TAGS = (33550, 33922, 34264, 34735, 34736, 34737, 50844)
_GREY, _RGB = 1, 2  # Photometric interpretations.

# tifffile logs each oddity of each file. Those that matter raise as well.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class _Frame(NamedTuple):
    number: int
    offset: int | None
    """Where it starts in the file. Going by number would walk past all earlier frames."""


def is_tiff(path: Path) -> bool:
    return path.name.lower().endswith((".tif", ".tiff"))


def page_count(path: Path) -> int:
    """The number of slices in a TIFF stack, without overviews; 1 for any other file."""
    return len(_slices(path, stamp(path))) if is_tiff(path) else 1


def read_tiff(path: Path, page: int | None) -> Raster | int:
    """A slice's pixels or, where they need a colour model (palette, CMYK, 1 bit), its frame."""
    slices = _slices(path, stamp(path))
    if (page or 0) >= len(slices):
        raise UserError(f"{path} ends after page {len(slices)}. Give each page one of the mask's.")
    if not (frames := slices[page or 0]):
        return 0
    with decoding(path), _open(path) as file:
        first = _page(file, frames[0])
        if first.photometric not in (_GREY, _RGB) or first.bitspersample < 8:
            return frames[0].number
        check_size(path, first.imagelength, first.imagewidth, first.samplesperpixel * len(frames))
        parts = [_bands_last(it) for it in (first, *(_page(file, frame) for frame in frames[1:]))]
        pixels = np.concatenate(parts, axis=2) if parts[1:] else parts[0]
        if frames[1:] and not slices[1:] and _is_sideways(file.series[0]):
            pixels = pixels.transpose(2, 0, 1)
        extra = pixels.shape[2] - (3 if first.photometric == _RGB else 1)
        has_alpha = extra == 1 and (first.photometric == _RGB or any(first.extrasamples))
        nodata = first.tags.valueof(_GDAL_NODATA)
        return Raster(
            upright(pixels, _orientation(first)),
            has_alpha,
            None if nodata in (None, "") else float(str(nodata).replace(",", ".")),
        )


def write_tiff(
    file: BinaryIO,
    pages: Iterable[np.ndarray],
    source: Path,
    palette: np.ndarray | None,
    software: str,
) -> None:
    """Save upright (H, W) or (H, W, 3) pages on the grid of `source`, with its georeferencing."""
    import tifffile

    tags, orientation = [], 1
    if is_tiff(source) and _slices(source, stamp(source))[0]:
        with decoding(source), _open(source) as original:
            first = original.pages.first
            tags = [first.tags[code].astuple() for code in _GEO_TAGS if code in first.tags]
            orientation = _orientation(first) if tags else 1
    if orientation != 1:
        tags.append((_ORIENTATION, "H", 1, orientation, False))
    colormap, one_band = None, "minisblack"
    if palette is not None:
        colormap, one_band = np.zeros((3, 256), np.uint16), "palette"
        colormap[:, : len(palette)] = palette.T * np.uint16(257)
    with tifffile.TiffWriter(file, byteorder=original.byteorder if tags else None) as writer:
        for page in pages:
            writer.write(
                upright(page, {6: 8, 8: 6}.get(orientation, orientation)),
                photometric="rgb" if page.ndim == 3 else one_band,
                colormap=colormap,
                compression="zlib",
                software=software,
                metadata=None,
                extratags=tags,
            )


def _open(path: Path) -> Any:
    import tifffile  # Late: most data sets have no TIFF, and the import takes a while.

    return tifffile.TiffFile(path)


def _page(file: Any, frame: _Frame) -> Any:
    import tifffile

    if not (frame.number and frame.offset):
        return file.pages[frame.number].aspage()
    file.filehandle.seek(frame.offset)
    return tifffile.TiffPage(file, frame.number)


@lru_cache(maxsize=256)  # Finding one slice would otherwise parse the whole stack each time.
def _slices(path: Path, stamp: str) -> list[list[_Frame]]:
    """For each slice, the frames that hold its bands. No frames, if the file is no TIFF inside."""
    slices: list[list[_Frame]] = []
    with decoding(path), path.open("rb") as start:
        if start.read(2) not in (b"II", b"MM"):
            return [[]]
    with decoding(path), _open(path) as file:
        if len(file.pages) > MAX_PAGES:
            raise UserError(f"{path} has over {MAX_PAGES:,} pages, the limit. Cut the stack.")
        for series in file.series:
            if not slices or not (series.keyframe.is_reduced or series.keyframe.is_mask):
                slices += _slices_of(series, file)
        if not slices:
            raise ValueError("it has no page")
    return slices


def _slices_of(series: Any, file: Any) -> list[list[_Frame]]:
    pages = list(series.pages)
    if len(pages) * series.keyframe.size != series.size or any(
        page is None or page.parent is not file for page in pages
    ):
        raise ValueError("some of its pages are missing, or lie in other files")
    frames = [_Frame(page.index, page.offset) for page in pages]
    if _is_sideways(series):
        return [frames]
    depth = next(n for n in range(series.ndim) if math.prod(series.shape[:n]) == len(frames))
    axes, order = series.axes[:depth], np.arange(len(frames))[:, None]
    # Channels are bands only beside another axis: writers also call a plain stack's axis C.
    if "C" in axes and len(axes) > 1:
        order = np.moveaxis(order.reshape(series.shape[:depth]), axes.index("C"), -1)
    return [[frames[k] for k in row] for row in order.reshape(-1, order.shape[-1])]


def _is_sideways(series: Any) -> bool:
    """Whether an (H, W, bands) array was saved as tifffile does unasked: H pages of W × bands."""
    if series.kind != "shaped" or series.axes != "QYX":
        return False
    return series.shape[2] <= MAX_BANDS and 2 * series.shape[2] <= min(series.shape[:2])


def _bands_last(page: Any) -> np.ndarray:
    pixels = page.asarray(squeeze=False, maxworkers=1)  # (planes, depth, H, W, samples)
    if pixels.shape[1] > 1 or pixels.dtype.kind not in "uif":
        raise ValueError("it holds a volume in one page, or complex numbers")
    return np.moveaxis(pixels[:, 0], 0, 2).reshape(*pixels.shape[2:4], -1)


def _orientation(page: Any) -> int:
    in_xmp = re.search(r'tiff:Orientation(?:="|>)(\d)', str(page.tags.valueof(_XMP)))
    return int(page.tags.valueof(_ORIENTATION, in_xmp[1] if in_xmp else 1))
