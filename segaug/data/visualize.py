"""A contact sheet: a few images under their labels, to see at a glance that the two agree."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from PIL.PngImagePlugin import PngInfo

from segaug.data.dataset import Dataset
from segaug.data.pictures import overlay
from segaug.data.sample import Sample
from segaug.data.splits import evenly_spaced
from segaug.errors import UserError
from segaug.files import atomic_write
from segaug.threads import in_threads

_TILES, _COLUMNS, _SIDE, _LINE = 12, 4, 320, 20
_LEGEND_ENTRIES = 48

Tile = tuple[str, Image.Image]
Legend = Sequence[tuple[str, list[int]]]


def save_contact_sheet(dataset: Dataset, path: Path | None = None) -> Path | None:
    """Write a PNG, by default in a temporary folder. None if no sample can be read."""
    samples = evenly_spaced(list(dataset.split("all")), _TILES)
    if not (tiles := list(filter(None, in_threads(partial(_tile, dataset), samples)))):
        return None
    path = path or Path(tempfile.mkdtemp(prefix="segaug-")) / "contact-sheet.png"
    legend = list(zip(dataset.classes.names, dataset.classes.colors.tolist(), strict=True))
    save_tiles(tiles, path, [*legend[: _LEGEND_ENTRIES - 1], ("ignored", [0, 0, 0])])
    return path


def save_tiles(
    tiles: list[Tile], path: Path, legend: Legend = (), title: str = "Contact sheet"
) -> None:
    """Write named thumbnails as one PNG, with the `title` in its metadata."""
    (metadata := PngInfo()).add_text("Title", title)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, durable=False) as file:
        _arrange(tiles, legend).save(file, "PNG", compress_level=1, pnginfo=metadata)


def thumbnail(image: np.ndarray) -> Image.Image:
    """Of an (H, W, 3) uint8 image."""
    picture = Image.fromarray(image)
    scale = _SIDE / max(picture.size)
    return picture.resize((max(1, int(picture.width * scale)), max(1, int(picture.height * scale))))


def _tile(dataset: Dataset, sample: Sample) -> Tile | None:
    try:
        image, labels = dataset.read(sample)
    except UserError:  # The check names bad files.
        return None
    step = max(1, max(labels.shape) // (2 * _SIDE))
    shown = dataset.bands.preview(np.ascontiguousarray(image[::step, ::step]))
    return sample.name, thumbnail(overlay(shown, labels[::step, ::step], dataset.classes))


def _arrange(tiles: list[Tile], legend: Legend) -> Image.Image:
    cell_width, cell_height = _SIDE + 4, max(tile.height for _, tile in tiles) + _LINE
    top = -(-len(tiles) // _COLUMNS) * cell_height
    height = top + -(-len(legend) // (2 * _COLUMNS)) * _LINE + 4
    sheet = Image.new("RGB", (_COLUMNS * cell_width, height), "white")
    draw = ImageDraw.Draw(sheet)
    for k, (name, tile) in enumerate(tiles):
        x, y = k % _COLUMNS * cell_width + 2, k // _COLUMNS * cell_height
        draw.text((x, y + 4), ascii(name)[1:-1][:44], "black", font_size=12)
        sheet.paste(tile, (x, y + _LINE))
    for k, (name, color) in enumerate(legend):
        x, y = k % (2 * _COLUMNS) * cell_width // 2 + 2, top + k // (2 * _COLUMNS) * _LINE + 6
        draw.rectangle((x, y, x + 12, y + 12), tuple(color), "black")
        draw.text((x + 17, y), name[:24].encode(errors="replace").decode(), "black", font_size=12)
    return sheet
