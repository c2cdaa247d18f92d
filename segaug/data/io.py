"""Decoding files. Images and masks alike are turned upright by their EXIF orientation."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from segaug.errors import UserError

MAX_PIXELS = 16_384**2
# Pillow's own limit is below the 10,000 × 10,000 of an aerial tile.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS


class Mask(NamedTuple):
    raw: np.ndarray
    """(H, W) uint8 or uint16 values, or (H, W, 3) uint8 colours."""
    palette: np.ndarray | None = None
    """(256, 3): the colours that a palette file shows for its values."""
    lossy: bool = False


def read_image(path: Path, rows: int | None = None) -> np.ndarray:
    """(H, W, 3) uint8 RGB. Alpha is dropped, and 16 bits are scaled to 8.

    With `rows`, only so many rows from the top are sure to be filled.
    """
    with _opened(path) as file:
        if rows and file.format == "PNG" and not file.info.get("interlace"):
            # Decoding is nearly all that a sample costs, and a PNG can stop after any row.
            file.tile = [file.tile[0]._replace(extents=(0, 0, file.width, min(rows, file.height)))]
            if _orientation(file) != 1:
                return read_image(path)
        ImageOps.exif_transpose(file, in_place=True)
        if file.mode[0] not in "IF":
            file.info.pop("transparency", None)
            return np.array(file if file.mode == "RGB" else file.convert("RGB"))
        grey, white = np.asarray(file), 1 if file.mode == "F" else 65535
    if not 0 <= grey.min() <= grey.max() <= white:
        raise UserError(
            f"{path} holds values from {grey.min()} to {grey.max()}, so its white is unknown. "
            "Save it with 8 or 16 bits."
        )
    return cv2.cvtColor(cv2.convertScaleAbs(grey, alpha=255 / white), cv2.COLOR_GRAY2RGB)


def image_size(path: Path) -> tuple[int, int]:
    """The upright height and width."""
    with _opened(path) as file:
        on_its_side = _orientation(file) in (5, 6, 7, 8)
        return (file.width, file.height) if on_its_side else (file.height, file.width)


def read_mask(path: Path) -> np.ndarray:
    """(H, W) uint8 or uint16 values, or (H, W, 3) uint8 colours.

    A palette file gives its indices, a 1-bit file 0 and 255, and three equal channels one.
    """
    return open_mask(path).raw


def open_mask(path: Path) -> Mask:
    with _opened(path) as file:
        is_grey_png = file.format == "PNG" and file.tile[0].args in ("L", "I;16B")
        if is_grey_png and not {"transparency", "exif"} & file.info.keys():
            # Scoring is nearly all decoding, and on masks this is about twice as fast as Pillow.
            return Mask(imagecodecs.png_decode(path.read_bytes()))
        lossy = file.format in ("JPEG", "MPO")
        if file.mode.startswith("RGB") and ";16" in str(file.tile):
            # Pillow would keep only the high byte, which turns small values into 0.
            deep = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
            if deep is None or (raw := _merge_channels(deep)).ndim == 3:
                raise UserError(f"{path} has 16-bit colours. Save it with 8 bits a channel.")
            return Mask(raw)
        ImageOps.exif_transpose(file, in_place=True)
        if file.mode == "P":
            colors = bytes(file.getpalette() or []).ljust(768, b"\0")
            return Mask(np.array(file), np.frombuffer(colors, np.uint8).reshape(256, 3))
        if file.mode[0] in "IF":
            return Mask(_whole_numbers(np.asarray(file), path))
        if file.mode in ("1", "L"):
            return Mask(np.array(file if file.mode == "L" else file.convert("L")), lossy=lossy)
        if file.mode in ("RGBA", "LA", "PA"):
            return Mask(_merge_alpha(np.array(file.convert("RGBA"))))
        return Mask(_merge_channels(np.array(file.convert("RGB"))), lossy=lossy)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


@contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(path) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield file
    except UserError:
        raise
    except Image.DecompressionBombError:
        raise UserError(
            f"{path} has more pixels than 16,384 × 16,384, the limit. Cut it into tiles."
        ) from None
    except FileNotFoundError:
        raise UserError(f"{path} does not exist. Restore it, or remove what names it.") from None
    except (OSError, SyntaxError, ValueError, EOFError, imagecodecs.PngError) as error:
        reason = "not a picture" if isinstance(error, UnidentifiedImageError) else error
        raise UserError(f"{path} cannot be read ({reason}). Replace or remove it.") from None


def _orientation(file: Image.Image) -> int:
    return file.getexif().get(ExifTags.Base.Orientation, 1)


def _merge_channels(colors: np.ndarray) -> np.ndarray:
    red, green, blue = cv2.split(colors)
    return red if np.array_equal(red, green) and np.array_equal(red, blue) else colors


def _merge_alpha(rgba: np.ndarray) -> np.ndarray:
    colors, alpha = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), rgba[..., 3]
    if alpha.min() < alpha.max():
        if colors.max() == 0 or colors.min() == 255:  # The shape is drawn in alpha alone.
            return alpha.copy()
        colors[alpha == 0] = 0  # Editors leave any colour under transparent pixels.
    return _merge_channels(colors)


def _whole_numbers(values: np.ndarray, path: Path) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.uint16)
    if not np.array_equal(whole, values):
        raise UserError(
            f"{path} holds the value {values[whole != values][0]}, but a mask's values are whole "
            "numbers from 0 to 65535. Save it again as an 8-bit or 16-bit PNG."
        )
    return whole
