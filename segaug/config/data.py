"""Where the data is and what its labels mean."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from segaug.config.section import Location, Section, as_list

MAX_CLASSES = 10_000
MAX_BANDS = 32
PLACES = ("root", "images", "masks", "annotations", "manifest")
# A new place for the data replaces the config's own, in whichever way that was given.
DISPLACES = {
    "root": ("images", "masks", "annotations", "manifest"),
    "images": ("root", "manifest"),
    "masks": ("root", "annotations", "manifest"),
    "annotations": ("root", "masks", "manifest"),
    "manifest": ("root", "images", "masks", "annotations"),
}

RawValue = int | str
"""What a mask holds for a class: a number, or a colour as `#rrggbb`."""


def as_raw_value(item: Any) -> RawValue:
    """Bring a number or a colour to its one spelling. Any other text is left as it is."""
    text = " ".join(map(str, item)) if isinstance(item, list | tuple) else str(item).strip()
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    if re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        return text.lower()
    if match := re.fullmatch(r"\(?(\d+)[ ,]+(\d+)[ ,]+(\d+)\)?", text):
        channels = [int(channel) for channel in match.groups()]
        if max(channels) > 255:
            raise ValueError(f"{text} is not a colour, whose channels go from 0 to 255")
        return "#" + bytes(channels).hex()
    if item is None or isinstance(item, list | tuple | dict):
        raise ValueError("write a colour as [R, G, B] or, in quotes, as '#rrggbb'")
    return text


def _as_raw_values(value: Any) -> list[RawValue]:
    items = as_list(value)
    return [as_raw_value(item) for item in (items if isinstance(items, list | tuple) else [items])]


def _values_of_class(name: str, value: Any) -> list[RawValue]:
    values = _as_raw_values(value)
    if not values or any(isinstance(raw, str) and raw[:1] != "#" for raw in values):
        raise ValueError(f"give {name} mask values, such as 7, [7, 8] or '#804080'")
    return values


class DataConfig(Section):
    root: Location | None = None
    """A folder in a known layout."""
    images: Location | None = None
    """A folder of images, in place of `root`."""
    masks: Location | None = None
    """The masks of `images`."""
    annotations: Location | None = None
    """The COCO file of `images`, or their folder of labelme files."""
    manifest: Location | None = None
    """A CSV file, in place of `root`: the columns `image`, `mask`, and perhaps `split`, `group`."""
    classes: dict[str, list[RawValue]] | list[str] | Location | None = None
    """A class file, a list of names, a count, or a table from each name to its mask values."""
    ignore: Annotated[list[RawValue], BeforeValidator(_as_raw_values)] | None = None
    """Mask values, colours or class names that count for nothing; `other` is all but classes."""
    threshold: int | None = Field(None, ge=1, le=255)
    """Read masks as black and white, white from this value up: for JPEG masks and soft edges."""
    bands: Literal["rgb", "all"] | list[tuple[float, float]] | None = None
    """Each band's `[low, high]`; measured unless the images are 8-bit RGB. Or `rgb`, or `all`."""
    nodata: float | None = None
    """The value of missing pixels, where `bands` has ranges. By default what a GeoTIFF declares."""
    dtype: str | None = None
    """The type of pixel that `bands` was measured on; images on another scale are refused."""
    labels: Literal["fine", "coarse", "both"] = "fine"
    """Which Cityscapes labels to read; `both` takes coarse ones where there are no fine ones."""
    split: str = "val"
    """The split to score; `all` is every labelled image."""
    val_share: float = Field(0.2, gt=0, le=0.5)
    """The share of the training images that is held out where there is no validation split."""
    labelled_share: float = Field(1.0, gt=0, le=1)
    """Use the labels of this share of the training images only; the rest count as unlabelled."""
    unlabelled: Location | None = None
    """A folder of images without masks, for semi-supervised training."""
    size: int | None = Field(None, ge=16, le=16384)
    """The longer side that images are resized to, in training, prediction and export alike."""
    cache: Location | None = None
    """A folder for decoded, memory-mapped copies of the training data."""

    @field_validator("bands")
    @classmethod
    def _check_ranges(cls, bands: Any) -> Any:
        if isinstance(bands, list) and not (
            1 <= len(bands) <= MAX_BANDS and all(low < high for low, high in bands)
        ):
            raise ValueError(f"give 1 to {MAX_BANDS} ranges, such as [[0, 4000], [-1, 1]]")
        return bands

    @field_validator("classes", mode="before")
    @classmethod
    def _read_classes(cls, classes: Any) -> Any:
        if isinstance(classes, int | str) and str(classes).isdecimal():
            classes = list(range(min(int(classes), MAX_CLASSES + 1)))
        elif isinstance(classes, str) and "," in classes and not re.search(r"\.\w+$", classes):
            classes = as_list(classes)
        if not isinstance(classes, list | dict):
            return classes
        if not 1 <= len(classes) <= MAX_CLASSES:
            raise ValueError(f"give from 1 to {MAX_CLASSES:,} classes")
        if isinstance(classes, dict):
            return {str(name): _values_of_class(name, value) for name, value in classes.items()}
        if not all(isinstance(name, str | int) and name != "" for name in classes):
            raise ValueError("give a list of names, or a table such as {road: 7, car: [26, 27]}")
        return [str(name) for name in classes]
