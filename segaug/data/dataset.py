"""A data set as the rest of the package sees it, whatever its layout."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from segaug.config import DataConfig
from segaug.data.classes import ClassMap
from segaug.data.io import read_image
from segaug.data.layouts import find_layout
from segaug.data.layouts.words import split_named
from segaug.data.listing import list_images
from segaug.data.mapping import decide_classes, match_categories
from segaug.data.sample import UNSPLIT, Layout, Sample, with_unique_names
from segaug.data.splits import hold_out, thin_out
from segaug.errors import UserError
from segaug.formatting import counted


def open_dataset(data: DataConfig) -> "Dataset":
    """Find the layout and decide the classes. Masks are read only if that decision needs them."""
    layout = find_layout(data)
    return Dataset(data, layout, decide_classes(data, layout))


class Dataset:
    def __init__(self, data: DataConfig, layout: Layout, classes: ClassMap) -> None:
        self.classes = classes
        resolved = {
            "classes": classes.values,
            "ignore": classes.ignore,
            "threshold": classes.threshold,
        }
        self.config = data.model_copy(update=resolved)
        """`data` with the mapping written out, as a run stores it."""
        self.notes = layout.notes
        """How the data was understood, in sentences for the user."""
        self.category_labels = match_categories(layout, classes)
        """For COCO: the label of each category id, and of None, which is no object."""
        self.held_out = False
        """Whether "val" is a share of the training images, for want of a split of its own."""
        self.unlabelled: list[Sample] = []
        self._class_files = [data.classes] if isinstance(data.classes, Path) else layout.class_files
        # The folder of unlabelled images may lie under the root.
        self._splits = {
            name: kept
            for name, part in layout.splits.items()
            if (kept := [s for s in part if s.mask or data.unlabelled not in s.image.parents])
        }
        self._divide_training_images()
        self._splits = {name: with_unique_names(part) for name, part in self._splits.items()}
        if data.unlabelled:
            self._add_unlabelled(list_images(data.unlabelled))

    @property
    def parts(self) -> dict[str, list[Sample]]:
        """Every image once: the splits, training first, and the unlabelled images."""
        order = sorted(self._splits, key=lambda name: (name != "train", name != "val", name))
        parts = {name: self._splits[name] for name in order}
        if self.held_out and parts["val"] == parts["train"]:
            del parts["val"]
        return parts | ({"unlabelled": self.unlabelled} if self.unlabelled else {})

    @property
    def image_count(self) -> int:
        return sum(map(len, self.parts.values()))

    def split(self, name: str) -> Sequence[Sample]:
        """The samples of "train", "val", "test" or another split; "all" is every labelled one."""
        if name == "all":
            parts = [part for part in self.parts.values() if any(sample.mask for sample in part)]
            samples = [sample for part in parts for sample in part]
            return with_unique_names(sorted(samples, key=lambda sample: sample.image))
        for known in (name, split_named(name)):
            if known in self._splits:
                return self._splits[known]
        data = self.config
        remedy = "Give the folder that holds all splits" if name == "train" else "Set data.split"
        raise UserError(
            f"{data.root or data.images or data.masks} has no {name} split, only "
            f"{', '.join(self._splits)}. {remedy}."
        )

    def holds(self, path: Path) -> bool:
        """Whether `path` is one of the files that the data set is read from."""
        files = {file for part in self.parts.values() for s in part for file in (s.image, s.mask)}
        return path.resolve() in files | set(self._class_files)

    def read_labels(self, sample: Sample) -> np.ndarray:
        """(H, W) labels, of `classes.dtype`."""
        if sample.objects is None:
            return self.classes.read(sample.required_mask())
        canvas, categories = sample.draw_objects()
        labels = [self.category_labels[category] for category in categories]
        return np.array(labels, self.classes.dtype)[canvas]

    def read(self, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
        """The (H, W, 3) uint8 RGB image and its (H, W) labels."""
        image, labels = read_image(sample.image), self.read_labels(sample)
        if image.shape[:2] != labels.shape:
            raise UserError(size_mismatch(sample, image.shape, labels.shape))
        return image, labels

    def _divide_training_images(self) -> None:
        train = self._splits.pop("train", []) + self._splits.pop(UNSPLIT, [])
        if not train:
            return
        train = with_unique_names(train)
        if "val" not in self._splits:
            self.held_out, total = True, len(train)
            train, self._splits["val"] = hold_out(train, self.config.val_share)
            self.notes.append(
                f"There is no validation split, so {len(self._splits['val']):,} of {total:,} "
                "images are held out, always the same ones (data.val_share; data.split=all "
                "scores every image)."
                if total > 1
                else "There is only one image, so it serves for validation too."
            )
        self._splits["train"], rest = thin_out(train, self.config.labelled_share)
        if rest:
            self.unlabelled += [Sample(sample.name, sample.image) for sample in rest]
            self.notes.append(
                f"The labels of {len(train) - len(rest):,} of {len(train):,} training images are "
                "used (data.labelled_share); the others count as unlabelled."
            )

    def _add_unlabelled(self, images: list[Path]) -> None:
        if not images:
            raise UserError(f"data.unlabelled: {self.config.unlabelled} holds no images.")
        # Training on validation images would flatter the score, even without their labels.
        samples = [sample for part in self.parts.values() for sample in part if sample.mask]
        taken = {sample.image for sample in samples + self.unlabelled}
        taken |= {sample.mask for sample in samples if sample.mask}
        new = [Sample(image.stem, image) for image in images if image not in taken]
        self.unlabelled = with_unique_names(self.unlabelled + new)
        self.notes.append(f"data.unlabelled adds {counted(len(new), 'image')} that no split holds.")


def size_mismatch(sample: Sample, image: Sequence[int], mask: Sequence[int]) -> str:
    remedy = "Export both at one size."
    if tuple(image[:2]) == (mask[1], mask[0]):
        remedy = "Images are turned upright by their EXIF orientation: label them that way up."
    return (
        f"{sample.image} is {image[1]}×{image[0]} (width×height), but its mask in {sample.mask} "
        f"is {mask[1]}×{mask[0]}. {remedy}"
    )
