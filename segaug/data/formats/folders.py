"""Images with mask files, in any arrangement whose names tell them apart."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from segaug.config import DataConfig
from segaug.data.class_files import class_files_among
from segaug.data.detect.pairing import MANIFEST, Picture, pair, pictures_under, role_of, tell_apart
from segaug.data.detect.several_masks import by_class, further_objects
from segaug.data.formats import class_masks
from segaug.data.formats.voc import split_by_lists, split_lists_among
from segaug.data.listing import pictures_among
from segaug.data.sample import UNSPLIT, Description, Sample
from segaug.data.words import MASK_WORDS, split_named, words_of
from segaug.errors import UserError
from segaug.formatting import counted, some

_REMEDY = f"Put the images in `images` and their masks, named alike, in `masks`; or {MANIFEST}."


class NoMasks(UserError):
    """The labels may be in another format."""


def describe(data: DataConfig, root: Path, files: list[Path]) -> Description:
    paths = pictures_among(files)
    if not paths:
        raise NoMasks(f"{root} holds no images. If it holds archives, unpack them first.")
    images, masks = tell_apart(pictures_under(_unwrapped(root, paths), paths))
    if not masks:
        has_texts = sum(path.suffix == ".txt" for path in files) > len(paths) / 2
        remedy = "YOLO labels need their data.yaml." if has_texts else _REMEDY
        raise NoMasks(f"{root} holds {counted(len(paths), 'picture')} but no masks. {remedy}")
    return _describe(data, images, masks, files)


def describe_two(data: DataConfig, image_files: list[Path], mask_files: list[Path]) -> Description:
    """From `data.masks` and, if it is given, `data.images`."""
    image_folder, mask_folder = data.images, data.masks
    assert mask_folder
    if image_folder == mask_folder:
        return describe(data, mask_folder, mask_files)
    if image_folder and mask_folder.is_relative_to(image_folder):
        image_files = [path for path in image_files if not path.is_relative_to(mask_folder)]
    elif image_folder and image_folder.is_relative_to(mask_folder):
        mask_files = [path for path in mask_files if not path.is_relative_to(image_folder)]
    images = pictures_under(image_folder, pictures_among(image_files)) if image_folder else []
    masks = pictures_under(mask_folder, pictures_among(mask_files))
    if image_folder and not images:
        raise UserError(f"data.images: {image_folder} holds no images.")
    if not masks:
        raise UserError(
            f"data.masks: {mask_folder} holds no masks. Save them as PNG or, for COCO and YOLO, "
            "give the JSON file or data.yaml as data.annotations."
        )
    home = mask_folder.parent
    beside = [*sorted(home.glob("[!.]*.*")), *sorted(home.glob("ImageSets/Segmentation/[!.]*"))]
    return _describe(data, images, masks, [*mask_files, *beside])


def _describe(
    data: DataConfig, images: list[Picture], masks: list[Picture], files: list[Path]
) -> Description:
    named, notes = by_class(images, masks), []
    names = {name for found in named.values() for name in found.values()}
    declared = data.classes if isinstance(data.classes, list | dict) else []
    if 0 < len(declared) <= 2 and names.isdisjoint(declared):
        named = {}
    if named:
        used = {image: list(found) for image, found in named.items()}
        notes.append(
            f"Each mask shows the class that its name or folder gives: {some(sorted(names), 6)}. "
            "If all show one class, set data.classes=2."
        )
    else:
        # Masks alone are enough to score saved predictions.
        pairs = pair(images, masks) if images else {_absent_image(mask): mask for mask in masks}
        images, used = list(pairs), {image: [mask] for image, mask in pairs.items() if mask}
        firsts = [found[0] for found in used.values()]
        if further := further_objects(firsts, _others(masks, used)):
            used = {image: [mask, *further.get(mask, [])] for image, (mask,) in used.items()}
            notes.append(f"Numbered masks add objects to {counted(len(further), 'mask')}.")
    if not used:
        raise NoMasks(
            f"No image has a mask of the same name: {images[0].path} is an image, and "
            f"{masks[0].path} a mask. `a.jpg` pairs with `a.png` or `a_mask.png`. {_REMEDY}"
        )
    in_use = [mask for found in used.values() for mask in found]
    notes.insert(0, f"Layout: images in {_places(list(used))}, masks in {_places(in_use)}.")
    if spare := [mask.path for mask in _others(masks, used)]:
        notes.append(f"Left out: {counted(len(spare), 'mask')} of no image ({some(spare, 1)}).")

    splits: dict[str, list[Sample]] = defaultdict(list)
    labelled_folders = {image.folders[:1] for image in used}
    strays = []
    for image in images:
        if image.folders[:1] in labelled_folders or image.split or role_of(image.folders):
            splits[image.split].append(_sample(image, used.get(image, []), named.get(image)))
        else:
            strays.append(image.path)
    if strays:
        notes.append(f"Left out: {counted(len(strays), 'stray picture')} ({some(strays, 1)}).")
    texts = [path for path in files if not pictures_among([path])]
    lists = split_lists_among(texts) if list(splits) == [UNSPLIT] else {}
    description = Description(
        split_by_lists(splits[UNSPLIT], lists, notes) if lists else dict(splits),
        notes,
        class_files=class_files_among(texts),
        other_files=list(lists.values()),
    )
    description.categories = class_masks.categories(description.samples)
    return description


def _sample(image: Picture, masks: list[Picture], classes: dict[Picture, str] | None) -> Sample:
    paths = tuple(mask.path for mask in masks)
    sample = Sample(image.path.stem, image.path, paths[0] if paths else None, more_masks=paths[1:])
    if classes:
        return replace(sample, form="class_masks", mask_classes=tuple(classes.values()))
    return sample


def _others(masks: list[Picture], used: dict[Picture, list[Picture]]) -> list[Picture]:
    taken = {mask for found in used.values() for mask in found}
    return [mask for mask in masks if mask not in taken]


def _unwrapped(root: Path, paths: list[Path]) -> Path:
    """Step into folders that hold everything: a name such as `seg_data` tells nothing apart."""
    for name in Path(os.path.commonpath(_folders(paths))).relative_to(root).parts:
        if split_named(name) or MASK_WORDS.issuperset(words_of(name)):
            break
        root /= name
    return root


def _absent_image(mask: Picture) -> Picture:
    return replace(mask, path=mask.path.with_name(f"{mask.path.stem}.image"))


def _folders(paths: list[Path]) -> list[Path]:
    return sorted(Path(*parts) for parts in {path.parts[:-1] for path in paths})


def _places(pictures: list[Picture]) -> str:
    folders = _folders([picture.path for picture in pictures])
    top = Path(os.path.commonpath(folders))
    inner = [folder.relative_to(top) for folder in folders]
    return f"{top} ({some(inner)})" if folders[1:] else str(top)
