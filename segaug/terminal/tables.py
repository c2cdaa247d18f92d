"""Scores as tables, in percent."""

from collections.abc import Sequence
from typing import Any

from rich.cells import cell_len, set_cell_size

from segaug.formatting import counted, percent, what_was_resampled, with_page
from segaug.terminal.console import console, say

Row = Sequence[str]

# Each column's title, its key in the JSON, and the key of its mean.
_CLASS_COLUMNS = [
    ("IoU", "iou", "miou"),
    ("iIoU", "class_iiou", "iiou"),
    ("Dice", "dice", "mdice"),
    ("precision", "precision", ""),
    ("recall", "recall", ""),
    ("area ratio", "area_ratio", ""),
]
_CATEGORY_COLUMNS = [
    ("IoU", "category_iou", "category_miou"),
    ("iIoU", "category_iiou", "category_miiou"),
]


def print_scores(metrics: dict[str, Any], weights: str | None = None) -> None:
    """Print what `Scores.to_json()` gave, and whether a run's `last` or `best` weights did."""
    _print_measures("class", _CLASS_COLUMNS, metrics)
    if "category_iou" in metrics:
        _print_measures("category", _CATEGORY_COLUMNS, metrics)
    images = len(metrics["images"])
    console.print(
        f"mIoU {percent(metrics['miou'])}, pixel accuracy {percent(metrics['pixel_accuracy'])}, "
        f"on {counted(images, 'image')}" + (f", with the {weights} weights" if weights else "")
    )
    if bounds := metrics.get("miou_interval"):
        console.print(
            f"95% interval of the mIoU: {percent(bounds[0])} to {percent(bounds[1])}, "
            f"by resampling {what_was_resampled(images, metrics['groups'])}"
        )


def print_disputes(ranked: list[dict[str, Any]], count: int) -> None:
    """Print the first of a review's `disputes`."""
    shown = [entry for entry in ranked[:count] if entry["score"]]
    for place, entry in enumerate(shown, start=1):
        say(
            f"{place:3}. {entry['score']:.3f}  {with_page(entry['image'], entry['page'])}  "
            f"labelled {entry['labelled']}, predicted {entry['predicted']}"
        )
    masks = counted(len(ranked), "mask")
    say(f"The {len(shown)} most disputed of {masks}." if shown else f"No dispute in {masks}.")


def print_table(header: Row, rows: Sequence[Row], footer: Row = ()) -> None:
    """A column of names, then columns of figures. rich's tables are too slow for 1,000 rows."""
    table = [header, *rows, *([footer] if footer else [])]
    first, *widths = (max(map(cell_len, column)) for column in zip(*table, strict=True))
    lines = []
    for name, *figures in table:
        cells = [set_cell_size(name, first), *map(str.rjust, figures, widths, strict=True)]
        lines.append("   ".join(cells).rstrip())
    rule = ("─" if console.encoding.startswith("utf") else "-") * cell_len(lines[0])
    last = [rule, lines.pop()] if footer else []
    say("\n".join([lines[0], rule, *lines[1:], *last, ""]))


def _print_measures(
    kind: str, columns: list[tuple[str, str, str]], metrics: dict[str, Any]
) -> None:
    columns = [it for it in columns if it[1] in metrics]  # A stored run may lack the newer ones.
    titles, keys, means = zip(*columns, strict=True)
    print_table(
        [kind, *titles],
        [[name, *(_cell(metrics[key], name, key) for key in keys)] for name in metrics[keys[0]]],
        ["mean", *(percent(metrics[key]) if key else "" for key in means)],
    )


def _cell(values: dict[str, float | None], name: str, key: str) -> str:
    if name not in values:
        return ""
    value = values[name]
    return f"{value:.2f}×" if key == "area_ratio" and value is not None else percent(value)
