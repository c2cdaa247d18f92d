"""Images with mask files, in any arrangement whose names tell them apart."""

import os
from collections import defaultdict
from pathlib import Path

from segaug.data.class_files import class_files_among
from segaug.data.layouts.lists import split_by_lists, split_lists_among
from segaug.data.layouts.pairing import Picture, pair, pictures_under, tell_apart
from segaug.data.layouts.words import MASK_WORDS, split_named, words_of
from segaug.data.listing import pictures_among
from segaug.data.sample import UNSPLIT, Layout, Sample
from segaug.errors import UserError
from segaug.formatting import counted, some

_REMEDY = (
    "Put the images in `images` and the masks in `masks`, or name the two with data.images and "
    "data.masks (or data.annotations, for a COCO file)."
)


def folder_layout(root: Path, files: list[Path]) -> Layout:
    paths = pictures_among(files)
    if not paths:
        raise UserError(f"{root} holds no images. If it holds archives, unpack them first.")
    pictures = pictures_under(_unwrapped(root, paths), paths)
    images, masks = tell_apart(pictures)
    if not masks:
        raise UserError(f"{root} holds {counted(len(pictures), 'picture')} but no masks. {_REMEDY}")
    return _layout(images, masks, files)


def two_folder_layout(
    image_folder: Path | None, image_files: list[Path], mask_folder: Path, mask_files: list[Path]
) -> Layout:
    if image_folder == mask_folder:
        return folder_layout(mask_folder, mask_files)
    if image_folder and mask_folder.is_relative_to(image_folder):
        image_files = [path for path in image_files if not path.is_relative_to(mask_folder)]
    elif image_folder and image_folder.is_relative_to(mask_folder):
        mask_files = [path for path in mask_files if not path.is_relative_to(image_folder)]
    images = pictures_under(image_folder, pictures_among(image_files)) if image_folder else []
    masks = pictures_under(mask_folder, pictures_among(mask_files))
    if image_folder and not images:
        raise UserError(f"data.images: {image_folder} holds no images.")
    if not masks:
        raise UserError(f"data.masks: {mask_folder} holds no masks. Save them as PNG.")
    home = mask_folder.parent
    beside = [*sorted(home.glob("[!.]*.*")), *sorted(home.glob("ImageSets/Segmentation/[!.]*"))]
    return _layout(images, masks, [*mask_files, *beside])


def _layout(images: list[Picture], masks: list[Picture], files: list[Path]) -> Layout:
    # Masks alone are enough to score saved predictions.
    pairs = pair(images, masks) if images else {_absent_image(mask): mask for mask in masks}
    used = {image: mask for image, mask in pairs.items() if mask}
    if not used:
        raise UserError(
            f"No image has a mask of the same name: {images[0].path} is an image, and "
            f"{masks[0].path} a mask. `a.jpg` pairs with `a.png` or `a_mask.png`. {_REMEDY}"
        )
    notes = [f"Layout: images in {_places(list(used))}, masks in {_places(list(used.values()))}."]
    if spare := sorted({mask.path for mask in masks} - {mask.path for mask in used.values()}):
        notes.append(f"Left out: {counted(len(spare), 'mask')} of no image ({some(spare, 1)}).")

    splits: dict[str, list[Sample]] = defaultdict(list)
    labelled_folders = {image.folders[:1] for image in used}
    strays = []
    for image, mask in pairs.items():
        if image.folders[:1] in labelled_folders or image.split or image.role:
            sample = Sample(image.path.stem, image.path, mask.path if mask else None)
            splits[image.split].append(sample)
        else:
            strays.append(image.path)
    if strays:
        notes.append(f"Left out: {counted(len(strays), 'stray picture')} ({some(strays, 1)}).")
    if list(splits) == [UNSPLIT] and (lists := split_lists_among(files)):
        splits = split_by_lists(splits[UNSPLIT], lists, notes)
    return Layout("folders", dict(splits), notes, class_files_among(files))


def _unwrapped(root: Path, paths: list[Path]) -> Path:
    """Step into folders that hold everything: a name such as `seg_data` tells nothing apart."""
    for name in Path(os.path.commonpath([path.parent for path in paths])).relative_to(root).parts:
        if split_named(name) or MASK_WORDS.issuperset(words_of(name)):
            break
        root /= name
    return root


def _absent_image(mask: Picture) -> Picture:
    return Picture(mask.path.with_name(f"{mask.path.stem}.image"), mask.folders)


def _places(pictures: list[Picture]) -> str:
    folders = sorted({picture.path.parent for picture in pictures})
    top = Path(os.path.commonpath(folders))
    inner = [folder.relative_to(top) for folder in folders]
    return f"{top} ({some(inner)})" if folders[1:] else str(top)
