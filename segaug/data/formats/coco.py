"""COCO files, as COCO itself, Roboflow, CVAT and labelme write them."""

import json
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from segaug.data.formats.shapes import (
    Drawing,
    Shape,
    Size,
    decompress,
    largest_first,
    paint,
    polygons,
)
from segaug.data.io import image_size, mentions, read_text
from segaug.data.listing import comparable, stamp
from segaug.data.raster import check_size
from segaug.data.sample import Description, Excerpt, Sample
from segaug.data.words import IMAGE_WORDS, split_of, words_of
from segaug.errors import UserError
from segaug.formatting import counted, some

_OTHER_TASKS = frozenset({"captions", "keypoints", "panoptic", "info"})
_MAX_CATEGORY_ID = 2**24


def files_among(files: list[Path]) -> list[Path]:
    found = [
        path
        for path in files
        if path.suffix.lower() == ".json"
        and _OTHER_TASKS.isdisjoint(words_of(path.stem))
        and is_coco(path)
    ]
    return [path for path in found if path.name.startswith("instances")] or found


def is_coco(path: Path) -> bool:
    return _is_coco(path, stamp(path))


@lru_cache(maxsize=16)  # A manifest names one file on every row.
def _is_coco(path: Path, stamp: str) -> bool:
    return mentions(path, b'"file_name"', b'"category_id"')


def describe(files: list[Path], top: Path | None, pictures: list[Path]) -> Description:
    """The names of `files`, and of their folders below `top`, tell their splits."""
    reader = _Reader(pictures)
    splits: dict[str, list[Sample]] = defaultdict(list)
    for path in files:
        split = split_of(path.relative_to(top).parts) if top else ""
        try:
            splits[split] += reader.read(path, split)
        except UserError:
            raise
        except json.JSONDecodeError as error:
            raise UserError(f"{path} is not valid JSON: {error}. Export it again.") from None
        except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise UserError(
                f"{path} is not a COCO file of images, annotations and categories: {reason}."
            ) from None
    if not reader.used:
        raise UserError(
            f"{files[0]} has no polygons or runs, and boxes cannot train a segmenter. Export "
            "COCO with segmentations, or give mask files with data.images and data.masks."
        )
    notes = [
        f"Layout: COCO, from {some(files)}.",
        "Smaller objects are drawn over larger ones, and crowd regions count as their category.",
        *(f"Dropped: {counted(n, what)} {why}." for (what, why), n in reader.dropped.items()),
    ]
    # Roboflow lists the project itself as a category: the parent of the others, with no objects.
    for id_, name in list(reader.categories.items()):
        if id_ == 0 and id_ not in reader.used and name in reader.parents:
            notes.append(f"Dropped: category 0 ({name}), which only groups the others.")
            del reader.categories[id_]
    filled = {split: samples for split, samples in splits.items() if samples}
    return Description(filled, notes, dict(sorted(reader.categories.items())))


def with_objects(samples: list[Sample], strict: bool = True) -> list[Sample]:
    """Give each sample that names a COCO file its objects. Unless `strict`, where that can be."""
    listed = [sample for sample in samples if sample.form == "coco"]
    objects = {}
    with suppress(*([] if strict else [UserError])):
        objects = {it.image: it.objects for it in _describe_for(listed).samples} if listed else {}
    if strict and (absent := [it for it in listed if it.image not in objects]):
        raise UserError(f"{absent[0].mask} does not list {absent[0].image}. Remove its row.")
    return [
        replace(it, objects=objects.get(it.image)) if it.form == "coco" else it for it in samples
    ]


def categories(samples: list[Sample]) -> dict[int, str]:
    return _describe_for(samples).categories


def draw(sample: Sample) -> Drawing:
    assert sample.objects is not None
    size, objects = json.loads(bytes(sample.objects))
    size = tuple(size) if min(size) > 0 else image_size(sample.image)
    return draw_objects(objects, size, origin=f"{sample.mask}: {sample.image.name}")


def draw_objects(objects: Iterable[Any], size: Size, origin: str) -> Drawing:
    """From pairs of a category and its polygons or runs. `origin` is named in errors."""
    shapes = (
        polygons(category, outline, size)
        if isinstance(outline, list)
        else Shape(category, _checked_runs(outline, size, origin))
        for category, outline in objects
    )
    return paint(largest_first(shapes), size)


def _describe_for(samples: list[Sample]) -> Description:
    files = sorted({sample.required_mask() for sample in samples})
    top = Path(os.path.commonpath([file.parent for file in files]))
    return describe(files, top, [sample.image for sample in samples])


class _Reader:
    """Reads one data set's files, so that one set of category ids serves them all."""

    def __init__(self, pictures: list[Path]) -> None:
        self.categories: dict[int, str] = {}
        self.parents: set[str] = set()
        self.used: set[int] = set()
        self.dropped: Counter[tuple[str, str]] = Counter()
        self._listed_in: dict[Path, Path] = {}
        self._pictures: dict[str, list[Path]] = defaultdict(list)
        for picture in pictures:
            self._pictures[comparable(picture.name)].append(picture)

    def read(self, path: Path, split: str) -> list[Sample]:
        content = json.loads(read_text(path))
        shared_id = self._merge_categories(content["categories"], path)
        objects: dict[str, list[Any]] = {str(image["id"]): [] for image in content["images"]}
        if len(objects) < len(content["images"]):
            raise UserError(f"{path} gives two images one id. Export it again.")
        for entry in content["annotations"]:
            image, category = str(entry["image_id"]), int(entry["category_id"])
            if category not in shared_id:
                raise UserError(
                    f"{path} has an object of category {category}, which it never lists."
                )
            if image not in objects:
                self.dropped["object", "of images that are not listed"] += 1
            elif shape := self._shape(entry.get("segmentation")):
                objects[image].append([shared_id[category], shape])
                self.used.add(shared_id[category])

        buffer, samples = bytearray(), []
        for entry in content["images"]:
            image_path = self._locate(entry["file_name"], path, split)
            size = int(entry.get("height") or 0), int(entry.get("width") or 0)
            check_size(Path(f"{path}: {image_path.name}"), *size)
            start = len(buffer)
            buffer += json.dumps([size, objects[str(entry["id"])]], separators=(",", ":")).encode()
            excerpt = Excerpt(buffer, start, len(buffer))
            samples.append(Sample(image_path.stem, image_path, path, "coco", objects=excerpt))
        return sorted(samples, key=lambda sample: sample.image)

    def _merge_categories(self, entries: list[Any], path: Path) -> dict[int, int]:
        """From this file's ids to the shared ones: some tools number each split afresh."""
        earlier, shared_id = dict(self.categories), {}
        by_name = {name: id_ for id_, name in earlier.items()}
        for entry in entries:
            own, name = int(entry["id"]), str(entry["name"]).strip()
            if own in shared_id or not 0 <= own < _MAX_CATEGORY_ID:
                raise UserError(f"{path}: the category id {own} stands twice or is out of range.")
            if earlier.get(own) == name:
                shared_id[own] = own
            elif name in by_name:
                shared_id[own] = by_name[name]
            else:
                shared_id[own] = max(self.categories) + 1 if own in self.categories else own
                self.categories[shared_id[own]] = name
            self.parents.add(str(entry.get("supercategory")))
        return shared_id

    def _shape(self, segmentation: Any) -> Any:
        if isinstance(segmentation, dict):
            counts = segmentation["counts"]
            return {
                "size": [int(side) for side in segmentation["size"]],
                "counts": counts if isinstance(counts, str) else [int(run) for run in counts],
            }
        if not segmentation:
            self.dropped["object", "without an outline"] += 1
            return None
        parts = segmentation if isinstance(segmentation[0], list) else [segmentation]
        outlines = []
        for part in ([float(number) for number in part] for part in parts):
            # pycocotools would take four numbers for a box.
            if len(part) < 6:
                self.dropped["polygon part", "of fewer than three points"] += 1
            elif len(part) % 2 or not math.hypot(*part) < 1e6 * len(part):
                raise ValueError(f"the polygon {part!r:.60} is not a list of x, y in pixels")
            else:
                outlines.append(part)
        return outlines

    def _locate(self, file_name: str, coco_file: Path, split: str) -> Path:
        """Tools write bare names, relative paths, or paths of another machine."""
        written = PurePosixPath(file_name.strip().replace("\\", "/"))

        def fit(path: Path) -> tuple[bool, int, bool, int, bool]:
            return (
                path == coco_file.parent / written,
                _shared(path.parts[::-1], written.parts[::-1]),
                bool(split) and split_of(path.parts[-3:-1]) == split,
                _shared(path.parts, coco_file.parts),
                not IMAGE_WORDS.isdisjoint(words_of(path.parent.name)),
            )

        found = self._pictures.get(comparable(written.name)) or [coco_file.parent / written]
        if found[1:]:
            found = sorted(found, key=fit, reverse=True)
            if fit(found[0]) == fit(found[1]):
                raise UserError(
                    f"{coco_file} lists {file_name}, which fits both {found[0]} and {found[1]}. "
                    "Name the images' folder with data.images, and the file with data.annotations."
                )
        if (first := self._listed_in.setdefault(found[0], coco_file)) != coco_file:
            raise UserError(
                f"{found[0]} is listed in both {first} and {coco_file}. "
                "Remove one of them, or choose one with data.annotations."
            )
        return found[0]


def _shared(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    """How many leading parts two paths have in common."""
    return sum(first[:count] == second[:count] for count in range(1, len(first) + 1))


def _checked_runs(shape: Any, size: Size, origin: str) -> np.ndarray:
    counts = shape["counts"]
    lengths = counts if isinstance(counts, list) else decompress(counts)
    if tuple(shape["size"]) != size or sum(lengths) != size[0] * size[1] or min(lengths) < 0:
        raise UserError(
            f"{origin} has an object whose runs cover {sum(lengths):,} pixels of size "
            f"{shape['size']}, but the image has size {list(size)}. Export the file again."
        )
    return np.array(lengths)
