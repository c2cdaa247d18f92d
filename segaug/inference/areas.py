"""Each class's pixel count in each image, as a CSV file."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from segaug.data import ClassMap
from segaug.data.values import run_lengths
from segaug.errors import UserError
from segaug.files import atomic_write
from segaug.formatting import spreadsheet_text, with_page
from segaug.outputs import guard_outputs

DEFAULT_NAME = "areas.csv"


class AreasFile:
    """`out`, or a file in that folder. Making one checks that it may be written."""

    def __init__(self, out: Path, classes: ClassMap, inputs: Iterable[Path]) -> None:
        self.path = out if out.suffix.lower() == ".csv" else out / DEFAULT_NAME
        if self.path.parent.is_file():
            raise UserError(f"{out} is no CSV file's name. Give --out one such as {DEFAULT_NAME}.")
        self.names = classes.names
        columns = ("image (class)" if it == "image" else spreadsheet_text(it) for it in self.names)
        self.header = _line(["image", *columns])
        guard_outputs([self.path], "--out", self._has_header, inputs)

    def row(self, image: str, page: int | None, labels: np.ndarray) -> str:
        """For the (H, W) labels of an image, or of one of its pages or frames."""
        name = spreadsheet_text(with_page(image, page))
        return _line([name, *class_areas(labels, len(self.names)).tolist()])

    def write(self, rows: Iterable[str]) -> None:
        text = self.header + "".join(rows)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(self.path) as file:
            # Excel needs the mark to read UTF-8, and plain readers take it for part of `image`.
            file.write(text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace"))

    def _has_header(self, path: Path) -> bool:
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            return file.read(len(self.header)) == self.header


def _line(cells: Sequence[str | int]) -> str:
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return text.getvalue()


def class_areas(labels: np.ndarray, num_classes: int) -> np.ndarray:
    """(C,) pixel counts for (H, W) labels, without the ignored ones."""
    starts, lengths = run_lengths(flat := labels.ravel())
    return np.bincount(flat[starts], lengths, num_classes)[:num_classes].astype(int)
