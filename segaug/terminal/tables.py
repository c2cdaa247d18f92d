"""Scores as tables, in percent."""

from typing import Any

from rich import box
from rich.table import Table

from segaug.formatting import counted
from segaug.terminal.console import console


def print_scores(metrics: dict[str, Any], weights: str | None = None) -> None:
    """Print what `Scores.to_json()` gave, and whether a run's `last` or `best` weights did."""
    means = metrics["miou"], metrics.get("iiou")
    _print_table("class", metrics["iou"], metrics.get("class_iiou"), means)
    if "category_iou" in metrics:
        means = metrics["category_miou"], metrics.get("category_miiou")
        _print_table("category", metrics["category_iou"], metrics.get("category_iiou"), means)
    console.print(
        f"mIoU {_percent(metrics['miou'])}, pixel accuracy {_percent(metrics['pixel_accuracy'])}, "
        f"on {counted(len(metrics['images']), 'image')}"
        + (f", with the {weights} weights" if weights else "")
    )


def _print_table(
    kind: str,
    iou: dict[str, float | None],
    iiou: dict[str, float | None] | None,
    means: tuple[float | None, float | None],
) -> None:
    table = Table(box=box.SIMPLE, show_footer=True, show_edge=False)
    table.add_column(kind, "mean")
    table.add_column("IoU", _percent(means[0]), justify="right")
    if iiou:
        table.add_column("iIoU", _percent(means[1]), justify="right")
    for name, value in iou.items():
        weighted = [_percent(iiou[name])] if iiou and name in iiou else []
        table.add_row(name, _percent(value), *weighted)
    console.print(table, "")


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.2f}"
