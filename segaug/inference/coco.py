"""COCO's results format: a list with one run-length mask for each class in each image."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from segaug.config import DataConfig
from segaug.data import ClassMap, Sample
from segaug.data.classes import BACKGROUND, plain_name
from segaug.data.formats.coco import files_among
from segaug.data.io import read_text
from segaug.data.listing import list_files
from segaug.errors import UserError


def category_ids(classes: ClassMap) -> list[int]:
    """Each class's own id or mask value or, where masks are colours, its index."""
    if classes.by_color:
        return list(range(len(classes)))
    return [int(values[0]) for values in classes.values.values()]


def background(classes: ClassMap) -> int | None:
    """The class that COCO writes as the absence of any object."""
    return 0 if plain_name(classes.names[0]) == BACKGROUND else None


def coco_files(data: DataConfig, images: Path) -> list[Path]:
    """Where the ids of `images` may be listed: beside them, or in the run's data."""
    files = list((images if images.is_dir() else images.parent).glob("*.json"))
    for place in (data.annotations, data.root):
        if place is not None and place.exists():
            files += list_files(place) if place.is_dir() else [place]
    return files_among(files)


def image_ids(samples: Iterable[Sample], files: Iterable[Path]) -> dict[str, int | str]:
    """By sample name: the id that a COCO file gives it or, failing that, its name as a number."""
    listed = defaultdict(set)
    for path in set(files):
        try:
            for image in json.loads(read_text(path)).get("images", []):
                listed[Path(image["file_name"].replace("\\", "/")).name].add(image["id"])
        except AttributeError, KeyError, TypeError, json.JSONDecodeError:
            continue  # Such as earlier results, which list no images.

    ids: dict[str, int | str] = {}
    owners: dict[int | str, Sample] = {}
    for sample in samples:
        name = sample.name
        id_, *others = listed[sample.image.name] or [int(name) if name.isdecimal() else name]
        if others or owners.setdefault(id_, sample) is not sample:
            raise UserError(
                f"{sample.image} has no COCO id of its own: files number their images afresh. "
                "Take one split at a time, with data.root=none data.annotations=ITS_FILE."
            )
        ids[name] = id_
    return ids


def encode(labels: np.ndarray, classes: ClassMap, image_id: int | str) -> Iterator[dict[str, Any]]:
    """The results for one image's (H, W) labels."""
    columns, categories = np.asfortranarray(labels), category_ids(classes)
    for label in np.unique(labels):
        if label != background(classes):
            runs = coco_mask.encode((columns == label).view(np.uint8))
            yield {
                "image_id": image_id,
                "category_id": categories[label],
                "segmentation": {"size": runs["size"], "counts": runs["counts"].decode()},
                "score": 1.0,
            }


def read_results(path: Path, classes: ClassMap) -> dict[int | str, list[Any]]:
    """Each image's objects by its id, as `draw_objects` takes them, with labels as categories."""
    label_of = {category: label for label, category in enumerate(category_ids(classes))}
    shapes = defaultdict(list)
    try:
        for entry in json.loads(read_text(path)):
            category, runs = entry["category_id"], entry["segmentation"]
            if category not in label_of:
                raise UserError(f"{path} holds the category {category}, which is no class's id.")
            runs = {"size": runs["size"], "counts": runs["counts"]}
            shapes[entry["image_id"]].append([label_of[category], runs])
    except KeyError, TypeError, json.JSONDecodeError:
        raise UserError(
            f"{path} is not a COCO results file: a list of image_id, category_id and a run-length "
            "segmentation. Give one, or a folder of PNG files."
        ) from None
    return dict(shapes)
