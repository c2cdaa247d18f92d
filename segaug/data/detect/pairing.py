"""Telling images from masks, and finding each image's mask."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from segaug.data.io import read_mask
from segaug.data.listing import comparable
from segaug.data.values import count_values
from segaug.data.words import (
    COLOR_WORDS,
    IMAGE_WORDS,
    MASK_WORDS,
    OTHER_WORDS,
    splits_under,
    subject_of,
    words_of,
)
from segaug.errors import UserError

MANIFEST = "list the pairs in a CSV file with the columns image and mask, as data.manifest"
_PREFIXES = "|".join(sorted(MASK_WORDS))
_SUFFIXES = f"{_PREFIXES}|l|m|p|lab|labelids|labeltrainids"
_MASK_MARK = re.compile(
    rf"([-_. ]({_SUFFIXES}))+([-_. ](ids?|colou?r|rgb))?$|^({_PREFIXES})([-_. ]|(?=\d))"
)
_IMAGE_MARK = re.compile(r"[-_. ](image|img|rgb|sat|raw|leftimg8bit)$|^(image|img|rgb)[-_. ]?")
_MASK_INSIDE = re.compile(r"(.+)[-_. ]mask[-_. ]")
_INNER_SUFFIX = re.compile(r"\.(jpe?g|png|tiff?|bmp)$")
_JPEG = (".jpg", ".jpeg", ".jfif")


@dataclass(eq=False, slots=True)
class Picture:
    path: Path
    folders: tuple[str, ...]
    """Between the folder that the user gave and the file."""
    split: str
    stem: str


def pictures_under(top: Path, paths: list[Path]) -> list[Picture]:
    depth = len(top.parts)
    return [
        Picture(path, path.parts[depth:-1], split, comparable(path.stem))
        for path, split in splits_under(top, paths).items()
    ]


@lru_cache(maxsize=4096)
def role_of(folders: tuple[str, ...]) -> str | None:
    """What the innermost telling folder says: "image", "mask" or "other"."""
    under_masks = any(set(words_of(folder)) <= MASK_WORDS for folder in folders)
    for words in map(set, map(words_of, reversed(folders))):
        is_other = words & OTHER_WORDS and words <= OTHER_WORDS | MASK_WORDS | {"class", "png"}
        if is_other or words & {"unlabelled", "unlabeled"}:
            return "other"
        if words & MASK_WORDS:
            return "mask"
        # In `labels/rgb`, rgb is a form of mask.
        if words & IMAGE_WORDS and not (words <= COLOR_WORDS and under_masks):
            return "image"
    return None


def unmarked(stem: str) -> str:
    """A mask's stem without what marks it as one: `a` for `a_mask`, `mask_a` or `a.jpg`."""
    return _INNER_SUFFIX.sub("", _MASK_MARK.sub("", stem))


def stems_of(image: Picture) -> tuple[str, str]:
    """What an image's masks may be named after: `img_a` itself, or `a`."""
    return image.stem, _IMAGE_MARK.sub("", image.stem)


def tell_apart(pictures: list[Picture]) -> tuple[list[Picture], list[Picture]]:
    """Images and masks, by their folders' names or, where they share a folder, by their own."""
    roles = [role_of(picture.folders) for picture in pictures]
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
    stems = {stem for picture in pictures for stem in stems_of(picture)}
    twins = _masks_among_twins(pictures)
    images: list[Picture] = []
    masks: list[Picture] = []
    for picture in pictures:
        bare = unmarked(picture.stem)
        is_marked = bare != picture.stem and (bare in stems or "mask" in words_of(picture.stem))
        is_marked |= (inside := _MASK_INSIDE.match(picture.stem)) is not None and inside[1] in stems
        (masks if is_marked or picture in twins else images).append(picture)
    return images, masks


def _masks_among_twins(pictures: list[Picture]) -> set[Picture]:
    """Of `a.jpg` and `a.png`, the PNG. Of `a.bmp` and `a.png`, the kind with far fewer values."""
    by_stem: dict[str, dict[str, Picture]] = defaultdict(dict)
    for picture in pictures:
        by_stem[picture.stem][picture.path.suffix.lower()] = picture
    twins = [kinds for kinds in by_stem.values() if len(kinds) > 1]
    suffixes = {suffix for kinds in twins for suffix in kinds}
    if twins and suffixes.isdisjoint(_JPEG):
        values = {suffix: _value_count(twins[:8], suffix) for suffix in suffixes}
        suffixes = {suffix for suffix in values if 4 * values[suffix] <= max(values.values())}
    stems = {it.stem for kinds in twins for it in kinds.values()}
    masks = suffixes.difference(_JPEG)
    return {it for it in pictures if it.stem in stems and it.path.suffix.lower() in masks}


def _value_count(twins: list[dict[str, Picture]], suffix: str) -> int:
    with suppress(UserError, ValueError):  # What cannot be a mask counts as a photograph.
        return max(len(count_values(read_mask(it[suffix].path))) for it in twins if suffix in it)
    return 1 << 24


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
            keys = [(it, split, *subject) for it in stems_of(image) for split in (image.split, "")]
            found = next((index[key] for key in keys if key in index), [])
            if found := [mask for mask in found if mask not in taken]:
                mask = pairs[image] = _choose(image, found)
                if owners.setdefault(mask, image) is not image:
                    raise UserError(
                        f"{mask.path} fits both {owners[mask].path} and {image.path}. Remove one, "
                        f"or {MANIFEST}."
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
        f"Give the folder of the right ones as data.masks, beside data.images, or {MANIFEST}. "
        "If each shows one class, name that in a third column, class."
    )
