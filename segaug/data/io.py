"""Decoding files. Images and masks alike are turned upright by their EXIF orientation."""

import logging
import mmap
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from segaug.data.raster import Raster, check_size, decoding, upright
from segaug.data.tiff import is_tiff, read_tiff
from segaug.errors import UserError

NO_DATA = -(2**31)
"""Stands in a mask for NaN, and for a declared no-data value that no class could have."""

_PNG_HEADER = struct.Struct(">8s8xIIBB")  # Signature, width, height, bit depth and colour type.
_PNG_SIGNATURE, _PNG_GREY, _PNG_RGB = b"\x89PNG\r\n\x1a\n", 0, 2
_PNG_EXTRAS = re.compile(rb"tRNS|eXIf|[itz].Xt(XML:com\.adobe\.xmp|Raw profile type exif)")

# libpng remarks on every harmless colour profile.
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())


class Mask(NamedTuple):
    raw: np.ndarray
    """(H, W) uint8, uint16 or int32 values, or (H, W, 3) uint8 colours."""
    palette: np.ndarray | None = None
    """(colours, 3): what a palette file shows for its values."""
    lossy: bool = False
    nodata: int | None = None
    """A value that the file declares to be no data."""
    is_black: bool = False
    """Whether the file is black all over, so that only its alpha channel can show a shape."""

    def shown(self) -> np.ndarray:
        """`raw`, but a palette file's colours."""
        return self.raw if self.palette is None else self.palette.take(self.raw, 0, mode="clip")


def read_raster(path: Path, page: int | None = None, rows: int | None = None) -> Raster:
    """An image with all its bands. With `rows`, only so many from the top are sure to be filled."""
    found = _decode(path, page, partly=bool(rows))
    if isinstance(found, Raster):
        return found
    with _opened(path, found) as file:
        if rows and file.format == "PNG" and not file.info.get("interlace"):
            # Decoding is nearly all that a sample costs, and a PNG can stop after any row.
            file.tile = [file.tile[0]._replace(extents=(0, 0, file.width, min(rows, file.height)))]
            if _orientation(file) != 1:
                return read_raster(path)
        ImageOps.exif_transpose(file, in_place=True)
        return _as_raster(file)


def raster_of(image: Image.Image) -> Raster:
    """What `read_raster` gives for the image's file."""
    path = Path(str(getattr(image, "filename", "")))
    # Pillow would keep 8 of a colour's 16 bits. Once it has loaded them, they may have been edited.
    if getattr(image, "tile", None) and path.is_file() and image.format in ("PNG", "TIFF"):
        return read_raster(path, image.tell())
    return _as_raster(ImageOps.exif_transpose(image))


def image_size(path: Path) -> tuple[int, int]:
    """The upright height and width."""
    if is_tiff(path):
        height, width, _ = read_raster(path).pixels.shape
        return height, width
    with _opened(path) as file:
        # To look for a PNG's orientation, Pillow would decode all of it.
        if file.format == "PNG" and not _has_extras(path.read_bytes()):
            return file.height, file.width
        on_its_side = _orientation(file) in (5, 6, 7, 8) and file.format != "TIFF"
        return (file.width, file.height) if on_its_side else (file.height, file.width)


def read_mask(path: Path, page: int | None = None) -> np.ndarray:
    """(H, W) integers, or (H, W, 3) uint8 colours.

    A palette file gives its indices, a 1-bit file 0 and 255, and three equal channels one.
    """
    return open_mask(path, page).raw


def open_mask(path: Path, page: int | None = None) -> Mask:
    found = _decode(path, page)
    if isinstance(found, Raster):
        return _as_mask(found, path)
    with _opened(path, found) as file:
        lossy = file.format in ("JPEG", "MPO")
        ImageOps.exif_transpose(file, in_place=True)
        if file.mode == "P":
            colors = np.array(file.getpalette() or [0, 0, 0], np.uint8).reshape(-1, 3)
            if "transparency" in file.info and (colors == colors[0]).all():  # Alpha alone.
                return _as_mask(_as_raster(file.convert("RGBA")), path)
            return Mask(np.array(file), colors)
        return _as_mask(_as_raster(file), path)._replace(lossy=lossy)


def open_masks(paths: Sequence[Path], page: int | None = None) -> Mask:
    """The union of masks that each show some of an image's objects on 0."""
    first, *others = (open_mask(path, page) for path in paths)
    for path, other in zip(paths[1:], others, strict=True):
        if other.raw.shape != first.raw.shape:
            raise UserError(f"{paths[0]} and {path} differ in size or colours. Save them alike.")
        first = first._replace(raw=np.maximum(first.raw, other.raw))
    return first


def read_text(path: Path, limit_mib: int | None = None) -> str:
    try:
        if limit_mib and path.stat().st_size > limit_mib << 20:
            raise UserError(f"{path} is over {limit_mib} MiB, the limit for such a file.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read ({error.strerror}). Check the path.") from None


def mentions(path: Path, *words: bytes) -> bool:
    """Whether a file holds all these words. It tells formats apart without parsing them."""
    with (
        suppress(OSError, ValueError),  # An empty file cannot be mapped.
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text,
    ):
        return all(text.find(word) >= 0 for word in words)
    return False


def _decode(path: Path, page: int | None, partly: bool = False) -> Raster | int:
    """The pixels, where another library does better than Pillow; else the frame for Pillow."""
    if is_tiff(path):
        return read_tiff(path, page)
    if page:
        raise UserError(f"{path} is one picture, not a stack. Give each page one of the mask's.")
    with decoding(path), path.open("rb") as file:
        header = file.read(_PNG_HEADER.size)
        if not header.startswith(_PNG_SIGNATURE):
            return 0
        _, width, height, depth, color_type = _PNG_HEADER.unpack(header)
        check_size(path, height, width)
        is_plain = depth == 8 and color_type in (_PNG_GREY, _PNG_RGB) and not partly
        if not (is_plain or depth == 16):
            return 0
        content = header + file.read()
        has_extras = _has_extras(content)
        if has_extras and depth == 8:
            return 0
        # Up to twice as fast as Pillow, which also drops the low byte of 16-bit colours.
        pixels = np.atleast_3d(imagecodecs.png_decode(content))
    if has_extras:
        with _opened(path) as file:
            bands = {_PNG_GREY: 1, _PNG_RGB: 3}.get(color_type)  # tRNS became one more.
            pixels = upright(pixels[..., :bands], _orientation(file))
    return Raster(pixels, has_alpha=pixels.shape[2] in (2, 4))


def _has_extras(png: bytes) -> bool:
    """Whether any chunk may give a transparent colour or an orientation."""
    start = len(_PNG_SIGNATURE)
    while start < len(png) and not _PNG_EXTRAS.match(png, start + 4):
        start += int.from_bytes(png[start : start + 4]) + 12  # Length, type, data and checksum.
    return start < len(png)


@contextmanager
def _opened(path: Path, frame: int = 0) -> Iterator[ImageFile.ImageFile]:
    with decoding(path), Image.open(path) as file:
        if frame:
            file.seek(frame)
        check_size(path, file.height, file.width)
        yield file


def _orientation(file: Image.Image) -> int:
    return file.getexif().get(ExifTags.Base.Orientation, 1)


def _as_raster(image: Image.Image) -> Raster:
    if image.mode not in ("L", "LA", "RGB", "RGBA") and image.mode[0] not in "IF":
        image.info.pop("transparency", None)
        image = image.convert({"1": "L", "PA": "RGBA"}.get(image.mode, "RGB"))
    pixels = np.atleast_3d(np.array(image))
    native = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    return Raster(native, has_alpha=image.mode in ("LA", "RGBA"))


def _as_mask(raster: Raster, path: Path) -> Mask:
    pixels, has_alpha, nodata = raster
    is_black = has_alpha and not pixels[..., :-1].any() and bool(pixels.any())
    if has_alpha:
        pixels = _without_alpha(pixels)
    first, *others = (pixels[..., band] for band in range(pixels.shape[2]))
    if all(np.array_equal(first, other) for other in others):
        declared = int(nodata) if nodata is not None and 0 <= nodata <= 65535 else None
        values = _whole_numbers(np.ascontiguousarray(first), nodata, path)
        return Mask(values, nodata=declared, is_black=is_black)
    if pixels.dtype != np.uint8 or pixels.shape[2] != 3:
        raise UserError(
            f"{path} has {pixels.shape[2]} different bands of {pixels.dtype}, but a mask has one "
            "band of values, or 8-bit colours. Save it so."
        )
    return Mask(np.ascontiguousarray(pixels))


def _without_alpha(pixels: np.ndarray) -> np.ndarray:
    colors, alpha = pixels[..., :-1], pixels[..., -1:]
    is_flat = bool((colors == colors[0, 0]).all())
    if alpha.min() == alpha.max():
        # Some tools save every pixel as transparent, but then the colours still differ.
        return alpha if is_flat and alpha.max() == 0 else colors
    if is_flat and set(colors[0, 0].tobytes()) in ({0}, {255}):
        return alpha  # The shape is drawn in alpha alone, on black or on white.
    return colors * (alpha > 0)  # Editors leave any colour under transparent pixels.


def _whole_numbers(values: np.ndarray, nodata: float | None, path: Path) -> np.ndarray:
    if values.dtype in (np.uint8, np.uint16):
        return values
    with np.errstate(invalid="ignore", over="ignore"):
        missing = np.isnan(values)
        if nodata is not None and not 0 <= nodata <= 65535:
            missing |= values.astype(np.float32) == np.float32(nodata)
        whole = values.astype(np.int32)
    if (odd := ((whole != values) | (whole > 65535)) & ~missing).any():
        raise UserError(
            f"{path} holds the value {values[odd][0]}, but a mask's values are whole numbers up "
            "to 65535. Save it again as an 8-bit or 16-bit PNG."
        )
    whole[missing] = NO_DATA
    return whole if whole.min() < 0 else whole.astype(np.min_scalar_type(whole.max()))
