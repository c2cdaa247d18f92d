"""labelme's own files: a JSON of shapes for each image."""

import base64
import io
import json
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from segaug.data.classes import plain_name
from segaug.data.formats.shapes import Drawing, Shape, Size, bitmap, paint, polygons
from segaug.data.io import image_size, mentions, read_text
from segaug.data.listing import comparable, pictures_among
from segaug.data.raster import check_size
from segaug.data.sample import Description, Sample
from segaug.data.words import splits_under
from segaug.errors import UserError
from segaug.formatting import counted, some

MAX_MIB = 256  # A file may hold its whole image.
_LINE_WIDTH, _POINT_RADIUS = 10, 5  # As labelme draws them.
_LEAST_POINTS = {"polygon": 3, "oriented_rectangle": 4, "point": 1, "points": 1}
_LEAST_POINTS |= dict.fromkeys(["rectangle", "circle", "line", "linestrip", "mask"], 2)


def files_among(files: list[Path]) -> list[Path]:
    """If any file is labelme's, so is each one named after a picture: it may be damaged."""
    stems = {picture.stem for picture in pictures_among(files)}
    found = {it: mentions(it, b'"shapes"') for it in files if it.suffix.lower() == ".json"}
    return [it for it in found if found[it] or it.stem in stems] if any(found.values()) else []


def describe(files: list[Path], pictures: list[Path], top: Path) -> Description:
    """The folders of `pictures` below `top` tell their splits."""
    by_stem = defaultdict(list)
    for picture in pictures:
        by_stem[comparable(picture.stem)].append(picture)
    owners: dict[Path, Path] = {}
    names: set[str] = set()
    for path in files:
        with _reading(path) as content:
            image = _image_of(path, str(content.get("imagePath")), by_stem)
            names |= {_label(shape) for shape in content["shapes"]}
        if owners.setdefault(image, path) != path:
            raise UserError(f"{owners[image]} and {path} both label {image}. Remove one of them.")
    splits = defaultdict(list)
    for image, split in splits_under(top, sorted(owners)).items():
        splits[split].append(Sample(image.stem, image, owners[image], "labelme"))
    notes = [f"Layout: labelme, {counted(len(files), 'file')}. Later shapes cover earlier ones."]
    if others := [picture for picture in pictures if picture not in owners]:
        notes.append(
            f"Left out: {counted(len(others), 'image')} without a JSON file ({some(others, 1)}). "
            "For an image that shows no object, save one with no shapes."
        )
    return Description(dict(splits), notes, dict(enumerate(sorted(names), start=1)))


def categories(samples: Iterable[Sample]) -> dict[int, str]:
    names: set[str] = set()
    for sample in samples:
        with _reading(sample.required_mask()) as content:
            names |= {_label(shape) for shape in content["shapes"]}
    return dict(enumerate(sorted(names), start=1))


def draw(sample: Sample) -> Drawing:
    path = sample.required_mask()
    with _reading(path) as content:
        size = int(content.get("imageHeight") or 0), int(content.get("imageWidth") or 0)
        size = size if min(size) > 0 else image_size(sample.image)
        check_size(path, *size)
        return paint((_shape(entry, size) for entry in content["shapes"]), size)


@contextmanager
def _reading(path: Path) -> Iterator[dict[str, Any]]:
    try:
        yield json.loads(read_text(path, MAX_MIB))
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, OSError, RecursionError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise UserError(f"{path} is not a labelme file: {reason}. Save it again.") from None


def _image_of(path: Path, written: str, by_stem: dict[str, list[Path]]) -> Path:
    """The name of the file itself comes first: renaming both leaves `imagePath` behind."""
    named = Path(os.path.normpath(path.parent / written.replace("\\", "/")))
    twins, namesakes = (by_stem.get(comparable(it.stem), []) for it in (path, named))
    for found in (
        [it for it in twins if it.parent == path.parent],
        [it for it in twins if it == named],
        [it for it in twins if it.parent.name == path.parent.name],
        twins,
        [it for it in namesakes if it == named],
        namesakes,
    ):
        if len(found) == 1:
            return found[0]
    raise UserError(
        f"{path} labels {written}, but {'several images have' if twins[1:] else 'no image has'} "
        "that name. Put the image beside it, or name the images' folder with data.images and "
        "this one with data.annotations."
    )


def _label(entry: dict[str, Any]) -> str:
    if not (name := str(entry["label"] or "").strip()):
        raise ValueError("a shape has no label")
    return plain_name(name)


def _shape(entry: dict[str, Any], size: Size) -> Shape:
    name, kind = _label(entry), entry.get("shape_type") or "polygon"
    if kind not in _LEAST_POINTS:
        raise ValueError(f"{kind!r:.40} is no shape type")
    points = np.array(entry["points"], float)
    if points.shape[1:] != (2,) or len(points) < _LEAST_POINTS[kind]:
        raise ValueError(f"a {kind} of {name} needs {_LEAST_POINTS[kind]} points of x and y")
    if not np.abs(points).max() <= 10 * max(size):
        raise ValueError(f"a {kind} of {name} lies far outside the image")
    if kind == "rectangle":  # Two opposite corners or, from some editors, all four.
        (left, top), (right, bottom) = points.min(axis=0), points.max(axis=0)
        return polygons(name, [[left, top, right, top, right, bottom, left, bottom]], size)
    if kind in ("polygon", "oriented_rectangle"):
        return polygons(name, [points.ravel().tolist()], size)

    if kind == "circle":  # Its centre, and a point on it.
        points, reach = points[:1], math.dist(*points[:2])
    else:
        reach = _POINT_RADIUS
    left = int(np.clip(points[:, 0].min() - reach - 1, 0, size[1] - 1))
    right = int(np.clip(points[:, 0].max() + reach + 2, left + 1, size[1]))
    box, points = Image.new("1", (right - left, size[0])), points - (left, 0)
    if kind == "mask":  # A PNG of the box between the two points.
        with Image.open(io.BytesIO(base64.b64decode(entry["mask"]))) as patch:
            box.paste(
                1, tuple(np.floor(points[0]).astype(int)), Image.fromarray(np.array(patch) > 0)
            )
    elif kind in ("line", "linestrip"):
        ImageDraw.Draw(box).line(points.ravel().tolist(), fill=1, width=_LINE_WIDTH)
    else:
        for x, y in points:
            ImageDraw.Draw(box).ellipse([x - reach, y - reach, x + reach, y + reach], fill=1)
    return bitmap(name, np.array(box) > 0, left)
