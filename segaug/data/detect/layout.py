"""Which format the files are in. Where two fit, the user chooses."""

import shlex
from collections.abc import Callable
from functools import partial
from pathlib import Path

from segaug.config import DataConfig
from segaug.config.data import PLACES
from segaug.data.class_files import class_files_among
from segaug.data.facts import page_counts
from segaug.data.formats import cityscapes, coco, folders, labelme, manifest, nnunet, yolo
from segaug.data.listing import list_files, pictures_among
from segaug.data.sample import Description
from segaug.data.tiff import is_tiff
from segaug.errors import UserError


def describe(data: DataConfig) -> Description:
    """Each page of a TIFF mask is a sample."""
    description = _describe_files(data)
    whole = {it.mask for it in description.samples if it.mask and it.page is None}
    pages = page_counts(list(filter(is_tiff, whole)))
    for part in description.splits.values() if pages else ():
        counts = [pages.get(it.mask, 1) if it.mask and it.page is None else 1 for it in part]
        part[:] = [page for it, n in zip(part, counts, strict=True) for page in it.pages(n)]
    return description


def _describe_files(data: DataConfig) -> Description:
    given = {key: place for key in PLACES if (place := getattr(data, key))}
    files = {key: _files(key, place) for key, place in given.items()}
    match list(given):
        case []:
            raise UserError(
                "No data is given. Set data.root to the data set's folder, data.images with "
                "data.masks or data.annotations, or data.manifest."
            )
        case ["manifest"]:
            return manifest.describe(given["manifest"])
        case ["root" | "images" as key]:
            return _under_root(data, given[key], files[key])
        case ["root" | "images" as key, "annotations"]:
            return _annotated(given["annotations"], files["annotations"], given[key], files[key])
        case ["annotations"]:
            raise UserError("data.annotations needs data.images, the folder of its images.")
        case ["images", "masks"] | ["masks"]:
            images, masks = files.get("images", []), files["masks"]
            if cityscapes.is_among(masks):
                return cityscapes.describe(images + masks, given["masks"], data.labels)
            if images and not pictures_among(masks) and labelme.files_among(masks):
                return _annotated(given["masks"], masks, given["images"], images)
            return folders.describe_two(data, images, masks)
    raise UserError(
        f"{' and '.join(f'data.{key}' for key in given)} are all set. Keep data.root, "
        f"data.manifest, or data.images with data.masks or data.annotations; "
        f"data.{next(iter(given))}=none clears one."
    )


def _files(key: str, place: Path) -> list[Path]:
    if key == "manifest" and not place.is_file():
        raise UserError(f"data.manifest: {place} is not a file. Give a CSV file.")
    if key in ("annotations", "manifest") and place.is_file():
        return [place]
    try:
        return list_files(place)
    except UserError as error:
        remedy = " A CSV file goes in data.manifest." if place.suffix == ".csv" else ""
        raise UserError(f"data.{key}: {error}{remedy}") from None


def _under_root(data: DataConfig, root: Path, files: list[Path]) -> Description:
    if cityscapes.is_among(files):
        return cityscapes.describe(files, root, data.labels)
    pictures = pictures_among(files)
    texts = [path for path in files if path.name.lower().endswith((".json", ".yaml", ".yml"))]
    if found := coco.files_among(texts):
        return coco.describe(found, root, pictures)
    readings: dict[str, Callable[[], Description]] = {
        _settings(root=it.parent): partial(nnunet.describe, it, files)
        for it in nnunet.files_among(texts)
    }
    if not readings:
        # Masks beside shapes were made from them, and perhaps corrected since.
        try:
            return folders.describe(data, root, files)
        except folders.NoMasks:
            if not (readings := _drawn_readings(root, texts, files)):
                raise
    if len(readings) > 1:
        choices = "".join(f"\n  {setting}" for setting in readings)
        raise UserError(f"{root} can be read in {len(readings)} ways. Choose one:{choices}")
    return readings.popitem()[1]()


def _drawn_readings(
    root: Path, texts: list[Path], files: list[Path]
) -> dict[str, Callable[[], Description]]:
    readings: dict[str, Callable[[], Description]] = {
        _settings(images=root, annotations=it): partial(yolo.describe, it)
        for it in yolo.files_among(texts)
    }
    if labelme.files_among(files):
        setting = _settings(images=root, annotations=root)
        readings[setting] = partial(_annotated, root, files, root, files)
    return readings


def _settings(**places: Path) -> str:
    return shlex.join(f"data.{key}={place}" for key, place in places.items())


def _annotated(place: Path, files: list[Path], top: Path, images: list[Path]) -> Description:
    pictures = pictures_among(images)
    if place.is_file():
        is_yolo = place.suffix.lower() in (".yaml", ".yml")
        return yolo.describe(place) if is_yolo else coco.describe(files, None, pictures)
    if found := coco.files_among(files):
        return coco.describe(found, place, pictures)
    if not (found := labelme.files_among(list(dict.fromkeys(files + pictures)))):
        raise UserError(f"{place} holds no COCO or labelme file. For YOLO, give its data.yaml.")
    description = labelme.describe(found, pictures, top)
    description.class_files = class_files_among(sorted(set(files) - set(found)))
    return description
