"""A data set as the rest of the package sees it: samples, a class table and bands."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from segaug.config import DataConfig
from segaug.data.bands import Bands
from segaug.data.classes import ClassMap
from segaug.data.facts import image_stamp, labels_stamp
from segaug.data.fingerprints import digest, image_fingerprints
from segaug.data.formats import draw
from segaug.data.io import open_masks
from segaug.data.sample import Category, Description, Sample, with_unique_names
from segaug.data.words import split_named
from segaug.errors import UserError


@dataclass(eq=False)
class Dataset:
    settings: DataConfig
    """As they were given. See `config`."""
    source: Description
    """What the files declare, before a share was held out or an image left out."""
    classes: ClassMap
    bands: Bands = field(default_factory=Bands)
    splits: dict[str, list[Sample]] = field(default_factory=dict)
    unlabelled: list[Sample] = field(default_factory=list)
    held_out: bool = False
    """Whether "val" is a share of the training images, for want of a split of its own."""

    def __post_init__(self) -> None:
        self.notes = list(self.source.notes)
        """How the data was understood and divided, in sentences for the user."""
        self.category_labels: dict[Category, int] = {}
        """For drawn labels: the label of each category."""
        if self.source.is_drawn:
            self.category_labels = self.classes.match(self.source.categories)

    @property
    def config(self) -> DataConfig:
        """The settings with the class table and the bands written out, as a run stores them."""
        resolved = self.classes.as_settings()
        if self.bands.ranges:
            bands = self.bands
            resolved |= {"bands": bands.ranges, "nodata": bands.nodata, "dtype": bands.dtype}
        return self.settings.model_copy(update=resolved)

    @property
    def parts(self) -> dict[str, list[Sample]]:
        """Every image once: the splits, training first, and the unlabelled images."""
        order = sorted(self.splits, key=lambda name: (name != "train", name != "val", name))
        parts = {name: self.splits[name] for name in order}
        if self.held_out and parts["val"] == parts.get("train"):
            del parts["val"]
        return parts | ({"unlabelled": self.unlabelled} if self.unlabelled else {})

    @property
    def image_count(self) -> int:
        return sum(map(len, self.parts.values()))

    @property
    def files(self) -> list[Path]:
        """Every file that the data set is read from."""
        samples = self.source.samples + self.unlabelled
        files = [path for sample in samples for path in (*sample.images, *sample.masks)]
        named = [self.settings.classes] if isinstance(self.settings.classes, Path) else []
        return list(
            dict.fromkeys(files + named + self.source.class_files + self.source.other_files)
        )

    def split(self, name: str) -> Sequence[Sample]:
        """The samples of "train", "val", "test" or another split; "all" is every labelled one."""
        if name == "all":
            parts = [part for part in self.parts.values() if any(sample.mask for sample in part)]
            samples = [sample for part in parts for sample in part]
            return with_unique_names(sorted(samples, key=lambda sample: sample.image.parts))
        for known in (name, split_named(name)):
            if known in self.splits:
                return self.splits[known]
        data = self.settings
        remedy = "Give the folder that holds all splits" if name == "train" else "Set data.split"
        raise UserError(
            f"{data.manifest or data.root or data.images or data.masks} has no {name} split, only "
            f"{', '.join(self.splits)}. {remedy}."
        )

    def undivided(self) -> Dataset:
        """The same data with no share held out, for scoring "all"."""
        whole = replace(self, splits=dict(self.splits), held_out=False)
        whole.splits["train"] = self.splits["train"] + self.parts.get("val", [])
        del whole.splits["val"]
        whole.notes.append("The data has no validation split, so it is taken whole.")
        return whole

    def group_of(self, sample: Sample) -> str:
        """What the sample shares with those that are not independent of it, such as its stack."""
        return sample.group or sample.file_name

    def image_fingerprints(self, samples: Sequence[Sample]) -> list[str]:
        """What a run's record knows these images by."""
        return image_fingerprints(samples)

    def cache_key(self, sample: Sample) -> str:
        """Text that changes whenever the sample's decoded image or labels would."""
        return f"{image_stamp(sample)} {labels_stamp(sample)} {self.reading}"

    def read_image(self, sample: Sample, rows: int | None = None) -> np.ndarray:
        """(H, W, bands), as `Bands.read` gives it."""
        return self.bands.read(sample.images, sample.page, rows)

    def read_labels(self, sample: Sample) -> np.ndarray:
        """(H, W) labels, of `classes.dtype`."""
        path = sample.required_mask()
        if sample.form == "mask":
            return self.classes.labels_in(open_masks(sample.masks, sample.page), path)
        canvas, categories = draw(sample)
        if any(category not in self.category_labels for category in categories):
            raise UserError(unlisted_class(sample))
        labels = [self.category_labels[category] for category in categories]
        return np.array(labels, self.classes.dtype)[canvas]

    def read(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        """The (H, W, bands) image and its (H, W) labels."""
        image, labels = self.read_image(sample), self.read_labels(sample)
        if image.shape[:2] != labels.shape:
            raise UserError(size_mismatch(sample, image.shape, labels.shape))
        return image, labels

    @cached_property
    def reading(self) -> str:
        """Text that changes with the class table and the bands."""
        scaling = self.bands.ranges, self.bands.nodata
        return digest([self.classes.as_settings(), self.category_labels, scaling])


def unlisted_class(sample: Sample) -> str:
    return f"{sample.mask} has an object whose class has no name. Fix the file, or add the name."


def size_mismatch(sample: Sample, image: Sequence[int], mask: Sequence[int]) -> str:
    remedy = "Export both at one size."
    if tuple(image[:2]) == (mask[1], mask[0]):
        remedy = "Images are turned upright by their EXIF orientation: label them that way up."
    return (
        f"{sample.image} is {image[1]}×{image[0]} (width×height), but its mask in {sample.mask} "
        f"is {mask[1]}×{mask[0]}. {remedy}"
    )
