"""Labels as PNG and TIFF files."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngInfo

from segaug.config.model import Format
from segaug.data import Bands, ClassMap, colorize, overlay
from segaug.data.raster import large_images
from segaug.data.tiff import is_tiff, write_tiff
from segaug.errors import UserError
from segaug.files import atomic_write

_WRITER = "segaug predict"


def render(
    image: np.ndarray, labels: np.ndarray, classes: ClassMap, bands: Bands, form: Format
) -> np.ndarray:
    """What is saved for the (H, W) labels of an image: (H, W) values or (H, W, 3) colours."""
    if form == Format.OVERLAY:
        return overlay(bands.preview(image), labels, classes)
    if form == Format.COLOR:
        return colorize(labels, classes)
    as_indices = classes.is_cityscapes and form != Format.LABELIDS
    return labels if as_indices or _palette(classes) is not None else classes.decode(labels)


def write_prediction(
    path: Path, pages: Sequence[np.ndarray], source: Path, classes: ClassMap
) -> None:
    """Save what `render` gave for the pages of `source`, with a mark for `is_prediction`."""
    palette = _palette(classes) if pages[0].ndim == 2 else None
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, durable=False) as file:
        if is_tiff(path):
            write_tiff(file, pages, source, palette, _WRITER)
            return
        if pages[0].itemsize > 2:
            raise UserError("The classes' values do not fit a PNG. Use --format tiff or coco.")
        picture, mark = Image.fromarray(pages[0]), PngInfo()
        if palette is not None:
            picture.putpalette(palette.tobytes())
        mark.add_text("Software", _WRITER)
        picture.save(file, "PNG", pnginfo=mark, compress_level=1, compress_type=zlib.Z_RLE)


def is_prediction(path: Path) -> bool:
    """Whether `write_prediction` wrote this file, which makes it safe to replace."""
    with suppress(OSError, Image.DecompressionBombError), large_images, Image.open(path) as file:
        tags = file.getexif() if file.format == "TIFF" else {}
        return file.info.get("Software", tags.get(ExifTags.Base.Software)) == _WRITER
    return False


def _palette(classes: ClassMap) -> np.ndarray | None:
    """For colour masks: indices to a program, and the user's own colours to the eye."""
    return classes.colors if classes.by_color and classes.dtype == np.uint8 else None
