"""The one mapping between the raw values of masks and the labels 0 to C − 1."""

import colorsys
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from segaug.config.data import MAX_CLASSES, DataConfig, RawValue
from segaug.data import cityscapes
from segaug.data.io import NO_DATA, Mask
from segaug.data.sample import Category
from segaug.data.values import (
    as_codes,
    black_and_white,
    code_of,
    count_values,
    grey,
    rgb_of,
    spell,
    spell_all,
)
from segaug.errors import UserError
from segaug.formatting import counted, some

BACKGROUND = "background"
OTHER = "other"
"""In `data.ignore`: every value that is no class."""
IGNORED_NAMES = ("__ignore__", "_ignore_")  # labelme's.

Entries = list[tuple[str, list[RawValue]]]
"""Names, which may repeat, with their raw values."""


class ClassMap:
    """Labels are uint8 with 255 ignored or, past 255 classes, int16 with 32767 ignored."""

    def __init__(
        self,
        values: Mapping[str, Sequence[RawValue]],
        ignore: Sequence[RawValue] = (),
        threshold: int | None = None,
    ) -> None:
        if len(values) > MAX_CLASSES:
            raise UserError(
                f"There are {len(values):,} classes, and the limit is {MAX_CLASSES:,}. "
                "Check that the masks hold classes, not instance ids."
            )
        self.values = {name: list(raws) for name, raws in values.items()}
        self.ignored_names = [it for it in ignore if isinstance(it, str) and it[:1] != "#"]
        """Categories that count for nothing, whatever their ids, and perhaps `OTHER`."""
        self.ignore = [item for item in ignore if item not in self.ignored_names]
        self.threshold = threshold
        self.names = list(values)
        self.dtype = np.dtype(np.uint8 if len(values) <= 255 else np.int16)
        self.ignore_index = 255 if len(values) <= 255 else 32767
        self.label_of = dict.fromkeys(self.ignore, self.ignore_index)
        for label, (name, raws) in enumerate(values.items()):
            for raw in raws:
                if self.label_of.setdefault(raw, label) != label:
                    raise UserError(
                        f"The mask value {spell(raw)} stands for {name} and for another class "
                        "too. Give each class values of its own in data.classes."
                    )
        self.by_color = any(isinstance(raw, str) for raw in self.label_of)
        if self.by_color and (numbers := [raw for raw in self.label_of if isinstance(raw, int)]):
            raise UserError(
                f"data.classes and data.ignore mix colours with numbers ({some(numbers)}). "
                "Write a colour as '#rrggbb' or, within a list, as [[R, G, B]]."
            )
        self.is_cityscapes = list(self.values.items()) == list(cityscapes.CLASSES.items())

    @classmethod
    def from_config(cls, data: DataConfig) -> ClassMap:
        """The mapping that a run stored. No data is read."""
        if not isinstance(data.classes, dict):
            raise UserError(
                "data.classes must be the table from names to mask values that training stored. "
                "Leave it as the run's config.yaml has it."
            )
        return cls(data.classes, data.ignore or (), data.threshold)

    def as_settings(self) -> dict[str, Any]:
        """What `from_config` reads."""
        ignore = self.ignore + self.ignored_names
        return {"classes": self.values, "ignore": ignore, "threshold": self.threshold}

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def colors(self) -> np.ndarray:
        """(C, 3) uint8, for pictures."""
        if self.is_cityscapes:
            return np.array([label.color for label in cityscapes.EVALUATED], np.uint8)
        if self.by_color:
            return np.array([rgb_of(raws[0]) for raws in self.values.values()], np.uint8)
        # Steps of the golden ratio keep neighbouring classes far apart in hue.
        shades = [
            colorsys.hsv_to_rgb((0.6 + 0.618034 * k) % 1, (0.8, 0.55)[k % 2], 1 - 0.2 * (k % 3))
            for k in range(len(self))
        ]
        return (255 * np.array(shades)).astype(np.uint8)

    def label(self, value: RawValue) -> int | None:
        """The label of one raw value; None for a stray."""
        is_other = OTHER in self.ignored_names and isinstance(value, str) == self.by_color
        return self.label_of.get(value, self.ignore_index if is_other or value == NO_DATA else None)

    def rows_in(self, names: Sequence[str]) -> dict[int, int]:
        """For each label whose class is among another model's `names`, its index there."""
        index = {plain_name(name).casefold(): row for row, name in enumerate(names)}
        index |= {name: row for row, name in enumerate(names)}
        rows = (index.get(it, index.get(plain_name(it).casefold())) for it in self.names)
        return {label: row for label, row in enumerate(rows) if row is not None}

    def match(self, categories: Mapping[int, str]) -> dict[Category, int]:
        """The label of each category, by id and by name. Names come first: ids differ by export."""
        by_name = dict.fromkeys([*IGNORED_NAMES, *self.ignored_names], self.ignore_index)
        rest = self.ignore_index if OTHER in self.ignored_names else None
        by_name |= {plain_name(name): label for label, name in enumerate(self.names)}
        by_name |= {name: label for label, name in enumerate(self.names)}
        # An id alone is trusted only where no name could stand for it: ignored, merged or unnamed.
        unnamed = self.ignore if len(self.ignore) > len({*self.ignored_names} - {OTHER}) else []
        by_id = dict.fromkeys(unnamed, self.ignore_index)
        for label, (name, raws) in enumerate(self.values.items()):
            if len(raws) > 1 or name.isdecimal():
                by_id |= dict.fromkeys(raws, label)
        labels: dict[Category, int] = {}
        for name, (id_,) in with_distinct_names(category_entries(categories)):
            found = by_name.get(name, by_name.get(plain_name(name), by_id.get(id_, rest)))
            if found is None:
                raise UserError(
                    f"The category {name} (id {id_}) is none of the classes "
                    f"({some(self.names, limit=8)}). Categories are matched by name: rename it, "
                    "or add it to data.classes or data.ignore."
                )
            labels[id_] = labels[name] = found
            labels.setdefault(None, found)  # The background comes first.
        return labels

    def labels_in(self, mask: Mask, path: Path) -> np.ndarray:
        """The (H, W) labels of a mask file."""
        return self.encode(mask.shown() if self.by_color else mask.raw, path)

    def encode(self, raw: np.ndarray, path: Path | str) -> np.ndarray:
        """(H, W) labels for (H, W) values or (H, W, 3) colours. `path` is named in errors."""
        if self.threshold:
            raw = black_and_white(raw, self.threshold)
        if self.by_color and raw.ndim == 2 and raw.dtype == np.uint8:
            raw = cv2.cvtColor(raw, cv2.COLOR_GRAY2RGB)
        if self.by_color == (raw.ndim == 3):
            codes = as_codes(raw)
            if codes.dtype == np.uint8:
                labels = cv2.LUT(codes, self._table[:256])
            else:
                labels = self._table.take(codes, mode="clip")
            if raw.dtype.kind == "i":
                for value in np.unique(raw[raw < 0]).tolist():
                    label = self.label(value)
                    labels[raw == value] = self._unknown if label is None else label
            if not (labels == self._unknown).any():
                return labels.astype(self.dtype, copy=False)
        raise UserError(self.complaint(count_values(raw), path))

    def decode(self, labels: np.ndarray) -> np.ndarray:
        """The user's own values for (H, W) labels: (H, W) uint8 or uint16, or (H, W, 3) colours."""
        raws = [raws[0] for raws in self.values.values()]
        raws.append(self.ignore[0] if self.ignore else raws[0])
        table: np.ndarray
        if self.by_color:
            table = np.array([rgb_of(raw) for raw in raws], np.uint8)
        else:
            codes = np.array(list(map(code_of, raws)))
            codes[-1] = codes[-1 if codes[-1] >= 0 else 0]  # A PNG has no negative values.
            table = codes.astype(np.min_scalar_type(codes.max()) if codes.min() >= 0 else np.int32)
        return table.take(labels, axis=0, mode="clip")

    def complaint(self, counts: Mapping[RawValue, int], path: Path | str) -> str | None:
        """What is wrong with a mask that holds so many pixels of each raw value, if anything."""
        strays = [raw for raw in counts.keys() - self.label_of.keys() if self.label(raw) is None]
        strays.sort(key=lambda raw: (-counts[raw], raw))
        if not strays:
            return None
        if isinstance(strays[0], str) and not self.by_color:
            # Grey pixels would pass as numbers; it is the others that make this a colour mask.
            strays.sort(key=lambda raw: raw == grey(code_of(raw) & 255))
        noun = "colour" if isinstance(strays[0], str) else "value"
        found = some([f"{spell(raw)} ({counted(counts[raw], 'pixel')})" for raw in strays])
        allowed = spell_all(self.label_of.keys() - set(self.ignore))
        ignored = f"{spell_all(self.ignore) or 'nothing'} is ignored"
        remedy = f"Fix the file, or add the {noun} to data.classes or data.ignore."
        if len(self) == 2 and set(counts) == set(range(len(counts))) and strays[1:]:
            remedy += " If each object has its own number, data.threshold=1 makes them one class."
        elif len(self) == 2 and len(strays) > 5:
            remedy += " If these are soft edges, data.threshold=128 reads them as two classes."
        elif isinstance(strays[0], str) == self.by_color and OTHER not in self.names:
            remedy += " data.ignore=other ignores all that is no class."
        return (
            f"{path} holds the {noun}{'s' if strays[1:] else ''} {found}, "
            f"but the classes are {allowed} and {ignored}. {remedy}"
        )

    @property
    def _unknown(self) -> int:
        """A mark for stray values that is neither a label nor `ignore_index`."""
        return 254 if len(self) < 255 else -1

    @cached_property
    def _table(self) -> np.ndarray:
        """The label of every code. Its last entry stands for all codes beyond it."""
        known = {code_of(raw): label for raw, label in self.label_of.items() if code_of(raw) >= 0}
        dtype = np.int16 if self._unknown < 0 else np.uint8
        rest = self.ignore_index if OTHER in self.ignored_names else self._unknown
        table = np.full(max([255, *known]) + 2, rest, dtype)
        table[list(known)] = list(known.values())
        return table


def plain_name(name: str) -> str:
    """Tools spell the background in several ways."""
    return BACKGROUND if name.strip("_").lower() == BACKGROUND else name


def category_entries(categories: Mapping[int, str]) -> Entries:
    """The background, then the categories of drawn labels by id."""
    own = [id_ for id_, name in categories.items() if plain_name(name) == BACKGROUND]
    background = own[0] if own else max(categories) + 1 if 0 in categories else 0
    others: Entries = [(name, [id_]) for id_, name in categories.items() if id_ != background]
    return [(categories.get(background, BACKGROUND), [background]), *others]


def with_distinct_names(entries: Entries) -> Entries:
    uses = Counter(name for name, _ in entries)
    return [(name if uses[name] == 1 else f"{name} ({raws[0]})", raws) for name, raws in entries]
