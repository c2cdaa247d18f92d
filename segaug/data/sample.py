"""The plain description of a data set: its samples, their splits, and where classes are named."""

import os
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from segaug.errors import UserError

UNSPLIT = ""

Form = Literal["mask", "class_masks", "coco", "labelme", "yolo"]
"""How labels are stored. All but "mask" are drawn, each shape with a category."""

Category = int | str | None
"""An id or a name, whichever the format writes. None is no object."""


@dataclass(frozen=True, slots=True)
class Excerpt:
    """A slice of one buffer that many samples share.

    A forked worker copies every page whose Python objects it touches, but never this buffer.
    """

    buffer: bytearray
    start: int
    stop: int

    def __bytes__(self) -> bytes:
        return bytes(self.buffer[self.start : self.stop])


@dataclass(frozen=True, slots=True)
class Sample:
    name: str
    """Unique in its split: the image's stem or, where stems repeat, its path within the split."""
    image: Path
    mask: Path | None = None
    """The file that holds the labels."""
    form: Form = "mask"
    page: int | None = None
    """Which slice of a TIFF stack, from 0."""
    group: str | None = None
    """Samples of one group, such as a clip or a patient, stay on one side of a held-out share."""
    more_images: tuple[Path, ...] = ()
    """Files with further bands."""
    more_masks: tuple[Path, ...] = ()
    """Masks with further objects."""
    mask_classes: tuple[str, ...] = ()
    """For "class_masks": the class that each of `masks` shows."""
    objects: Excerpt | None = field(default=None, repr=False, compare=False)
    """For "coco": this image's part of the file."""

    @property
    def file_name(self) -> str:
        """`name` without the page, which all samples of a stack share."""
        return self.name.removesuffix(f"[{self.page}]")

    @property
    def images(self) -> tuple[Path, ...]:
        return self.image, *self.more_images

    @property
    def masks(self) -> tuple[Path, ...]:
        return (self.mask, *self.more_masks) if self.mask else ()

    def required_mask(self) -> Path:
        if self.mask is None:
            raise UserError(
                f"{self.image} has no mask. Add one with the same stem, or move the image to a "
                "folder of its own and give that as data.unlabelled."
            )
        return self.mask

    def without_labels(self) -> Sample:
        return Sample(self.name, self.image, page=self.page, more_images=self.more_images)

    def pages(self, count: int) -> list[Sample]:
        """One sample for each of a stack's `count` pages. A single image stays as it is."""
        if count == 1:
            return [self]
        return [replace(self, name=f"{self.name}[{k}]", page=k) for k in range(count)]


@dataclass
class Description:
    """What a format gives: samples, and what it knows of the classes."""

    splits: dict[str, list[Sample]]
    """Samples that belong to no split are under `UNSPLIT`."""
    notes: list[str]
    """How the files were understood, in sentences for the user."""
    categories: dict[int, str] = field(default_factory=dict)
    """The format's own classes by id, where it has any."""
    default_classes: list[str] = field(default_factory=list)
    """Those of `categories` that count unless the user chooses. Empty means all."""
    class_files: list[Path] = field(default_factory=list)
    other_files: list[Path] = field(default_factory=list)
    """Whatever else was read: split lists, a manifest, data.yaml."""

    @property
    def samples(self) -> list[Sample]:
        return [sample for part in self.splits.values() for sample in part]

    @property
    def is_drawn(self) -> bool:
        return any(sample.form != "mask" for part in self.splits.values() for sample in part)


def with_unique_names(samples: list[Sample]) -> list[Sample]:
    if len({sample.name for sample in samples}) == len(samples):
        return samples
    images = {sample.image for sample in samples}
    top = os.path.commonpath([image.parent for image in images])
    stems = Counter(image.stem for image in images)
    paths = Counter(image.with_suffix("") for image in images)

    def name(sample: Sample) -> str:
        image, page = sample.image, "" if sample.page is None else f"[{sample.page}]"
        if stems[image.stem] == 1:
            return image.stem + page
        bare = image.with_suffix("")
        return (bare if paths[bare] == 1 else image).relative_to(top).as_posix() + page

    return [replace(sample, name=name(sample)) for sample in samples]
