"""Variants of the toy run against plain cross-entropy, over several seeds."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from segaug.report.drawing import BLUE, INK
from segaug.training.differences import Outcome, summarise
from tools.analyses import toy


def compare(variants: dict[str, dict[str, Any]], steps: int, seeds: int) -> list[dict[str, Any]]:
    """Train each variant with its options for `toy.train`. Prints a table, and returns its rows."""
    toy.train(0, 2)  # What is done only once is then in no variant's time.
    variants = {"cross-entropy": {"loss": toy.plain_loss}} | variants
    outcomes: dict[str, list[Outcome]] = {name: [] for name in variants}
    for seed in range(seeds):  # In turns, so that a busy spell of the machine slows all alike.
        for name, options in variants.items():
            outcomes[name].append(toy.outcome(seed, steps, **options))
    rows = summarise(outcomes)["variants"]
    print("| Loss | mIoU | Difference | 95% interval | CPU seconds |\n|---|---|---|---|---|")
    for row in rows:
        difference = f"{100 * row['difference']:+.2f}" if "difference" in row else ""
        interval = " to ".join(f"{100 * end:+.2f}" for end in row.get("interval") or [])
        cells = row["name"], f"{100 * row['miou']:.2f}", difference, interval
        print("|", " | ".join(cells), f"| {row['seconds']:.2f} |")
    return rows


def plot_differences(axes: Axes, rows: list[dict[str, Any]], labels: list[str]) -> None:
    means = 100 * np.array([row["difference"] for row in rows])
    highs = 100 * np.array([row["interval"][1] for row in rows])
    axes.errorbar(labels, means, highs - means, fmt="o", color=BLUE, capsize=3)
    axes.axhline(0, color=INK, linewidth=0.8)
    axes.margins(x=0.1)
    axes.grid(axis="y")
