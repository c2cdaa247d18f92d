"""Finding which files are images, which are their labels, and which split each belongs to."""

from pathlib import Path

from segaug.config import DataConfig
from segaug.data.layouts.cityscapes import cityscapes_layout, is_cityscapes
from segaug.data.layouts.coco import coco_files_among, coco_layout
from segaug.data.layouts.folders import folder_layout, two_folder_layout
from segaug.data.listing import list_files, pictures_among
from segaug.data.sample import Layout
from segaug.errors import UserError


def find_layout(data: DataConfig) -> Layout:
    given = [key for key in ("root", "images", "masks", "annotations") if getattr(data, key)]
    if not given:
        raise UserError(
            "No data is given. Set data.root to the data set's folder, "
            "or data.images with data.masks or data.annotations."
        )
    files = {key: _files(key, getattr(data, key)) for key in given}
    match given:
        case ["root"] | ["images"]:
            return _layout_of(data, getattr(data, given[0]), files[given[0]])
        case ["images", "annotations"] | ["root", "annotations"]:
            assert data.annotations
            chosen = [data.annotations]
            if data.annotations.is_dir():
                chosen = coco_files_among(files["annotations"])
            top = data.annotations if data.annotations.is_dir() else None
            return coco_layout(chosen, top, pictures_among(files[given[0]]), data.annotations)
        case ["annotations"]:
            raise UserError("data.annotations needs data.images, the folder of its images.")
        case ["images", "masks"] | ["masks"]:
            assert data.masks
            images, masks = files.get("images", []), files["masks"]
            if is_cityscapes(masks):
                return cityscapes_layout(images + masks, data.masks, data.labels)
            return two_folder_layout(data.images, images, data.masks, masks)
    raise UserError(
        f"{' and '.join(f'data.{key}' for key in given)} are all set. Keep either data.root, or "
        f"data.images with data.masks or data.annotations; data.{given[0]}=none clears one."
    )


def _files(key: str, location: Path) -> list[Path]:
    if key == "annotations" and location.is_file():
        return [location]
    try:
        return list_files(location)
    except UserError as error:
        raise UserError(f"data.{key}: {error}") from None


def _layout_of(data: DataConfig, root: Path, files: list[Path]) -> Layout:
    if is_cityscapes(files):
        return cityscapes_layout(files, root, data.labels)
    if coco_files := coco_files_among(files):
        return coco_layout(coco_files, root, pictures_among(files), root)
    return folder_layout(root, files)
