"""Cityscapes as it is downloaded, wherever under the root its archives were unpacked."""

from collections import defaultdict
from pathlib import Path

from segaug.data.cityscapes import CLASSES, LABELS
from segaug.data.listing import pictures_among
from segaug.data.sample import Description, Sample
from segaug.data.words import split_of
from segaug.errors import UserError

_IMAGE = "_leftImg8bit"
_MASKS = {"fine": "_gtFine_labelIds", "coarse": "_gtCoarse_labelIds"}


def has_masks(files: list[Path]) -> bool:
    return any(ending in path.name for path in files for ending in _MASKS.values())


def is_among(files: list[Path]) -> bool:
    if has_masks(files):
        return True
    # Images alone count only in their own folder: other sets borrow them, with other masks.
    return bool(images := _by_frame(files, _IMAGE)) and all(
        "leftImg8bit" in path.parts for path in [*images.values(), *pictures_among(files)]
    )


def describe(files: list[Path], root: Path, labels: str) -> Description:
    images = _by_frame(files, _IMAGE)
    found = {kind: _by_frame(files, ending) for kind, ending in _MASKS.items()}
    masks = found["coarse"] | found["fine"] if labels == "both" else found[labels]
    if not masks:
        archive = "gtCoarse.zip" if labels == "coarse" else "gtFine_trainvaltest.zip"
        other = "".join(f", or set data.labels={kind}" for kind in found if found[kind])
        raise UserError(f"{root} has no {labels} Cityscapes labels. Unpack {archive} there{other}.")

    splits: dict[str, list[Sample]] = defaultdict(list)
    for frame in sorted(images.keys() | masks.keys()):
        mask = masks.get(frame)
        path = mask or images[frame]
        extra = "train_extra" in path.parts[-3:]
        if extra and not (mask and frame in images):
            continue  # Its images and its labels are both downloads of their own.
        split = split_of(path.parts[-3:-1])
        if mask or split:  # The demo video has neither.
            image = images.get(frame) or root.joinpath(
                "leftImg8bit", *path.parts[-3:-1], f"{frame}{_IMAGE}.png"
            )
            splits[split].append(Sample(image.stem, image, mask))
    kinds = "fine and coarse" if labels == "both" else labels
    return add_classes(Description(dict(splits), [f"Layout: Cityscapes, with {kinds} labels."]))


def add_classes(description: Description) -> Description:
    description.categories = {label.id: label.name for label in LABELS}
    description.default_classes = list(CLASSES)
    return description


def _by_frame(files: list[Path], ending: str) -> dict[str, Path]:
    # The video sequences repeat the labelled frames among thirty times as many without labels.
    return {
        path.stem.removesuffix(ending): path
        for path in pictures_among([it for it in files if ending in it.name])
        if path.stem.endswith(ending) and "leftImg8bit_sequence" not in path.parts[-4:]
    }
