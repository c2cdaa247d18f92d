"""What files hold, found in parallel and remembered for as long as they do not change."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import cv2
import numpy as np

from segaug.config.data import RawValue
from segaug.data.bands import as_floats, read_bands
from segaug.data.formats import draw
from segaug.data.io import open_masks
from segaug.data.listing import stamp
from segaug.data.sample import Sample
from segaug.data.tiff import page_count
from segaug.data.values import black_and_white, count_values, grey
from segaug.errors import UserError
from segaug.threads import MAX_THREADS, in_threads

_DATABASE = "checked-3.sqlite"  # The number changes whenever a file would give other facts.
_CHUNK = 512
_SECONDS_TO_STORE = 2  # Each time waits for the disk.


class ImageFacts(NamedTuple):
    height: int
    width: int
    bands: int
    dtype: str
    pages: int
    is_picture: bool
    """Whether it is 8-bit grey or RGB, perhaps with alpha, in one page of one file."""
    is_dark: bool
    """Whether it is deeper than that, yet would be nearly black with 65535 as white."""
    thumbnail: str
    """(8, 8, 3) float16 means, in hex."""


class MaskFacts(NamedTuple):
    height: int
    width: int
    values: list[Any]
    """Numbers or colours; for drawn labels, categories."""
    counts: list[int]
    pages: int = 1
    palette: list[RawValue] | None = None
    """The colour that a palette file shows for each of `values`."""
    spare_colors: bool = False
    """Whether the palette has colours that the file does not use."""
    lossy: bool = False
    nodata: int | None = None
    is_black: bool = False

    def pixels(self, as_colors: bool = False) -> dict[RawValue, int]:
        if not as_colors:
            return dict(zip(self.values, self.counts, strict=True))
        values = self.palette or [grey(v) if v in range(256) else v for v in self.values]
        pixels = dict.fromkeys(values, 0)
        for value, count in zip(values, self.counts, strict=True):
            pixels[value] += count
        return pixels


def image_stamp(sample: Sample) -> str:
    """Text that changes whenever the sample's pixels might."""
    return f"{' '.join(map(stamp, sample.images))} {sample.page}"


def labels_stamp(sample: Sample) -> str:
    """Text that changes whenever the sample's raw labels might."""
    files = bytes(sample.objects) if sample.objects else " ".join(map(stamp, sample.masks))
    # Drawn labels take their size from the image, and an error for no mask names it.
    image = image_stamp(sample) if sample.form != "mask" or not sample.mask else sample.page
    return f"{sample.form} {files!s} {sample.mask_classes} {image}"


def image_facts(samples: Sequence[Sample]) -> Iterator[ImageFacts | UserError]:
    for facts in _remembered(_inspect_image, samples, lambda it: f"image {image_stamp(it)}"):
        yield facts if isinstance(facts, UserError) else ImageFacts(*facts)


def mask_facts(samples: Sequence[Sample], threshold: int | None) -> Iterator[MaskFacts | UserError]:
    def key(sample: Sample) -> str:
        return f"{labels_stamp(sample)} {threshold}"

    for facts in _remembered(lambda sample: _inspect_mask(sample, threshold), samples, key):
        yield facts if isinstance(facts, UserError) else MaskFacts(*facts)


def page_counts(paths: Sequence[Path]) -> dict[Path, int]:
    """A file that cannot be read counts as one page, for the check to name."""
    counts = _remembered(page_count, paths, lambda path: f"pages {stamp(path)}")
    return {path: n if isinstance(n, int) else 1 for path, n in zip(paths, counts, strict=True)}


def file_digests(paths: Iterable[Path]) -> dict[Path, str]:
    """A fingerprint of each file's bytes; empty for a file that cannot be read."""

    def inspect(path: Path) -> str:
        content = hashlib.sha256()
        try:
            with path.open("rb", buffering=0) as file:
                while block := file.read(1 << 20):
                    content.update(block)
        except (OSError, ValueError) as error:
            raise UserError(str(error)) from None
        return content.hexdigest()[:20]

    unique = list(dict.fromkeys(paths))
    found = _remembered(inspect, unique, lambda path: f"digest {stamp(path)}")
    return {path: it if isinstance(it, str) else "" for path, it in zip(unique, found, strict=True)}


def _inspect_image(sample: Sample) -> ImageFacts:
    pixels, has_alpha, nodata = read_bands(sample.images, sample.page)
    height, width, bands = pixels.shape
    pages = page_count(sample.image)
    is_whole = not sample.more_images and (pages == 1 or sample.page is not None)
    is_picture = pixels.dtype == np.uint8 and bands - has_alpha in (1, 3) and is_whole
    is_dark = pixels.dtype != np.uint8 and pixels.dtype.kind != "f" and pixels.max() < 2**14

    step = max(1, min(height, width) // 64)
    few = pixels[::step, ::step, slice(None) if bands == 3 else np.arange(3) * bands // 3]
    if few.dtype != np.uint8:  # On one scale, whatever the values are.
        few = np.arcsinh(np.nan_to_num(as_floats(few, nodata)))
    means = cv2.resize(few, (8, 8), interpolation=cv2.INTER_AREA)
    thumbnail = means.astype(np.float16).tobytes().hex()
    dtype = pixels.dtype.name
    return ImageFacts(height, width, bands, dtype, pages, is_picture, bool(is_dark), thumbnail)


def _inspect_mask(sample: Sample, threshold: int | None) -> MaskFacts:
    pages = page_count(sample.required_mask())
    if sample.form != "mask":
        canvas, categories = draw(sample)
        counts = count_values(canvas)
        values = [categories[int(position)] for position in counts]
        return MaskFacts(canvas.shape[0], canvas.shape[1], values, list(counts.values()), pages)
    raw, palette, lossy, nodata, is_black = open_masks(sample.masks, sample.page)
    if threshold:
        raw, palette, lossy, nodata = black_and_white(raw, threshold), None, False, None
    counts = count_values(raw)
    if len(counts) > 20_000:
        raise UserError(
            f"{sample.mask} holds {len(counts):,} different values: it is a photograph, or was "
            "saved as JPEG. Give the masks' folder as data.masks, and save masks as PNG."
        )
    height, width = raw.shape[:2]
    facts = MaskFacts(height, width, list(counts), list(counts.values()), pages)
    facts = facts._replace(lossy=lossy, nodata=nodata, is_black=is_black)
    if palette is None:
        return facts
    shown: list[RawValue] = [
        "#" + color.tobytes().hex() for color in palette.take(facts.values, 0, mode="clip")
    ]
    spare = {"#" + color.tobytes().hex() for color in palette} - {*shown, "#000000"}
    return facts._replace(palette=shown, spare_colors=bool(spare))


def _remembered[Item](
    inspect: Callable[[Item], Any], items: Sequence[Item], key: Callable[[Item], str]
) -> Iterator[Any]:
    """Each item's facts or its error, in order. Only a chunk of them is held at a time."""

    def attempt(item: Item) -> Any:
        try:
            return inspect(item)
        except UserError as error:
            return UserError(str(error))  # Without the traceback, which holds the pixels.

    unstored: dict[bytes, Any] = {}
    stored_at = monotonic()
    with closing(_connect()) as database:
        for start in range(0, len(items), _CHUNK):
            chunk = items[start : start + _CHUNK]
            keys = [hashlib.sha256(os.fsencode(key(item))).digest()[:16] for item in chunk]
            known = _recall(database, keys)
            new = {key: item for key, item in zip(keys, chunk, strict=True) if key not in known}
            found = dict(zip(new, _in_groups(attempt, list(new.values())), strict=True))
            unstored |= {k: v for k, v in found.items() if not isinstance(v, UserError)}
            if monotonic() - stored_at > _SECONDS_TO_STORE or start + _CHUNK >= len(items):
                _store(database, unstored)
                unstored, stored_at = {}, monotonic()
            yield from map((known | found).get, keys)


def _in_groups[Item](work: Callable[[Item], Any], items: list[Item]) -> Iterator[Any]:
    """`in_threads`, several items at a time: handing small files over singly costs a sixth more."""
    size = len(items) // (2 * MAX_THREADS) or 1
    groups = (items[first : first + size] for first in range(0, len(items), size))
    return chain.from_iterable(in_threads(lambda group: list(map(work, group)), groups))


# Remembering only saves time, so a locked, damaged or read-only database is never an error.
def _connect() -> sqlite3.Connection:
    with suppress(OSError, RuntimeError, sqlite3.Error):
        folder = Path(os.environ.get("SEGAUG_CACHE") or "~/.cache/segaug").expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        database = sqlite3.connect(folder / _DATABASE, timeout=2)
        database.execute("CREATE TABLE IF NOT EXISTS facts (key BLOB PRIMARY KEY, json TEXT)")
        return database
    return sqlite3.connect(":memory:")


def _recall(database: sqlite3.Connection, keys: list[bytes]) -> dict[bytes, Any]:
    with suppress(sqlite3.Error):
        query = f"SELECT key, json FROM facts WHERE key IN ({','.join('?' * len(keys))})"
        return {key: json.loads(text) for key, text in database.execute(query, keys)}
    return {}


def _store(database: sqlite3.Connection, facts: dict[bytes, Any]) -> None:
    with suppress(sqlite3.Error), database:
        rows = [(key, json.dumps(value)) for key, value in facts.items()]
        database.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)
