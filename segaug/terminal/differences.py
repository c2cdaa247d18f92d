"""A comparison as tables, in points of IoU."""

from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from segaug.terminal.console import console


def print_comparison(summary: dict[str, Any]) -> None:
    if not summary["variants"]:
        return
    baseline, *others = summary["variants"]
    table = _table("variant", "mIoU", "difference", "95% interval", "time", "verdict")
    table.add_row(
        baseline["name"],
        f"{100 * baseline['miou']:.2f}",
        "",
        "",
        f"{baseline['seconds']:.0f} s",
        "baseline",
    )
    for variant in others:
        table.add_row(
            variant["name"],
            f"{100 * variant['miou']:.2f}",
            _signed(variant["difference"]),
            " to ".join(map(_signed, variant["interval"] or [None])),
            f"{variant['seconds'] / max(baseline['seconds'], 1e-3):.2f}×",
            _verdict(variant),
        )
    by_class = _table("class", *(variant["name"] for variant in others))
    for name in others[0]["class_differences"] if others else ():
        by_class.add_row(name, *(_signed(v["class_differences"].get(name)) for v in others))
    console.print(*(["", by_class] if others else []), "", table)


def _verdict(variant: dict[str, Any]) -> str:
    if variant["interval"] is None:
        return "one seed cannot tell"
    if variant["within_noise"]:
        return "within noise"
    return "better" if variant["difference"] > 0 else "worse"


def _table(first: str, *others: str) -> Table:
    table = Table(first, box=box.SIMPLE, show_edge=False)
    for name in others:
        table.add_column(Text(name), justify="right")
    return table


def _signed(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:+.2f}"
