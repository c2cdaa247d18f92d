"""Where the data is and what its labels mean."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from segaug.config.section import Location, Section, as_list


class DataConfig(Section):
    root: Location | None = None
    """A folder in a known layout."""
    images: Location | None = None
    """A folder of images, in place of `root`."""
    masks: Location | None = None
    """The masks of `images`."""
    annotations: Location | None = None
    """The COCO file of `images`."""
    classes: Any = None
    """A class file or a list of names."""
    ignore: Annotated[list[int | str], BeforeValidator(as_list)] | None = None
    """Mask values, colours or class names that count for nothing."""
    split: str = "val"
    """The split to score."""
    labelled_share: float = Field(1.0, gt=0, le=1)
    """Use the labels of this share of the training images only; the rest count as unlabelled."""
    unlabelled: Location | None = None
    """A folder of images without masks, for semi-supervised training."""
    cache: Location | None = None
    """A folder for decoded, memory-mapped copies of the training data."""
