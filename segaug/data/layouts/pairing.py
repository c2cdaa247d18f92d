"""Telling images from masks, and finding each image's mask."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from segaug.data.layouts.words import (
    COLOR_WORDS,
    IMAGE_WORDS,
    MASK_WORDS,
    OTHER_WORDS,
    split_of,
    subject_of,
    words_of,
)
from segaug.data.listing import comparable
from segaug.errors import UserError

_PREFIXES = "|".join(sorted(MASK_WORDS))
_SUFFIXES = f"{_PREFIXES}|l|m|p|lab|labelids|labeltrainids"
_MASK_MARK = re.compile(
    rf"([-_. ]({_SUFFIXES}))+([-_. ](ids?|colou?r|rgb))?$|^({_PREFIXES})([-_. ]|(?=\d))"
)
_IMAGE_MARK = re.compile(r"[-_. ](image|img|rgb|sat|raw|leftimg8bit)$|^(image|img|rgb)[-_. ]?")
_INNER_SUFFIX = re.compile(r"\.(jpe?g|png|tiff?|bmp)$")
_JPEG = (".jpg", ".jpeg", ".jfif")


@dataclass(frozen=True, slots=True)
class Picture:
    path: Path
    folders: tuple[str, ...]
    """Between the folder that the user gave and the file."""

    @property
    def split(self) -> str:
        return split_of(self.folders)

    @property
    def stem(self) -> str:
        return comparable(self.path.stem)

    @property
    def role(self) -> str | None:
        """What the innermost telling folder says: "image", "mask" or "other"."""
        for folder in reversed(self.folders):
            words = set(words_of(folder))
            if words & {"unlabelled", "unlabeled"}:
                return "other"
            if words & OTHER_WORDS and words <= OTHER_WORDS | MASK_WORDS | {"class", "png"}:
                return "other"
            if words & MASK_WORDS:
                return "mask"
            # In `labels/rgb`, rgb is a form of mask.
            if words & IMAGE_WORDS and not (words <= COLOR_WORDS and self._under_masks):
                return "image"
        return None

    @property
    def _under_masks(self) -> bool:
        return any(set(words_of(folder)) <= MASK_WORDS for folder in self.folders)


def pictures_under(top: Path, paths: list[Path]) -> list[Picture]:
    return [Picture(path, path.parts[len(top.parts) : -1]) for path in paths]


def unmarked(stem: str) -> str:
    """A mask's stem without what marks it as one: `a` for `a_mask`, `mask_a` or `a.jpg`."""
    return _INNER_SUFFIX.sub("", _MASK_MARK.sub("", stem))


def tell_apart(pictures: list[Picture]) -> tuple[list[Picture], list[Picture]]:
    """Images and masks, by their folders' names or, where they share a folder, by their own."""
    roles = [picture.role for picture in pictures]
    if "mask" not in roles or {"image", None}.isdisjoint(roles):
        mixed = [p for p, role in zip(pictures, roles, strict=True) if role != "other"]
        images, masks = _tell_apart_by_name(mixed)
        if masks or "mask" not in roles:
            return images, masks
    return (
        [p for p, role in zip(pictures, roles, strict=True) if role in ("image", None)],
        [p for p, role in zip(pictures, roles, strict=True) if role == "mask"],
    )


def _tell_apart_by_name(pictures: list[Picture]) -> tuple[list[Picture], list[Picture]]:
    stems = {stem for p in pictures for stem in (p.stem, _IMAGE_MARK.sub("", p.stem))}
    jpegs = {picture.stem for picture in pictures if picture.path.suffix.lower() in _JPEG}
    images: list[Picture] = []
    masks: list[Picture] = []
    for picture in pictures:
        bare = unmarked(picture.stem)
        is_marked = bare != picture.stem and (bare in stems or "mask" in words_of(picture.stem))
        is_twin = picture.stem in jpegs and picture.path.suffix.lower() not in _JPEG
        (masks if is_marked or is_twin else images).append(picture)
    return images, masks


def pair(images: list[Picture], masks: list[Picture]) -> dict[Picture, Picture | None]:
    """Each image's mask. Whole stems are compared, so `1` never pairs with `10`."""
    # From the strictest match to the loosest; the folders' subjects separate repeated stems.
    index: dict[tuple[object, ...], list[Picture]] = defaultdict(list)
    for mask in masks:
        for stem in {mask.stem, unmarked(mask.stem)}:
            index[stem, mask.split, subject_of(mask.folders)].append(mask)
            index[stem, mask.split].append(mask)

    pairs: dict[Picture, Picture | None] = dict.fromkeys(images)
    owners: dict[Picture, Picture] = {}
    for same_subject in (True, False):
        taken = set(owners)
        for image in [image for image, mask in pairs.items() if mask is None]:
            subject = (subject_of(image.folders),) if same_subject else ()
            keys = [
                (stem, split, *subject)
                for stem in (image.stem, _IMAGE_MARK.sub("", image.stem))
                for split in (image.split, "")
            ]
            found = next((index[key] for key in keys if key in index), [])
            if found := [mask for mask in found if mask not in taken]:
                mask = pairs[image] = _choose(image, found)
                if owners.setdefault(mask, image) is not image:
                    raise UserError(
                        f"{mask.path} fits both {owners[mask].path} and {image.path}. Remove one, "
                        "or name the folders with data.images and data.masks."
                    )
    return pairs


def _choose(image: Picture, masks: list[Picture]) -> Picture:
    """Sets that ship masks twice have a coloured copy for the eye."""
    if len(masks) == 1:
        return masks[0]
    plain = [
        mask
        for mask in masks
        if COLOR_WORDS.isdisjoint(words_of(" ".join([*mask.folders, mask.path.stem])))
    ]
    if len(plain) == 1:
        return plain[0]
    raise UserError(
        f"{image.path} fits several masks: {masks[0].path} and {masks[1].path}. "
        "Remove one, or name the folders with data.images and data.masks."
    )
