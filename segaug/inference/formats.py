"""Labels as PNG files."""

import zlib
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.PngImagePlugin import PngInfo

from segaug.config.model import Format
from segaug.data import ClassMap, colorize, overlay
from segaug.errors import UserError
from segaug.files import atomic_write

_WRITER = "segaug predict"


def write_png(
    path: Path, image: np.ndarray, labels: np.ndarray, classes: ClassMap, form: Format
) -> None:
    """Save the (H, W) labels of an (H, W, 3) image, with a mark for `is_prediction`."""
    if form == Format.OVERLAY:
        picture = Image.fromarray(overlay(image, labels, classes))
    elif form == Format.COLOR:
        picture = Image.fromarray(colorize(labels, classes))
    elif form == Format.INDEX and classes.is_cityscapes:
        picture = Image.fromarray(labels)
    elif classes.by_color and labels.dtype == np.uint8:
        # Indices to a program, and the user's own colours to the eye.
        picture = Image.fromarray(labels)
        picture.putpalette(classes.colors.tobytes())
    else:
        values = classes.decode(labels)
        if values.itemsize > 2:
            raise UserError("The category ids are too large for a PNG. Use --format coco.")
        picture = Image.fromarray(values)

    mark = PngInfo()
    mark.add_text("Software", _WRITER)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, durable=False) as file:
        picture.save(file, "PNG", pnginfo=mark, compress_level=1, compress_type=zlib.Z_RLE)


def is_prediction(path: Path) -> bool:
    """Whether `write_png` wrote this file, which makes it safe to replace."""
    try:
        with Image.open(path) as file:
            return file.info.get("Software") == _WRITER
    except UnidentifiedImageError:
        return False
