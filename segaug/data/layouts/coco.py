"""COCO files, as COCO itself, Roboflow, CVAT and labelme write them."""

import json
import math
import mmap
from collections import Counter, defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

from segaug.data.io import MAX_PIXELS, read_text
from segaug.data.layouts.words import IMAGE_WORDS, split_of, words_of
from segaug.data.listing import comparable
from segaug.data.objects import Objects
from segaug.data.sample import Layout, Sample
from segaug.errors import UserError
from segaug.formatting import counted, some

_OTHER_TASKS = frozenset({"captions", "keypoints", "panoptic", "info"})
_MAX_CATEGORY_ID = 2**24


def coco_files_among(files: list[Path]) -> list[Path]:
    found = [
        path
        for path in files
        if path.suffix.lower() == ".json"
        and _OTHER_TASKS.isdisjoint(words_of(path.stem))
        and _looks_like_coco(path)
    ]
    return [path for path in found if path.name.startswith("instances")] or found


def _looks_like_coco(path: Path) -> bool:
    if path.stat().st_size == 0:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        return text.find(b'"file_name"') >= 0 and text.find(b'"category_id"') >= 0


def coco_layout(files: list[Path], top: Path | None, pictures: list[Path], given: Path) -> Layout:
    """The names of `files`, and of their folders below `top`, tell their splits."""
    if not files:
        raise UserError(f"{given} holds no COCO file.")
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
    return Layout("coco", filled, notes, categories=dict(sorted(reader.categories.items())))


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
            if size[0] * size[1] > MAX_PIXELS:
                raise UserError(f"{path}: {image_path.name} is over 16,384 × 16,384, the limit.")
            start = len(buffer)
            buffer += json.dumps(objects[str(entry["id"])], separators=(",", ":")).encode()
            drawn = Objects(buffer, start, len(buffer), size if min(size) > 0 else None)
            samples.append(Sample(image_path.stem, image_path, path, drawn))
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
        polygons = []
        for part in ([float(number) for number in part] for part in parts):
            # pycocotools would take four numbers for a box.
            if len(part) < 6:
                self.dropped["polygon part", "of fewer than three points"] += 1
            elif len(part) % 2 or not math.hypot(*part) < 1e6 * len(part):
                raise ValueError(f"the polygon {part!r:.60} is not a list of x, y in pixels")
            else:
                polygons.append(part)
        return polygons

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
