"""YOLO's polygons: `data.yaml`, and a text file for each image that shows an object."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from segaug.config.reading import read_yaml
from segaug.data.formats.shapes import Drawing, Shape, Size, largest_first, paint, polygons
from segaug.data.io import image_size, mentions, read_text
from segaug.data.listing import list_images
from segaug.data.sample import Description, Sample
from segaug.errors import UserError
from segaug.formatting import counted

MAX_MIB = 64
_SLACK = 0.1  # How far exporters let a corner stray beyond the image.


def files_among(files: list[Path]) -> list[Path]:
    yamls = [path for path in files if path.suffix.lower() in (".yaml", ".yml")]
    named = [it for it in yamls if mentions(it, b"names") or mentions(it, b"nc:")]
    return [it for it in named if any(mentions(it, key) for key in (b"train", b"Train", b"val"))]


def describe(file: Path) -> Description:
    content = {key.lower(): value for key, value in read_yaml(file).items()}
    if "kpt_shape" in content:
        raise UserError(f"{file} describes keypoints. Export the data for segmentation.")
    lists, splits = [file], {}
    notes = [f"Layout: YOLO polygons, from {file}. Smaller objects are drawn over larger ones."]
    for key, split in {"train": "train", "val": "val", "valid": "val", "test": "test"}.items():
        written = content.get(key) or []
        images = []
        for entry in written if isinstance(written, list) else [written]:
            place = _locate(str(entry), file, str(content.get("path") or ""))
            if place is None and split == "test":
                continue  # Exports name a test split whether or not they have one.
            if place is None:
                raise UserError(f"{file}: `{key}: {entry}` does not exist. Correct or remove it.")
            lists += [place] if place.is_file() else []
            images += _listed(place) if place.is_file() else list_images(place)
        if images:
            splits[split] = _samples(list(dict.fromkeys(images)), split, notes)
    if not splits:
        raise UserError(f"{file} leads to no image. Give it a line such as `train: images/train`.")
    return Description(splits, notes, categories(file), other_files=lists)


def categories(file: Path) -> dict[int, str]:
    """Numbered from 1, as in masks: 0 is the background."""
    content = read_yaml(file)
    names: Any = content.get("names") or [str(k) for k in range(_count(content.get("nc")))]
    table = dict(enumerate(names)) if isinstance(names, list) else names
    if not (table and isinstance(table, dict)) or not all(
        str(key).isdecimal() and isinstance(name, str) for key, name in table.items()
    ):
        raise UserError(f"{file} does not list the classes. Write `names: [bolt, nut]`.")
    if content.get("nc") and _count(content["nc"]) != len(table):
        raise UserError(f"{file} has {len(table)} names but `nc: {content['nc']}`. Correct one.")
    return dict(sorted((int(key) + 1, name.strip()) for key, name in table.items()))


def draw(sample: Sample) -> Drawing:
    size, path = image_size(sample.image), sample.required_mask()
    return paint(largest_first(_shapes(path, size)) if path.exists() else [], size)


def _count(written: Any) -> int:
    return min(int(written), 2**16) if str(written).isdecimal() else 0


def _locate(entry: str, file: Path, written_root: str) -> Path | None:
    """`path` is often that of another machine, and Roboflow writes `../train` for `train`."""
    parts = Path(entry.replace("\\", "/")).parts
    tails = [Path(*parts[start:]) for start in range(max(1, len(parts) - 1))] or [Path()]
    within = [file.parent / tail for tail in tails if not tail.is_absolute()]
    within = [place for place in within if ".." not in place.parts]
    stated = file.parent / written_root.replace("\\", "/") / tails[0]
    places = [stated, *within] if written_root else [*within, stated]
    return next((Path(os.path.normpath(place)) for place in places if place.exists()), None)


def _listed(file: Path) -> list[Path]:
    lines = [line.strip() for line in read_text(file, MAX_MIB).splitlines() if line.strip()]
    return [_locate(line, file, "") or file.parent / line for line in lines]


def _samples(images: list[Path], split: str, notes: list[str]) -> list[Sample]:
    labels = [_label_file(image) for image in images]
    absent = sum(not path.exists() for path in labels)
    if absent == len(labels):
        if split == "test":
            return [Sample(image.stem, image) for image in images]
        raise UserError(f"No {split} image has labels: those of {images[0]} belong in {labels[0]}.")
    if absent:
        notes.append(f"All background, having no label file: {counted(absent, f'{split} image')}.")
    return [Sample(it.stem, it, path, "yolo") for it, path in zip(images, labels, strict=True)]


def _label_file(image: Path) -> Path:
    """In `labels` in place of the innermost `images`, or else beside the image."""
    head, found, tail = str(image).rpartition(f"{os.sep}images{os.sep}")
    return (Path(head, "labels", tail) if found else image).with_suffix(".txt")


def _shapes(path: Path, size: Size) -> Iterator[Shape]:
    for number, line in enumerate(read_text(path, MAX_MIB).splitlines(), start=1):
        if not line.strip():
            continue
        try:
            index, *numbers = map(float, line.split())
        except ValueError:
            index, numbers = -1, []
        if len(numbers) == 4:
            problem = "is a box, and boxes cannot train a segmenter. Export polygons"
        elif len(numbers) < 6 or len(numbers) % 2 or index < 0 or not index.is_integer():
            problem = "is not a class's number and three or more x y. Export the file again"
        elif not all(-_SLACK <= value <= 1 + _SLACK for value in numbers):
            problem = "has corners beyond 0 to 1. Give shares of the width and height, not pixels"
        else:
            corners = np.reshape(numbers, (-1, 2)) * size[::-1]
            yield polygons(int(index) + 1, [corners.ravel().tolist()], size)
            continue
        raise UserError(f"{path}, line {number}, {problem}.")
