"""The one mapping between the raw values of masks and the labels 0 to C − 1."""

import colorsys
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from segaug.config.data import MAX_CLASSES, DataConfig, RawValue
from segaug.data import cityscapes
from segaug.data.io import open_mask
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
        self.ignore = list(ignore)
        self.threshold = threshold
        self.names = list(values)
        self.dtype = np.dtype(np.uint8 if len(values) <= 255 else np.int16)
        self.ignore_index = 255 if len(values) <= 255 else 32767
        self.label_of = dict.fromkeys(ignore, self.ignore_index)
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
    def from_config(cls, data: DataConfig) -> "ClassMap":
        """The mapping that a run stored. No data is read."""
        if not isinstance(data.classes, dict):
            raise UserError(
                "data.classes must be the table from names to mask values that training stored. "
                "Leave it as the run's config.yaml has it."
            )
        return cls(data.classes, data.ignore or (), data.threshold)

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

    def read(self, path: Path) -> np.ndarray:
        """The (H, W) labels of a mask file."""
        mask = open_mask(path)
        if self.by_color and mask.palette is not None:
            return self.encode(mask.palette[mask.raw], path)
        return self.encode(mask.raw, path)

    def encode(self, raw: np.ndarray, path: Path | str) -> np.ndarray:
        """(H, W) labels for (H, W) values or (H, W, 3) colours. `path` is named in errors."""
        if self.threshold:
            raw = black_and_white(raw, self.threshold)
        if self.by_color and raw.ndim == 2 and raw.dtype == np.uint8:
            raw = cv2.cvtColor(raw, cv2.COLOR_GRAY2RGB)
        if self.by_color == (raw.ndim == 3) and (raw.dtype.kind == "u" or raw.min() >= 0):
            codes = as_codes(raw)
            if codes.dtype == np.uint8:
                labels = cv2.LUT(codes, self._table[:256])
            else:
                labels = self._table.take(codes, mode="clip")
            if not (labels == self._unknown).any():
                return labels.astype(self.dtype, copy=False)
        raise UserError(self.complaint(count_values(raw), path))

    def decode(self, labels: np.ndarray) -> np.ndarray:
        """The user's own values for (H, W) labels: (H, W) uint8 or uint16, or (H, W, 3) colours."""
        raws = [raws[0] for raws in self.values.values()]
        raws.append(self.ignore[0] if self.ignore else raws[0])
        if self.by_color:
            table = np.array([rgb_of(raw) for raw in raws], np.uint8)
        else:
            table = np.array(raws, np.min_scalar_type(max(map(code_of, raws))))
        return table.take(labels, axis=0, mode="clip")

    def complaint(self, counts: Mapping[RawValue, int], path: Path | str) -> str | None:
        """What is wrong with a mask that holds so many pixels of each raw value, if anything."""
        strays = sorted(counts.keys() - self.label_of.keys(), key=lambda raw: (-counts[raw], raw))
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
        if len(strays) > 5:
            remedy += " So many strays may be soft edges, from JPEG or smooth resizing"
            remedy += "; data.threshold=128 reads them as two classes." if len(self) == 2 else "."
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
        """The label of every code. Its last entry is unknown, for all codes beyond it."""
        known = {code_of(raw): label for raw, label in self.label_of.items() if code_of(raw) >= 0}
        dtype = np.int16 if self._unknown < 0 else np.uint8
        table = np.full(max(255, *known) + 2, self._unknown, dtype)
        table[list(known)] = list(known.values())
        return table
