"""What files hold, found in parallel and remembered for as long as they do not change."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from segaug.config.data import RawValue
from segaug.data.io import open_mask, read_image
from segaug.data.listing import stamp
from segaug.data.sample import Sample
from segaug.data.values import black_and_white, count_values, grey
from segaug.errors import UserError
from segaug.threads import MAX_THREADS, in_threads

_DATABASE = "checked-1.sqlite"  # The number changes whenever a file would give other facts.
_CHUNK = 256

Item = TypeVar("Item")


class ImageFacts(NamedTuple):
    height: int
    width: int
    brightest: int


class MaskFacts(NamedTuple):
    height: int
    width: int
    values: list[Any]
    """Numbers or colours; for COCO, category ids and None."""
    counts: list[int]
    palette: list[RawValue] | None = None
    """The colour that a palette file shows for each of `values`."""
    lossy: bool = False

    def pixels(self, as_colors: bool = False) -> dict[RawValue, int]:
        values = self.values
        if as_colors:
            values = self.palette or [grey(v) if v in range(256) else v for v in values]
        pixels = dict.fromkeys(values, 0)
        for value, count in zip(values, self.counts, strict=True):
            pixels[value] += count
        return pixels


def image_facts(samples: Sequence[Sample]) -> Iterator[ImageFacts | UserError]:
    def inspect(sample: Sample) -> ImageFacts:
        image = read_image(sample.image)
        return ImageFacts(image.shape[0], image.shape[1], int(image.max()))

    for facts in _remembered(inspect, samples, lambda sample: f"image {stamp(sample.image)}"):
        yield facts if isinstance(facts, UserError) else ImageFacts(*facts)


def mask_facts(samples: Sequence[Sample], threshold: int | None) -> Iterator[MaskFacts | UserError]:
    def key(sample: Sample) -> str:
        if sample.objects:
            return f"objects {stamp(sample.image)} {sample.objects.size} {sample.objects.text!r}"
        return f"mask {stamp(sample.mask or sample.image)} {threshold}"

    for facts in _remembered(lambda sample: _inspect_mask(sample, threshold), samples, key):
        yield facts if isinstance(facts, UserError) else MaskFacts(*facts)


def _inspect_mask(sample: Sample, threshold: int | None) -> MaskFacts:
    if sample.objects:
        canvas, categories = sample.draw_objects()
        counts = count_values(canvas)
        values = [categories[int(position)] for position in counts]
        return MaskFacts(canvas.shape[0], canvas.shape[1], values, list(counts.values()))
    raw, palette, lossy = open_mask(sample.required_mask())
    if threshold:
        raw, palette, lossy = black_and_white(raw, threshold), None, False
    counts = count_values(raw)
    if len(counts) > 20_000:
        raise UserError(
            f"{sample.mask} holds {len(counts):,} different values: it is a photograph, or was "
            "saved as JPEG. Give the masks' folder as data.masks, and save masks as PNG."
        )
    shown = None if palette is None else ["#" + bytes(palette[int(i)]).hex() for i in counts]
    height, width = raw.shape[:2]
    return MaskFacts(height, width, list(counts), list(counts.values()), shown, lossy)  # type: ignore[arg-type]


def _remembered(
    inspect: Callable[[Item], Any], items: Sequence[Item], key: Callable[[Item], str]
) -> Iterator[Any]:
    """Each item's facts or its error, in order. Only a chunk of them is held at a time."""

    def attempt(item: Item) -> Any:
        try:
            return inspect(item)
        except UserError as error:
            return UserError(str(error))  # Without the traceback, which holds the pixels.

    with closing(_connect()) as database:
        for start in range(0, len(items), _CHUNK):
            chunk = items[start : start + _CHUNK]
            keys = [hashlib.sha256(os.fsencode(key(item))).digest()[:16] for item in chunk]
            known = _recall(database, keys)
            new = {key: item for key, item in zip(keys, chunk, strict=True) if key not in known}
            found = dict(zip(new, _in_groups(attempt, list(new.values())), strict=True))
            _store(database, {k: v for k, v in found.items() if not isinstance(v, UserError)})
            yield from map((known | found).get, keys)


def _in_groups(work: Callable[[Item], Any], items: list[Item]) -> Iterator[Any]:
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
